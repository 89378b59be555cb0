//! Why a configuration was refused.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;

/// A configuration that cannot be used. Its message names the file, line and key, where known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConfigError {
    pub(super) path: Option<PathBuf>,
    pub(super) line: Option<usize>,
    pub(super) key: Option<String>,
    pub(super) problem: String,
}

impl ConfigError {
    /// The setting at fault, as `section.key`.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// The line at fault, counted from one.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    pub(super) fn new(problem: impl ToString) -> Self {
        Self { problem: problem.to_string(), ..Self::default() }
    }

    pub(super) fn of(key: &str, problem: impl ToString) -> Self {
        Self { key: Some(key.into()), ..Self::new(problem) }
    }

    pub(in crate::model) fn unless_within<T: PartialOrd + fmt::Display>(
        key: &str,
        value: T,
        limits: RangeInclusive<T>,
    ) -> Result<(), Self> {
        if limits.contains(&value) {
            return Ok(());
        }
        let (least, most) = limits.into_inner();
        Err(Self::of(key, format!("{value} is out of range; use {least} to {most}")))
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = &self.path {
            write!(formatter, "{}: ", path.display())?;
        }
        if let Some(line) = self.line {
            write!(formatter, "line {line}: ")?;
        }
        if let Some(key) = &self.key {
            write!(formatter, "{key}: ")?;
        }
        formatter.write_str(&self.problem)
    }
}

impl std::error::Error for ConfigError {}

impl From<ConfigError> for ferrule_device::Error {
    fn from(error: ConfigError) -> Self {
        Self::Invalid(error.to_string())
    }
}
