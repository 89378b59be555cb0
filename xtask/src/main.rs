//! Development tasks. Each installs what it needs, and fails rather than skips.

mod compare;
mod suites;
mod tools;

use std::process::ExitCode;

use clap::Parser;

/// Ferrule's development tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the test suites that need only Rust.
    Test {
        /// All of them, if none is named.
        #[arg(ignore_case = true)]
        suites: Vec<suites::Suite>,
    },
    /// Measure Ferrule against UCX and Open MPI, in alternating runs.
    Compare(compare::Options),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Test { suites } => suites::run(&suites),
        Task::Compare(options) => compare::run(&options),
    };
    if let Err(error) = outcome {
        eprintln!("xtask: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
