//! What the supervisor and its processes tell each other, as lines of JSON. The C programs
//! speak a part of it, in `programs/member.h`.

use std::io::{self, Write};

use ferrule::Rank;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Fault {
    /// Put one wrong bit.
    Corrupt,
    /// Wait for a message that nobody sends.
    Hang,
    /// Forget a window or a block in each round, and in Rust a job too.
    Leak,
}

/// One round's work in one job.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub seed: u64,
    /// The rank that will be killed. Work goes on until all the others have noticed.
    pub victim: Option<Rank>,
    pub fault: Option<Fault>,
}

/// A process keeps its jobs on a stack, and works in the top one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    Join {
        rank: Rank,
        ranks: u32,
    },
    /// The answer to [`Report::Gather`], or none if a rank has dropped out.
    Gathered(Option<Vec<u8>>),
    Work(Plan),
    Leave,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Gather(Vec<u8>),
    Joined,
    NotJoined(String),
    Worked(Tally),
    Left,
    Failed(String),
}

/// What was done and verified.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub exchanges: u64,
    pub operations: u64,
    pub bytes: u64,
    /// Exchanges that ended in an error because their peer was killed.
    pub losses: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.exchanges += other.exchanges;
        self.operations += other.operations;
        self.bytes += other.bytes;
        self.losses += other.losses;
    }
}

/// One write, so that a kill cannot leave half a line.
pub fn write(to: &mut impl Write, line: &impl Serialize) -> io::Result<()> {
    to.write_all((serde_json::to_string(line)? + "\n").as_bytes())
}
