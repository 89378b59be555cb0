//! A program's own wrappers round its calls, which say little about where the time goes.

use crate::Place;

/// The longest wrapper.
const LINES: usize = 12;

/// Whether the source has `place` in a short function with no loop. Rust programs name their regions
/// instead.
pub(crate) fn is_wrapper(place: &Place) -> bool {
    let Place { file: Some(file), line: Some(line), function: Some(function), .. } = place else {
        return false;
    };
    let is_source = !file.ends_with(".rs") && std::path::Path::new(file).is_file();
    let text = is_source.then(|| std::fs::read(file).ok()).flatten().unwrap_or_default();
    wraps(&String::from_utf8_lossy(&text), *line as usize, function)
}

fn wraps(text: &str, line: usize, function: &str) -> bool {
    let is_in_word = |it: char| it.is_alphanumeric() || it == '_';
    // Without its arguments and its class or module, and without what a compiler appends.
    let name = function.split(['(', '<', '.']).next().unwrap_or_default();
    let name = name.rsplit([':', ' ']).next().and_then(|it| it.rsplit("_MOD_").next());
    let name = name.unwrap_or_default().trim_end_matches('_');
    let has = |code: &str, wanted: &str| {
        code.split(|it| !is_in_word(it)).any(|word| word.eq_ignore_ascii_case(wanted))
    };
    let indentation = |code: &str| code.len() - code.trim_start().len();
    let first = line.saturating_sub(LINES);
    let near = text.lines().skip(first).take(line - first + LINES);
    let near: Vec<_> = near.filter_map(|it| it.split("//").next()?.split("/*").next()).collect();
    let start = near.iter().take(line - first).rposition(|code| has(code, name));
    let Some(start) = start.filter(|_| !name.is_empty() && !name.eq_ignore_ascii_case("main"))
    else {
        return false;
    };
    let is_end = |code: &&str| {
        let closes = code.trim_end().ends_with('}') || has(code, "end");
        closes && indentation(code) <= indentation(near[start])
    };
    let end = near[start..].iter().take(LINES).position(is_end).map(|length| start + length);
    let has_loop = |code: &&str| ["for", "while", "do"].iter().any(|word| has(code, word));
    end.is_some_and(|end| first + end + 1 >= line && !near[start..=end].iter().any(has_loop))
}

#[cfg(test)]
mod tests {
    use super::wraps;

    #[test]
    fn a_short_function_with_no_loop_is_one() {
        let long = format!("{}}}", "\n".repeat(20));
        for (head, tail, function, is_one) in [
            ("void pass(int x) { // for the halo", "}", "pass", true),
            ("void Halo::pass(int x) {", "}", "Halo::pass(int)", true),
            ("subroutine PASS(x)", "end subroutine", "__halo_MOD_pass", true),
            ("void pass(int x) {", "}", "pass.constprop.0", true),
            ("void pass(int x) {", "  while (x--) {}\n}", "pass", false),
            ("void pass(int x) {", &long, "pass", false),
            ("int main(void) {", "}", "main", false),
            ("void other(void) {", "}", "pass", false),
        ] {
            let text = format!("{head}\n  MPI_Send(x);\n{tail}");
            assert_eq!(wraps(&text, 2, function), is_one, "{text}");
        }
    }
}
