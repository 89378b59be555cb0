//! Every `FERRULE_*` variable is read in one place, and in one way.

mod common;

use std::fs;
use std::path::{Path, PathBuf};

use common::{fails_saying, ferrule, json, succeeds};

/// The table, and the one reader of each set of C sources that users compile.
const READERS: [&str; 3] =
    ["device/src/variables.rs", "mpi/c/notify.c", "profile/runtime/variables.c"];

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let is_source = |path: &PathBuf| path.extension().is_some_and(|it| it == "rs" || it == "c");
    paths
        .filter(|path| !path.ends_with("tests"))
        .flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] })
        .filter(is_source)
        .collect()
}

/// The strings in `code` that are just a variable's name.
fn names(code: &str) -> Vec<&str> {
    let is_name = |text: &&str| {
        let rest = text.strip_prefix("FERRULE_").unwrap_or_default();
        !rest.is_empty() && rest.bytes().all(|it| it == b'_' || it.is_ascii_uppercase())
    };
    code.split('"').filter(is_name).collect()
}

#[test]
fn only_the_table_and_the_c_readers_reach_for_a_variable() {
    let driver = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let table = fs::read_to_string(driver.join(READERS[0])).unwrap();
    let known = names(&table);
    assert!(known.contains(&"FERRULE_LINK"));
    for path in [sources(driver), sources(&driver.join("../hw-model/src"))].concat() {
        let (code, file) = (fs::read_to_string(&path).unwrap(), path.display());
        let is_reader = READERS.iter().any(|reader| path.ends_with(reader));
        assert_eq!(
            code.matches("getenv(").count(),
            usize::from(is_reader && code != table),
            "{file}"
        );
        for name in names(&code) {
            let is_c = path.extension().unwrap() == "c";
            assert!(is_reader || is_c, "{file} should take {name} from `ferrule::variables`");
            assert_eq!(known.iter().filter(|&&it| it == name).count(), 1, "{name} in the table");
        }
    }
}

const BENCH: &str = "bench gups --table-log2 4 --json";

#[test]
fn blanks_and_case_do_not_count_and_an_empty_value_is_none() {
    let folder = tempfile::tempdir().unwrap();
    let mut typed = ferrule(BENCH);
    typed.env("FERRULE_STATS", format!(" {}\r\n", folder.path().display()));
    typed.envs([("FERRULE_DEVICE", "Soft "), ("FERRULE_LINK", " UDP\r"), ("FERRULE_MTU", "1.5 k")]);
    succeeds(&mut typed);
    let stats = json(ferrule("stats --json").arg(folder.path()));
    assert!(stats["totals"]["datagrams_sent"].as_u64() > Some(0), "{stats}");

    let table = include_str!("../../device/src/variables.rs");
    for nothing in ["", " \t"] {
        let mut empty = ferrule(BENCH);
        empty.current_dir(folder.path()).envs(names(table).into_iter().map(|it| (it, nothing)));
        assert_eq!(json(&mut empty)["device"], "soft");
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 2, "a blank was taken for a folder");
}

#[test]
fn a_wrong_value_is_named_with_what_is_allowed_unless_an_option_overrides_it() {
    for (command, name, value, allowed) in [
        (BENCH, "FERRULE_DEVICE", "vfio:none", "soft, model, or a card"),
        ("run -n 1 true", "FERRULE_LINK", "tcp", "shm or udp"),
        (BENCH, "FERRULE_MTU", "655", "656 bytes or more"),
        (BENCH, "FERRULE_PORTS", "9-1", "a range"),
        (BENCH, "FERRULE_STREAMS", "-1", "0 to 65535"),
        (BENCH, "FERRULE_TIMEOUT", "0", "0.1 to 1000000"),
        (BENCH, "FERRULE_CARD_ADDRESS", "10.0.0.2", "10.0.0.2/24"),
        ("profile true", "FERRULE_PROFILE_SAMPLE", "0", "1 to 1000000"),
    ] {
        let cause = format!("{name} is {value:?}; set it to ");
        fails_saying(ferrule(command).env(name, value), &[&cause, allowed]);
    }
    let mut overridden = ferrule(&format!("{BENCH} --device soft --link shm"));
    succeeds(overridden.envs([("FERRULE_DEVICE", "x"), ("FERRULE_LINK", "x")]));
}
