//! The stored form of a [`Config`]: TOML in which every key is optional.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use ferrule_device::variables;
use ferrule_firmware::Replacement;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use toml::de::{DeTable, DeValue};

use super::presets::Preset;
use super::{Config, ConfigError};

const VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 1 << 20;

impl Config {
    /// Reads a configuration. What it leaves out keeps its default, or the value in its `preset`.
    pub fn from_toml(text: &str) -> Result<Self, ConfigError> {
        parse(text).map_err(|(mut error, span)| {
            let settings = settings(&DeTable::parse_recoverable(text).0.into_inner(), "");
            let setting = settings.into_iter().find(|(key, place)| match &span {
                Some(span) => place.contains(&span.start),
                None => error.key() == Some(key),
            });
            let start = span.or(setting.as_ref().map(|(_, place)| place.clone())).map(|s| s.start);
            let newlines = |end| text.bytes().take(end).filter(|&byte| byte == b'\n').count();
            error.line = start.map(|start| newlines(start) + 1);
            error.key = error.key.or(setting.map(|(key, _)| key));
            if let Some(line) = error.line.and_then(|line| text.lines().nth(line - 1)) {
                explain(&mut error, line);
            }
            error
        })
    }

    /// The same but for `key`, such as `link.latency_ns`, whose value is written as in a file.
    #[doc(hidden)]
    pub fn with(&self, key: &str, value: &str) -> Result<Self, ConfigError> {
        let is_word = value.parse::<toml::Value>().is_err();
        let line = if is_word { format!("{key} = {value:?}") } else { format!("{key} = {value}") };
        let only = toml::from_str(&line).map_err(|error| ConfigError::of(key, error.message()))?;
        let mut config = self.clone();
        if !config.take_setting(key, &only) {
            return Err(ConfigError::of(
                key,
                "this is no setting; name one such as link.latency_ns",
            ));
        }
        config.check().map(|()| config)
    }

    /// Reads a configuration from a UTF-8 file of at most 1 MiB.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        read(path)
            .and_then(|text| Self::from_toml(&text))
            .map_err(|error| ConfigError { path: Some(path.into()), ..error })
    }
}

/// Adds what the parser's message leaves out about text that was pasted from a page.
fn explain(error: &mut ConfigError, line: &str) {
    let setting = line.trim_start_matches('\u{feff}').split('#').next().unwrap_or_default();
    if let Some(odd) = setting.chars().find(|character| !character.is_ascii()) {
        let code = u32::from(odd);
        error.problem = format!("`{odd}` is U+{code:04X}, not ASCII; type the line again");
    } else if let Some((_, size)) = setting.split_once("_bytes").and_then(|it| it.1.split_once('='))
        && size.trim().parse::<toml::Value>().is_err()
        && variables::bytes(size).is_ok()
    {
        error.problem = format!("a size with a unit needs quotes; write {:?}", size.trim());
    } else if error.key.is_none() {
        error.problem += &format!(", in {:?}", setting.chars().take(40).collect::<String>());
    }
}

fn read(path: &Path) -> Result<String, ConfigError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| ConfigError::new(format!("cannot read the configuration: {error}")))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(ConfigError::new("a configuration may be at most 1 MiB long"));
    }
    String::from_utf8(bytes).map_err(|_| ConfigError::new("this is not UTF-8; save it as UTF-8"))
}

/// On failure, also gives the place in `text` if the parser knows it.
fn parse(text: &str) -> Result<Config, (ConfigError, Option<Range<usize>>)> {
    /// Read on its own first, so that a newer file is refused for its version and not its keys.
    #[derive(Deserialize)]
    struct Header {
        #[serde(default, rename = "version")]
        _version: Version,
        preset: Option<Preset>,
    }

    let refusal = |error: toml::de::Error| (ConfigError::new(error.message()), error.span());
    let header: Header = toml::from_str(text).map_err(refusal)?;
    // Even with a preset, since only this reading knows where a mistake is.
    let mut config: Config = toml::from_str(text).map_err(refusal)?;
    if let Some(preset) = header.preset {
        config = preset.changed_by(text).map_err(refusal)?;
    }
    config.check().map_err(|error| (error, None))?;
    Ok(config)
}

/// The dotted name of everything in `table` with its place in the text, the innermost first.
fn settings(table: &DeTable<'_>, prefix: &str) -> Vec<(String, Range<usize>)> {
    let mut found = Vec::new();
    for (key, value) in table {
        let name = format!("{prefix}{}", key.get_ref());
        if let DeValue::Table(inner) = value.get_ref() {
            found.extend(settings(inner, &format!("{name}.")));
        }
        let start = key.span().start.min(value.span().start);
        found.push((name, start..key.span().end.max(value.span().end)));
    }
    found
}

/// Stands for a version of the format that this release reads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Version;

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match u32::deserialize(deserializer)? {
            VERSION => Ok(Self),
            other => Err(D::Error::custom(format!(
                "this release of Ferrule reads version {VERSION}, not version {other}; {}",
                if other > VERSION { "upgrade Ferrule" } else { "versions start at 1" }
            ))),
        }
    }
}

/// A number, or a size as on the command line.
pub fn bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    let bytes = match &value {
        &toml::Value::Integer(bytes) => bytes.try_into().ok(),
        toml::Value::String(size) => variables::bytes(size).ok().and_then(|it| it.try_into().ok()),
        _ => None,
    };
    let cure = "write one such as 4096, \"64K\" or \"1 MiB\"";
    bytes.ok_or_else(|| D::Error::custom(format!("{value} is no size below 4 GiB; {cure}")))
}

pub fn ways<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    let ways = match &value {
        &toml::Value::Integer(ways) => ways.try_into().ok(),
        toml::Value::String(word) if word.eq_ignore_ascii_case("full") => {
            Some(Config::FULLY_ASSOCIATIVE)
        }
        _ => None,
    };
    ways.ok_or_else(|| {
        let most = Config::FULLY_ASSOCIATIVE;
        D::Error::custom(format!("{value} is not a whole number from 1 to {most}, or \"full\""))
    })
}

pub fn replacement<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Replacement, D::Error> {
    let word = String::deserialize(deserializer)?;
    match word.to_ascii_lowercase().as_str() {
        "lru" => Ok(Replacement::LeastRecentlyUsed),
        "fifo" => Ok(Replacement::FirstInFirstOut),
        "random" => Ok(Replacement::Random),
        _ => Err(D::Error::unknown_variant(&word, &["lru", "fifo", "random"])),
    }
}
