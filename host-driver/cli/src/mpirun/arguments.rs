//! Reads a launcher's command line: which words are options, which their values, and where the program
//! stands. Launchers have hundreds of options, so for most of them the next word decides.

use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::os::unix::fs::PermissionsExt;

use crate::shell;

/// Ours, but for `-n`, which is the launcher's too.
const OURS: [&str; 2] = ["--link", "--mpirun"];

/// Options that give the number of ranks. These lists leave out the dashes.
const COUNTS: [&str; 3] = ["n", "np", "c"];
/// Options that take a list of hosts, and that take a file of them.
pub const HOST_LISTS: [&str; 5] = ["H", "host", "hosts", "hostlist", "add-host"];
pub const HOST_FILES: [&str; 5] =
    ["f", "hostfile", "machinefile", "add-hostfile", "default-hostfile"];
/// Others whose value may look like a program or an option.
const WITH_VALUE: &str = "link mpirun x wd wdir path prefix app configfile rankfile rf tune \
    preload-files output output-filename outfile-pattern errfile-pattern prepend-pattern";
const WITHOUT_VALUE: &str = "allow-run-as-root oversubscribe nooversubscribe use-hwthread-cpus \
    report-bindings display-map display-allocation tag-output timestamp-output merge-stderr-to-stdout \
    nolocal pernode q quiet v verbose l prepend-rank genvall genvnone envall envnone print-all-exitcodes";

/// One program of a job, with the options before it.
#[derive(Default)]
pub struct Part<'a> {
    /// Each with its values.
    options: Vec<&'a [OsString]>,
    pub program: Option<&'a OsStr>,
}

impl<'a> Part<'a> {
    fn read(mut words: &'a [OsString]) -> Self {
        let mut options = Vec::new();
        while let [option, rest @ ..] = words
            && is_option(option)
        {
            if option == "--" {
                words = rest;
                break;
            }
            let length = 1 + values(text(option).trim_start_matches('-'), rest).min(rest.len());
            options.push(&words[..length]);
            words = &words[length..];
        }
        Self { options, program: words.first().map(|word| &**word) }
    }

    /// Names and values. What `--mca NAME VALUE` and its like set goes by its own name.
    pub fn settings(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.options.iter().filter_map(|option| {
            let (name, value) = match option {
                [.., name, value] => (text(name), text(value)),
                _ => text(&option[0]).split_once('=')?,
            };
            Some((name.trim_start_matches('-'), value))
        })
    }
}

pub fn parts(arguments: &[OsString]) -> Vec<Part<'_>> {
    arguments.split(|word| word == ":").map(Part::read).collect()
}

/// The job's ranks, if every part has a count. `first` is one that came before these words.
pub fn ranks(parts: &[Part], mut first: Option<u32>) -> Option<u32> {
    parts.iter().try_fold(0, |sum: u32, part| {
        let count = part.settings().filter(|(name, _)| COUNTS.contains(name)).last();
        let count = count.and_then(|(_, count)| count.parse().ok()).or(first.take());
        sum.checked_add(count.filter(|&count| count > 0)?)
    })
}

/// Moves our options before the launcher's, since the parser stops at the first that it does not know.
pub fn put_ours_first(arguments: &mut [OsString]) {
    let is_ours = |option: &&[OsString]| {
        text(&option[0]).split('=').next().is_some_and(|it| OURS.contains(&it))
    };
    let (ours, theirs): (Vec<_>, Vec<_>) =
        parts(arguments).remove(0).options.into_iter().partition(is_ours);
    let sorted = [ours.concat(), theirs.concat()].concat();
    arguments[..sorted.len()].clone_from_slice(&sorted);
}

fn text(word: &OsStr) -> &str {
    word.to_str().unwrap_or_default()
}

fn is_option(word: &OsStr) -> bool {
    word.as_encoded_bytes().starts_with(b"-")
}

/// How many of the words that follow belong to the option.
fn values(option: &str, following: &[OsString]) -> usize {
    let is_in = |list: &str| list.split(' ').any(|name| name == option);
    let Some(next) = following.first().filter(|_| !option.contains('=') && !is_in(WITHOUT_VALUE))
    else {
        return 0;
    };
    if option.ends_with("mca") || option == "genv" || option == "env" {
        return if text(next).contains('=') { 1 } else { 2 };
    }
    let has_value = is_in(WITH_VALUE)
        || [&COUNTS[..], &HOST_LISTS, &HOST_FILES].iter().any(|list| list.contains(&option))
        || ["launcher", "bootstrap"].iter().any(|start| option.starts_with(start))
        || ["-by", "-to", "agent"].iter().any(|end| option.ends_with(end));
    usize::from(has_value || !(is_option(next) || is_program(next)))
}

fn is_program(word: &OsStr) -> bool {
    // Open MPI also looks in the working directory, which may be another for the ranks.
    let file = shell::program(word.as_ref()).unwrap_or(word.into()).metadata();
    let is_executable = |it: Metadata| it.is_file() && it.permissions().mode() & 0o111 != 0;
    file.map_or(text(word).starts_with("./"), is_executable)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn our_options_move_from_before_the_program_and_from_nowhere_else() {
        for (line, wanted) in [
            ("-np 2 --link udp ./app", "--link udp -np 2 ./app"),
            ("-ppn 2 --mpirun=m -q --link udp app", "--mpirun=m --link udp -ppn 2 -q app"),
            ("--unknown --link udp true --link x", "--link udp --unknown true --link x"),
            ("--mca a true -genv A=1 --link udp app", "--link udp --mca a true -genv A=1 app"),
            ("-launcher-exec true --link udp app", "--link udp -launcher-exec true app"),
        ] {
            let mut line = words(line);
            put_ours_first(&mut line);
            assert_eq!(line, words(wanted));
        }
        for line in [
            "-np 2 app --link udp",
            "--oversubscribe elsewhere --link udp",
            "--unknown true --link udp",
            "--unknown ./elsewhere --link udp",
            "-x --link app",
            "-genv FLAG --link app",
            "--mca name --link app",
            "-np 2 -- --link udp",
            "-np 1 one : --link udp two",
        ] {
            let mut moved = words(line);
            put_ours_first(&mut moved);
            assert_eq!(moved, words(line));
        }
    }

    #[test]
    fn the_ranks_of_all_parts_are_counted() {
        for (first, line, wanted) in [
            (None, "-np 2 app -n 5", Some(2)),
            (None, "--oversubscribe --np=3 app", Some(3)),
            (Some(1), "one : -c 2 two", Some(3)),
            (Some(1), "one : two", None),
            (None, "-np 0 app", None),
        ] {
            assert_eq!(ranks(&parts(&words(line)), first), wanted, "{line}");
        }
    }
}
