//! The atomic unit of a NIC across a bus.
//!
//! A miss holds no line while it waits. Its bytes stay with the read until the operation reruns,
//! takes a line and finishes in one go, so a cache of any size makes progress. In return, every
//! write to host memory must outdate the reads that it overlaps.

use ferrule_abi::{Atomic, Counters, HostAddress, Policy, Region};
use zerocopy::IntoBytes;

use super::alu::{self, Arguments};
use super::bitset::BitSet;
use super::cache::{
    Cache, CacheShape, Line, MAX_LINE_BYTES, Tallies, USUAL_WAYS, line_of, lone_word, mask, runs,
};
use super::{Element, Entries, Reach};
use crate::dma::{Channel, Outlook, Reads, Span, Stream};
use crate::halt::Halt;
use crate::platform::{Arrival, Dma, Sram};

pub struct AtomicUnit<D: Dma, S: Sram> {
    cache: Cache<S>,
    /// Lines that may have dirty bytes, and that may have transient ones.
    dirty: BitSet<S>,
    transient: BitSet<S>,
    /// Its misses in flight.
    pub fills: Reads<D, S>,
    counters: Tallies,
}

impl<D: Dma, S: Sram> AtomicUnit<D, S> {
    pub fn new(sram: &mut S, shape: CacheShape, misses: usize) -> Self {
        let cache = Cache::new(sram, shape);
        Self {
            dirty: BitSet::new(sram, cache.lines.len()),
            transient: BitSet::new(sram, cache.lines.len()),
            cache,
            fills: Reads::new(sram, misses),
            counters: Tallies::default(),
        }
    }

    /// Applies an atomic to one element, and returns the old value.
    pub fn update(
        &mut self,
        channel: &mut Channel<D, S>,
        stream: Stream,
        element: Element,
        atomic: Atomic,
        arguments: Arguments,
    ) -> Result<u128, Halt> {
        let width = atomic.datatype.width();
        let own = Span::new(element.address, width);
        // A complex number that is aligned only as its parts are may lie in two lines.
        let is_cacheable = element.address.0 as usize & (width - 1) == 0;
        if !is_cacheable {
            self.write_back(channel, own);
        } else if let Some(index) = self.holding(own) {
            self.cache.lines[index].count_hit(&mut self.counters);
            return Ok(self.update_line(channel, index, element, atomic, arguments));
        }

        let span = if is_cacheable { self.fill_span(element, width) } else { own };
        let fetched = &mut [0; MAX_LINE_BYTES][..span.length as usize];
        let waiters = self.fills.take(&mut channel.dma, stream, span, fetched)?;
        self.counters.cache_misses += 1;
        if is_cacheable && let Some(index) = self.install(channel, span, fetched, element.policy) {
            self.cache.add_waiters(index, waiters);
            return Ok(self.update_line(channel, index, element, atomic, arguments));
        }
        let (old, changed) = update_bytes(fetched, atomic, arguments);
        if changed {
            self.write(channel, element.address, fetched);
        }
        Ok(old)
    }

    /// As [`Memory::update_held`](crate::Memory::update_held).
    #[inline(always)]
    pub fn update_held(
        &mut self,
        channel: &mut Channel<D, S>,
        (window, reach): (&Region, Reach),
        entries: impl Entries,
        change: impl Fn(u64, u64) -> u64 + Copy,
    ) -> usize {
        let mut next = 0;
        while self.cache.is_usual() {
            let held = self.cache.update_held((reach, &mut self.dirty), (entries, next), change);
            self.counters.cache_hits += (held - next) as u64;
            let Some([offset, operand]) = entries(held) else { return held };
            let Some(at) = reach.word(offset) else { return held };
            // Reads are under way only if the host has been slow, and one may be for this word.
            let may_read = D::LINGERS && self.fills.is_empty();
            next = match self.cache.find_usual(line_of(at)) {
                Some(index) => {
                    let may_read = may_read && window.policy == Policy::Transient as u8;
                    let change = |old| change(old, operand);
                    let old = self.change_word(&mut channel.dma, (index, at), may_read, change);
                    held + usize::from(old.is_some())
                }
                None if may_read => {
                    self.update_missing(channel, (window, reach), (entries, held), change)
                }
                None => held,
            };
            if next == held {
                break;
            }
        }
        next
    }

