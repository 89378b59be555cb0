//! Whether a peer is dead or only silent, and why one was given up.

use ferrule_abi::datagram::{self, Contact, Header, SIGNATURE};
use ferrule_abi::wire::Lane;
use ferrule_abi::{Peer, Presence};
use zerocopy::FromBytes;

use super::sender::{Loss, Path, Stage};
use super::{Nanoseconds, Transport};
use crate::peers::ByPeer;
use crate::platform::Sram;

/// What a transport knows of one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    /// Why it is gone, if it is.
    pub loss: Option<Loss>,
    /// How long it has owed an answer, as of the last [`emit`](Transport::emit).
    pub silence: Nanoseconds,
    /// Whether any datagram of its has arrived.
    pub was_heard: bool,
    /// Whether it lacks frames of ours.
    pub is_owed_frames: bool,
    /// Whether it has no room for the next of those that carries messages.
    pub holds_back: bool,
    /// The longest datagram that is sent to it.
    pub width: usize,
    /// Whether both ends would take a longer one.
    pub is_narrow: bool,
    /// Whether the width is being tried.
    pub is_on_trial: bool,
}

impl<S: Sram> Transport<S> {
    /// What is known of `peer`, which must be resident.
    pub fn standing(&self, now: Nanoseconds, peer: Peer) -> Standing {
        let path = &self.sender.paths[ByPeer(peer)];
        let loss = matches!(path.stage, Stage::Gone(_)).then_some(path.loss);
        let is_asked = path.stage == Stage::Open && path.unanswered != 0;
        let messages = &path.lanes[Lane::Message as usize];
        Standing {
            loss,
            silence: if is_asked { now.saturating_sub(path.answered_at) } else { 0 },
            was_heard: path.was_heard() || matches!(loss, Some(Loss::Left | Loss::Crashed)),
            is_owed_frames: path.has_frames(),
            holds_back: messages.frames.head.is_some() && !messages.is_moving(&self.sender.pool),
            width: path.width.bytes(),
            is_narrow: path.width.bytes() < datagram::bytes_for(path.contact.payload as usize),
            is_on_trial: path.width.is_on_trial(),
        }
    }

    /// Whether `quoted` starts a datagram that went to `peer` after all that it has answered.
    pub fn is_unanswered(&self, peer: Peer, quoted: &[u8]) -> bool {
        let (path, own) = (&self.sender.paths[ByPeer(peer)], self.sender.settings.contact);
        Header::read_from_prefix(quoted).is_ok_and(|(header, _)| {
            (header.signature, header.key) == (SIGNATURE, path.contact.key)
                && (header.source_incarnation, header.target_incarnation)
                    == (own.incarnation, path.contact.incarnation)
                && path.echoed.precedes(header.serial)
                && header.serial.precedes(path.serial)
        })
    }

    /// Who `peer` is, while its flows are open.
    pub fn contact(&self, peer: Peer) -> Option<Contact> {
        let path = &self.sender.paths[ByPeer(peer)];
        (path.peer == peer && path.stage == Stage::Open).then_some(path.contact)
    }

    /// The first peer from `first` on that is only waited for and has never been heard, with its key.
    /// All must be resident.
    pub(crate) fn next_unheard(&self, first: Peer) -> Option<(Peer, u64)> {
        let path = self.sender.paths.iter().skip(first as usize).find(|path| path.is_unheard())?;
        Some((path.peer, path.contact.key))
    }

    /// Starts the time-out of such a peer anew: it lives, though it does not know this NIC yet.
    pub(crate) fn note_life(&mut self, now: Nanoseconds, incarnation: u32) {
        let is_meant = |path: &&mut Path| path.contact.incarnation == incarnation;
        if let Some(path) = self.sender.paths.iter_mut().find(is_meant).filter(|it| it.is_unheard())
        {
            path.answered_at = now;
        }
    }

    /// Whether a frame from `peer` waits on `lane`.
    pub fn has_frames(&self, peer: Peer, lane: Lane) -> bool {
        self.incoming[ByPeer(peer)][lane as usize].is_ready()
    }

    /// Whether `peer` is a software NIC, on a path that has lately lost nothing and takes whole
    /// packets. On any other, datagrams do better than TCP.
    #[inline]
    pub fn suits_streams(&self, peer: Peer) -> bool {
        let path = &self.sender.paths[ByPeer(peer)];
        path.stage == Stage::Open
            && path.trust.holds()
            && path.width.bytes() >= datagram::bytes_for(path.contact.payload as usize)
    }

    /// Gives up a peer whose stream for `lane` has broken, with that lane's frames: they would
    /// leave a gap.
    pub fn cut_off(&mut self, now: Nanoseconds, peer: Peer, lane: Lane) {
        let path = &mut self.sender.paths[ByPeer(peer)];
        if path.stage == Stage::Open {
            path.loss = Loss::Cut;
            self.sender.say_goodbye(peer, Presence::Crashed);
            self.watch(now, peer);
        }
        self.drain_lane(peer, lane);
    }

    /// Gives up a peer whose port is closed. The platform first hands over all that it had sent.
    pub fn bury(&mut self, peer: Peer) {
        let path = &mut self.sender.paths[ByPeer(peer)];
        match path.stage {
            Stage::Open => {
                path.loss = Loss::Closed;
                self.lose(peer, Presence::Crashed);
            }
            Stage::Parting(presence) => self.lose(peer, presence),
            Stage::Unknown | Stage::Gone(_) => {}
        }
    }
}
