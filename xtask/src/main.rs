//! Development tasks. Each installs what it needs, and fails rather than skips.

mod builder;
mod compare;
mod conda;
mod dist;
mod figures;
mod flash;
mod fuzz;
mod gateware;
mod hot_paths;
mod image;
mod mpi;
mod oshcc;
mod profiler;
mod provider;
mod soak;
mod studies;
mod suites;
mod system;
mod tools;
mod vm;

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
    /// Run the test suites that need more, and install that.
    SystemTest {
        /// All of them, if none is named.
        #[arg(ignore_case = true)]
        suites: Vec<system::Suite>,
        /// Leave out the network's throughput, and with it the slow optimised build.
        #[arg(long)]
        no_figures: bool,
    },
    /// The part of `system-test network` that runs in its namespaces.
    #[command(hide = true)]
    InsideNetwork {
        built: std::path::PathBuf,
        provider: std::path::PathBuf,
        #[arg(long)]
        figures: bool,
    },
    /// Build the libfabric provider, and print its folder.
    Provider {
        /// Build it quickly, with checks, and not for speed.
        #[arg(long)]
        dev: bool,
    },
    /// The part of `system-test mpi` that runs in its namespaces.
    #[command(hide = true)]
    InsideMpi(system::mpi::Setup),
    /// The part of `system-test reach` that runs in its namespaces.
    #[command(hide = true)]
    InsideReach(system::reach::Setup),
    /// The part of `system-test shmem` that runs in namespaces.
    #[command(hide = true)]
    InsideShmem(system::shmem::Setup),
    /// The part of `system-test launchers` that runs in namespaces.
    #[command(hide = true)]
    InsideLaunchers(system::launchers::Setup),
    /// Build the card's firmware and boot ROM, and check them against its memory and its core.
    Image(image::Options),
    /// Count the instructions that the card's firmware takes for each operation.
    Instructions,
    /// Count the host's instructions on each hot path, and fail if they have risen.
    HotPaths,
    /// Run the transport's simulation on many seeds.
    Simulate(fuzz::Simulation),
    /// Fuzz what the firmware takes from peers and hosts.
    Fuzz(fuzz::Fuzzing),
    /// Run Rust, MPI and OpenSHMEM jobs and watch them for growth, for 30 minutes by default.
    #[command(disable_help_flag = true)]
    Soak {
        /// Build it quickly, with checks, and not for speed.
        #[arg(long)]
        dev: bool,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Build the FPGA system for a board, or measure or check it.
    Gateware(gateware::Options),
    /// Measure two simulated cards on one cable.
    CardBench(gateware::BenchOptions),
    /// Measure Ferrule against UCX and Open MPI, in alternating runs.
    Compare(compare::Options),
    /// Show what sending straight from reused buffers gains on the model.
    Eager,
    /// Start a Linux guest with a modelled card in it, and give you a shell there.
    Vm(vm::Options),
    /// Measure the profiler, and what following its advice gains.
    Profiler(profiler::Options),
    /// Give a card its first bitstream and firmware, over its JTAG cable.
    Flash(flash::Options),
    /// Build the release archive and the Debian package, and print the archive's path.
    Dist(dist::Options),
    /// Try the archive, the package, `cargo install` and a dependency on the crate, each from an empty folder.
    Installs(dist::Options),
    /// Redraw the plots of docs/studies.md.
    Studies,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Test { suites } => suites::run(&suites),
        Task::SystemTest { suites, no_figures } => system::run(&suites, !no_figures),
        Task::InsideNetwork { built, provider, figures } => {
            system::run_inside(&built, &provider, figures)
        }
        Task::Provider { dev } => provider::build(dev).map(|it| println!("{}", it.display())),
        Task::InsideMpi(setup) => system::mpi::run_inside(&setup),
        Task::InsideReach(setup) => system::reach::run_inside(&setup),
        Task::InsideShmem(setup) => system::shmem::run_inside(&setup),
        Task::InsideLaunchers(setup) => system::launchers::run_inside(&setup),
        Task::Image(options) => image::build(&options).map(drop),
        Task::Instructions => system::count_instructions(),
        Task::HotPaths => hot_paths::run(),
        Task::Simulate(options) => fuzz::simulate(&options),
        Task::Fuzz(options) => fuzz::fuzz(&options),
        Task::Soak { dev, arguments } => soak::run(dev, &arguments),
        Task::Gateware(options) => gateware::run(&options),
        Task::CardBench(options) => gateware::bench(&options),
        Task::Compare(options) => compare::run(&options),
        Task::Vm(options) => vm::run(&options),
        Task::Profiler(options) => profiler::measure(&options),
        Task::Flash(options) => flash::run(&options),
        Task::Dist(options) => dist::build(&options).map(|it| println!("{}", it.archive.display())),
        Task::Installs(options) => dist::installs::run(&options),
        Task::Eager => studies::eager(),
        Task::Studies => studies::redraw(),
    };
    if let Err(error) = outcome {
        eprintln!("xtask: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
