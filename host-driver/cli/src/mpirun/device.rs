//! What a job needs on another device than the software NIC.

use std::env;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use ferrule::variables::NOTIFY;
use ferrule_card::vfio::{self, Address};
use rustix::process::{Signal, getpid};

use super::family::Variables;
use crate::launch::tie_to_parent;

/// Defaults for every rank of a job on cards.
pub const ON_CARDS: Variables = &[
    // A card hears only peers that it has been told of, and Open MPI would otherwise insert the
    // address of a rank on another host when it first sends there.
    ("OMPI_MCA_mpi_add_procs_cutoff", "1000000"),
    // The native implementation would take a second share of the card.
    (NOTIFY.name(), "portable"),
];

/// The card that the job is to run on, if any.
pub fn card(ranks: Option<u32>) -> Result<Option<Address>> {
    ensure!(
        !ferrule::raw::is_modelled() || ranks.is_none_or(|ranks| ranks == 1),
        "FERRULE_DEVICE is model, which joins the endpoints of one process only; \
         unset it, or try the job on the modelled card of `cargo xtask vm`"
    );
    crate::card::from_environment()
}

/// Has a child share the card until this process ends, unless it has a broker already. A thread
/// would not do, since this process becomes the launcher.
pub fn start_broker(card: Address, ranks: Option<u32>) -> Result<()> {
    if vfio::shared(card)?.is_some() {
        return Ok(());
    }
    let mut broker = Command::new(env::current_exe()?);
    broker.args(["broker", "--for-job", "--device", &card.to_string()]);
    broker.args(ranks.into_iter().flat_map(|ranks| ["--ranks".into(), ranks.to_string()]));
    // Out of the reach of Ctrl-C, so that it is there to clean up after the ranks.
    broker.stdin(Stdio::null()).stdout(Stdio::piped()).process_group(0);
    let launcher = getpid();
    // SAFETY: it only makes system calls.
    unsafe { broker.pre_exec(move || tie_to_parent(launcher, Signal::KILL)) };
    let output = broker.spawn().context("cannot start a broker")?.stdout;
    let is_ready = output.and_then(|output| BufReader::new(output).lines().next()).is_some();
    ensure!(
        is_ready,
        "no broker has started for {card}; if the job's ranks are on several hosts, \
         start `ferrule broker --ranks N` on each, with the ranks of that host"
    );
    Ok(())
}
