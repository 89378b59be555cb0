//! Operations on windows whose memory this NIC can reach itself: its own host's, and shared ones of
//! peers on that host. They pass the same checks and the same atomic unit as at a target.

use ferrule_abi::{ContextId, Descriptor, Flags, Key, Peer, Region, Status};
use zerocopy::IntoBytes;

use crate::action::Action;
use crate::alu::Arguments;
use crate::halt::Halt;
use crate::in_flight::Outcome;
use crate::memory::{Memory, Span, Stream};
use crate::nic::{Core, Out};
use crate::platform::{Outbound, Platform};
use crate::regions;

/// How many descriptors ahead the target's memory is prefetched.
const SCOUT_DISTANCE: u32 = 16;

/// How far into a burst of descriptors the prefetching has come.
pub struct Scout {
    next: u32,
    burst: u32,
    /// The target of the last descriptor. Runs on one line or the next need no help.
    last_offset: u64,
}

impl Scout {
    #[inline(always)]
    pub fn new(burst: u32) -> Self {
        Self { next: 1, burst, last_offset: 0 }
    }
}

impl<P: Platform> Core<P> {
    #[inline(always)]
    fn reachable(&mut self, peer: Peer, key: Key, out: &mut Out<P>) -> Option<Region> {
        if peer == self.capacities.rank {
            self.regions.open(&mut self.memory, key, Status::RemoteKey).ok()
        } else {
            out.shared_region(peer, key).copied()
        }
    }

    /// The operation's window, if this NIC may do the work itself. Whatever it may not, a wrong
    /// key included, goes to the target.
    #[inline(always)]
    pub fn shortcut(
        &mut self,
        descriptor: &Descriptor,
        action: Action,
        out: &mut Out<P>,
    ) -> Option<Region> {
        let is_vector = matches!(action, Action::Atomic { atomic, .. }
            if descriptor.length != atomic.datatype.width() as u64);
        // Only the target's NIC can wake its host, and nothing may overtake a request in flight.
        if !P::Memory::DIRECT
            || is_vector
            || descriptor.flags.contains(Flags::NOTIFY)
            || !self.flows[descriptor.peer as usize].unacknowledged.is_empty()
        {
            return None;
        }
        self.reachable(descriptor.peer, descriptor.key, out)
    }

    /// Prefetches for the descriptors after the burst's number `started`.
    #[inline(always)]
    pub fn look_ahead(&mut self, id: ContextId, scout: &mut Scout, started: u32, out: &mut Out<P>) {
        scout.next = scout.next.max(started + 1);
        while scout.next < scout.burst.min(started + SCOUT_DISTANCE) {
            let context = &self.contexts[usize::from(id)];
            let entry = context.work.entry(context.consumed.wrapping_add(scout.next - started));
            scout.next += 1;
            // Only a hint comes of this early read: the descriptor is copied when its turn comes.
            let Ok(Descriptor { peer, key, offset, .. }) =
                self.memory.load(Stream::Descriptors(id), entry)
            else {
                return;
            };
            let stride = offset.wrapping_sub(core::mem::replace(&mut scout.last_offset, offset));
            if stride > 64
                && let Some(region) = self.reachable(peer, key, out)
            {
                self.memory.expect_write(region.base + offset);
            }
        }
    }

    #[inline(always)]
    pub fn apply_inline(
        &mut self,
        id: ContextId,
        descriptor: &Descriptor,
        action: Action,
        region: &Region,
    ) -> Result<(), Halt> {
        let (stream, length) = (Stream::Payload(id), descriptor.length as usize);
        let at = regions::admit(region, action.access(), descriptor.offset, descriptor.length)?;
        let [first, second] = descriptor.local;
        let mut outcome = Outcome::of(descriptor, Status::Success);
        match action {
            // Whole words stay in registers.
            Action::Put if length == 8 => self.memory.write(at, &first.to_le_bytes()),
            Action::Put => self.memory.write(at, &[first, second].as_bytes()[..length]),
            Action::Get => {
                let mut value = [0_u64; 2];
                self.memory.read(stream, at, &mut value.as_mut_bytes()[..length])?;
                outcome.value = value;
            }
            Action::Atomic { atomic, fetches } => {
                regions::check_alignment(at, length)?;
                let arguments = match length {
                    8 => Arguments { operand: first.into(), compare: second.into() },
                    _ => Arguments::parse(
                        &[first, second].as_bytes()[..length * atomic.arguments()],
                        length,
                    ),
                };
                let element = regions::element(region, Span::new(at, length), at);
                let old = self.memory.update(stream, element, atomic, arguments)?;
                if fetches {
                    outcome.value = [old as u64, (old >> 64) as u64];
                }
            }
        }
        self.counters.direct_operations += 1;
        self.report(id, &outcome);
        Ok(())
    }

    /// Copies one piece of a put or get, whose first `done` bytes are over.
    pub fn copy_directly(
        &mut self,
        descriptor: &Descriptor,
        action: Action,
        region: &Region,
        done: u64,
        local: Span,
    ) -> Result<(), Halt> {
        let start = regions::admit(region, action.access(), descriptor.offset, descriptor.length)?;
        let remote = start + done;
        match action {
            Action::Put => self.memory.copy(remote, local),
            _ => self.memory.copy(local.start, Span { start: remote, ..local }),
        }
    }
}
