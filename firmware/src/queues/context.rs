//! One work queue with its completion queue, and what the host is told about them.

use core::mem::offset_of;

use ferrule_abi::message::Pressure;
use ferrule_abi::{
    Arm, COMPLETION_COUNTERS, Completion, ContextId, ContextLayout, Counters, Descriptor, Flags,
    HostAddress, Progress, Status, StatusBlock, Tally,
};
use zerocopy::transmute;

use super::outcome::Outcome;
use super::ring::{Completions, ENTRY_BYTES, Ring};
use crate::dma::{Span, Stream};
use crate::halt::Halt;
use crate::memory::Memory;
use crate::platform::Bus;

/// Descriptors in one DMA read, and the most that are read ahead.
const READ_GROUP: u32 = 16;
const READ_AHEAD: u32 = 4 * READ_GROUP;

#[derive(Debug, Default)]
pub struct Context {
    work: Ring,
    pub completions: Completions,
    status: HostAddress,
    pub domain: u32,
    pub port: Option<u8>,
    /// Whether it is being destroyed, and so starts nothing more.
    pub halted: bool,
    pressure: Pressure,

    /// Descriptors that are done with.
    consumed: u32,
    /// Descriptors whose reads have been announced.
    read_ahead: u32,
    /// The copy of a descriptor that had to wait.
    pub held: Option<Descriptor>,

    /// Whether finished operations wait for room in the completion queue.
    pub is_backlogged: bool,

    tallies: [Tally; COMPLETION_COUNTERS],
    /// One bit for each tally that the host has not been told.
    changed_tallies: u8,
    /// Whether this pass has done something that the host may be waiting for.
    eventful: bool,
    /// Whether the host may have asked for an interrupt that is due already.
    pub is_rung: bool,
    events: u32,
    /// The serial of the last [`Arm`] that got its interrupt.
    fired: u32,
}

impl Context {
    pub fn new(layout: &ContextLayout) -> Option<Self> {
        Some(Self {
            work: Ring::new(layout.work, layout.work_log2)?,
            completions: Completions::new(Ring::new(layout.completions, layout.completions_log2)?),
            status: Some(layout.status).filter(|status| status.0.is_multiple_of(ENTRY_BYTES))?,
            domain: layout.domain,
            ..Self::default()
        })
    }

    #[inline(always)]
    pub fn in_use(&self) -> bool {
        self.work.depth != 0
    }

    #[inline(always)]
    pub fn consumed(&self) -> u32 {
        self.consumed
    }

    /// Counts an event.
    #[inline(always)]
    pub fn stir(&mut self) {
        self.eventful = self.in_use();
    }

    #[inline(always)]
    pub(super) fn has_news(&self) -> bool {
        self.eventful | self.is_rung
    }

    /// Whether the host has asked nothing of it, and it has nothing left over.
    #[inline(always)]
    pub fn is_quiet(&self, id: ContextId, bus: &impl Bus) -> bool {
        bus.posted(id) == self.consumed && bus.arm(id).serial == self.fired && !self.is_backlogged
    }

    /// Descriptors that wait. A doorbell that claims more than the ring holds is ignored.
    #[inline(always)]
    pub fn waiting(&self, id: ContextId, bus: &impl Bus) -> u32 {
        let waiting = bus.posted(id).wrapping_sub(self.consumed);
        if waiting <= self.work.depth && !self.halted { waiting } else { 0 }
    }

    /// Whether no descriptor and no completion has had to wait.
    #[inline(always)]
    fn is_clear(&self) -> bool {
        self.held.is_none() && !self.is_backlogged
    }

    /// Whether one descriptor waits, with nothing in its way.
    #[inline(always)]
    pub fn has_lone(&self, id: ContextId, bus: &impl Bus) -> bool {
        bus.posted(id).wrapping_sub(self.consumed) == 1 && !self.halted && self.is_clear()
    }

    /// The oldest of the `waiting` descriptors, and how many follow on from it, if nothing is in
    /// their way.
    #[inline(always)]
    pub fn run(&self, waiting: u32) -> Option<(HostAddress, u32)> {
        let count = waiting.min(self.work.until_wrap(self.consumed));
        self.is_clear().then_some((self.work.entry(self.consumed), count))
    }

    /// Announces the reads of the `waiting` descriptors, where they take any.
    #[inline(always)]
    pub fn expect_work<M: Memory>(&mut self, id: ContextId, memory: &mut M, waiting: u32) {
        if !M::DIRECT {
            self.read_ahead(id, memory, waiting);
        }
    }

