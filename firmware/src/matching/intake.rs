//! What an arriving message does to its port: it fills a receive, or is kept among the unexpected.

use core::mem::offset_of;

use ferrule_abi::message::EAGER_BYTES;
use ferrule_abi::{Peer, Status};

use super::framing::MALFORMED;
use super::records::{Arrived, Index, Operation, kind, state};
use super::streams::Piece;
use super::transaction::Transaction;
use crate::halt::Halt;
use crate::host::{Out, Platform};

impl<P: Platform> Transaction<'_, P> {
    /// Takes an announcement, or the first `payload` of an eager message.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn take_start(
        &mut self,
        peer: Peer,
        mut message: Arrived,
        payload: &[u8],
    ) -> Result<(), Halt> {
        let (posted, mut index) = (self.find_receive(message.label())?, Index::NONE);
        if posted.as_ref().is_none_or(|posted| posted.head.claims(&message)) {
            index = self.take_in(peer, &mut message, payload)?;
        }
        if let Some(posted) = posted {
            let receive = self.take_receive(&posted, &message)?.ok_or(Halt::Room)?;
            if index.is_none() {
                return self.start_receive(peer, receive, &message, payload);
            }
            self.store(self.port.record(index), message);
            self.end_with_claim(&mut { receive }, index)?;
        } else {
            self.add_unexpected(index, message);
        }
        if message.state == state::HELD { Err(Halt::Room) } else { Ok(()) }
    }

    /// Finds a record for a message that no receive takes now, and memory unless it must be held.
    #[inline(always)]
    pub(super) fn take_in(
        &mut self,
        peer: Peer,
        message: &mut Arrived,
        payload: &[u8],
    ) -> Result<Index, Halt> {
        if message.pooled_bytes() > EAGER_BYTES {
            return Err(MALFORMED);
        }
        if !self.port.has_free_record() {
            return Err(Halt::Room);
        }
        let has_room = self.make_room(message)?;
        if !has_room {
            self.port.spare_records = self.port.spare_records.checked_sub(1).ok_or(Halt::Room)?;
            message.state = state::HELD;
        }
        let index = self.allocate()?;
        if has_room {
            self.keep(peer, index, message, payload);
        } else {
            self.expect_more(peer, index, 0);
        }
        Ok(index)
    }

    /// The same for one that has been held, and so has a record already.
    #[cold]
    pub(super) fn take_held(
        &mut self,
        peer: Peer,
        mut message: Arrived,
        payload: &[u8],
    ) -> Result<(), Halt> {
        let index = self.lists(peer).incoming;
        let held: Arrived = self.load(self.port.record(index))?;
        if (held.length, held.announced) != (message.length, message.announced) {
            return Err(MALFORMED);
        }
        if held.kind == kind::TAKEN {
            let receive = self.operation(held.next)?;
            self.lists(peer).incoming = Index::NONE;
            self.free_unexpected(index, &held);
            return self.start_receive(peer, receive, &message, payload);
        }
        if !self.make_room(&mut message)? {
            return Err(Halt::Room);
        }
        self.lists(peer).incoming = Index::NONE;
        self.port.spare_records += 1;
        self.keep(peer, index, &mut message, payload);
        let Arrived { place, state, .. } = message;
        self.store(self.port.record(index), Arrived { place, state, ..held });
        Ok(())
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn start_receive(
        &mut self,
        peer: Peer,
        mut receive: Operation,
        message: &Arrived,
        payload: &[u8],
    ) -> Result<(), Halt> {
        if message.announced != 0 {
            self.start_rendezvous(receive, message);
            return Ok(());
        }
        self.place(&mut receive, payload)?;
        if payload.len() as u64 == message.length {
            return self.finish_receive(receive);
        }
        self.save(&receive, kind::STREAMING);
        self.expect_more(peer, receive.index, payload.len());
        Ok(())
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn keep(&mut self, peer: Peer, index: Index, message: &mut Arrived, payload: &[u8]) {
        self.fill_block(index, message, payload);
        if (payload.len() as u64) < message.pooled_bytes() {
            message.state = state::PARTIAL;
            self.expect_more(peer, index, payload.len());
        }
    }

    #[inline(always)]
    fn expect_more(&mut self, peer: Peer, index: Index, so_far: usize) {
        let port = self.number;
        let lists = self.lists(peer);
        (lists.incoming, lists.incoming_port, lists.incoming_bytes) = (index, port, so_far as u32);
    }

    pub(super) fn take_more(
        &mut self,
        peer: Peer,
        piece: Piece<'_>,
        out: &mut Out<P>,
    ) -> Result<(), Halt> {
        let (index, offset) =
            (self.lists(peer).incoming, u64::from(self.lists(peer).incoming_bytes));
        let end = offset + piece.bytes;
        let message: Arrived = self.load(self.port.record(index))?;
        self.port.moves = self.port.moves.wrapping_add(1);
        let length = if message.kind == kind::STREAMING {
            let mut receive = self.operation(index)?;
            if end > receive.detail.length {
                return Err(MALFORMED);
            }
            self.place_piece(&mut receive, piece, out)?;
            if end == receive.detail.length {
                self.finish_receive(receive)?;
            } else {
                self.store(self.port.second_line(index), receive.detail);
            }
            receive.detail.length
        } else {
            if end > message.length {
                return Err(MALFORMED);
            }
            self.pool_piece(message.place + offset, piece, out)?;
            if end == message.length {
                self.end_arrival(index, Arrived { state: 0, ..message })?;
            }
            message.length
        };
        self.expect_more(peer, if end == length { Index::NONE } else { index }, end as usize);
        Ok(())
    }

    /// Settles an unexpected message of which no more will come.
    fn end_arrival(&mut self, index: Index, message: Arrived) -> Result<(), Halt> {
        if message.kind == kind::TAKEN {
            let receive = self.operation(message.next)?;
            return self.deliver(receive, index, &message);
        }
        self.store(self.port.record(index) + offset_of!(Arrived, state) as u64, message.state);
        Ok(())
    }

    /// Gives up on the eager message that `peer` has begun. Its receive fails, now or later.
    pub fn abandon_incoming(&mut self, peer: Peer) -> Result<(), Halt> {
        let index = core::mem::take(&mut self.lists(peer).incoming);
        let message: Arrived = self.load(self.port.record(index))?;
        if message.kind != kind::STREAMING {
            return self
                .end_arrival(index, Arrived { state: message.state | state::LOST, ..message });
        }
        let mut receive = self.operation(index)?;
        receive.fail(Status::PeerLost);
        self.finish(&receive)
    }
}
