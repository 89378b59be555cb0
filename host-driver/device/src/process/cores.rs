//! How many CPUs the ranks of one host have between them.

use std::env;
use std::sync::LazyLock;

use rustix::process::{Pid, getpid, getppid};
use rustix::thread::{CpuSet, sched_getaffinity};

/// The CPUs that any of `processes` may run on. One rank's own would not do, since a launcher gives
/// each a share; nor would the machine's, of which a container may have few.
pub fn allowed_to(processes: impl Iterator<Item = i32>) -> usize {
    let visible = |process: i32| sched_getaffinity(Some(Pid::from_raw(process.max(0))?)).ok();
    let sets: Vec<_> = processes.filter_map(visible).collect();
    (0..CpuSet::MAX_CPU).filter(|&cpu| sets.iter().any(|set| set.is_set(cpu))).count()
}

/// Whether an MPI's launcher has put more ranks on this host than it has CPUs for them.
#[inline]
pub fn is_crowded() -> bool {
    static IS_CROWDED: LazyLock<bool> = LazyLock::new(|| {
        let count = |name| env::var(name).ok()?.parse::<usize>().ok();
        let ranks = count("OMPI_COMM_WORLD_LOCAL_SIZE").or_else(|| count("MPI_LOCALNRANKS"));
        // A launcher may have bound this rank, but not itself.
        let processes = [Some(getpid()), getppid()].map(Pid::as_raw);
        ranks.is_some_and(|ranks| ranks > allowed_to(processes.into_iter()))
    });
    *IS_CROWDED
}

#[cfg(test)]
mod tests {
    use rustix::thread::{gettid, sched_setaffinity};

    use super::*;

    #[test]
    fn only_the_cpus_that_some_rank_may_use_count() {
        let whole = rustix::process::getpid().as_raw_pid();
        let allowed = sched_getaffinity(None).unwrap();
        let mut one = CpuSet::new();
        one.set((0..CpuSet::MAX_CPU).find(|&cpu| allowed.is_set(cpu)).unwrap());
        let check = move || {
            sched_setaffinity(None, &one).unwrap();
            let confined = gettid().as_raw_pid();
            assert_eq!(allowed_to([confined, confined, 0, -1, i32::MAX].into_iter()), 1);
            assert_eq!(allowed_to([confined, whole].into_iter()), allowed.count() as usize);
        };
        std::thread::spawn(check).join().unwrap();
    }
}