    /// As [`Memory::fetch_held`](crate::Memory::fetch_held).
    #[inline(always)]
    pub fn fetch_held(
        &mut self,
        dma: &mut D,
        at: HostAddress,
        change: impl Fn(u64) -> u64,
    ) -> Option<u64> {
        let index = self.cache.is_usual().then(|| self.cache.find_usual(line_of(at)))??;
        self.change_word(dma, (index, at), false, change)
    }

    /// As [`Memory::fetch_transient`](crate::Memory::fetch_transient).
    #[inline(always)]
    pub fn fetch_transient(
        &mut self,
        channel: &mut Channel<D, S>,
        at: HostAddress,
        change: impl Fn(u64) -> u64,
    ) -> Option<u64> {
        let is_absent = self.cache.is_usual() && self.cache.find_usual(line_of(at)).is_none();
        if !(is_absent && self.fills.is_empty()) {
            return None;
        }
        let (ticket, mut old) = (channel.read_promptly(at, 8)?, 0_u64);
        channel.dma.collect(ticket, 0, old.as_mut_bytes());
        channel.dma.release(ticket);
        self.counters.cache_misses += 1;
        let new = change(old);
        if new != old {
            self.write(channel, at, new.as_bytes());
        }
        Some(old)
    }

    /// Returns the old word, if `ready_word` allows the change.
    #[inline(always)]
    fn change_word(
        &mut self,
        dma: &mut D,
        (index, at): (usize, HostAddress),
        may_read: bool,
        change: impl Fn(u64) -> u64,
    ) -> Option<u64> {
        self.ready_word(dma, index, at, may_read).then(|| {
            let line = &mut self.cache.lines[index];
            let old = line.words[word_of(at)];
            if line.change(word_of(at), change) {
                self.dirty.insert(index);
            }
            old
        })
    }

    /// Counts an atomic on a word of a line, if that holds it or `may_read` it at once.
    #[inline(never)]
    fn ready_word(&mut self, dma: &mut D, index: usize, at: HostAddress, may_read: bool) -> bool {
        let (line, word) = (&mut self.cache.lines[index], word_of(at));
        let valid = line.valid.as_bytes()[word];
        if valid == u8::MAX {
            line.count_hit(&mut self.counters);
        } else {
            let ticket = (valid == 0 && may_read).then(|| dma.request(at, 8));
            let Some(ticket) = ticket.flatten() else { return false };
            let has_landed = land(dma, ticket, line, Some(word));
            dma.release(ticket);
            if !has_landed {
                return false;
            }
            line.hold_transient(word);
            self.transient.insert(index);
            self.counters.cache_misses += 1;
        }
        self.cache.touch(index);
        true
    }

