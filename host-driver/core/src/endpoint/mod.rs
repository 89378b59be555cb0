//! One context of a NIC: descriptors in, completions out, and what each operation holds between.

mod closing;
mod hosted;
mod loans;
mod port;
mod roll;
mod staging;
mod table;
mod tracing;
mod visitor;
mod waiting;

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use ferrule_abi::message::Pressure;
use ferrule_abi::{CommandCode, Completion, ContextId, Descriptor, Flags, Key};

pub(crate) use self::closing::{
    PATIENCE, PATIENCE_FOR_SENDS, announce_standstill, has_short_sends,
};
pub use self::closing::{outwait, report_loss};
pub use self::hosted::Hosted;
use self::loans::Lender;
pub use self::port::Port;
use self::roll::Roll;
pub use self::staging::{SLOT_BYTES, Staging};
pub use self::table::Table;
pub use self::tracing::entry_bytes;
pub use self::visitor::Visitor;
use self::waiting::Stuck;
pub use self::waiting::{Loss, Senders};
use crate::eager::{Costs, Eager};
use crate::record::{Posting, Tracer};
use crate::rings::Rings;
use crate::{Backend, Domain, Error, Region, Result, limits, token};

/// What a front keeps of an operation until its end.
pub trait Record {
    /// The registered memory that it keeps alive, where a trace finds an indexed operation's entries.
    fn region(&self) -> Option<&Region> {
        None
    }
}

impl Record for () {}

/// How to make an endpoint.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Entries of the work queue.
    pub depth: usize,
    /// Entries of the completion queue, if not as many.
    pub completion_depth: Option<usize>,
    /// How long a wait polls before it sleeps, if not the device's own time.
    pub spin: Option<Duration>,
    /// Where its messages arrive.
    pub port: Option<Port>,
}

impl Shape {
    /// The depths of the work queue and of the completion queue, as powers of two.
    pub fn depths(&self) -> Result<(u32, u32)> {
        let round = |depth: usize| {
            Error::check_limit("queue entries", depth, limits::QUEUE_DEPTH)
                .map(|()| depth.next_power_of_two() as u32)
        };
        Ok((round(self.depth)?, round(self.completion_depth.unwrap_or(self.depth))?))
    }
}

/// A work queue and its completion queue, with a record `T` of each operation that needs one.
///
/// Dropping it waits while its work advances, and only then drops the records.
pub struct Endpoint<T> {
    rings: Rings,
    /// Its operations in flight.
    pub table: Table<T>,
    /// Registered memory for copies.
    pub staging: Staging,
    /// Which of the program's buffers are pinned.
    pub eager: Eager,
    /// Whether anything has been posted since the last full flush.
    pub is_unflushed: bool,
    /// Whether its front hears of failures in other ways, so that it goes without a word.
    pub is_muted: bool,
    /// Whether it has a roll, a lender or a tracer, so that posting tests one flag.
    is_observed: bool,
    /// Completions with one of these flags have something [`table::Rare`] to settle.
    settled: Flags,
    roll: Option<Box<Roll>>,
    lender: Lender,
    tracer: Option<Box<Tracer>>,
    /// The key of all the process's addresses, if its descriptors name those.
    everything: Key,
    port: Option<Port>,
    stuck: Option<Stuck>,
    spin: Option<Duration>,
    /// Whether its calls run the firmware, so that one pass ends most waits.
    runs_nic: bool,
    /// The crashes that a wait has reported.
    crashes_reported: u32,
    has_ended: bool,
    domain: Domain,
}

impl<T: Record> Endpoint<T> {
    /// One whose descriptors name the regions of `domain`.
    pub fn new(domain: &Domain, shape: Shape) -> Result<Self> {
        Self::named(domain, shape, None)
    }

