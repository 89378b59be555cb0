//! `cargo xtask test`: every suite that needs only Rust. A suite with nothing to run fails.

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::tools::{self, Workspace, command};

pub const SOFT_CORE: &str = "riscv32imac-unknown-none-elf";

/// Dated, so that a change in Miri cannot fail an unchanged commit.
pub const NIGHTLY: &str = "nightly-2026-05-20";

#[derive(Clone, Copy, ValueEnum)]
pub enum Suite {
    /// Every package's unit, integration and documentation tests.
    Workspace,
    /// Build the firmware for the card's soft core.
    Firmware,
    /// Check that the host's side compiles for 64-bit Arm.
    Aarch64,
    /// Every test target named `loom`, through all its interleavings.
    Loom,
    /// Every test target named `miri`, checked for undefined behaviour.
    Miri,
}

pub fn run(chosen: &[Suite]) -> Result<()> {
    let workspace = Workspace::load()?;
    run_each(chosen, |suite| suite.run(&workspace))
}

/// Runs `chosen`, or all, going on after a failure, and ends with each one's verdict.
pub fn run_each<S: ValueEnum>(chosen: &[S], run: impl Fn(&S) -> Result<()>) -> Result<()> {
    let suites = if chosen.is_empty() { S::value_variants() } else { chosen };
    let timed = |suite| {
        let start = Instant::now();
        (run(suite), start.elapsed().as_secs())
    };
    let outcomes: Vec<_> = suites.iter().map(timed).collect();
    for (suite, (outcome, seconds)) in suites.iter().zip(&outcomes) {
        let name = suite.to_possible_value().expect("no suite is hidden");
        match outcome {
            Ok(()) => eprintln!("suite {}: ok, in {seconds} s", name.get_name()),
            Err(error) => eprintln!("suite {}: FAILED: {error:#}", name.get_name()),
        }
    }
    let failed = outcomes.iter().filter(|(outcome, _)| outcome.is_err()).count();
    ensure!(failed == 0, "{failed} of {} suites failed", suites.len());
    Ok(())
}

impl Suite {
    fn run(self, workspace: &Workspace) -> Result<()> {
        match self {
            Self::Workspace => tools::run(&mut command("cargo test --workspace --no-fail-fast")),
            Self::Firmware => firmware(),
            Self::Aarch64 => aarch64(),
            Self::Loom => loom(workspace),
            Self::Miri => miri(workspace),
        }
    }
}

fn firmware() -> Result<()> {
    tools::run(&mut command(&format!("rustup target add {SOFT_CORE}")))?;
    tools::run(&mut command(&format!("cargo build -p ferrule-firmware --target {SOFT_CORE}")))
}

fn aarch64() -> Result<()> {
    const ARM: &str = "aarch64-unknown-linux-gnu";
    tools::run(&mut command(&format!("rustup target add {ARM}")))?;
    // OpenSHMEM's library has a file of C, and so would need a cross compiler.
    let packages = format!("{} -p ferrule-ofi -p ferrule-mpi", crate::provider::COMMAND);
    tools::run(&mut command(&format!("cargo check {packages} --target {ARM}")))
}

fn loom(workspace: &Workspace) -> Result<()> {
    let cargo_test = |arguments: &str| -> Result<_> {
        let mut cargo = command(&format!("cargo test {arguments}"));
        // With a folder of its own, the changed flags do not make every other build start again.
        cargo.env("CARGO_TARGET_DIR", workspace.target_directory()?.join("loom"));
        cargo.env("RUSTFLAGS", "--cfg loom");
        Ok(cargo)
    };
    run_targets(workspace, "loom", cargo_test)
}

fn miri(workspace: &Workspace) -> Result<()> {
    let rustup = format!("rustup run {NIGHTLY}");
    let installed = format!("rustup component list --installed --toolchain {NIGHTLY}");
    // Installing always needs the network, so look first.
    let components = tools::read(&mut command(&installed)).unwrap_or_default();
    if !(components.contains("miri") && components.contains("rust-src")) {
        let options = "--profile minimal --component miri,rust-src --no-self-update";
        tools::run(&mut command(&format!("rustup toolchain install {NIGHTLY} {options}")))?;
    }
    tools::run(&mut command(&format!("{rustup} cargo miri setup")))?;
    run_targets(workspace, "miri", |arguments| {
        Ok(command(&format!("{rustup} cargo miri test {arguments}")))
    })
}

/// Runs each test target called `name`, with the command that `cargo_test` makes of its arguments.
fn run_targets(
    workspace: &Workspace,
    name: &str,
    cargo_test: impl Fn(&str) -> Result<std::process::Command>,
) -> Result<()> {
    let packages = workspace.packages_with_test(name);
    ensure!(!packages.is_empty(), "no package has a test target named `{name}`");
    for package in packages {
        let target = format!("--package {package} --test {name}");
        tools::run(&mut cargo_test(&target)?)?;
        // A mistaken `cfg` would empty the target, and an empty target passes.
        let listing = tools::read(&mut cargo_test(&format!("{target} -- --list"))?)?;
        ensure!(listing.contains(": test"), "the `{name}` target of {package} holds no test");
    }
    Ok(())
}
