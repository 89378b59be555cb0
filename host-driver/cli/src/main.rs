//! The `ferrule` command.

mod bench;
mod card;
mod check;
mod configs;
mod fit;
mod info;
mod installed;
mod launch;
mod log;
mod mpirun;
mod oshcc;
mod profile;
mod progress;
mod replay;
mod shell;
mod stats;
mod study;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};

/// An open SmartNIC for MPI and PGAS programs.
#[derive(Parser)]
#[command(name = "ferrule", version)]
enum Command {
    /// Show the devices, their versions and their limits.
    Info(info::Options),
    /// Start the ranks of a job on this host.
    Run(launch::Job),
    /// Run an unmodified MPI program on Ferrule.
    Mpirun(mpirun::Options),
    /// Print the variables that `mpirun` would set, for srun or a module file.
    Env(mpirun::env::Options),
    /// Compile an OpenSHMEM program in C, for `ferrule run`.
    Oshcc(oshcc::Options),
    /// Compile an OpenSHMEM program in C++.
    #[command(name = "oshc++")]
    Oshcxx(oshcc::Options),
    /// Check this host, or under a launcher a cluster, and say how to cure what is poor.
    Check(check::Options),
    /// Show the counters of running or finished NICs.
    Stats(stats::Options),
    /// Measure a device, and verify what it did.
    Bench(bench::Command),
    /// Bind a card to vfio-pci, and let a user open it. Needs root.
    Bind(card::BindOptions),
    /// Let several of your processes share a card.
    Broker(card::BrokerOptions),
    /// Update a card's firmware over PCIe.
    Flash(card::FlashOptions),
    /// Record a program's communication, and show what to change.
    Profile(profile::Options),
    /// Compile a threaded C program for `ferrule profile`.
    Cc(profile::compile::Options),
    /// Compile a threaded C++ program for `ferrule profile`.
    #[command(name = "c++")]
    Cxx(profile::compile::Options),
    /// Compile a threaded Fortran program for `ferrule profile`.
    Fc(profile::compile::Options),
    /// Run a recorded job on the timed model, and show where its time would go.
    Replay(replay::Options),
    /// Print a configuration of the model that behaves like this host's software NIC.
    Fit(fit::Options),
    /// Show a card's log.
    Log(log::Options),
    /// Run design studies on the timed model, and write CSV files and plots.
    Study(study::Options),
    /// Print the script that makes a shell complete this command's arguments.
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let mut words = Vec::from_iter(std::env::args_os());
    if words.get(1).is_some_and(|name| name == "mpirun") {
        mpirun::put_ours_first(&mut words[2..]);
    }
    let outcome = match Command::parse_from(words) {
        Command::Info(options) => info::run(&options),
        Command::Run(job) => launch::run(&job),
        Command::Mpirun(options) => mpirun::run(&options),
        Command::Env(options) => mpirun::env::run(&options),
        Command::Oshcc(options) => oshcc::run(&options, "oshcc"),
        Command::Oshcxx(options) => oshcc::run(&options, "oshc++"),
        Command::Check(options) => check::run(&options),
        Command::Stats(options) => stats::run(&options),
        Command::Bench(command) => bench::run(command),
        Command::Bind(options) => card::bind(&options),
        Command::Broker(options) => card::broker(&options),
        Command::Flash(options) => card::flash(&options),
        Command::Profile(options) => profile::run(&options),
        Command::Cc(options) => profile::compile::c(&options),
        Command::Cxx(options) => profile::compile::cxx(&options),
        Command::Fc(options) => profile::compile::fortran(&options),
        Command::Replay(options) => replay::run(&options),
        Command::Fit(options) => fit::run(&options),
        Command::Log(options) => log::run(&options),
        Command::Study(options) => study::run(&options),
        Command::Completions { shell } => completions(shell),
    };
    outcome.unwrap_or_else(|error| {
        // One write, so that the messages of several ranks do not interleave.
        _ = io::stderr().write_all(format!("ferrule: {error:#}\n").as_bytes());
        ExitCode::FAILURE
    })
}

fn completions(shell: clap_complete::Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "ferrule", &mut script);
    print(&String::from_utf8(script)?)
}

/// Prints a command's result. A reader such as `head` may stop listening.
fn print(result: &str) -> Result<ExitCode> {
    match writeln!(io::stdout(), "{}", result.trim_end()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the result")
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}
