//! Runs of puts, gets and integer atomics on single 64-bit words: what latency and rate are made of.
//!
//! The operations of a run differ only in offset and operands, so one decoding and one look at the
//! window serve them all. These loops only speed up what the general handlers do: they stop at
//! anything else, a failure or a wait included, and leave it to those.

use ferrule_abi::wire::{Lane, Request, RequestFlags, ResponseKind};
use ferrule_abi::{
    Atomic, AtomicOp, Datatype, Descriptor, Flags, HostAddress, Key, Opcode, Policy, Region, Status,
};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Rma;
use super::action::Action;
use super::indexed::Elements;
use super::initiator::Results;
use super::request::{HEADER, RESPONSE, request, seal};
use super::responder::Turn;
use crate::atomics::{Arguments, Entries, Reach, alu};
use crate::dma::{Span, Stream};
use crate::halt::Halt;
use crate::host::{Host, Out, Platform};
use crate::memory::{Memory, regions};
use crate::notify::Notification;
use crate::platform::{Bus, Effort, Outbound};
use crate::queues::{Outcome, Run};

const WORD: u64 = 8;

/// How many operations ahead a direct platform prefetches.
const AHEAD: usize = 32;

/// A request that carries one word. Its alignment tells a core that cannot load at odd addresses.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct WordRequest {
    header: Request,
    operand: u64,
}

const WORD_REQUEST: usize = size_of::<WordRequest>();

/// What the requests of a run share: all of the header but the offset.
#[inline(always)]
fn shape(header: &Request) -> [u64; 2] {
    let &[options, key, _offset]: &[u64; 3] = zerocopy::transmute_ref!(header);
    [options, key]
}

/// The action, if these fields make a put, a get or an integer atomic on a word.
#[inline(always)]
fn word_action(opcode: u8, atomic_op: u8, datatype: u8) -> Option<Action> {
    let fetches = opcode == Opcode::FetchAtomic as u8;
    if fetches || opcode == Opcode::Atomic as u8 {
        let datatype =
            [Datatype::U64, Datatype::I64].into_iter().find(|&it| it as u8 == datatype)?;
        let atomic = Atomic { op: AtomicOp::decode(atomic_op)?, datatype };
        return Some(Action::Atomic { atomic, fetches });
    }
    (opcode == Opcode::Put as u8)
        .then_some(Action::Put)
        .or((opcode == Opcode::Get as u8).then_some(Action::Get))
}

const fn on_word(op: AtomicOp, fetches: bool) -> Action {
    Action::Atomic { atomic: Atomic { op, datatype: Datatype::U64 }, fetches }
}

const ADD: Action = on_word(AtomicOp::Sum, false);
const XOR: Action = on_word(AtomicOp::Xor, false);
const FETCH_ADD: Action = on_word(AtomicOp::Sum, true);

/// Whether two actions on words do the same, if neither minds the sign.
#[inline(always)]
fn is_like(action: Action, common: Action) -> bool {
    match action {
        Action::Atomic { atomic, fetches } => on_word(atomic.op, fetches) == common,
        _ => action == common,
    }
}

/// Evaluates `$run` with the commonest actions as constants, so that each gets code of its own:
/// those of streams, or those that a program waits for.
macro_rules! specialised {
    (streamed $action:ident => $run:expr) => {
        specialised!($action in [Action::Put, ADD, XOR] => $run)
    };
    (awaited $action:ident => $run:expr) => {
        specialised!($action in [FETCH_ADD, Action::Put, Action::Get] => $run)
    };
    ($action:ident in [$($common:expr),*] => $run:expr) => {
        $(if is_like($action, $common) {
            let $action = $common;
            $run
        } else)* {
            $run
        }
    };
}

/// A window that has granted a run its access.
#[derive(Clone, Copy)]
struct Words {
    region: Region,
}

impl Words {
    #[inline(always)]
    fn admit(region: Region, action: Action) -> Option<Self> {
        let first = regions::admit(&region, action.access(), 0, WORD).ok()?;
        regions::check_alignment(first, WORD as usize).ok().map(|()| Self { region })
    }

    #[inline(always)]
    fn at(&self, offset: u64) -> Option<HostAddress> {
        (offset.is_multiple_of(WORD) && offset <= self.region.length - WORD)
            .then(|| self.region.base + offset)
    }