    /// Goes on from entry `first` for as long as the cache lacks the words' lines, unless a read is
    /// slow or fails. A few reads overlap. Returns where it stopped.
    #[inline(never)]
    fn update_missing(
        &mut self,
        channel: &mut Channel<D, S>,
        (window, reach): (&Region, Reach),
        (entries, first): (impl Entries, usize),
        change: impl Fn(u64, u64) -> u64,
    ) -> usize {
        // A transient word is read alone, and any other with its line, which must be the window's.
        let is_transient = window.policy == Policy::Transient as u8;
        let offsets = reach.within(window, if is_transient { 8 } else { MAX_LINE_BYTES as u64 });
        // Then no write can outdate a read.
        let is_alone = channel.transfers.is_empty();
        let (window, mut next) = (Span { start: window.base, length: window.length }, first);
        loop {
            let place = |number: usize| {
                let [offset, _] = entries(next + number)?;
                let is_sound = offset & !0xffff_fff8 == 0 && offsets.contains(&(offset as u32));
                is_sound.then(|| reach.start + u64::from(offset as u32))
            };
            let (mut reads, mut count, mut first_words) = ([None; USUAL_WAYS], 0, 0_u32);
            let begin = |number: usize, at, index, line: &mut Line| {
                let (from, bytes) =
                    if is_transient { (at, 8) } else { (line_of(at), MAX_LINE_BYTES) };
                let Some(ticket) = channel.dma.request(from, bytes) else { return false };
                (reads[number], count) = (Some((ticket, index, word_of(at))), number + 1);
                // Mostly one word is all that is dirty. Its line is in the set already.
                let first_word = is_alone.then(|| line.take_first_word()).flatten();
                if let Some(word) = first_word {
                    let to = HostAddress(line.address.0 | (8 * word) as u64);
                    channel.dma.write(to, line.words[word].as_bytes());
                    first_words += 1;
                } else {
                    self.dirty.insert(index);
                }
                if line.dirty != 0 {
                    core::hint::cold_path();
                    self.counters.cache_write_backs += first_word.map_or(1, |_| 0);
                    let dirty = core::mem::take(&mut line.dirty);
                    Self::write_runs(&mut self.fills, channel, line, dirty);
                }
                line.first_word = word_of(at) as u8;
                (line.valid, line.transient) = (u64::MAX, 0);
                if is_transient {
                    line.valid = 0;
                    line.hold_transient(word_of(at));
                    self.transient.insert(index);
                }
                true
            };
            self.counters.cache_evictions += self.cache.claim_usual(window, place, begin) as u64;
            self.counters.cache_write_backs += u64::from(first_words);
            channel.written += u64::from(first_words);

            let (lines, mut done) = (&mut *self.cache.lines, 0);
            let apply = |lines: &mut [Line], number: usize| {
                if let (Some(&Some((_, index, word))), Some([_, operand])) =
                    (reads.get(number), entries(next + number))
                    && let Some(line) = lines.get_mut(index)
                {
                    line.change(word % 8, |old| change(old, operand));
                }
            };
            while let Some(&Some((ticket, index, word))) = reads.get(done)
                && let Some(line) = lines.get_mut(index)
                && land(&mut channel.dma, ticket, line, is_transient.then_some(word % 8))
            {
                channel.dma.release(ticket);
                // A card is still copying this line, so change the one before.
                if let Some(last) = done.checked_sub(1) {
                    apply(lines, last);
                }
                done += 1;
            }
            if let Some(last) = done.checked_sub(1) {
                apply(lines, last);
            }
            next += done;
            if done < USUAL_WAYS {
                for &(ticket, index, _) in reads[done..count].iter().flatten() {
                    channel.dma.release(ticket);
                    self.cache.discard(index, u64::MAX);
                }
                self.counters.cache_misses += (next - first) as u64;
                return next;
            }
        }
    }

    /// Starts the miss of a later `update`, if it has one and `may_read`.
    #[inline(always)]
    pub fn expect(
        &mut self,
        dma: &mut D,
        stream: Stream,
        (element, width): (Element, usize),
        frames: u8,
        may_read: bool,
    ) -> Outlook {
        let wanted = Span::new(element.address, width);
        if self.holding(wanted).is_some() {
            return Outlook::Known;
        }
        if !may_read {
            return Outlook::NotYet;
        }
        // With no line to leave them in, a read's bytes serve one atomic.
        self.fills.join(stream, wanted, !self.cache.lines.is_empty()).unwrap_or_else(|| {
            let fill = self.fill_span(element, width);
            self.fills.start_early(dma, stream, fill, frames)
        })
    }

    /// Writes to host memory, in place of whatever the cache holds of those bytes.
    pub fn write(&mut self, channel: &mut Channel<D, S>, to: HostAddress, bytes: &[u8]) {
        self.discard(Span::new(to, bytes.len()));
        Self::write_host(&mut self.fills, channel, to, bytes);
    }

