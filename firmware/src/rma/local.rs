//! Operations on windows whose memory this NIC can reach itself: its own host's, and shared ones of
//! peers on that host. They pass the same checks and the same atomic unit as at a target.

use ferrule_abi::{ContextId, Descriptor, Flags, Region, Status};
use zerocopy::IntoBytes;

use super::Rma;
use super::action::Action;
use super::indexed::{Elements, Indexing};
use crate::atomics::Arguments;
use crate::dma::{Span, Stream};
use crate::halt::Halt;
use crate::host::{Host, Out, Platform};
use crate::memory::{Memory, regions};
use crate::peers::ByPeer;
use crate::platform::Outbound;
use crate::queues::Outcome;

/// How often work follows requests in flight before it waits for them instead. Otherwise one such
/// request could keep a steady stream off the short way for good.
const DETOURS: u8 = 32;

impl<P: Platform> Rma<P> {
    /// Half for entries, and half for their results.
    pub(super) const SCRATCH_WORDS: usize = if P::Memory::DIRECT { 2048 } else { 0 };

    /// The operation's window, if this NIC can reach its memory and would overtake nothing. Whatever
    /// it may not do itself, a wrong key included, goes to the target.
    #[inline(always)]
    pub(super) fn reachable(
        &mut self,
        host: &mut Host<P>,
        &Descriptor { peer, key, flags, .. }: &Descriptor,
        out: &mut Out<P>,
    ) -> Result<Option<Region>, Halt> {
        // Only the target's NIC can wake its host.
        if !P::Memory::DIRECT || flags.contains(Flags::NOTIFY) {
            return Ok(None);
        }
        let flow = &mut self.flows[ByPeer(peer)];
        let is_clear = flow.unacknowledged.is_empty();
        if !is_clear && flow.detours < DETOURS {
            flow.detours += 1;
            return Ok(None);
        }
        let region = if peer == host.peers.own() {
            host.regions.open(&mut host.memory, key, Status::RemoteKey).ok()
        } else {
            out.shared_region(peer, key).copied()
        };
        if !is_clear && region.is_some() {
            return Err(Halt::Room);
        }
        flow.detours = 0;
        Ok(region)
    }

    #[inline(always)]
    pub(super) fn apply_inline(
        host: &mut Host<P>,
        id: ContextId,
        descriptor: &Descriptor,
        action: Action,
        region: &Region,
    ) -> Result<(), Halt> {
        let value =
            apply_inline(&mut host.memory, Stream::Payload(id), descriptor, action, region)?;
        let outcome = Outcome { value, ..Outcome::of(descriptor, Status::Success) };
        host.counters.direct_operations += 1;
        host.report(id, &outcome);
        Ok(())
    }

    /// Copies one piece of a put or get, whose first `done` bytes are over.
    pub(super) fn copy_directly(
        host: &mut Host<P>,
        descriptor: &Descriptor,
        action: Action,
        region: &Region,
        done: u64,
        local: Span,
    ) -> Result<(), Halt> {
        let start = regions::admit(region, action.access(), descriptor.offset, descriptor.length)?;
        let remote = start + done;
        match action {
            Action::Put => host.memory.copy(remote, local),
            _ => host.memory.copy(local.start, Span { start: remote, ..local }),
        }
    }

    /// Applies the first of an indexed operation's `entries`. Returns how many, even if one fails.
    pub(super) fn apply_entries(
        &mut self,
        host: &mut Host<P>,
        (id, descriptor): (ContextId, &Descriptor),
        (action, indexing, window): (Action, Indexing, &Region),
        entries: Span,
        results_to: ferrule_abi::HostAddress,
    ) -> (usize, Result<(), Halt>) {
        let (copy, results) = self.scratch.as_mut_bytes().split_at_mut(Self::SCRATCH_WORDS * 4);
        let count =
            copy.len().min(entries.length.try_into().unwrap_or(usize::MAX)) / indexing.stride();
        let (copy, stream, mut done) =
            (&mut copy[..count * indexing.stride()], Stream::Payload(id), 0);
        let result = host.memory.read(stream, entries.start, copy).and_then(|()| {
            regions::admit(window, action.access(), 0, 0)?;
            let elements =
                Elements { action, indexing, window, base: descriptor.offset, entries: copy };
            elements.apply((&mut host.memory, stream), &mut done, results)
        });
        if action.returns() {
            host.memory.write(results_to, &results[..done * indexing.width()]);
        }
        host.counters.direct_operations += done as u64;
        (done, result)
    }
}

/// Applies a descriptor that has its own data to a window, and returns its completion's value.
#[inline(always)]
pub(super) fn apply_inline(
    memory: &mut impl Memory,
    stream: Stream,
    descriptor: &Descriptor,
    action: Action,
    region: &Region,
) -> Result<[u64; 2], Halt> {
    let (length, mut value) = (descriptor.length as usize, [0_u64; 2]);
    let at = regions::admit(region, action.access(), descriptor.offset, descriptor.length)?;
    match action {
        Action::Put => memory.write(at, &descriptor.local.as_bytes()[..length]),
        Action::Get => memory.read(stream, at, &mut value.as_mut_bytes()[..length])?,
        Action::Atomic { atomic, fetches } => {
            regions::check_alignment(at, atomic.datatype.alignment())?;
            let arguments = &descriptor.local.as_bytes()[..length * atomic.arguments()];
            let element = regions::element(region, Span::new(at, length), at);
            let old =
                memory.update(stream, element, atomic, Arguments::parse(arguments, length))?;
            if fetches {
                value = [old as u64, (old >> 64) as u64];
            }
        }
    }
    Ok(value)
}
