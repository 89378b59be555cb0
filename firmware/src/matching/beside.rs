//! Short sends beside the NIC. A message that is all in one record needs nothing but its lane, so a
//! platform may lend that to any of its CPUs, and each then writes to its own peer at the same time.

use ferrule_abi::message::{Advice, Assurance, EAGER_BYTES, PORTS};
use ferrule_abi::wire::Lane;
use ferrule_abi::{Descriptor, Flags, INLINE_BYTES, Peer};

use super::Matching;
use super::send::{emit, send_inline, whole};
use crate::host::{Host, Platform};
use crate::peers::ByPeer;
use crate::platform::Outbound;

/// Sends `descriptor` on a lane that [may be lent](crate::Nic::may_lend_lane). Unless it is inline,
/// `bytes` are its payload. Anything unusual is left undone for the NIC, which can report it.
#[inline(always)]
pub fn send_beside(lane: &mut impl Outbound, descriptor: &Descriptor, bytes: &[u8]) -> Option<()> {
    let &Descriptor { flags, atomic_op, notification: port, peer, length, .. } = descriptor;
    if !(Flags::SIGNAL | Flags::INLINE | Flags::UNTAGGED).contains(flags)
        || atomic_op != Assurance::Sent as u8
        || usize::from(port) >= PORTS
        || length > EAGER_BYTES.min(lane.max_payload(peer) as u64)
    {
        return None;
    }
    match flags.contains(Flags::INLINE) {
        true if length <= INLINE_BYTES as u64 => send_inline(lane, descriptor).ok()?,
        false if length == bytes.len() as u64 => {
            let fill = |payload: &mut [u8]| {
                payload.copy_from_slice(bytes);
                Ok(())
            };
            emit(lane, (peer, Lane::Message), whole(descriptor), bytes.len(), fill).ok()?;
        }
        _ => return None,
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