    /// The oldest of the `waiting` entries of the work queue.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn fetch<M: Memory>(
        &mut self,
        id: ContextId,
        memory: &mut M,
        waiting: u32,
    ) -> Result<Descriptor, Halt> {
        self.expect_work(id, memory, waiting);
        memory.load(Stream::Descriptors(id), self.work.entry(self.consumed))
    }

    fn read_ahead(&mut self, id: ContextId, memory: &mut impl Memory, waiting: u32) {
        let mut ahead = self.read_ahead.wrapping_sub(self.consumed);
        if ahead > waiting {
            ahead = 0;
        }
        while ahead < waiting && ahead + READ_GROUP <= READ_AHEAD {
            let first = self.consumed.wrapping_add(ahead);
            let count = (waiting - ahead).min(READ_GROUP).min(self.work.until_wrap(first));
            let group =
                Span { start: self.work.entry(first), length: u64::from(count) * ENTRY_BYTES };
            if !memory.expect_read(Stream::Descriptors(id), group) {
                break;
            }
            ahead += count;
        }
        self.read_ahead = self.consumed.wrapping_add(ahead);
    }

    /// Gives up the context's reads, which others may need while it waits for room.
    pub fn forget_reads(&mut self, id: ContextId, memory: &mut impl Memory) {
        memory.forget(Stream::Descriptors(id));
        memory.forget(Stream::Payload(id));
        self.read_ahead = self.consumed;
    }

    #[inline(always)]
    pub fn consume(&mut self, count: u32) {
        self.consumed = self.consumed.wrapping_add(count);
        self.eventful = true;
    }

    /// Whether the completion queue has a free entry.
    #[inline(always)]
    pub fn has_room(&mut self, id: ContextId, bus: &impl Bus) -> bool {
        self.completions.has_room(id, bus)
    }

    /// Reports an operation. If it needs a completion, `has_room` must just have said yes.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn report(&mut self, memory: &mut impl Memory, counters: &mut Counters, outcome: &Outcome) {
        self.report_completion(memory, counters, outcome.completion(), outcome.counter);
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn report_completion(
        &mut self,
        memory: &mut impl Memory,
        counters: &mut Counters,
        completion: Completion,
        counter: u8,
    ) {
        let (flags, failed) =
            (completion.seal.flags, completion.seal.status != Status::Success as u8);
        if flags.contains(Flags::COUNT)
            && let Some(tally) = self.tallies.get_mut(usize::from(counter))
        {
            *if failed { &mut tally.failed } else { &mut tally.succeeded } += 1;
            self.changed_tallies |= 1 << counter;
            self.eventful = true;
        }
        if failed || flags.contains(Flags::SIGNAL) {
            counters.completions += 1;
            counters.errors += u64::from(failed);
            self.complete(memory, completion);
        }
    }

    pub fn publish_pressure(&mut self, memory: &mut impl Memory, pressure: Pressure) {
        if core::mem::replace(&mut self.pressure, pressure) != pressure {
            memory.publish(self.status + offset_of!(StatusBlock, pressure) as u64, pressure.bits());
            self.eventful = true;
        }
    }

    /// Writes a completion. `has_room` must just have said yes.
    #[inline(always)]
    pub fn complete(&mut self, memory: &mut impl Memory, completion: Completion) {
        self.completions.push(memory, completion);
        self.eventful = true;
    }

    /// Tells the host what this pass did, and wakes it if it asked.
    #[inline(always)]
    pub fn announce(&mut self, id: ContextId, memory: &mut impl Memory, counters: &mut Counters) {
        self.is_rung = false;
        if self.eventful {
            self.eventful = false;
            if self.changed_tallies != 0 {
                self.publish_tallies(memory);
            }
            self.events = self.events.wrapping_add(1);
            let progress = Progress { consumed: self.consumed, events: self.events };
            memory.publish(self.status, transmute!(progress));
        }
        let Arm { seen, serial } = memory.bus().arm(id);
        if serial != self.fired && seen != self.events && self.in_use() {
            self.fired = serial;
            counters.interrupts += 1;
            memory.bus().interrupt(id);
        }
    }

    fn publish_tallies(&mut self, memory: &mut impl Memory) {
        let changed = core::mem::take(&mut self.changed_tallies);
        for (index, tally) in self.tallies.iter().enumerate() {
            if changed >> index & 1 != 0 {
                let offset = offset_of!(StatusBlock, tallies) + index * size_of::<Tally>();
                let at = self.status + offset as u64;
                memory.publish(at + offset_of!(Tally, failed) as u64, tally.failed);
                memory.publish(at, tally.succeeded);
            }
        }
    }
}
