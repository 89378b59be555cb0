//! The command line.

use crate::programs::Program;
use crate::protocol::Fault;

/// Runs a mixed, verified workload over both links while ranks are killed and restarted. Fails on a
/// wrong result, a hang, or growth in what the survivors hold.
#[derive(clap::Parser)]
#[command(bin_name = "cargo xtask soak")]
pub struct Options {
    /// How long to run. It runs eight rounds at least.
    #[arg(long, default_value_t = 30)]
    pub minutes: u32,
    /// Draws the workload and the kills. Timing differs from run to run all the same.
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Milliseconds of rest after each round, to leave the machine to others.
    #[arg(long, default_value_t = 0)]
    pub pause: u64,
    /// Seconds without an answer that count as a hang.
    #[arg(long, default_value_t = 60)]
    pub patience: u64,
    /// Makes the survivors misbehave, to show that a check can fail.
    #[arg(long)]
    pub fault: Option<Fault>,
    /// The workloads to run. All, by default.
    #[arg(long, value_delimiter = ',', value_parser = ["rust", "open-mpi", "mpich", "openshmem"])]
    only: Vec<String>,
    /// A C program that `cargo xtask soak` has built, as JSON.
    #[arg(long = "program", hide = true, value_parser = Program::parse)]
    pub programs: Vec<Program>,
    /// Be one of the processes.
    #[arg(long, hide = true)]
    pub member: bool,
}

impl Options {
    pub fn runs(&self, workload: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|it| it == workload)
    }
}
