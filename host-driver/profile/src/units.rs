//! Numbers as people read them.

fn scaled(number: u64, step: f64, units: &[&str]) -> String {
    let power =
        (1..units.len()).take_while(|&power| number as f64 >= step.powi(power as i32)).count();
    let digits = format!("{:.1}", number as f64 / step.powi(power as i32));
    format!("{}{}", digits.trim_end_matches(".0"), units[power])
}

pub(crate) fn bytes(number: u64) -> String {
    scaled(number, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB"])
}

pub(crate) fn count(number: u64) -> String {
    scaled(number, 1000.0, &["", " k", " M", " G", " T"])
}

pub(crate) fn percent(part: f64) -> String {
    format!("{:.0}%", 100.0 * part)
}
