//! The rows that run libfabric's `fi_pingpong` on our provider and on its own.

use super::{Row, Target, row};
use crate::compare::peers::Peer;
use crate::compare::pingpong::PingPong;

const SHM: &str = "provider on shm";
const UDP: &str = "provider on udp";

const fn against(
    name: &'static str,
    path: &'static str,
    provider: &'static str,
    bytes: u64,
) -> Row {
    row(name, "", path, Peer::PingPong(PingPong(provider, bytes)), Target::AtMost(1.0))
}

pub const ROWS: &[Row] = &[
    against("pingpong-shm", SHM, "shm", 8),
    against("pingpong-tcp", UDP, "tcp", 8),
    against("pingpong-long-shm", SHM, "shm", 1 << 20),
    against("pingpong-long-tcp", UDP, "tcp", 1 << 20),
];
