//! A bus that takes every liberty that [`Dma`] allows. Its time is counted in the NIC's passes.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;

use fastrand::Rng;
use ferrule_abi::{ADMIN_CONTEXT, Arm, ContextId, Descriptor, HostAddress};
use ferrule_firmware::platform::{Arrival, Bus, Dma};
use zerocopy::FromBytes;

/// The address of the host's first byte. The windows lie across 4 GiB.
const ORIGIN: u64 = (1 << 32) - 8192;

thread_local! {
    /// The read that was last found done, for `with_descriptors`, which has no host.
    static COLLECTED: Cell<(usize, Vec<u8>)> = Cell::default();
}

pub fn address(byte: usize) -> HostAddress {
    HostAddress(ORIGIN + byte as u64)
}

/// How often each mishap comes, in percent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mishaps {
    /// A read takes several passes.
    pub late_read: u8,
    /// A write stays under way for another pass.
    pub late_write: u8,
    /// No ticket is free, or no room for an answer.
    pub busy: u8,
}

struct Read {
    span: Range<usize>,
    /// The writes that were posted before it.
    follows: usize,
    /// Until it is over. Lingering is enough for the last.
    passes: u8,
    bytes: Option<Vec<u8>>,
}

#[derive(Default)]
pub struct Host<const LINGERS: bool> {
    pub random: Rng,
    pub mishaps: Mishaps,
    pub memory: Vec<u8>,
    /// Every access must lie in these.
    pub granted: Vec<Range<usize>>,
    /// Lines of 64 bytes that cannot be read, and how often that has been tried.
    pub refused: Vec<usize>,
    pub refused_reads: usize,
    /// What the host has posted to the admin queue, and to the other.
    pub commands: u32,
    pub descriptors: u32,
    pub free_tickets: usize,
    /// By ticket. None is used twice.
    reads: Vec<Option<Read>>,
    writes: VecDeque<(usize, Vec<u8>)>,
    landed: usize,
    pub is_prompt: bool,
}

impl<const LINGERS: bool> Host<LINGERS> {
    pub fn end_pass(&mut self) {
        self.reads.iter_mut().flatten().for_each(|it| it.passes = it.passes.saturating_sub(1));
        while !self.writes.is_empty() && !self.happens(self.mishaps.late_write) {
            self.land(self.landed + 1);
        }
    }

    /// Where the reads start that the firmware has not released.
    pub fn held(&self) -> impl Iterator<Item = usize> {
        self.reads.iter().flatten().map(|read| read.span.start)
    }

    fn happens(&mut self, percent: u8) -> bool {
        self.random.u8(..100) < percent
    }

    fn span(&self, start: HostAddress, length: usize) -> Range<usize> {
        let start = (start.0 - ORIGIN) as usize;
        let is_granted = |byte| self.granted.iter().any(|it| it.contains(&byte));
        assert!((start..start + length).all(is_granted), "{length} bytes at {start} go astray");
        start..start + length
    }

    fn is_refused(&self, span: &Range<usize>) -> bool {
        self.refused.contains(&(span.start / 64))
    }

    fn land(&mut self, count: usize) {
        for (to, bytes) in self.writes.drain(..count.saturating_sub(self.landed)) {
            self.memory[to..][..bytes.len()].copy_from_slice(&bytes);
            self.landed += 1;
        }
    }

    fn read(&mut self, ticket: usize) -> &mut Read {
        self.reads[ticket].as_mut().expect("the ticket has been released")
    }

    fn sample(&mut self, ticket: usize) -> &[u8] {
        let (span, follows) = (self.read(ticket).span.clone(), self.read(ticket).follows);
        self.land(follows);
        let bytes = self.memory[span].to_vec();
        self.read(ticket).bytes.get_or_insert(bytes)
    }
}

impl<const LINGERS: bool> Bus for Host<LINGERS> {
    fn posted(&self, context: ContextId) -> u32 {
        if context == ADMIN_CONTEXT { self.commands } else { self.descriptors }
    }

    fn reaped(&self, _: ContextId) -> u32 {
        0
    }

    fn arm(&self, _: ContextId) -> Arm {
        Arm::default()
    }

    fn interrupt(&mut self, _: ContextId) {}
}

impl<const LINGERS: bool> Dma for Host<LINGERS> {
    type Ticket = usize;

    const LINGERS: bool = LINGERS;
    const LENDS: bool = LINGERS;

    fn table_reads(&self) -> usize {
        1
    }

    fn request(&mut self, from: HostAddress, length: usize) -> Option<usize> {
        if self.free_tickets == 0 || self.happens(self.mishaps.busy) {
            return None;
        }
        let span = if length == 0 { 0..0 } else { self.span(from, length) };
        self.free_tickets -= 1;
        self.refused_reads += usize::from(self.is_refused(&span));
        let passes = if self.happens(self.mishaps.late_read) { 2..6 } else { 0..2 };
        let (passes, follows) = (self.random.u8(passes), self.landed + self.writes.len());
        self.reads.push(Some(Read { span, follows, passes, bytes: None }));
        let ticket = self.reads.len() - 1;
        // An early look at memory misses later writes, and a late one leaves earlier ones unseen.
        if self.random.bool() {
            self.sample(ticket);
        }
        Some(ticket)
    }

    fn collect(&mut self, ticket: usize, skip: usize, into: &mut [u8]) -> Arrival {
        let span = self.read(ticket).span.clone();
        if self.read(ticket).passes != 0 {
            return Arrival::Later;
        }
        if self.is_refused(&span) {
            return Arrival::Fault;
        }
        let bytes = self.sample(ticket);
        into.copy_from_slice(&bytes[skip..][..into.len()]);
        COLLECTED.set((ticket, bytes.to_vec()));
        Arrival::Done
    }

    fn linger(&mut self, ticket: usize) {
        let passes = self.read(ticket).passes;
        if LINGERS && passes != 0 {
            self.is_prompt = passes == 1;
            self.read(ticket).passes = if passes == 1 { 0 } else { passes };
        }
    }

    fn is_prompt(&self) -> bool {
        self.is_prompt
    }

    fn with_descriptors<R>(
        ticket: usize,
        skip: usize,
        count: u32,
        work: impl FnOnce(&[Descriptor]) -> Option<R>,
    ) -> Option<R> {
        let (collected, bytes) = COLLECTED.take();
        assert_eq!(collected, ticket);
        let entries = bytes[skip..][..64 * count as usize].chunks(64);
        work(&Vec::from_iter(entries.map(|it| Descriptor::read_from_bytes(it).unwrap())))
    }

    fn release(&mut self, ticket: usize) {
        self.reads[ticket].take().expect("the ticket has been released");
        self.free_tickets += 1;
    }

    fn write(&mut self, to: HostAddress, bytes: &[u8]) {
        let span = self.span(to, bytes.len());
        assert!(!self.is_refused(&span), "{span:?} is written, and was never read");
        self.writes.push_back((span.start, bytes.to_vec()));
    }
}
