//! What a call's name says about it.

/// What a call does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// It starts or ends the library.
    Edge,
    /// It sends a message, and may receive one.
    Send,
    /// It writes to a window.
    Put,
    /// It reads from one.
    Get,
    /// It updates one.
    Atomic,
    /// It writes and tells the target.
    Signal,
    /// A broadcast or a reduction.
    Tree,
    /// It takes messages, whose sizes its arguments do not give.
    Receive,
    /// It waits, meets or manages.
    Other,
}

impl Kind {
    /// That of the call `name`.
    pub fn of(name: &str) -> Self {
        let name = name.to_ascii_lowercase();
        let words: Vec<_> =
            name.split('_').map(|it| it.trim_end_matches(char::is_numeric)).collect();
        let has = |list: &str| list.split(' ').any(|word| words.contains(&word));
        match () {
            () if matches!(words[..], [_, "init" | "finalize" | "pes", ..]) => Self::Edge,
            () if has("win init team file") => Self::Other,
            () if has(
                "recv mrecv imrecv wait waitall waitany waitsome test testall testany testsome alltoallv alltoallw",
            ) =>
            {
                Self::Receive
            }
            () if has("signal notify") => Self::Signal,
            () if name.contains("send") => Self::Send,
            () if has(
                "bcast ibcast broadcast broadcastmem reduce ireduce allreduce iallreduce to",
            ) =>
            {
                Self::Tree
            }
            () if has("accumulate raccumulate atomic fetch swap cswap add fadd inc finc") => {
                Self::Atomic
            }
            () if has("put rput putmem iput ibput p") => Self::Put,
            () if has("get rget getmem iget ibget g") && !has("request info") => Self::Get,
            () => Self::Other,
        }
    }
}

/// Whether programs repeat the call until it succeeds.
pub fn is_poll(name: &str) -> bool {
    ["_test", "_Test", "_Iprobe", "_Improbe", "_get_status", "signal_fetch", "Win_sync"]
        .iter()
        .any(|part| name.contains(part))
}

/// The bytes in each unit of a call's size. OpenSHMEM's names have their type, or its bits.
pub(super) fn unit_bytes(name: &str) -> u64 {
    let Some(rest) = name.strip_prefix("shmem_") else { return 1 };
    let first = rest.trim_start_matches("ctx_").split('_').next().unwrap_or_default();
    let bits = first.trim_start_matches(char::is_alphabetic).parse::<u64>();
    match first.trim_start_matches('u') {
        "short" => 2,
        "int" | "float" => 4,
        "long" | "longlong" | "double" | "size" | "ptrdiff" | "complexf" | "signal" => 8,
        "longdouble" | "complexd" => 16,
        "ptr" | "team" | "pe" | "addr" | "calloc" | "wait" | "test" => 0,
        _ => bits.map_or(1, |bits| bits / 8),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_give_kinds_and_units() {
        for (name, kind, unit) in [
            ("MPI_Init_thread", Kind::Edge, 1),
            ("MPI_Send_init", Kind::Other, 1),
            ("MPI_Sendrecv", Kind::Send, 1),
            ("MPI_Waitall", Kind::Receive, 1),
            ("MPI_Gather", Kind::Other, 1),
            ("MPI_Get_accumulate_c", Kind::Atomic, 1),
            ("MPI_Win_get_attr", Kind::Other, 1),
            ("MPIX_Put_notify", Kind::Signal, 1),
            ("shmem_ctx_uint16_g", Kind::Get, 2),
            ("shmem_put128_nbi", Kind::Put, 16),
            ("shmem_putmem", Kind::Put, 1),
            ("shmem_ulong_atomic_xor", Kind::Atomic, 8),
            ("shmem_float_sum_to_all", Kind::Tree, 4),
        ] {
            assert_eq!((Kind::of(name), unit_bytes(name)), (kind, unit), "{name}");
        }
    }
}
