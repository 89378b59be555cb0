//! The lines of source around a suggestion.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};

/// Lines before and after.
const AROUND: u32 = 4;
const LINE_CHARACTERS: usize = 200;
/// How far into a file a line is looked for.
const FILE_BYTES: u64 = 64 << 20;

/// Each with its number, if the file can be read and has `line`.
pub(super) fn around(file: &str, line: u32) -> Option<Vec<(u32, String)>> {
    fs::metadata(file).ok().filter(fs::Metadata::is_file)?;
    let lines = BufReader::new(File::open(file).ok()?.take(FILE_BYTES)).split(b'\n');
    let near = (1..=line.saturating_add(AROUND)).zip(lines.map_while(Result::ok));
    let shown = |(number, bytes): (u32, Vec<u8>)| {
        let text = String::from_utf8_lossy(&bytes).trim_end().replace('\t', "    ");
        (number, text.chars().take(LINE_CHARACTERS).collect())
    };
    let near: Vec<_> = near.skip(line.saturating_sub(AROUND + 1) as usize).map(shown).collect();
    near.iter().any(|found| found.0 == line).then_some(near)
}
