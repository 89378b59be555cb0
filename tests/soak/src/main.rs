//! A soak test. Three processes survive the whole run, and keep one job throughout. In each round
//! they also join a passing job with two mortal processes, of which one is killed and restarted.
//! Jobs of MPI and OpenSHMEM programs, one on each link, survive the whole run too.

mod crew;
mod exchange;
mod member;
mod options;
mod programs;
mod protocol;
mod rounds;
mod usage;

use clap::Parser;

fn main() -> anyhow::Result<()> {
    let options = options::Options::parse();
    if options.member { member::serve() } else { rounds::run(&options) }
}
