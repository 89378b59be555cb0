//! The part of a NIC that works on shared windows, by itself. It keeps nothing between operations,
//! so a host may run one on each of its CPUs.

use ferrule_abi::{Descriptor, Flags, HostAddress, INLINE_BYTES, Key, Region, Segment};

use super::action::Action;
use super::local::apply_inline;
use super::vectors;
use crate::dma::{Span, Stream};
use crate::memory::{Direct, Memory, Regions, regions};
use crate::platform::Coherent;

/// A longer copy would keep its window's owner from revoking it for too long.
const LONGEST_COPY: u64 = 16 << 20;

/// Applies puts, gets and atomics to windows that it can reach, with no queue and no link.
pub struct Visitor<C> {
    memory: Direct<C>,
    regions: Regions,
}

impl<C: Coherent> Visitor<C> {
    /// One beside the NIC whose table of regions is at `regions`.
    pub fn new(cpu: C, regions: HostAddress) -> Self {
        Self { memory: Direct(cpu), regions: Regions::new(regions) }
    }

    /// Applies `descriptor` to `window`, and returns its completion's value. Unless `bytes` is
    /// empty, it is a put's data, or an atomic's operands. With those the host vouches that no other
    /// atomic touches their elements meanwhile. Other local memory must be of `domain`.
    ///
    /// Anything unusual, a failure included, is left undone for the NIC, which can report it.
    #[inline(always)]
    pub fn apply(
        &mut self,
        descriptor: &Descriptor,
        (domain, bytes): (u32, &[u8]),
        window: &Region,
    ) -> Option<(u64, u64)> {
        let &Descriptor { opcode, flags, atomic_op, datatype, offset, length, .. } = descriptor;
        let action = Action::decode(opcode, atomic_op, datatype, length).ok()?;
        let is_plain = (Flags::SIGNAL | Flags::INLINE).contains(flags) && descriptor.segments == 0;
        if !is_plain || length > LONGEST_COPY {
            return None;
        }
        if !action.suits_any_nic(descriptor) || (!bytes.is_empty() && action != Action::Put) {
            return self.update_alone(action, (offset, length), bytes, window).map(|()| (0, 0));
        }
        let memory = &mut self.memory;
        if flags.contains(Flags::INLINE) {
            // Each arm has a copy, so that a caller's constants outlive the other's uses of memory.
            let (stream, with) =
                (Stream::Payload(0), |length| Descriptor { length, ..*descriptor });
            return match length {
                // With its length as a constant, a word stays in registers.
                8 => Some((apply_inline(memory, stream, &with(8), action, window).ok()?[0], 0)),
                _ if length as usize * action.sends().max(1) > INLINE_BYTES => None,
                _ => {
                    apply_inline(memory, stream, &with(length), action, window).ok().map(Into::into)
                }
            };
        }
        let remote = regions::admit(window, action.access(), offset, length).ok()?;
        let [key, offset] = descriptor.local;
        let segment = Segment { key: Key(key), offset, length };
        let mut local = |writes| self.regions.local(memory, domain, segment, writes).ok();
        let (to, start) = match action {
            Action::Put if bytes.is_empty() => (remote, local(false)?),
            Action::Put if bytes.len() as u64 == length => {
                memory.write(remote, bytes);
                return Some((0, 0));
            }
            Action::Get => (local(true)?, remote),
            _ => return None,
        };
        memory.copy(to, Span { start, length }).ok().map(|()| (0, 0))
    }

    #[inline(never)]
    fn update_alone(
        &mut self,
        action: Action,
        (offset, length): (u64, u64),
        operands: &[u8],
        window: &Region,
    ) -> Option<()> {
        let Action::Atomic { atomic, fetches: false } = action else { return None };
        let start = regions::admit(window, action.access(), offset, length).ok()?;
        regions::check_alignment(start, atomic.datatype.alignment()).ok()?;
        let (memory, span) = ((&mut self.memory, Stream::Payload(0)), Span { start, length });
        let applied = vectors::update_alone(memory, span, atomic, operands, &mut []).ok()?;
        (applied != 0).then_some(())
    }
}
