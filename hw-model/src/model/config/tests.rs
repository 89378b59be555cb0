use super::*;
use crate::model::Fabric;

fn refusal(text: &str) -> String {
    Config::from_toml(text).unwrap_err().to_string()
}

#[test]
fn a_file_as_people_type_it_equals_the_builder() {
    let clean = "version = 1\nseed = 9\n[pcie]\nread_latency_ns = 750\n\
                 [cache]\nways = \"full\"\nreplacement = \"fifo\"\n";
    let built = Config::default()
        .seed(9)
        .pcie_read_latency_ns(750.0)
        .cache_ways(Config::FULLY_ASSOCIATIVE)
        .cache_replacement(Replacement::FirstInFirstOut);
    for text in [
        clean.to_owned(),
        clean.replace("version = 1\n", ""),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "  # why\n\n\t"),
        clean.replace("full", "Full").replace("fifo", "FIFO").replace("750", "750.0"),
        format!("\u{feff}{}", clean.trim_end()),
        format!("\u{feff}# 2 µs\r\n{}", clean.replacen('\n', " \r\n  \r\n", 3)),
        clean.replace(" = ", "\t=").replace('[', "  [ ").replace(']', " ]"),
    ] {
        assert_eq!(Config::from_toml(&text).as_ref(), Ok(&built), "{text:?}");
    }
    assert_eq!(Config::from_toml(""), Ok(Config::default()));
}

#[test]
fn every_size_can_be_written_as_on_the_command_line() {
    for size in ["65_536", "'65536'", "'64K'", "'64 KiB'", "' 64kb '", "'0.0625 MiB'"] {
        let wanted = Ok(Config::default().cache_size_bytes(65_536));
        assert_eq!(Config::from_toml(&format!("cache.size_bytes = {size}")), wanted);
        assert_eq!(Config::default().with("cache.size_bytes", size.trim_matches('\'')), wanted);
    }
    for (section, key) in KEYS.iter().filter(|(_, key)| key.ends_with("_bytes")) {
        let with = |size| Config::from_toml(&format!("preset = 'pcie5'\n{section}.{key} = {size}"));
        assert_eq!(with("'64 B'").unwrap(), with("64").unwrap(), "{key}");
    }
}

#[test]
fn a_mistake_is_named_by_line_and_key() {
    for (text, start, cure) in [
        ("[cache]\nsize = 4", "line 2: cache.size: unknown", "`size_bytes`"),
        ("\u{feff}\r\n[Cache]\r\nways = 4", "line 2: Cache: unknown", "`cache`"),
        ("ways = 4", "line 1: ways: unknown", "`cache`"),
        ("cache = 4", "line 1: cache: invalid type", "a section"),
        ("seed = 1\ncache.ways = 0", "line 2: cache.ways: 0 is out", "1 to 1048576"),
        ("cache = { ways = 'all' }", "line 1: cache.ways: ", "\"full\""),
        ("[cache]\n\nways = 3", "line 3: cache.ways: ", "49152"),
        ("[cache]\nsize_bytes = 1000", "line 2: cache.size_bytes: ", "1024"),
        ("[cache]\nsize_bytes = 8", "line 2: cache.size_bytes: ", "of 64 does"),
        ("[cache]\nsize_bytes = 64 KiB # big", "line 2: ", "quotes; write \"64 KiB\""),
        ("[cache]\nsize_bytes = '1,5M'", "line 2: cache.size_bytes: ", "\"64K\""),
        ("[cache]\nsize_bytes = '4G'", "line 2: cache.size_bytes: ", "below 4 GiB"),
        ("[cache]\nline_bytes = 48", "line 2: cache.line_bytes: ", "16, 32 or 64"),
        ("[cache]\nreplacement = 'mru'", "line 2: cache.replacement: ", "`lru`"),
        ("[cache]\nreplacement = lru", "line 2: cache.replacement: ", "quoted"),
        ("[link]\npayload_bytes = 1500", "line 2: link.payload_bytes: ", "multiple of 32"),
        ("[firmware]\ntable_lines = 3", "line 2: firmware.table_lines: ", "power of two"),
        ("[host]\npoll_ns = nan", "line 2: host.poll_ns: NaN", "1 to 1000000000"),
        ("[host]\n[host]", "line 2: ", "duplicate"),
        ("[cache]\nways = 'full.'", "line 2: cache.ways: \"full.\" is not", "\"full\""),
        ("seed = 1\nversion\u{a0}= 1", "line 2: ", "U+00A0, not ASCII"),
        ("[cache]\nreplacement = “lru”", "line 2: cache.replacement: `“`", "type the line again"),
        ("[cache]\nways = 'ｆｕｌｌ'", "line 2: cache.ways: `ｆ`", "U+FF46"),
        ("\u{feff}seed = -1 # µ", "line 1: seed: invalid value", "-1"),
        ("```toml\nseed = 1\n```", "line 1: ", "in \"```toml\""),
        ("seed = 1\rversion = 1", "line 1: ", "carriage return"),
        ("colour = 1\nversion = 2", "line 2: version: ", "not version 2; upgrade"),
    ] {
        let message = refusal(text);
        assert!(message.starts_with(start) && message.contains(cure), "{text:?}: {message}");
    }
}

