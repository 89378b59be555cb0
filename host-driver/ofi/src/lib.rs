//! The libfabric provider `ferrule`.
//!
//! Each endpoint is a software NIC. The provider turns calls into that NIC's descriptors, and its
//! completions into entries and counts; matching, RMA and atomics are the firmware's.
//!
//! `calls` has the functions that C sees, and all that trusts its pointers but the memory of
//! operations, which is in `pieces`.
//!
//! `docs/provider.md` has what most programs need. The rest of its behaviour follows.
//!
//! # Unsupported
//!
//! `fi_getinfo` refuses hints that ask for these, and their calls return `-FI_ENOSYS`,
//! `-FI_EOPNOTSUPP` or `-FI_EBADFLAGS`.
//!
//! - `FI_EP_MSG`, `FI_EP_DGRAM`, scalable endpoints, shared contexts, aliases, `fi_setname` and
//!   authorization keys.
//! - `FI_SOURCE`, `FI_TRIGGER`, `FI_COLLECTIVE`, `FI_MULTICAST`, `FI_HMEM` and `FI_SHARED_AV`.
//! - `FI_MATCH_COMPLETE`, `FI_COMMIT_COMPLETE`, remote CQ data on atomics, tagged atomics,
//!   `long double` and 128-bit integers. Every other atomic up to `FI_MSWAP` is there.
//! - Chosen keys of over 2 bytes, `FI_MR_BASIC`, raw keys, and regions of several pieces.
//! - Socket addresses, `fi_av_insertsym` and asynchronous insertion.
//! - Wait sets, poll sets, `FI_WAIT_MUTEX_COND` and `FI_WAIT_POLLFD`. `fi_trywait` and
//!   `fi_cq_signal` work.
//!
//! # Operations
//!
//! - Every threading level but `FI_THREAD_DOMAIN` is `FI_THREAD_SAFE`, with one lock for the
//!   domain. A counter may be bound after `fi_enable`.
//! - At `FI_TRANSMIT_COMPLETE` and `FI_DELIVERY_COMPLETE`, a write's remote CQ data is at the
//!   target too when the write completes.
//! - A lone operation starts in the call that posts it. Receives of up to 64 KiB wait for the next
//!   poll, and so do operations of up to 256 bytes from the fourth of a burst. A call that fails
//!   starts all that waits.
//! - A multi-receive has one piece, and a default `FI_MULTI_RECV` applies to untagged receives
//!   only. `FI_OPT_MIN_MULTI_RECV` is 64 by default, and below 2^32.
//! - `FI_ETRUNC` has the rest of the length in `olen`. A cancelled receive gets `FI_ECANCELED`, a
//!   peek that finds nothing `FI_ENOMSG`, and an inject that fails an entry with a null context. A
//!   call for one operation too many returns `-FI_EAGAIN`.
//! - An atomic needs `FI_REMOTE_WRITE`, and one that fetches also `FI_REMOTE_READ`.
//! - A chosen key over 65,535 gets `-FI_EKEYREJECTED`, and one that is taken `-FI_ENOKEY`. A region
//!   with no remote access takes no key.
//! - With `FI_RMA_EVENT`, a region's `FI_REMOTE_WRITE` counter counts writes, and atomics but
//!   `FI_ATOMIC_READ`. The endpoint's counts writes and atomics that fetch nothing, and its
//!   `FI_REMOTE_READ` counter reads and atomics that fetch. Refused operations are not counted.
//!
//! # Peers
//!
//! An endpoint that only starts RMA and atomics is a queue on the NIC of another endpoint of its
//! domain that has no messages, up to 14 to a NIC. Peers see that other endpoint leave only once
//! those have closed too, and until then get `FI_EKEYREJECTED` from it.
//!
//! On a software NIC, an endpoint receives from peers that it has never inserted. A peer that is
//! gone gives its place to a new one once its messages are received and no operation names it, but
//! for the 16 latest and up to 16 more whose addresses are still inserted. A send to its address
//! then fails at once with `-FI_EHOSTUNREACH`. Over UDP that happens only when all places are
//! taken; until one is free, a call for a further peer fails, and a peer that calls first waits.
//!
//! With `FERRULE_STATS=DIR`, each endpoint leaves its counters in `DIR` as it closes.
//!
//! # Costs
//!
//! - A copy: several local pieces, a fetching atomic over 16 bytes, and an inject over 16 bytes
//!   that goes over UDP or must wait.
//! - A round trip, which holds up later work: a write with remote CQ data.
//! - A round trip, and up to 4 ms if the target computes: an acknowledged send.
//! - A search of the unfinished operations: `fi_cancel` and `FI_FENCE`. The fence also takes a
//!   round trip if its peer has had messages since the last.
//! - A notification, and a look at each region when a counter is next read: `FI_RMA_EVENT`.
//!
//! Regions are the program's own memory, so the target's NIC serves every access, within a host
//! too. A target that spins on its memory answers only through its standby thread.
//!
//! # Cards and the model
//!
//! Both reach only pinned memory, so `fi_getinfo` sets `FI_MR_ALLOCATED` if the hints allow it.
//! Local memory of up to 64 KiB is copied, unless it is a receive, and the rest is pinned for its
//! operation. Short receives are copied as they are polled in an MPI program, and past the limit on
//! pinned memory. Any other operation that cannot pin its memory gets `FI_EFAULT`.
//!
//! On a card, an endpoint with neither messages nor `FI_RMA_EVENT` joins a share that its process
//! has, and then has the same peers and keys. A peer that sends before its address is inserted
//! repeats that until `FERRULE_TIMEOUT`. `fi_av_insert` refuses a peer too many. After a card has
//! failed, posts return `-FI_EOPBADSTATE`, and a descriptor from `FI_WAIT_FD` becomes readable
//! within a second.
//!
//! The model has `FI_PROGRESS_MANUAL`: a call on any endpoint runs the whole fabric.

mod addresses;
mod calls;
mod completions;
mod domain;
mod endpoint;
mod error;
mod layer;
mod limits;
mod lock;
mod offer;
mod open_mpi;
mod pieces;
mod resources;
mod services;
mod wait;
