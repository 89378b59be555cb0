//! The transport's part in moving a peer out of SRAM, and another in.

use ferrule_abi::Peer;
use ferrule_abi::datagram::{Contact, Header};
use zerocopy::FromBytes;

use super::incoming::Incoming;
use super::sender::Stage;
use super::{NEVER, Nanoseconds, Transport, parse};
use crate::peers::{ByPeer, Need};
use crate::platform::Sram;
use crate::stow::Stow;

impl<S: Sram> Transport<S> {
    /// The sender of `datagram`, if that is intact and keyed, and from a peer that is not resident.
    pub(crate) fn absent_sender(&self, datagram: &[u8]) -> Option<Peer> {
        let settings = &self.sender.settings;
        let (Header { source, .. }, _) = Header::read_from_prefix(datagram).ok()?;
        let is_absent = source < settings.peers && self.sender.paths[ByPeer(source)].peer != source;
        (is_absent && parse::open::<S>(datagram, settings.contact.key).is_ok()).then_some(source)
    }

    /// Trades the resident in the entry of `peer` for the state in `page`. Returns the leaver's need.
    pub(crate) fn exchange(&mut self, now: Nanoseconds, peer: Peer, page: &mut &mut [u8]) -> Need {
        let is_open = !self.is_closing();
        let path = &mut self.sender.paths[ByPeer(peer)];
        let leaver = core::mem::replace(&mut path.peer, peer);
        let has_news = self.senders.remove(leaver) | self.departed.remove(leaver);
        let is_due = self.sender.due.remove(leaver);
        let mut is_watched = self.watched.remove(leaver);
        let need = if is_due || (has_news && is_open) {
            Need::Now
        } else if !is_watched {
            Need::OnDemand
        } else if path.is_idle() && path.acknowledge_at == NEVER {
            Need::Sometime
        } else {
            Need::At(path.probe_at.min(path.acknowledge_at).max(now + 1))
        };

        path.trade(page);
        self.incoming[ByPeer(peer)].trade(page);
        is_watched.trade(page);
        if is_watched {
            self.watched.insert(peer);
            self.next_timer = self.next_timer.min(path.probe_at).min(path.acknowledge_at);
        }
        need
    }

    /// Takes up the work of a peer that has just become resident, perhaps for the first time.
    pub(crate) fn resume(&mut self, now: Nanoseconds, peer: Peer, contact: Contact) {
        match self.sender.paths[ByPeer(peer)].stage {
            Stage::Unknown if peer == self.sender.settings.rank => {
                self.introduce(peer, self.sender.settings.contact);
            }
            Stage::Unknown => self.introduce(peer, contact),
            Stage::Gone(_) => _ = self.departed.insert(peer),
            Stage::Open | Stage::Parting(_) => {}
        }
        if self.incoming[ByPeer(peer)].iter().any(Incoming::is_ready) {
            self.senders.insert(peer);
        }
        self.sender.due.insert(peer);
        self.resume_round(now, peer);
        self.part(now, peer);
    }
}
