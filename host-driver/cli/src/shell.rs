//! What a shell would do with a word.

use std::env;
use std::path::{self, Path, PathBuf};

/// The file that it would run for `name`. Links stay, since a launcher may look at its name.
pub fn program(name: &Path) -> Option<PathBuf> {
    let folders = if name.components().count() > 1 { ".".into() } else { env::var_os("PATH")? };
    let file = env::split_paths(&folders).map(|it| it.join(name)).find(|file| file.is_file())?;
    path::absolute(file).ok()
}

/// `word` as it must be typed.
pub fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./=:,+@%".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}