    pub fn write_back(&mut self, channel: &mut Channel<D, S>, span: Span) {
        self.probe(span, |unit, index, bytes| unit.clean(channel, index, bytes));
    }

    pub fn write_back_all(&mut self, channel: &mut Channel<D, S>) {
        while let Some(index) = self.dirty.pop() {
            self.clean(channel, index, u64::MAX);
        }
    }

    /// Writes back and drops all that it holds of a range.
    pub fn synchronize(&mut self, channel: &mut Channel<D, S>, span: Span) {
        self.write_back(channel, span);
        self.discard(span);
        self.fills.cancel(&mut channel.dma, span);
    }

    #[inline(always)]
    pub fn may_hold_transient(&self) -> bool {
        self.transient.may_have_any()
    }

    /// Writes back and drops the bytes of transient regions.
    pub fn drop_transient(&mut self, channel: &mut Channel<D, S>) {
        while let Some(index) = self.transient.pop() {
            let bytes = self.cache.lines[index].transient;
            self.clean(channel, index, bytes);
            self.cache.discard(index, bytes);
        }
    }

    pub fn report(&self, counters: &mut Counters) {
        counters.cache_hits = self.counters.cache_hits;
        counters.cache_misses = self.counters.cache_misses;
        counters.cache_merges = self.counters.cache_merges;
        counters.cache_evictions = self.counters.cache_evictions;
        counters.cache_write_backs = self.counters.cache_write_backs;
        counters.cache_stalls = self.fills.stalls;
    }

    #[inline(never)]
    fn discard(&mut self, span: Span) {
        self.probe(span, |unit, index, bytes| unit.cache.discard(index, bytes));
    }

    #[inline(always)]
    fn write_host(
        fills: &mut Reads<D, S>,
        channel: &mut Channel<D, S>,
        to: HostAddress,
        bytes: &[u8],
    ) {
        let span = Span::new(to, bytes.len());
        channel.dma.write(to, bytes);
        channel.written += 1;
        if fills.is_empty() && channel.transfers.is_empty() {
            return;
        }
        core::hint::cold_path();
        fills.refresh(&mut channel.dma, span);
        // A needed transfer belongs to an operation that has begun, and may precede this write.
        channel.transfers.cancel_early(&mut channel.dma, span);
    }

    /// Writes back those of a line's `bytes` that are dirty.
    #[inline(always)]
    fn clean(&mut self, channel: &mut Channel<D, S>, index: usize, bytes: u64) {
        let line = &mut self.cache.lines[index];
        let dirty = line.dirty & bytes;
        if dirty == 0 {
            return;
        }
        line.dirty &= !bytes;
        self.counters.cache_write_backs += 1;
        let fills = &mut self.fills;
        match lone_word(dirty) {
            Some(word) => {
                let (to, bytes) = (line.address + 8 * word as u64, line.words[word].as_bytes());
                Self::write_host(fills, channel, to, bytes);
            }
            None => Self::write_runs(fills, channel, line, dirty),
        }
    }

    #[inline(never)]
    fn write_runs(fills: &mut Reads<D, S>, channel: &mut Channel<D, S>, line: &Line, bytes: u64) {
        for run in runs(bytes) {
            let to = line.address + run.start as u64;
            Self::write_host(fills, channel, to, &line.words.as_bytes()[run]);
        }
    }

    /// Calls `visit` with each line that holds bytes of `span`, and their mask.
    fn probe(&mut self, span: Span, mut visit: impl FnMut(&mut Self, usize, u64)) {
        if !self.cache.may_hold(span) {
            return;
        }
        let mut visit = |memory: &mut Self, index: usize| {
            let line = &memory.cache.lines[index];
            if line.valid != 0 {
                visit(memory, index, mask(memory.cache.bytes_in(line.address, span)));
            }
        };
        let Some(addresses) = self.cache.few_lines(span) else {
            return (0..self.cache.lines.len()).for_each(|index| visit(self, index));
        };
        for address in addresses {
            if let Some(index) = self.cache.find(address) {
                visit(self, index);
            }
        }
    }

