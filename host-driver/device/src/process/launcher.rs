//! What launchers tell a process of its place in their job.

use std::env;

use crate::Rank;

const RANK_VARIABLES: [&str; 5] =
    ["PMIX_RANK", "PMI_RANK", "PMI_ID", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"];
const SIZE_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// This process's rank, if a launcher has given it one.
pub fn rank() -> Option<Rank> {
    read("PMI_RANK", &RANK_VARIABLES)
}

/// How many ranks there are, if the launcher says.
pub fn ranks() -> Option<u32> {
    read("PMI_SIZE", &SIZE_VARIABLES)
}

/// Both, as far as they are known. With no launcher, a process is a job of one.
pub fn place() -> (Rank, u32) {
    let rank = rank().unwrap_or(0);
    (rank, ranks().unwrap_or(0).max(rank.saturating_add(1)))
}

/// A job joins by PMI-1 if it has that socket. The other variables are then an outer launcher's.
fn read(of_pmi: &str, others: &[&str]) -> Option<u32> {
    let first = env::var_os("PMI_FD").map(|_| of_pmi);
    first.iter().chain(others).find_map(|name| env::var(name).ok()?.parse().ok())
}
