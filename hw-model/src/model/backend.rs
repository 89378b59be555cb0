//! A modelled NIC as its driver sees it. Time passes only inside `progress`, `pause`, `sleep` and
//! `charge`.

use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use ferrule_abi::{Boot, ContextId, DoorbellPage, Features, HostAddress, Identity, Peer, Presence};
use ferrule_device::process::{INHERITED, Origin};
use ferrule_device::{Backend, Deadlock, HostWork};

use super::config::Config;
use super::hosts::{Caller, Signal, Wait};
use super::node::Node;
use super::time::{HORIZON, from_duration, from_ns, to_duration};
use super::turns::Turns;
use super::world::World;

const PAGE: usize = 4096;

pub struct ModelBackend {
    turns: Arc<Turns>,
    rank: Peer,
    doorbells: Arc<[DoorbellPage]>,
    /// In a forked child, the turn may be with a thread that does not exist.
    origin: Origin,
}

impl ModelBackend {
    pub fn new(turns: Arc<Turns>, rank: Peer) -> Self {
        let doorbells = Arc::clone(&turns.lock().world.nodes[rank as usize].doorbells);
        Self { turns, rank, doorbells, origin: Origin::here() }
    }

    fn config(&self) -> &Config {
        &self.turns.configs[self.rank as usize]
    }

    /// Its NIC, unless a restart has replaced that.
    fn node<'a>(&self, world: &'a mut World) -> Option<&'a mut Node> {
        let node = &mut world.nodes[self.rank as usize];
        Arc::ptr_eq(&node.doorbells, &self.doorbells).then_some(node)
    }

    /// Takes the time of one call, and then waits on for `signal` or `deadline`.
    fn wait(&self, signal: Option<Signal>, deadline: Option<Duration>) -> Result<(), Deadlock> {
        self.fault().map_or(Ok(()), |_| Err(Deadlock))?;
        let mut state = self.turns.lock();
        self.node(&mut state.world).ok_or(Deadlock)?;
        let caller = state.caller();
        state.world.snoop(self.rank);
        if caller == Caller::Outsider {
            state.world.snoop_another(self.rank);
        }
        let wait = Wait {
            signal: signal.map(|signal| (self.rank, signal)),
            earliest: state.world.now + state.world.call_time,
            due: deadline.and_then(from_duration),
        };
        self.turns.wait(state, caller, wait)
    }
}

impl Backend for ModelBackend {
    fn identity(&self) -> Identity {
        let contexts = self.doorbells.len() as u32;
        Identity::new(Features::MODELLED, contexts, self.rank, self.turns.ranks())
    }

    fn doorbell(&self, context: ContextId) -> &DoorbellPage {
        &self.doorbells[usize::from(context)]
    }

    unsafe fn map(&self, start: NonNull<u8>, length: usize) -> io::Result<HostAddress> {
        let mut state = self.turns.lock();
        let bus = self.node(&mut state.world).and_then(Node::bus);
        // SAFETY: the caller's promise.
        Ok(bus.map_or(HostAddress(0), |bus| unsafe { bus.iommu.map(start, length) }))
    }

    fn unmap(&self, address: HostAddress) {
        if let Some(bus) = self.node(&mut self.turns.lock().world).and_then(Node::bus) {
            bus.iommu.unmap(address);
        }
    }

    fn runs_alone(&self) -> bool {
        false
    }

    fn charge(&self, work: HostWork) {
        if self.origin.is_inherited() {
            return;
        }
        let host = &self.config().host;
        // By length alone, since times may not depend on where the allocator put a buffer.
        let pages = |bytes: usize| bytes.div_ceil(PAGE) as f64;
        let cost = from_ns(match work {
            HostWork::Copy(bytes) => bytes as f64 / host.copy_gbyte_per_s,
            HostWork::Register(bytes) => host.register_ns + pages(bytes) * host.register_page_ns,
            HostWork::Deregister(bytes) => {
                host.deregister_ns + pages(bytes) * host.deregister_page_ns
            }
            HostWork::Lookup => host.lookup_ns,
            HostWork::MappingCheck => host.mapping_check_ns,
        });
        let mut state = self.turns.lock();
        let caller = state.caller();
        state.world.snoop(self.rank);
        let end = state.world.now.saturating_add(cost).min(HORIZON).max(state.world.now);
        // A wait with an end cannot deadlock.
        let _ = self.turns.wait(state, caller, Wait::until(end));
    }

    unsafe fn start(&self, boot: Boot) -> io::Result<()> {
        self.turns.lock().world.start(self.rank, self.config(), boot)
    }

    fn stop(&self, crashed: bool) {
        let presence = if crashed { Presence::Crashed } else { Presence::Left };
        let world = &mut self.turns.lock().world;
        if self.node(world).is_some() {
            world.stop(self.rank, presence);
        }
    }

    fn progress(&self) {
        // A wait with a deadline cannot deadlock.
        let _ = self.wait(None, Some(Duration::ZERO));
    }

    fn pause(&self, _round: u32, deadline: Option<Duration>) -> Result<(), Deadlock> {
        self.wait(Some(Signal::Write), deadline)
    }

    fn spin_time(&self) -> Duration {
        to_duration(from_ns(self.config().host.spin_ns))
    }

    fn sleep(&self, context: ContextId, deadline: Option<Duration>) -> Result<(), Deadlock> {
        self.wait(Some(Signal::Interrupt(context)), deadline)
    }

    fn fault(&self) -> Option<&str> {
        self.origin.is_inherited().then_some(INHERITED)
    }

    fn now(&self) -> Duration {
        if self.origin.is_inherited() {
            return Duration::ZERO;
        }
        to_duration(self.turns.lock().world.now)
    }
}
