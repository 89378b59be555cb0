//! The command line of `ferrule bench`: which benchmark, and how.

use super::gups::MAX_TABLE_LOG2;
use super::options::{Options, Timed};
use super::{eager, latency, matching, notify, threads};

#[derive(clap::Args)]
#[command(subcommand_value_name = "NAME", subcommand_help_heading = "Benchmarks")]
pub struct Command {
    #[command(subcommand)]
    pub benchmark: Benchmark,
    #[command(flatten)]
    pub options: Options,
}

impl Command {
    pub fn with_device(self) -> anyhow::Result<Self> {
        Ok(Self { options: self.options.with_device()?, ..self })
    }
}

#[derive(Clone, Copy, clap::Subcommand)]
pub enum Benchmark {
    /// HPC Challenge RandomAccess, in GUP/s.
    Gups {
        /// The table has 2^N words of 8 bytes in all [default: 24, or 16 on the model].
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_TABLE_LOG2)))]
        table_log2: Option<u32>,
    },
    /// 64-bit adds to one word, in Mop/s.
    AtomicRate(Timed),
    /// The round trip of a 64-bit fetch-add, in us.
    AtomicLatency(Timed),
    /// Small puts, in Mop/s.
    PutRate(Timed),
    /// Large puts, in GB/s.
    PutBandwidth(Timed),
    /// A tagged message, one way, in us.
    Latency(latency::Flags),
    /// Small tagged messages, in Mop/s.
    MessageRate(Timed),
    /// Large tagged messages, in GB/s.
    Bandwidth(Timed),
    /// Filling a long list and matching it in reverse, in us for each message.
    Matching(matching::Flags),
    /// A notified put, one way, in us.
    Notify(notify::Flags),
    /// A blocking send from a heap buffer, one way, in us.
    Eager(eager::Flags),
    /// A broadcast from a heap buffer, in us.
    Broadcast(eager::Flags),
    /// Tasks that each wait for their own fetch-add on one shared queue, in Mop/s.
    Threads(threads::Flags),
}
