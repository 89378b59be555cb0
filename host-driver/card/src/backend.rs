//! One client of a card, as the rest of the driver sees it.

use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use ferrule_abi::card::{bar, board};
use ferrule_abi::mailbox::{Code, Grant, Introduction, Opening, PEERS_AT_ONCE, Start};
use ferrule_abi::{Boot, ContextId, DoorbellPage, Features, HostAddress, Identity, Presence};
use ferrule_device::{Backend, Deadlock, Pages};
use zerocopy::IntoBytes;

use crate::session::{Session, VIGIL};
use crate::watchman::Watchman;
use crate::{Card, Hardware};

/// Calls between two readings of the clock, which may lead to a look at the card.
const CALLS_PER_CLOCK: u32 = 256;
/// The address of a mapping with no bytes.
const NOWHERE: HostAddress = HostAddress(1 << 63);

/// One rank's share of a card.
pub struct Client {
    session: Arc<Session>,
    hardware: Arc<dyn Hardware>,
    opening: Opening,
    features: Features,
    grant: Grant,
    peers: Vec<Introduction>,
    /// The card's memory for peers that its own cannot hold, and where it sees that.
    spill: OnceLock<(Pages, HostAddress)>,
    calls: AtomicU32,
    /// Completes when the card is done with this rank's memory.
    stopping: Once,
    watchman: OnceLock<Watchman>,
}

impl Client {
    /// Reserves a free share.
    pub fn open(Card(session): &Card, opening: Opening) -> crate::Result<Self> {
        let is_emulated = session.mailbox.0.read(bar::BOARD) == board::SIMULATED;
        Ok(Self {
            features: if is_emulated { Features::EMULATED } else { Features::empty() },
            grant: session.query("open a rank on the card", Code::Open, opening.as_bytes())?,
            session: Arc::clone(session),
            hardware: Arc::clone(&session.mailbox.0),
            opening,
            peers: Vec::new(),
            spill: OnceLock::new(),
            calls: AtomicU32::new(0),
            stopping: Once::new(),
            watchman: OnceLock::new(),
        })
    }

    /// What its peers need to reach it.
    pub fn introduction(&self) -> Introduction {
        self.grant.introduction
    }

    /// Gives it the peers that it starts with, in the order of their numbers and with itself.
    pub fn with_peers(mut self, peers: Vec<Introduction>) -> Self {
        self.peers = peers;
        self
    }

    /// Tells it of one more while it runs.
    pub fn introduce(&self, peer: u32, introduction: Introduction) -> crate::Result<()> {
        let body = [peer.as_bytes(), introduction.as_bytes()].concat();
        self.session
            .request("reach a peer", Code::Introduce, self.grant.client as u8, &body)
            .map(drop)
    }

    fn on_card(&self, context: ContextId) -> ContextId {
        assert!(context < self.grant.contexts);
        self.grant.first_context + context
    }

    #[inline]
    fn outcome(&self) -> Result<(), Deadlock> {
        let is_over = self.session.known_fault().is_some() || self.stopping.is_completed();
        if is_over { Err(Deadlock) } else { Ok(()) }
    }

    fn map_spill(&self) -> io::Result<HostAddress> {
        if self.grant.spill_bytes == 0 {
            return Ok(NOWHERE);
        }
        let pages = Pages::private(self.grant.spill_bytes as usize)?;
        // SAFETY: the host never touches them, and they stay until the card has stopped this client.
        let address = unsafe { self.hardware.map(pages.non_null(), pages.length()) }?;
        Ok(self.spill.get_or_init(|| (pages, address)).1)
    }

    fn boot(&self, start: Start) -> crate::Result<()> {
        let client = self.grant.client as u8;
        self.session.request("start the rank", Code::Boot, client, start.as_bytes())?;
        let firsts = (0_u32..).step_by(PEERS_AT_ONCE);
        for (peers, first) in self.peers.chunks(PEERS_AT_ONCE).zip(firsts) {
            let body = [first.as_bytes(), peers.as_bytes()].concat();
            self.session.request("reach ranks beyond the card", Code::Introduce, client, &body)?;
        }
        Ok(())
    }
}