    fn named(domain: &Domain, shape: Shape, name: Option<&[u8]>) -> Result<Self> {
        let (work_depth, completion_depth) = shape.depths()?;
        let (device, backend) = (&domain.device, domain.device.backend());
        let start = backend.now();
        let staging = Staging::new(domain, work_depth as usize)?;
        let eager = Eager::new(Costs::new(backend.now() - start));
        let mut admin = device.admin();
        Error::check_limit("queues", admin.contexts.len(), device.queues() as usize)?;
        let context = admin.contexts.vacant_key() as ContextId;
        let rings = Rings::new(backend, context, work_depth, completion_depth)?;
        admin.run(CommandCode::CreateContext, rings.layout(domain.id))?;
        admin.contexts.insert(());
        drop(admin);
        let mut endpoint = Self {
            rings,
            table: Table::new(),
            staging,
            eager,
            is_unflushed: false,
            is_muted: false,
            is_observed: false,
            settled: Flags::MULTI,
            roll: backend.can_fail().then(Box::default),
            lender: Lender::default(),
            tracer: Tracer::of_rank(device.identity().rank),
            everything: Key::NONE,
            port: None,
            stuck: None,
            spin: shape.spin,
            runs_nic: device.is_coherent(),
            crashes_reported: device.health().crashes,
            has_ended: false,
            domain: domain.clone(),
        };
        endpoint.note_observers();
        shape.port.map(|port| endpoint.open_port(port)).transpose()?;
        endpoint.introduce(name);
        Ok(endpoint)
    }

    /// One whose descriptors name the process's own addresses, through [`local`](Self::local). It
    /// is muted, and a trace calls it by its `name` if its NIC is of no job.
    pub fn over(space: &Arc<crate::Space>, shape: Shape, name: Option<&[u8]>) -> Result<Self> {
        let mut endpoint = Self::named(&space.domain, shape, name)?;
        (endpoint.everything, endpoint.is_muted) = (space.everything, true);
        endpoint.lender = Lender::new(space);
        endpoint.note_observers();
        Ok(endpoint)
    }

    fn note_observers(&mut self) {
        self.is_observed = self.roll.is_some() || self.lender.lends() || self.tracer.is_some();
        self.settled.set(Flags::SIGNAL, self.is_observed);
    }

    /// Adds a descriptor right after [`vacancy`](Self::vacancy) has found room, and rings if it
    /// `starts`. With a record it is signalled, and its token gets the record's place. If the
    /// process's memory that it names cannot be pinned, it fails with `Status::LocalKey`.
    ///
    /// # Safety
    /// The memory that it names is valid for the operation, which nothing else touches meanwhile,
    /// until its last completion or the endpoint's end. If that is the process's own, it has a record.
    #[inline(always)]
    pub unsafe fn post(&mut self, mut descriptor: Descriptor, record: Option<T>, starts: bool) {
        if let Some(record) = record {
            descriptor.token |= self.table.insert(Some(record)) + 1;
            descriptor.flags |= Flags::SIGNAL;
        }
        self.rings.push(descriptor);
        self.is_unflushed = true;
        if self.is_observed {
            // SAFETY: the caller's promise.
            unsafe { self.observe(starts) };
        } else if starts {
            self.ring();
        }
    }

    /// Only the clock is read before the doorbell. A trace is written while the operation travels.
    ///
    /// # Safety
    /// As for `post`, of the newest descriptor.
    #[cold]
    #[inline(never)]
    unsafe fn observe(&mut self, starts: bool) {
        // SAFETY: the caller's promise.
        let posting = unsafe { self.trace_newest() };
        // SAFETY: the same.
        if let Err(error) = unsafe { self.lend_newest() } {
            // A completion cannot name the cause and the cure.
            crate::process::say(error);
        }
        self.enrol_newest();
        if starts || posting.as_ref().is_some_and(Posting::is_timed) {
            self.ring();
        }
        posting.into_iter().for_each(Posting::write);
    }
}

