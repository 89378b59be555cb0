//! Short sends beside the NIC. A message that is all in one record needs nothing but its lane, so a
//! platform may lend that to any of its CPUs, and each then writes to its own peer at the same time.

use ferrule_abi::message::{Advice, Assurance, EAGER_BYTES, PORTS};
use ferrule_abi::wire::Lane;
use ferrule_abi::{Descriptor, Flags, INLINE_BYTES, Peer};

use super::Matching;
use super::framing::emit;
use super::send::{send_inline, whole};
use crate::host::{Host, Platform};
use crate::peers::ByPeer;
use crate::platform::Outbound;

/// Whether it is a plain send of at most `max_payload`, with its payload inline or in `bytes`. Any
/// other is for the NIC, which can report a failure.
#[inline(always)]
pub fn can_go_beside(descriptor: &Descriptor, bytes: &[u8], max_payload: usize) -> bool {
    let &Descriptor { flags, atomic_op, notification: port, length, .. } = descriptor;
    let is_inline = flags.contains(Flags::INLINE);
    (Flags::SIGNAL | Flags::INLINE | Flags::UNTAGGED).contains(flags)
        && atomic_op == Assurance::Sent as u8
        && usize::from(port) < PORTS
        && length <= EAGER_BYTES.min(max_payload as u64)
        && if is_inline { length <= INLINE_BYTES as u64 } else { length == bytes.len() as u64 }
}

/// Sends one of those on a lane that [may be lent](crate::Nic::may_lend_lane), if that has room.
#[inline(always)]
pub fn send_beside(lane: &mut impl Outbound, descriptor: &Descriptor, bytes: &[u8]) -> Option<()> {
    if descriptor.flags.contains(Flags::INLINE) {
        send_inline(lane, descriptor).ok()?;
    } else {
        let fill = |payload: &mut [u8]| {
            payload.copy_from_slice(bytes);
            Ok(())
        };
        emit(lane, (descriptor.peer, Lane::Message), whole(descriptor), bytes.len(), fill).ok()?;
    }
    lane.transmit();
    Some(())
}

impl<P: Platform> Matching<P> {
    /// No message to `peer` is half sent or waits for its turn, and it welcomes more.
    pub fn is_lane_clear(&self, host: &Host<P>, peer: Peer) -> bool {
        let to = &self.state.peers[ByPeer(peer)];
        host.peers.check_present(peer).is_ok() && to.advice == Advice::Open && !to.listed
    }
}