    /// Returns what an action that returns something does, and else zero.
    #[inline(always)]
    fn apply(
        &self,
        (memory, stream): (&mut impl Memory, Stream),
        action: Action,
        at: HostAddress,
        [operand, compare]: [u64; 2],
    ) -> Result<u64, Halt> {
        let mut value = 0;
        match action {
            Action::Put => memory.write(at, operand.as_bytes()),
            Action::Get => memory.read(stream, at, value.as_mut_bytes())?,
            Action::Atomic { atomic, fetches } => {
                let element = regions::element(&self.region, Span { start: at, length: WORD }, at);
                let arguments = Arguments { operand: operand.into(), compare: compare.into() };
                let old = memory.update(stream, element, atomic, arguments)?;
                memory.bus().spend(Effort::Element);
                value = if fetches { old as u64 } else { 0 };
            }
        }
        Ok(value)
    }
}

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

    /// Serves the run of requests at the start of `frame`, and returns its bytes.
    #[inline(always)]
    pub(super) fn serve_run(
        &mut self,
        host: &mut Host<P>,
        turn: &mut Turn,
        frame: &[u8],
        out: &mut Out<P>,
    ) -> Option<usize> {
        let (leader, _) = Request::ref_from_prefix(frame).ok()?;
        let &Request { opcode, flags, atomic_op, datatype, length, key, .. } = leader;
        if !RequestFlags::NOTIFY.contains(flags) || u64::from(length) != WORD || key == Key::NONE {
            return None;
        }
        let action = word_action(opcode, atomic_op, datatype)?;
        let region = host.regions.peek(&mut host.memory, key)?;
        let is_plain = flags.is_empty() && action.sends() == 1 && !action.returns();
        if P::Memory::DIRECT && (!is_plain || frame.len() == WORD_REQUEST) {
            return specialised!(awaited action => serve_each(host, turn, frame, (action, region), out));
        }
        let words = Words::admit(region, action).filter(|_| is_plain)?;
        let (records, _) = <[WordRequest]>::ref_from_prefix(frame).ok()?;
        let served = serve_plain(&mut host.memory, turn, records, (action, words));
        turn.sequence = turn.sequence.after(served as u32);
        *action.served(&mut host.counters) += served as u64;
        Some(served * WORD_REQUEST).filter(|&bytes| bytes != 0)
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

/// Applies the first of an indexed operation's `elements`, if they are words with one operand each,
/// and returns how many.
#[inline(always)]
pub fn apply_pairs<M: Memory>(
    memory: &mut M,
    stream: Stream,
    elements: &Elements<'_>,
    results: &mut [u8],
) -> usize {
    let (action, base) = (elements.action, elements.base);
    let is_integer =
        !matches!(action, Action::Atomic { atomic, .. } if !atomic.datatype.is_integer());
    let is_pairs = is_integer && elements.indexing.width() == WORD as usize && action.sends() == 1;
    let words = Words::admit(*elements.window, action).filter(|_| M::DIRECT && is_pairs);
    let (Some(words), Ok(pairs)) = (words, <[[u64; 2]]>::ref_from_bytes(elements.entries)) else {
        return 0;
    };
    let prefetch = |memory: &mut M, index: usize| {
        if let Some(&[offset, _]) = pairs.get(index) {
            memory.expect_write(words.region.base + base.wrapping_add(offset));
        }
    };
    (0..AHEAD).for_each(|index| prefetch(memory, index));
    let (results, mut applied) = (results.as_chunks_mut().0, 0);
    // Locked instructions wait for each other, and plain ones let their misses overlap.
    let is_alone = words.region.is_exclusive != 0 && !action.returns();
    specialised!(streamed action => while let Some(&[offset, operand]) = pairs.get(applied)
        && let Some(at) = base.checked_add(offset).and_then(|offset| words.at(offset))
        && let Ok(old) = match action {
            Action::Atomic { atomic, .. } if is_alone => {
                words.apply((memory, stream), Action::Get, at, [0; 2]).inspect(|&old| {
                    memory.write(at, alu::apply_integer(atomic, old, operand, 0).as_bytes());
                })
            }
            _ => words.apply((memory, stream), action, at, [operand, 0]),
        }
    {
        if let Some(result) = results.get_mut(applied).filter(|_| action.returns()) {
            *result = old.to_le_bytes();
        }
        prefetch(memory, applied + AHEAD);
        applied += 1;
    });
    applied
}

/// The same for an indexed get of words, whose entries are offsets alone.
#[inline(always)]
pub fn read_offsets<M: Memory>(
    memory: &mut M,
    stream: Stream,
    elements: &Elements<'_>,
    results: &mut [u8],
) -> usize {
    let is_words = M::DIRECT && elements.indexing.width() == WORD as usize;
    let words = Words::admit(*elements.window, Action::Get).filter(|_| is_words);
    let (Some(words), Ok(offsets)) = (words, <[u64]>::ref_from_bytes(elements.entries)) else {
        return 0;
    };
    let prefetch = |memory: &mut M, offset: &u64| {
        memory.expect_word(words.region.base + elements.base.wrapping_add(*offset));
    };
    offsets.iter().take(AHEAD).for_each(|offset| prefetch(memory, offset));
    let mut read = 0;
    for (&offset, result) in offsets.iter().zip(results.as_chunks_mut().0) {
        let at = elements.base.checked_add(offset).and_then(|offset| words.at(offset));
        let Some(Ok(value)) = at.map(|at| words.apply((memory, stream), Action::Get, at, [0; 2]))
        else {
            break;
        };
        *result = value.to_le_bytes();
        offsets.get(read + AHEAD).inspect(|later| prefetch(memory, later));
        read += 1;
    }
    read
}

/// Serves requests that each get an answer or notify, and returns their bytes.
#[inline(always)]
fn serve_each<P: Platform>(
    host: &mut Host<P>,
    turn: &mut Turn,
    frame: &[u8],
    (action, region): (Action, Region),
    out: &mut Out<P>,
) -> Option<usize> {
    let (stream, bytes) = (Stream::Requests(turn.peer), HEADER + WORD as usize * action.sends());
    let (words, (leader, _)) =
        (Words::admit(region, action)?, Request::ref_from_prefix(frame).ok()?);
    let (mut rest, [options, key]) = (frame, shape(leader));
    while let Some((record, after)) = rest.split_at_checked(bytes)
        && let Ok((header, arguments)) = Request::ref_from_prefix(record)
        && shape(header)[0] == options
        && shape(header)[1] == key
        && let Some(at) = words.at(header.offset)
        && let Ok(notification) = (header.flags.contains(RequestFlags::NOTIFY))
            .then(|| Notification::of(&words.region, header.notification))
            .transpose()
    {
        let arguments = [0, 1].map(|index| {
            arguments.as_chunks().0.get(index).map_or(0, |&it| u64::from_le_bytes(it))
        });
        // Room for the answer comes first, so that no old value is ever lost.
        let mut room = None;
        if action.returns() {
            room = out.room(turn.peer, Lane::Response, RESPONSE + WORD as usize);
            if room.is_none() {
                break;
            }
        }
        let Ok(value) = words.apply((&mut host.memory, stream), action, at, arguments) else {
            break;
        };
        if let Some(room) = room {
            room[RESPONSE..].copy_from_slice(value.as_bytes());
            turn.is_acknowledged = after.is_empty();
            let kind = if after.is_empty() { ResponseKind::Answer } else { ResponseKind::Data };
            let sealed = seal(room, kind, Status::Success, turn.sequence, WORD as u16);
            out.commit(turn.peer, Lane::Response, sealed);
        }
        if let Some(notification) = notification {
            // Only memory across a bus makes it wait.
            let _ =
                host.notifier.deliver(notification, (&mut host.memory, stream), &mut host.queues);
        }
        *action.served(&mut host.counters) += 1;
        (rest, turn.sequence) = (after, turn.sequence.next());
        if rest.is_empty() {
            break;
        }
        if let Ok((later, _)) =
            Request::ref_from_prefix(rest.get(AHEAD / 2 * bytes..).unwrap_or_default())
        {
            host.memory.expect_write(words.region.base + later.offset);
        }
    }
    Some(frame.len() - rest.len()).filter(|&bytes| bytes != 0)
}

/// Serves requests that need no answer, and returns how many.
#[inline(always)]
fn serve_plain<M: Memory>(
    memory: &mut M,
    turn: &Turn,
    records: &[WordRequest],
    (action, words): (Action, Words),
) -> usize {
    let stream = Stream::Requests(turn.peer);
    match action {
        Action::Put if !memory.is_mapped(words.region.key) => 0,
        Action::Atomic { atomic, .. }
            if !M::DIRECT && words.region.policy != Policy::WriteThrough as u8 =>
        {
            match serve_hits(memory, records, atomic, &words.region) {
                0 => apply_requests(
                    memory,
                    stream,
                    records.get(..1).unwrap_or_default(),
                    action,
                    words,
                ),
                hits => hits,
            }
        }
        _ => apply_requests(memory, stream, records, action, words),
    }
}

/// Serves the atomics at the start of a run that need no wait, in the first 4 GiB of `window`.
#[inline(never)]
fn serve_hits(
    memory: &mut impl Memory,
    records: &[WordRequest],
    atomic: Atomic,
    window: &Region,
) -> usize {
    let Some([options, key]) = records.first().map(|it| shape(&it.header)) else { return 0 };
    let pairs = move |at: usize| {
        let WordRequest { header, operand } = records.get(at)?;
        (shape(header)[0] == options && shape(header)[1] == key)
            .then_some([header.offset, *operand])
    };
    let hits = update_held(memory, atomic, (window, 0), pairs);
    (0..hits).for_each(|_| memory.bus().spend(Effort::Request));
    hits
}

/// The same for an indexed operation's `elements` from `first` on, if they are such atomics.
#[inline(never)]
pub fn apply_hits(memory: &mut impl Memory, elements: &Elements<'_>, first: usize) -> usize {
    let &Elements { action, window, base, .. } = elements;
    let pairs = <[[u64; 2]]>::ref_from_bytes(elements.entries).ok().and_then(|it| it.get(first..));
    match (action, pairs) {
        (Action::Atomic { atomic, fetches: false }, Some(pairs))
            if matches!(atomic.datatype, Datatype::U64 | Datatype::I64)
                && action.sends() == 1
                && window.policy != Policy::WriteThrough as u8
                && Words::admit(*window, action).is_some_and(|it| it.at(base).is_some()) =>
        {
            update_held(memory, atomic, (window, base), move |at| pairs.get(at).copied())
        }
        _ => 0,
    }
}

/// `pairs` have an offset from `base`, which is that of a word of the window, and an operand.
#[inline(always)]
fn update_held(
    memory: &mut impl Memory,
    atomic: Atomic,
    (window, base): (&Region, u64),
    pairs: impl Entries,
) -> usize {
    let last = u32::try_from(window.length - WORD - base).unwrap_or(u32::MAX);
    let words = (window, Reach { start: window.base + base, last });
    let any = |old, operand| alu::apply_integer(atomic, old, operand, 0);
    let hits = match atomic.op {
        AtomicOp::Sum => memory.update_held(words, pairs, u64::wrapping_add),
        AtomicOp::Xor => memory.update_held(words, pairs, |old, operand| old ^ operand),
        _ => memory.update_held(words, pairs, any),
    };
    (0..hits).for_each(|_| memory.bus().spend(Effort::Element));
    hits
}

#[inline(never)]
fn apply_requests<M: Memory>(
    memory: &mut M,
    stream: Stream,
    records: &[WordRequest],
    action: Action,
    words: Words,
) -> usize {
    let Some([options, key]) = records.first().map(|it| shape(&it.header)) else { return 0 };
    let member = |index: usize| {
        records
            .get(index)
            .filter(|it| shape(&it.header)[0] == options && shape(&it.header)[1] == key)
    };
    let prefetch = |memory: &mut M, index: usize| {
        if let Some(later) = records.get(index) {
            memory.expect_write(words.region.base + later.header.offset);
        }
    };
    if member(1).is_some() {
        (1..AHEAD).for_each(|index| prefetch(memory, index));
    }
    let mut served = 0;
    specialised!(streamed action => while let Some(&WordRequest { header, operand }) = member(served)
        && let Some(at) = words.at(header.offset)
        && words.apply((memory, stream), action, at, [operand, 0]).is_ok()
    {
        memory.bus().spend(Effort::Request);
        prefetch(memory, served + AHEAD);
        served += 1;
    });
    served
}
