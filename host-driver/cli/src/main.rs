//! The `ferrule` command.

mod launch;

use std::process::ExitCode;

use clap::Parser;

/// An open SmartNIC for MPI and PGAS programs.
#[derive(Parser)]
#[command(name = "ferrule", version)]
enum Command {
    /// Start the ranks of a job on this host.
    Run(launch::Job),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(job) => launch::run(&job),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("ferrule: {error:#}");
        ExitCode::FAILURE
    })
}