impl<T> Endpoint<T> {
    /// Its protection domain.
    #[inline(always)]
    pub fn domain(&self) -> &Domain {
        &self.domain
    }

    /// Its device.
    #[inline(always)]
    pub fn backend(&self) -> &Backend {
        self.rings.backend()
    }

    /// Whether its own calls run the firmware.
    #[inline(always)]
    pub fn runs_nic(&self) -> bool {
        self.runs_nic
    }

    /// Its number on the NIC.
    pub fn context(&self) -> ContextId {
        self.rings.context
    }

    /// The place of the next descriptor in the work queue, if that is free.
    #[inline(always)]
    pub fn vacancy(&mut self) -> Option<usize> {
        self.rings.vacancy()
    }

    /// How many descriptors the work queue has room for.
    pub fn room(&self) -> u32 {
        self.rings.depths().0 - self.rings.posted().wrapping_sub(self.rings.progress().consumed)
    }

    /// Descriptors that the NIC has not been told of.
    #[inline(always)]
    pub fn unrung(&self) -> u32 {
        self.rings.unrung()
    }

    /// Whether the NIC has finished reading every descriptor.
    pub fn is_consumed(&self) -> bool {
        self.rings.is_consumed()
    }

    /// Starts what has been posted, and lets the NIC make progress.
    #[inline(always)]
    pub fn ring(&mut self) {
        self.rings.ring_or_progress();
    }

    /// Only stores the doorbell, for a caller that runs the model itself.
    pub fn store_doorbell(&mut self) {
        self.rings.ring();
    }

    /// Leaves what has been posted to a later call, or to the NIC's own thread. Returns false if
    /// only [`ring`](Self::ring) will do.
    #[inline(always)]
    pub fn defer(&mut self) -> bool {
        if self.runs_nic {
            self.rings.ring();
        }
        self.runs_nic && self.backend().defer()
    }

    /// Whether at least `count` completions wait, which is from one to the depth.
    #[inline(always)]
    pub fn has_completions(&self, count: u32) -> bool {
        self.rings.has_completions(count)
    }

    /// The token of the oldest completion.
    #[inline(always)]
    pub fn next_token(&self) -> Option<u32> {
        self.rings.next_token()
    }

    /// Takes the oldest completion. It has `Flags::MULTI` only if its operation gets another, and
    /// otherwise its record may go.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Completion> {
        // Before the entry is read, so that no call can push it out of the registers.
        if self.rings.next_seal()?.flags.intersects(self.settled) {
            self.settle_oldest();
        }
        // SAFETY: it has its seal.
        Some(unsafe { self.rings.take() })
    }

    #[cold]
    #[inline(never)]
    fn settle_oldest(&mut self) {
        let Some(completion) = self.rings.peek() else { return };
        let goes_on = self.settle(&completion);
        self.tracer.iter_mut().for_each(|tracer| tracer.completed(&completion, goes_on));
        if !goes_on {
            self.rings.clear_oldest(Flags::MULTI);
        }
    }

    /// Returns whether the operation goes on.
    fn settle(&mut self, completion: &Completion) -> bool {
        let place = token::place(completion.token & !token::BARE);
        if completion.seal.flags.contains(Flags::MULTI) && self.table.get_mut(place).is_some() {
            // The part for a long message may end after a later one.
            let (seen, all) = &mut self.table.rare(place).parts;
            (*seen, *all) = (*seen + 1, completion.value[1].max(*all));
            if seen != all {
                return true;
            }
        }
        if let Some(loan) = self.table.take_rare(place).and_then(|rare| rare.loan) {
            self.end_loan(loan, completion);
        }
        false
    }

    /// What its port is waiting for.
    #[inline(always)]
    pub fn pressure(&self) -> Pressure {
        self.rings.pressure()
    }

    /// A descriptor for `epoll`, which becomes readable after [`arm`](Self::arm). A model has none.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.backend().interrupt_fd(self.rings.context)
    }
}