#[test]
fn every_setting_has_limits_and_a_type() {
    let defaults: toml::Table = include_str!("golden.toml").parse().unwrap();
    for (section, key) in KEYS {
        let other_type = if defaults[*section][*key].is_bool() { "1" } else { "true" };
        for value in ["-1", "4000000000", "1e300", "'x'", other_type, "[1]"] {
            let message = refusal(&format!("\n[{section}]\n{key} = {value}"));
            assert!(message.starts_with(&format!("line 3: {section}.{key}: ")), "{message}");
        }
    }
}

#[test]
fn a_fabric_checks_what_was_built() {
    let refusal = |config: Config, ranks| Fabric::new(&config, ranks).unwrap_err().to_string();
    assert!(refusal(Config::default().cache_misses_in_flight(0), 2).starts_with("cache.misses"));
    assert!(refusal(Config::default(), 0).contains("1 to 16384"));
    assert!(refusal(Config::default(), u32::MAX).contains("1 to 16384"));
    assert!(refusal(Config::default().cache_size_bytes(16 << 20), 1000).contains("limit is 4 GiB"));
    assert!(Fabric::new(&Config::default(), 4096).is_ok());
}

#[test]
fn a_files_trouble_names_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("nic.toml");
    let refusal = || Config::from_file(&path).unwrap_err().to_string();
    assert!(refusal().contains("nic.toml: cannot read"));
    for (bytes, expected) in [
        (b"seed = 'x'".to_vec(), "nic.toml: line 1: seed: "),
        (b"\xff\xfes\0".to_vec(), "save it as UTF-8"),
        (vec![b'\n'; 2 << 20], "at most 1 MiB"),
    ] {
        std::fs::write(&path, bytes).unwrap();
        assert!(refusal().contains(expected), "{}", refusal());
    }
    std::fs::write(&path, "seed = 3").unwrap();
    assert_eq!(Config::from_file(&path), Ok(Config::default().seed(3)));
}

#[test]
fn the_manual_and_the_golden_file_show_every_default() {
    let manual = include_str!("../../../../docs/model.md");
    let (_, sample) = manual.split_once("```toml").unwrap();
    let (sample, _) = sample.split_once("```").unwrap();
    for (name, text) in [("the manual", sample), ("golden.toml", include_str!("golden.toml"))] {
        assert_eq!(Config::from_toml(text), Ok(Config::default()), "{name}");
        let table: toml::Table = text.parse().unwrap();
        for &(section, key) in KEYS {
            assert!(table[section].get(key).is_some(), "{section}.{key} is not in {name}");
        }
    }
}

#[test]
fn every_file_in_configs_is_a_preset() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/configs")).unwrap();
    let paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    assert_eq!(paths.len(), Config::PRESETS.len());
    for path in paths {
        let (name, config) = (path.file_stem().unwrap().to_str().unwrap(), Config::load(&path));
        assert!(config.is_ok(), "{config:?}");
        assert_eq!(Config::preset(name), config);
        assert_eq!(Config::load(name.to_uppercase()), config);
    }
    assert_eq!(Config::preset("pcie3"), Ok(Config::default()));
    for refused in [Config::load("pcie4"), Config::preset("pcie4")] {
        let message = refused.unwrap_err().to_string();
        assert!(message.contains("pcie4") && message.contains("pcie3, pcie5"), "{message}");
    }
}

#[test]
fn a_file_can_start_from_a_preset() {
    let text = "preset = 'PCIe5'\nseed = 2\n[pcie]\nread_latency_ns = 5\n[cache]\nways = 'full'";
    let built = Config::preset("pcie5").unwrap().seed(2).pcie_read_latency_ns(5.0);
    assert_eq!(Config::from_toml(text), Ok(built.cache_ways(Config::FULLY_ASSOCIATIVE)));
    assert!(refusal("\npreset = 'pcie4'").starts_with("line 2: preset: `pcie4` is not one of"));
    assert!(refusal("preset = 'ideal'\ncache.ways = 3").starts_with("line 2: cache.ways: "));
}

#[test]
fn the_nics_of_a_fabric_may_differ_but_not_its_network() {
    let with = |other: Config| Fabric::mixed(&[Config::default(), other]).map(|it| it.ranks());
    assert_eq!(with(Config::preset("ideal").unwrap()), Ok(2));
    assert_eq!(with(Config::default().cache_ways(0)).unwrap_err().key(), Some("cache.ways"));
    assert!(with(Config::default().link_latency_ns(1.0)).unwrap_err().to_string().contains("only"));
    assert!(Fabric::mixed(&[]).unwrap_err().to_string().contains("1 to 16384"));
}
