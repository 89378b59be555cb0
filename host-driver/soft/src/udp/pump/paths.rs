//! What a NIC has learnt of the network between it and a peer, for `ferrule check`.

use std::net::IpAddr;

use ferrule_abi::Peer;
use ferrule_firmware::transport::{Loss, Standing};

use super::Networked;
use crate::udp::header_bytes;
use crate::udp::streams::Dialling;

/// The way to one peer.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    /// The peer's address that is in use.
    pub address: IpAddr,
    /// The longest IP packet that is sent there.
    pub packet_bytes: u32,
    /// Whether both ends would take longer ones.
    pub is_narrow: bool,
    /// Whether that size is still being searched for.
    pub is_on_trial: bool,
    /// What has become of its TCP stream, if a payload has asked for one.
    pub stream: Option<Dialling>,
    /// Why the peer is gone, if it is.
    pub loss: Option<Loss>,
}

impl Networked {
    pub fn path(&mut self, peer: Peer) -> Option<Path> {
        let address = self.socket.address(peer)?.ip();
        let (transport, streams) = self.nic.links().far();
        let Standing { width, is_narrow, is_on_trial, loss, .. } = transport.standing(0, peer);
        let (packet_bytes, stream) = (width as u32 + header_bytes(address), streams.dialling(peer));
        Some(Path { address, packet_bytes, is_narrow, is_on_trial, stream, loss })
    }
}
