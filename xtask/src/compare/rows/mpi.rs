//! The rows that run one MPI program under one Open MPI on both sides.

use super::{Row, Target, row};
use crate::compare::mpi_runs::{BANDWIDTH, OWN_SHM, OWN_TCP, RATE, Run, SHM, UDP};
use crate::compare::peers::Peer;

const LATENCY: &str = "one_way latency 0";
const BEHIND: &str = "one_way latency 10000";

const fn on(path: &'static str, line: &'static str) -> Peer {
    Peer::UnderOpenMpi(Run { line, path })
}

#[rustfmt::skip]
pub const ROWS: &[Row] = {
    use Target::{AtLeast, AtMost};
    &[
        row("mpi-latency",          LATENCY,           SHM, on(OWN_SHM, LATENCY),         AtMost(1.25)),
        row("mpi-message-rate",     RATE,              SHM, on(OWN_SHM, RATE),            AtLeast(1.0)),
        row("mpi-latency-posted",   BEHIND,            SHM, on(OWN_SHM, BEHIND),          AtMost(0.02)),
        row("mpi-bandwidth",        BANDWIDTH,         SHM, on(OWN_SHM, BANDWIDTH),       AtLeast(0.9)),
        row("mpi-udp-latency",      LATENCY,           UDP, on(OWN_TCP, LATENCY),         AtMost(0.8)),
        row("mpi-udp-message-rate", RATE,              UDP, on(OWN_TCP, RATE),            AtLeast(3.0)),
        row("mpi-udp-notify",       "notified native", UDP, on(UDP, "notified portable"), AtMost(0.5)),
        row("stencil-fence",        "stencil native",  UDP, on(UDP, "stencil fence"),     AtMost(1.0)),
        row("stencil-messages",     "stencil native",  UDP, on(UDP, "stencil messages"),  AtMost(1.0)),
        row("stencil-portable",     "stencil native",  UDP, on(UDP, "stencil portable"),  AtMost(1.0)),
    ]
};
