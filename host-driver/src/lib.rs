//! Ferrule's userspace driver: remote memory access and atomics, in the shape of verbs.
//!
//! A [`Job`] gives each rank its [`Device`]. A protection [`Domain`] makes [`Window`]s, which peers
//! can reach, and [`Queue`]s. A program posts [`Work`] to a queue and polls or waits for
//! [`Completion`]s, or uses the queue's blocking calls. Many threads or tasks use one
//! [`SharedQueue`].
//!
//! ```
//! use ferrule::{AtomicOp, Job};
//!
//! // Under `ferrule run -n 4` this is one of four ranks; on its own it is the only one.
//! let mut job = Job::join()?;
//! let counter = job.domain().window(8)?;
//! let counters = job.exchange(&counter)?;
//! let mut queue = job.domain().queue()?;
//!
//! let ticket = queue.fetch(counters[0].at(0), AtomicOp::Sum, 1_u64)?;
//! assert!(ticket < u64::from(job.ranks()));
//! job.barrier()?;
//! # Ok::<(), ferrule::Error>(())
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | read, write and update other ranks' memory | [`Window`], [`Queue::put`], [`Queue::fetch`] |
//! | keep many operations in flight | [`Work`], [`Queue::post`], [`Queue::flush`] |
//! | update or gather scattered elements | [`Work::atomic_indexed`], [`Work::get_indexed`] |
//! | tell a rank that its data has come | [`Work::notify`], [`Queue::wait_notified`] |
//! | send tagged messages | [`Queue::send`], [`Match`] |
//! | work from many threads or tasks | [`SharedQueue`] |
//! | meet, gather, broadcast and reduce | [`Job`] |
//! | test all ranks in one process | [`soft::run`], [`model::Fabric`] |
//!
//! | In verbs | Here |
//! |---|---|
//! | `ibv_open_device` | [`Job::join`]; [`Job::join_through`] inside MPI |
//! | `ibv_alloc_pd` | [`Device::domain`], [`Job::domain`] |
//! | `ibv_reg_mr`, for local access | [`Domain::buffer`], [`Domain::register`] |
//! | `ibv_reg_mr`, for remote access | [`Domain::window`], [`Domain::window_over`] |
//! | `ibv_dereg_mr` | a drop, or [`Window::revoke`] |
//! | `rkey` and address | [`RemoteWindow`], from [`Job::exchange`] |
//! | a queue pair for each peer, and a CQ | one [`Queue`], which reaches every rank |
//! | `ibv_post_send` | [`Queue::post`], [`Queue::try_post`] |
//! | `IBV_WR_RDMA_WRITE`, `IBV_WR_RDMA_READ` | [`Work::put`], [`Work::get`] |
//! | `IBV_WR_SEND`, `ibv_post_recv` | [`Work::send`], [`Work::receive`] |
//! | `IBV_SEND_INLINE` | [`Work::put_bytes`], [`Work::put_value`] |
//! | fetch-and-add, compare-and-swap | [`Work::fetch`], [`Work::compare_swap`] |
//! | `IBV_WR_RDMA_WRITE_WITH_IMM` | [`Work::notify`], which counts and carries no value |
//! | `sg_list` | [`Source::gather`], [`Sink::scatter`] |
//! | a chain of work requests | [`Work::more`] |
//! | `IBV_SEND_SIGNALED`, `wr_id` | [`Work::signal`] |
//! | `IBV_SEND_FENCE` | [`Work::fence`] |
//! | `ibv_poll_cq` | [`Queue::poll`], [`Queue::wait`] |
//! | a completion channel, `ibv_req_notify_cq` | [`Queue::fd`], [`Queue::arm`] |
//! | a queue pair in the error state | none: the operation fails, and the queue goes on |
//!
//! What this documentation shows keeps working in later releases. The hidden modules `card` and
//! `raw`, other hidden items and the `ferrule-*` crates serve Ferrule's own tools, and may
//! change in any release. The repository's `docs/compatibility.md` has the whole promise.

#[doc(hidden)]
pub mod card;
mod device;
mod domain;
mod element;
mod job;
pub mod limits;
mod memory;
#[cfg(feature = "model")]
pub mod model;
mod offload;
mod queue;
#[doc(hidden)]
pub mod raw;
pub mod soft;
mod soft_devices;

pub use device::{Device, DeviceInfo};
pub use domain::Domain;
pub use element::{Element, bytes_of, bytes_of_mut};
pub use ferrule_abi::{Access, AtomicOp, Counters, Policy, Status};
#[doc(inline)]
pub use ferrule_core::EagerStats;
#[doc(inline)]
pub use ferrule_core::record::NamedRegion;
/// Names a part of the program for the profiler.
///
/// ```
/// let _region = ferrule::named_region("halo exchange");
/// ```
#[doc(inline)]
pub use ferrule_core::record::named_region;
/// The error of every call.
///
/// ```
/// # let job = ferrule::Job::join()?;
/// # let (mut queue, window) = (job.domain().queue()?, job.domain().window(8)?);
/// # let peer = window.remote();
/// let error = queue.put_value(peer.at(8), 1_u64).unwrap_err();
/// assert_eq!(error.status(), Some(ferrule::Status::RemoteBounds));
/// assert!(error.to_string().ends_with("check offset and length"));
/// # Ok::<(), ferrule::Error>(())
/// ```
#[doc(inline)]
pub use ferrule_device::Error;
#[doc(inline)]
pub use ferrule_device::{Message, Rank, Result};
#[doc(hidden)]
pub use ferrule_device::{process, variables};
pub use job::Job;
pub use memory::{
    Acquired, Buffer, Frozen, Remote, RemoteWindow, Sink, Source, Window, WindowOptions,
};
pub use offload::{Pending, SharedOptions, SharedQueue};
pub use queue::{
    Claimed, Completion, CompletionCounter, Count, Match, PortOptions, Queue, QueueOptions,
    Refused, To, Work, entry,
};

/// The manual's programs run as documentation tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../README.md")]
    mod readme {}
    #[doc = include_str!("../../docs/getting-started.md")]
    mod getting_started {}
    #[doc = include_str!("../../docs/messages.md")]
    mod messages {}
    #[doc = include_str!("../../docs/model.md")]
    mod model {}
    #[doc = include_str!("../../docs/programming.md")]
    mod programming {}
    #[doc = include_str!("../../docs/threads.md")]
    mod threads {}
}
