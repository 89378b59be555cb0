//! What collectives are made of: in round `r`, a channel from each rank to the one `2^r` after it.
//!
//! A channel is two slots in the receiver's mailbox, filled by notified puts and freed by
//! notifications back. Every id has one sender, so a fast rank's next collective can never stand in
//! for a slow rank's current one.

use std::sync::Arc;

use ferrule_device::HostWork;

use crate::queue::Loan;
use crate::{
    Domain, Error, Queue, QueueOptions, Rank, RemoteWindow, Result, Window, WindowOptions, Work,
};

/// The most that one slot carries.
pub(super) const CHUNK_BYTES: usize = 64 << 10;
/// Before the data: the size of the whole collective, as the sender sees it.
const HEADER_BYTES: usize = 64;
const SLOT_BYTES: usize = HEADER_BYTES + CHUNK_BYTES;
const SLOTS: u64 = 2;

/// The notification ids of a round.
#[derive(Clone, Copy)]
enum Signal {
    Arrived,
    Filled,
    Freed,
}

impl Signal {
    const COUNT: usize = 3;

    fn id(self, round: u32) -> u16 {
        round as u16 * Self::COUNT as u16 + self as u16
    }
}

#[derive(Debug)]
pub(super) struct Channels {
    pub queue: Queue,
    mailbox: Window,
    mailboxes: Arc<[RemoteWindow]>,
    /// For each round, the chunks sent and received.
    sent: Vec<u64>,
    received: Vec<u64>,
}

impl Channels {
    pub fn new(domain: &Domain) -> Result<Self> {
        let rounds = domain.device().ranks().next_power_of_two().ilog2() as usize;
        let mut queue = domain.queue_with(QueueOptions::new().depth(16))?;
        // A rank may leave with the end of a collective still unanswered.
        queue.core.is_muted = true;
        let options = WindowOptions::new().heap(true).notifications(rounds * Signal::COUNT, &queue);
        let mailbox = domain.window_with(rounds * SLOTS as usize * SLOT_BYTES, options)?;
        Ok(Self {
            queue,
            mailbox,
            mailboxes: Arc::new([]),
            sent: vec![0; rounds],
            received: vec![0; rounds],
        })
    }

    pub fn mailbox(&self) -> RemoteWindow {
        self.mailbox.remote()
    }

    pub fn connect(&mut self, mailboxes: Arc<[RemoteWindow]>) {
        self.mailboxes = mailboxes;
    }

    pub fn rounds(&self) -> std::ops::Range<u32> {
        0..self.sent.len() as u32
    }

    /// The ranks that send to us and that we send to in `round`.
    fn partners(&self, round: u32) -> (Rank, Rank) {
        let device = self.queue.domain().device();
        let (rank, ranks) = (device.rank(), device.ranks());
        ((rank + ranks - (1 << round)) % ranks, (rank + (1 << round)) % ranks)
    }

    fn slot(round: u32, chunk: u64) -> usize {
        (u64::from(round) * SLOTS + chunk % SLOTS) as usize * SLOT_BYTES
    }

    fn signal(&mut self, rank: Rank, id: u16) -> Result<()> {
        let mailbox = self.mailboxes[rank as usize];
        Ok(self.queue.post(Work::put_bytes(mailbox.at(0), &[]).notify(id))?)
    }

    fn wait(&mut self, sender: Rank, id: u16) -> Result<()> {
        self.queue.wait_notified_by(sender, &self.mailbox, id)
    }

    /// Sends something to each rank that collectives wait for. Across a network, a NIC checks the
    /// life only of ranks that it has exchanged a frame with.
    pub fn watch_senders(&mut self) -> Result<()> {
        self.rounds().try_for_each(|round| {
            let mailbox = self.mailboxes[self.partners(round).0 as usize];
            // Any byte will do that nobody reads, and this one pads a header.
            let padding = mailbox.at(HEADER_BYTES as u64 - 1);
            Ok(self.queue.post(Work::put_value(padding, 0_u8))?)
        })
    }

    /// Tells the next rank of `round` that we are here, and waits for the previous one.
    pub fn meet(&mut self, round: u32) -> Result<()> {
        let (previous, next) = self.partners(round);
        self.signal(next, Signal::Arrived.id(round))?;
        self.wait(previous, Signal::Arrived.id(round))
    }

    /// Sends one chunk of a collective of `total` bytes.
    pub fn send(&mut self, round: u32, chunk: &[u8], total: usize) -> Result<()> {
        let put = self.announce(round, chunk, total)?;
        Ok(self.queue.post(put)?)
    }

    /// Like `send`, but the NIC may go on reading `chunk`.
    ///
    /// # Safety
    /// As for [`Queue::lend`].
    pub unsafe fn lend<'a>(
        &mut self,
        round: u32,
        chunk: &'a [u8],
        total: usize,
    ) -> Result<Option<Loan<'a>>> {
        let put = self.announce(round, chunk, total)?;
        // SAFETY: the caller's promise.
        unsafe { self.queue.lend(put) }
    }

    /// Takes the next slot and posts its header. Returns the put that fills it.
    fn announce<'a>(&mut self, round: u32, chunk: &'a [u8], total: usize) -> Result<Work<'a>> {
        let (_, next) = self.partners(round);
        let number = self.sent[round as usize];
        if number >= SLOTS {
            self.wait(next, Signal::Freed.id(round))?;
        }
        self.sent[round as usize] += 1;
        let at = |offset: usize| {
            self.mailboxes[next as usize].at((Self::slot(round, number) + offset) as u64)
        };
        self.queue.post(Work::put_value(at(0), total as u64).more())?;
        Ok(Work::put_bytes(at(HEADER_BYTES), chunk).notify(Signal::Filled.id(round)))
    }

    /// Receives one chunk of a collective of `total` bytes.
    pub fn receive(&mut self, round: u32, chunk: &mut [u8], total: usize) -> Result<()> {
        let (previous, _) = self.partners(round);
        self.wait(previous, Signal::Filled.id(round))?;
        let slot = Self::slot(round, self.received[round as usize]);
        self.received[round as usize] += 1;
        let theirs: u64 = self.mailbox.load(slot)?;
        if theirs != total as u64 {
            return Err(Error::Invalid(format!(
                "rank {previous} is in a collective of {theirs} bytes and this rank in one of {total}; \
                 make the same calls with the same sizes on every rank"
            )));
        }
        self.mailbox.read(slot + HEADER_BYTES, chunk)?;
        self.queue.domain().device().backend().charge(HostWork::Copy(chunk.len()));
        self.signal(previous, Signal::Freed.id(round))
    }

    /// Ends a collective, once the NIC has all that it must send for it.
    pub fn finish(&mut self) -> Result<()> {
        // A put fails only when its rank is gone. If that matters, a wait for that rank says so.
        self.queue.settle_and_forget_failures()
    }
}