impl Backend for Client {
    fn identity(&self) -> Identity {
        let (rank, peers) = (self.opening.own_number(), self.opening.peers);
        Identity::new(self.features, self.grant.contexts.into(), rank, peers)
    }

    fn doorbell(&self, context: ContextId) -> &DoorbellPage {
        self.hardware.doorbell(self.on_card(context))
    }

    unsafe fn map(&self, start: NonNull<u8>, length: usize) -> io::Result<HostAddress> {
        // SAFETY: the caller's promise.
        if length == 0 { Ok(NOWHERE) } else { unsafe { self.hardware.map(start, length) } }
    }

    unsafe fn map_source(&self, start: NonNull<u8>, length: usize) -> io::Result<HostAddress> {
        // SAFETY: the caller's promise.
        if length == 0 { Ok(NOWHERE) } else { unsafe { self.hardware.map_source(start, length) } }
    }

    fn unmap(&self, address: HostAddress) {
        if address != NOWHERE {
            self.hardware.unmap(address);
        }
    }

    fn pins_pages(&self) -> bool {
        self.hardware.pins_pages()
    }

    unsafe fn start(&self, boot: Boot) -> io::Result<()> {
        self.boot(Start { boot, spill: self.map_spill()? }).map_err(io::Error::other)
    }

    fn stop(&self, crashed: bool) {
        self.stopping.call_once(|| {
            let presence = if crashed { Presence::Crashed } else { Presence::Left };
            let timeout = Duration::from_millis(self.opening.timeout_ms.into());
            self.session.stop(self.grant.client as u8, presence, timeout);
        });
    }

    #[inline]
    fn progress(&self) {
        self.hardware.flush();
        // Threads may lose each other's counts, which only delays a look.
        let calls = self.calls.load(Relaxed).wrapping_add(1);
        self.calls.store(calls, Relaxed);
        if calls.is_multiple_of(CALLS_PER_CLOCK) {
            self.session.fault();
        }
    }

    fn pause(&self, _round: u32, _deadline: Option<Duration>) -> Result<(), Deadlock> {
        self.progress();
        self.hardware.relax();
        self.outcome()
    }

    fn spin_time(&self) -> Duration {
        self.hardware.spin_time()
    }

    fn sleep(&self, context: ContextId, deadline: Option<Duration>) -> Result<(), Deadlock> {
        self.outcome()?;
        self.hardware.flush();
        let left = deadline.map_or(VIGIL, |deadline| deadline.saturating_sub(self.now()));
        self.hardware.sleep(self.on_card(context), left.min(VIGIL));
        self.session.fault();
        self.outcome()
    }

    fn interrupt_fd(&self, context: ContextId) -> Option<BorrowedFd<'_>> {
        self.hardware.interrupt_fd(self.on_card(context))
    }

    fn interrupt_at_fault(&self) -> io::Result<()> {
        if self.watchman.get().is_none() && self.outcome().is_ok() {
            let contexts = self.on_card(0)..self.on_card(0) + self.grant.contexts;
            // Of two that threads start at once, one ends again.
            let _ = self.watchman.set(Watchman::start(Arc::clone(&self.session), contexts)?);
        }
        Ok(())
    }

    fn can_fail(&self) -> bool {
        true
    }

    fn fault(&self) -> Option<&str> {
        let stopped = || self.stopping.is_completed().then_some("this rank has been stopped");
        self.session.fault().or_else(stopped)
    }

    fn now(&self) -> Duration {
        self.hardware.now()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.stop(true);
        if let Some((_, address)) = self.spill.get().filter(|_| !self.session.origin.is_inherited())
        {
            self.unmap(*address);
        }
    }
}
