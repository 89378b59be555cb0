//! Serves [runs](words) of requests.

use ferrule_abi::wire::{Lane, Request, RequestFlags, ResponseKind};
use ferrule_abi::{Atomic, Key, Policy, Region, Status};
use zerocopy::{FromBytes, IntoBytes};

use super::Turn;
use crate::atomics::alu;
use crate::dma::Stream;
use crate::halt::Halt;
use crate::host::{Host, Out, Platform};
use crate::memory::Memory;
use crate::notify::Notification;
use crate::platform::{Bus, Effort, Outbound};
use crate::rma::Rma;
use crate::rma::action::Action;
use crate::rma::request::{HEADER, RESPONSE, seal, write_header};
use crate::rma::words::{
    self, AHEAD, WORD, WORD_REQUEST, WordRequest, Words, specialised, update_held, word_action,
};

/// What the requests of a run share: all of the header but the offset.
#[inline(always)]
fn shape(header: &Request) -> [u64; 2] {
    let &[options, key, _offset]: &[u64; 3] = zerocopy::transmute_ref!(header);
    [options, key]
}

impl<P: Platform> Rma<P> {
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
        if let Action::Atomic { atomic, fetches: true } = action
            && P::Memory::LINGERS
            && flags.is_empty()
        {
            return answer_held(host, turn, frame, (atomic, region), out);
        }
        let words = Words::admit(region, action).filter(|_| is_plain)?;
        let (records, _) = <[WordRequest]>::ref_from_prefix(frame).ok()?;
        let served = serve_plain(&mut host.memory, turn, records, (action, words));
        turn.sequence = turn.sequence.after(served as u32);
        *action.served(&mut host.counters) += served as u64;
        Some(served * WORD_REQUEST).filter(|&bytes| bytes != 0)
    }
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

/// Answers the first request if a card has its word at once, and returns its bytes.
#[inline(always)]
fn answer_held<P: Platform>(
    host: &mut Host<P>,
    turn: &mut Turn,
    frame: &[u8],
    (atomic, region): (Atomic, Region),
    out: &mut Out<P>,
) -> Option<usize> {
    let (header, rest) = Request::ref_from_prefix(frame).ok()?;
    let (arguments, rest) = <[u64]>::ref_from_prefix_with_elems(rest, atomic.arguments()).ok()?;
    let words = Words::admit(region, Action::Atomic { atomic, fetches: true })?;
    let at = words.at(header.offset).filter(|_| region.policy != Policy::WriteThrough as u8)?;
    let (operand, compare) = (*arguments.first()?, *arguments.last()?);
    let room = out.room(turn.peer, Lane::Response, RESPONSE + WORD as usize)?;
    let change = |old| alu::apply_integer(atomic, old, operand, compare);
    let old = match host.memory.fetch_held(at, change) {
        Some(old) => old,
        // Later requests of the frame would want the word in the cache.
        None if rest.is_empty() && region.policy == Policy::Transient as u8 => {
            host.memory.fetch_transient(at, change)?
        }
        None => return None,
    };
    room[RESPONSE..].copy_from_slice(old.as_bytes());
    turn.is_acknowledged = rest.is_empty() && host.memory.is_settled();
    let kind = if turn.is_acknowledged { ResponseKind::Answer } else { ResponseKind::Data };
    write_header(room, kind, Status::Success, turn.sequence, WORD as u16);
    out.commit(turn.peer, Lane::Response, RESPONSE + WORD as usize);
    host.counters.atomics_served += 1;
    turn.sequence = turn.sequence.next();
    Some(frame.len() - rest.len())
}

/// Serves requests that need no answer, and returns how many.
#[inline(always)]
fn serve_plain<M: Memory>(
    memory: &mut M,
    turn: &mut Turn,
    records: &[WordRequest],
    (action, words): (Action, Words),
) -> usize {
    match action {
        Action::Put if !memory.is_mapped(words.region.key) => 0,
        Action::Atomic { atomic, .. }
            if !M::DIRECT && words.region.policy != Policy::WriteThrough as u8 =>
        {
            match serve_hits(memory, records, atomic, &words.region) {
                0 => apply_requests(
                    memory,
                    turn,
                    records.get(..1).unwrap_or_default(),
                    action,
                    words,
                ),
                hits => hits,
            }
        }
        _ => apply_requests(memory, turn, records, action, words),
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

#[inline(never)]
fn apply_requests<M: Memory>(
    memory: &mut M,
    turn: &mut Turn,
    records: &[WordRequest],
    action: Action,
    words: Words,
) -> usize {
    let stream = Stream::Requests(turn.peer);
    let mut note = |halt: &Halt| {
        if let (false, &Halt::Failed(status)) = (M::DIRECT, halt) {
            turn.failure = Some(status);
        }
    };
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
        && words.apply((memory, stream), action, at, [operand, 0]).inspect_err(&mut note).is_ok()
    {
        memory.bus().spend(Effort::Request);
        prefetch(memory, served + AHEAD);
        served += 1;
    });
    served
}
