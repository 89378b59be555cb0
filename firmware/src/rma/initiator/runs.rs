//! Starts [runs](words) of descriptors: as requests, or on a window that this NIC reaches itself.

use ferrule_abi::wire::{Lane, Request};
use ferrule_abi::{Descriptor, Flags, Key, Status};

use super::Results;
use crate::dma::Stream;
use crate::host::{Host, Out, Platform};
use crate::memory::Memory;
use crate::platform::Outbound;
use crate::queues::{Outcome, Run};
use crate::rma::Rma;
use crate::rma::action::Action;
use crate::rma::request::request;
use crate::rma::words::{
    self, AHEAD, WORD, WORD_REQUEST, WordRequest, Words, specialised, word_action,
};

/// Descriptor `index`, if it is of the run and for a word of the window with `key`.
#[inline(always)]
fn member(run: Run<'_>, key: Key, index: usize) -> Option<&Descriptor> {
    run.member(index).filter(|next| next.key == key && next.length == WORD)
}

impl<P: Platform> Rma<P> {
    /// Starts a run, and returns its length.
    #[inline(always)]
    pub fn start_run(
        &mut self,
        host: &mut Host<P>,
        run: Run<'_>,
        out: &mut Out<P>,
    ) -> Option<usize> {
        let &Descriptor { opcode, flags, atomic_op, datatype, peer, .. } = run.leader()?;
        if flags.difference(Flags::SIGNAL | Flags::NOTIFY) != Flags::INLINE {
            return None;
        }
        host.peers.check_present(peer).ok()?;
        let action = word_action(opcode, atomic_op, datatype)?;
        match run.waiting.len() {
            1 => specialised!(awaited action => self.start_words(host, run, action, out)),
            _ => self.start_words(host, run, action, out),
        }
    }

    #[inline(always)]
    fn start_words(
        &mut self,
        host: &mut Host<P>,
        run: Run<'_>,
        action: Action,
        out: &mut Out<P>,
    ) -> Option<usize> {
        let leader = run.leader().filter(|it| it.length == WORD)?;
        let Some(region) = self.reachable(host, leader, out).ok()? else {
            return self.send_words(host, (run, leader), action, out);
        };
        let words = Words::admit(region, action)?;
        let applied = match (leader.flags.contains(Flags::SIGNAL), run.waiting.len()) {
            (signals, 1) => complete_word(host, run, leader, action, words, signals).map(|()| 1)?,
            (true, _) => complete_words(host, run, leader.key, action, words),
            (false, _) => apply_words(&mut host.memory, run, leader.key, action, words),
        };
        host.counters.direct_operations += applied as u64;
        Some(applied).filter(|&applied| applied != 0)
    }

    #[inline(always)]
    fn send_words(
        &mut self,
        host: &mut Host<P>,
        (run, leader): (Run<'_>, &Descriptor),
        action: Action,
        out: &mut Out<P>,
    ) -> Option<usize> {
        if run.waiting.len() == 1 {
            return self.send_inline(host, run.id, leader, action, out).ok().map(|()| 1);
        }
        let is_plain = leader.flags == Flags::INLINE && action.sends() == 1 && !action.returns();
        match is_plain {
            true => self.send_alike(host, run, out),
            false => self.send_each(host, run, leader.key, action, out),
        }
    }

    /// Sends operations that each need an entry in flight.
    #[inline(never)]
    fn send_each(
        &mut self,
        host: &mut Host<P>,
        run: Run<'_>,
        key: Key,
        action: Action,
        out: &mut Out<P>,
    ) -> Option<usize> {
        let mut sent = 0;
        while let Some(next) = member(run, key, sent)
            && self.send_inline(host, run.id, next, action, out).is_ok()
        {
            sent += 1;
        }
        Some(sent).filter(|&sent| sent != 0)
    }

    /// Sends operations that nothing but their number tells apart, under one entry in flight.
    #[inline(never)]
    fn send_alike(&mut self, host: &mut Host<P>, run: Run<'_>, out: &mut Out<P>) -> Option<usize> {
        self.check_entry(host, run.id).ok()?;
        let leader = run.leader()?;
        let most = out.best_room(leader.peer, Lane::Request) / WORD_REQUEST;
        // A misaligned one would fail for another reason than its neighbours might.
        let alike = |next: &Descriptor| {
            (next.id, next.token, (next.offset | leader.offset) % WORD)
                == (leader.id, leader.token, 0)
        };
        let mut count = 1;
        while count < most && member(run, leader.key, count).is_some_and(alike) {
            count += 1;
        }

        let bytes = count * WORD_REQUEST;
        let header = request(leader, 0, WORD as u16);
        let room = out.room(leader.peer, Lane::Request, bytes)?;
        let (records, _) = room.as_chunks_mut::<WORD_REQUEST>();
        for (record, &Descriptor { offset, local, .. }) in records.iter_mut().zip(run.waiting) {
            let next = WordRequest { header: Request { offset, ..header }, operand: local[0] };
            *record = zerocopy::transmute!(next);
        }
        out.commit(leader.peer, Lane::Request, bytes);
        let outcome = Outcome::of(leader, Status::Success);
        self.track_requests(host, run.id, outcome, Results::default(), count as u16);
        Some(count)
    }
}

/// Applies one descriptor to a window that this NIC can reach.
#[inline(always)]
fn complete_word<P: Platform>(
    host: &mut Host<P>,
    run: Run<'_>,
    descriptor: &Descriptor,
    action: Action,
    words: Words,
    signals: bool,
) -> Option<()> {
    let Host { memory, queues, counters, .. } = host;
    let (context, at) = (&mut queues[run.id], words.at(descriptor.offset)?);
    if signals && !context.has_room(run.id, memory.bus()) {
        return None;
    }
    let value =
        words.apply((memory, Stream::Payload(run.id)), action, at, descriptor.local).ok()?;
    if signals {
        let outcome = Outcome { value: [value, 0], ..Outcome::of(descriptor, Status::Success) };
        context.complete(memory, outcome.completion());
        counters.completions += 1;
    }
    Some(())
}

/// Only hints come of these early reads, and those for other windows are merely useless.
#[inline(always)]
fn prefetch(memory: &mut impl Memory, run: Run<'_>, words: Words, index: usize) {
    if let Some(later) = run.waiting.get(index) {
        memory.expect_write(words.region.base + later.offset);
    }
}

#[inline(never)]
fn complete_words<P: Platform>(
    host: &mut Host<P>,
    run: Run<'_>,
    key: Key,
    action: Action,
    words: Words,
) -> usize {
    if member(run, key, 1).is_some() {
        (1..AHEAD).for_each(|index| prefetch(&mut host.memory, run, words, index));
    }
    let mut applied = 0;
    while let Some(next) = member(run, key, applied)
        && complete_word(host, run, next, action, words, true).is_some()
    {
        prefetch(&mut host.memory, run, words, applied + AHEAD);
        applied += 1;
    }
    applied
}

#[inline(never)]
fn apply_words(
    memory: &mut impl Memory,
    run: Run<'_>,
    key: Key,
    action: Action,
    words: Words,
) -> usize {
    if member(run, key, 1).is_some() {
        (1..AHEAD).for_each(|index| prefetch(memory, run, words, index));
    }
    let mut applied = 0;
    specialised!(streamed action => while let Some(next) = member(run, key, applied)
        && let Some(at) = words.at(next.offset)
        && words.apply((memory, Stream::Payload(run.id)), action, at, next.local).is_ok()
    {
        prefetch(memory, run, words, applied + AHEAD);
        applied += 1;
    });
    applied
}
