//! The card's own ROM and firmware under QEMU, with the ordinary driver.

use anyhow::{Result, ensure};

use crate::image;
use crate::tools::{self, command};

/// Each target of the tests package, and the filter for its tests that need QEMU.
const SUITES: [(&str, &str); 2] = [("image", ""), ("conformance", "::image")];

pub fn run() -> Result<()> {
    test(&SUITES, "")
}

/// `cargo xtask instructions`.
pub fn count_instructions() -> Result<()> {
    test(&[("image", "costs::")], "--nocapture --test-threads 1")
}

fn test(suites: &[(&str, &str)], options: &str) -> Result<()> {
    tools::install([("qemu-system-riscv32", "qemu-system-misc")])?;
    let folder = image::build(&image::Options::default())?;
    suites.iter().try_for_each(|(target, filter)| {
        let line = format!("cargo test --workspace --test {target} -- --ignored {filter}");
        let listing = tools::read(&mut command(&format!("{line} --list")))?;
        ensure!(listing.contains(": test"), "`{line}` has no test to run");
        tools::run(command(&format!("{line} {options}")).env("FERRULE_IMAGES", &folder))
    })
}
