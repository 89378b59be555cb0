//! What users have of version 0.1.0 goes on working. Its traces and counters are with their readers' tests.

use std::fs;
use std::path::Path;

use ferrule::model::{Config, Fabric};

/// The CRC-32 of each example as it was released. Other tests build and run them.
const EXAMPLES: &[(&str, u32)] = &[
    ("examples/breadth_first.rs", 0x1b87c9bf),
    ("examples/capture.rs", 0xa00d0104),
    ("examples/counter.rs", 0xc6c080e0),
    ("examples/halo.rs", 0x63d4f171),
    ("examples/halo_2d.rs", 0x2da4fa82),
    ("examples/hash_table.rs", 0xfbe0e602),
    ("examples/lock.rs", 0x86402ca9),
    ("examples/pipeline.rs", 0x22bb1b22),
    ("examples/tickets.rs", 0xbed6d5fb),
    ("examples/work_stealing.rs", 0x52151065),
    ("mpi/examples/stencil.c", 0xf487d064),
];

#[test]
fn no_example_has_had_to_change() {
    for &(name, checksum) in EXAMPLES {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../host-driver").join(name);
        let found = crc32fast::hash(&fs::read(path).unwrap());
        assert_eq!(
            found, checksum,
            "{name} stands for users' programs; add another example instead"
        );
    }
}

#[test]
fn a_configuration_with_every_released_key_makes_a_fabric() {
    let config = Config::from_toml(include_str!("configuration.toml")).unwrap();
    let outcomes = Fabric::new(&config, 2).unwrap().run(|mut job| job.barrier()).unwrap();
    outcomes.into_iter().for_each(Result::unwrap);
}