    #[inline]
    fn holding(&self, span: Span) -> Option<usize> {
        let line = self.cache.line_span(span.start).start;
        let wanted = mask(self.cache.bytes_in(line, span));
        self.cache.find(line).filter(|&index| self.cache.lines[index].valid & wanted == wanted)
    }

    /// What a miss on `element` reads.
    fn fill_span(&self, element: Element, width: usize) -> Span {
        if self.cache.lines.is_empty() {
            return Span::new(element.address, width);
        }
        self.cache.line_span(element.address).intersection(element.neighbourhood)
    }

    /// Puts the `fetched` bytes of `span` in a line, and returns it if the cache has any.
    fn install(
        &mut self,
        channel: &mut Channel<D, S>,
        span: Span,
        fetched: &[u8],
        policy: Policy,
    ) -> Option<usize> {
        let address = self.cache.line_span(span.start).start;
        let index = match self.cache.find(address) {
            Some(index) => index,
            None => {
                let victim = self.cache.victim(address)?;
                self.counters.cache_evictions += u64::from(self.cache.lines[victim].valid != 0);
                self.clean(channel, victim, u64::MAX);
                self.cache.claim(victim, address);
                victim
            }
        };
        let bytes = self.cache.bytes_in(address, span);
        let line = &mut self.cache.lines[index];
        for run in runs(mask(bytes.clone()) & !line.valid) {
            line.words.as_mut_bytes()[run.clone()]
                .copy_from_slice(&fetched[run.start - bytes.start..][..run.len()]);
        }
        line.valid |= mask(bytes.clone());
        if policy == Policy::Transient {
            line.transient |= mask(bytes);
            self.transient.insert(index);
        }
        Some(index)
    }

    fn update_line(
        &mut self,
        channel: &mut Channel<D, S>,
        index: usize,
        element: Element,
        atomic: Atomic,
        arguments: Arguments,
    ) -> u128 {
        self.cache.touch(index);
        let line = &mut self.cache.lines[index];
        let first = (element.address.0 - line.address.0) as usize;
        let bytes = first..first + atomic.datatype.width();
        let (old, changed) =
            update_bytes(&mut line.words.as_mut_bytes()[bytes.clone()], atomic, arguments);
        if changed {
            line.dirty |= mask(bytes.clone());
            match element.policy {
                Policy::WriteThrough => self.clean(channel, index, mask(bytes)),
                _ => self.dirty.insert(index),
            }
        }
        old
    }
}

/// Waits a moment for the read of a whole line, or of `only` one word. Returns whether it is there.
#[inline(always)]
fn land<D: Dma>(dma: &mut D, ticket: D::Ticket, line: &mut Line, only: Option<usize>) -> bool {
    let mut collect = |dma: &mut D| match only {
        Some(word) => dma.collect(ticket, 0, line.words[word].as_mut_bytes()),
        None => dma.collect(ticket, 0, line.words.as_mut_bytes()),
    };
    collect(dma) == Arrival::Done || {
        core::hint::cold_path();
        dma.linger(ticket);
        collect(dma) == Arrival::Done
    }
}

#[inline(always)]
fn word_of(at: HostAddress) -> usize {
    at.0 as usize % MAX_LINE_BYTES / 8
}

/// Applies an atomic to one element's bytes. Returns the old value, and whether they changed.
fn update_bytes(bytes: &mut [u8], atomic: Atomic, arguments: Arguments) -> (u128, bool) {
    let old = alu::value(bytes);
    let new = alu::apply(atomic, old, arguments).to_le_bytes();
    let new = &new[..bytes.len()];
    let changed = bytes != new;
    bytes.copy_from_slice(new);
    (old, changed)
}
