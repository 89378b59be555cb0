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
use crate::regions::{self, Regions};

/// A window of `peer`, if the NIC of `rank` can reach its memory.
#[inline(always)]
pub fn reachable(
    regions: Regions,
    memory: &mut impl Memory,
    out: &mut impl Outbound,
    rank: Peer,
    peer: Peer,
    key: Key,
) -> Option<Region> {
    if peer == rank {
        regions.open(memory, key, Status::RemoteKey).ok()
    } else {
        out.shared_region(peer, key).copied()
    }
}

impl<P: Platform> Core<P> {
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
        reachable(
            self.regions,
            &mut self.memory,
            out,
            self.capacities.rank,
            descriptor.peer,
            descriptor.key,
        )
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
        let mut outcome = Outcome::of(descriptor, Status::Success);
        match action {
            Action::Put => self.memory.write(at, &descriptor.local.as_bytes()[..length]),
            Action::Get => {
                let mut value = [0_u64; 2];
                self.memory.read(stream, at, &mut value.as_mut_bytes()[..length])?;
                outcome.value = value;
            }
            Action::Atomic { atomic, fetches } => {
                regions::check_alignment(at, length)?;
                let arguments = Arguments::parse(
                    &descriptor.local.as_bytes()[..length * atomic.arguments()],
                    length,
                );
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
