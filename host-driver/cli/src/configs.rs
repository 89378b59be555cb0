//! The configurations that commands take times from.

use std::path::Path;

use anyhow::{Result, ensure};
use ferrule::model::Config;

/// A file or a preset.
pub fn load(name: &Path) -> Result<Config> {
    timed(Config::load(name)?, &name.display().to_string())
}

pub fn timed(config: Config, name: &str) -> Result<Config> {
    ensure!(!config.stalling, "{name}: times mean nothing with `stalling`; set it to false");
    Ok(config)
}
