//! Runs the firmware of a NIC that has a socket, and decides when a system call is worth making.
//!
//! A lone operation leaves in the step that starts it. Only a program that posts many, back to
//! back, has them gathered, until it pauses or for [`GATHER`] at most.

mod paths;
mod reports;
mod streaming;

use std::io;
use std::time::{Duration, Instant};

use ferrule_abi::datagram::{self, MAX_WINDOW};
use ferrule_abi::{Boot, ContextId, Counters, Peer, Presence};
use ferrule_device::Heap;
use ferrule_firmware::transport::{Nanoseconds, Reassembly, Settings, Transport};
use ferrule_firmware::{Capacities, Direct, Nic, Platform};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub use self::paths::Path;
pub use self::reports::LostPeer;
use self::reports::Reports;
use super::links::MixedLinks;
use super::socket::Socket;
use super::strangers::{Arrival, Strangers};
use super::{Endpoint, Listener};
use crate::cpu::Cpu;
use crate::links::ShmLinks;

/// Steps with new work, one after another, that make a burst.
const BURST_STEPS: u32 = 4;
/// A burst ends with this many idle steps in a row, or with this long between two steps.
const IDLE_STEPS: u32 = 3;
const PAUSE: Nanoseconds = 3000;
/// The longest that a burst goes without the socket.
const GATHER: Nanoseconds = 50_000;
/// About what the firmware may produce or consume between two uses of the socket.
const BATCH_BYTES: usize = 128 << 10;
/// Records that are worth a system call, however many more follow.
const FULL_BYTES: usize = 56 << 10;
/// The packets that the transport has buffers for, in each direction.
const BUFFER_BYTES: usize = 4 << 20;
/// Long datagrams whose fragments may be mingled.
const LONG_DATAGRAMS: usize = 32;
/// Steps between two looks at a socket on which no peer has been met.
const LONELY_STEPS: u32 = 4096;
/// The peers that a NIC of no job has spare buffers for.
const BUSY_STRANGERS: u32 = 32;

struct OnUdp;

impl Platform for OnUdp {
    type Memory = Direct<Cpu>;
    type Links = MixedLinks;
    type Sram = Heap;
}

/// The firmware with its socket.
pub struct Networked {
    nic: Nic<OnUdp>,
    socket: Socket,
    reassembly: Reassembly<Heap>,
    /// Its peers, if it is of no job.
    strangers: Option<Strangers>,
    reports: Reports,
    epoch: Instant,
    /// The passes that handle `BATCH_BYTES`, since a pass takes one frame from each lane.
    batch_passes: usize,
    busy_steps: u32,
    idle_steps: u32,
    stepped_at: Nanoseconds,
    exchanged_at: Nanoseconds,
    tended_at: Nanoseconds,
}

impl Networked {
    /// `near` leads to `neighbours`, and the other ranks are at their `endpoints`. A NIC of no job
    /// has none of those.
    pub fn new(
        Listener { mut socket, mut streams, options, endpoint }: Listener,
        endpoints: &[Endpoint],
        (near, neighbours): (ShmLinks, &[Peer]),
        memory: Direct<Cpu>,
        (capacities, boot): (Capacities, Boot),
    ) -> Self {
        let Capacities { rank, peers, .. } = capacities;
        let strangers =
            endpoints.is_empty().then(|| Strangers::new(endpoint, neighbours.len() as Peer..peers));
        let (rank, busy_peers) =
            if strangers.is_some() { (endpoint.name, BUSY_STRANGERS) } else { (rank, peers) };
        let datagram_bytes = datagram::bytes_for(endpoint.contact.payload as usize);
        // A peer's kernel probably buffers what ours does, and charges up to double for a datagram.
        let window = (socket.kernel_bytes().min(BUFFER_BYTES) / 2 / datagram_bytes).max(4);
        let buffers = (BUFFER_BYTES / datagram_bytes).min(MAX_WINDOW.into())
            + 8 * busy_peers.min(256) as usize;
        let settings = Settings {
            rank,
            peers,
            contact: endpoint.contact,
            buffers: buffers as u16,
            window: window.min(MAX_WINDOW.into()) as u16,
            ack_delay: 50_000,
            first_round_trip: 500_000,
            timeout: options.patience().as_nanos() as Nanoseconds,
            // The NIC cannot see which peer its host waits for, so it may be any that it knows.
            vigil: Nanoseconds::MAX,
            reassembles: true,
            trains: 0,
        };
        let mut far = Transport::new(&mut Heap, settings);
        for (peer, endpoint) in (0..).zip(endpoints) {
            if neighbours.binary_search(&peer).is_err() {
                far.introduce(peer, endpoint.contact);
            }
        }
        if strangers.is_none() {
            far.make_rounds();
        }
        socket.set_peers(endpoints);
        streams.own.0 = rank;
        let links = MixedLinks::new(near, (far, streams), neighbours, peers);
        Self {
            nic: Nic::new(memory, links, &mut Heap, capacities, boot),
            socket,
            reassembly: Reassembly::new(&mut Heap, endpoint.contact.key, LONG_DATAGRAMS),
            reports: Reports::new(strangers.is_none().then_some(rank), options.patience()),
            strangers,
            epoch: Instant::now(),
            batch_passes: BATCH_BYTES / datagram_bytes,
            busy_steps: 0,
            idle_steps: 0,
            stepped_at: 0,
            exchanged_at: 0,
            tended_at: 0,
        }
    }

    pub fn counters(&self) -> Counters {
        self.nic.counters()
    }

    pub fn may_lend_lane(&self, peer: Peer) -> bool {
        self.nic.may_lend_lane(peer)
    }

    pub fn near(&mut self) -> &mut ShmLinks {
        self.nic.links().near()
    }

    /// As [`Nic::forget`], for a peer that shared memory with it.
    pub fn forget(&mut self, peer: Peer) -> bool {
        self.nic.forget(peer)
    }

    /// Whether the two have met on the network.
    pub fn has_met(&self, endpoint: &Endpoint) -> bool {
        self.strangers.as_ref().is_some_and(|strangers| strangers.has_met(endpoint))
    }

    /// The number of the NIC at `endpoint`, if this one is of no job.
    pub fn meet(&mut self, endpoint: &Endpoint) -> io::Result<Peer> {
        if !self.has_met(endpoint) {
            self.make_room();
        }
        let strangers = self.strangers.as_mut().ok_or(io::ErrorKind::Unsupported)?;
        let (peer, greeting) = strangers.meet(endpoint)?;
        if let Some(greeting) = greeting {
            self.nic.links().transport().introduce(peer, endpoint.contact);
            self.socket.add_peer(peer, endpoint, greeting);
        }
        self.hold(peer, true);
        Ok(peer)
    }

    /// Notes whether the host uses the number `peer`, if that is of the network.
    pub fn hold(&mut self, peer: Peer, is_held: bool) {
        self.strangers.iter_mut().for_each(|strangers| strangers.hold(peer, is_held));
    }

    /// If no number is left, frees those of the peers that are gone and that nothing names.
    #[cold]
    fn make_room(&mut self) {
        let Self { nic, strangers: Some(strangers), .. } = self else { return };
        strangers.make_room(|peer| {
            let is_forgotten = nic.forget(peer);
            is_forgotten.then(|| nic.links().far().1.forget(peer)).is_some()
        });
    }

    /// Whether all its peers so far share memory with it, so that it needs no clock.
    #[inline(always)]
    fn is_lonely(&self) -> bool {
        self.strangers.as_ref().is_some_and(Strangers::is_empty)
    }

    #[inline]
    fn now(&self) -> Nanoseconds {
        self.epoch.elapsed().as_nanos() as Nanoseconds
    }

    /// Returns false if another step is useless until something arrives or `prepare_sleep` is up.
    #[inline(never)]
    pub fn step(&mut self) -> bool {
        if self.is_lonely() {
            self.idle_steps = (self.idle_steps + 1) % LONELY_STEPS;
            return (self.idle_steps == 0 && self.receive()) | self.nic.poll();
        }
        let now = self.now();
        let mut busy = self.nic.poll();
        let host_is_behind = self.nic.wants_host();
        self.idle_steps = if busy { 0 } else { self.idle_steps.saturating_add(1) };
        if self.idle_steps >= IDLE_STEPS || now - self.stepped_at > PAUSE {
            self.busy_steps = 0;
        }
        self.busy_steps = self.busy_steps.saturating_add(busy.into());
        self.stepped_at = now;
        if self.busy_steps > BURST_STEPS && now - self.exchanged_at < GATHER && !self.is_full() {
            return true;
        }

        let mut passes = if host_is_behind { 0 } else { self.batch_passes };
        if busy {
            self.work_off(&mut passes);
            self.send(self.now());
        }
        if self.receive() {
            self.work_off(&mut passes);
            busy = true;
        }
        busy |= self.follow_streams(now);
        busy |= self.send(if busy { self.now() } else { now });
        if busy {
            self.stepped_at = self.now();
        }
        self.exchanged_at = self.stepped_at;
        busy
    }

    /// The same, right after the doorbell of `context`.
    #[inline(never)]
    pub fn ring(&mut self, context: ContextId, newest: &ferrule_abi::Descriptor) -> bool {
        if self.is_lonely() && self.idle_steps + 1 < LONELY_STEPS {
            self.idle_steps += 1;
            self.nic.ring(context, newest);
            return true;
        }
        self.step()
    }

    #[inline(always)]
    fn is_full(&mut self) -> bool {
        let (transport, streams) = self.nic.links().far();
        transport.gathered_bytes() >= FULL_BYTES || streams.is_full()
    }

    /// Polls up to `passes` times, and leaves none for later if the host must run first.
    fn work_off(&mut self, passes: &mut usize) {
        for _ in 0..*passes {
            if self.is_full() {
                break;
            }
            let advanced = self.nic.poll();
            if self.nic.wants_host() {
                *passes = 0;
            }
            if !advanced || *passes == 0 {
                break;
            }
        }
    }

    /// Returns whether anything arrived, or a peer may have been given up.
    fn receive(&mut self) -> bool {
        let arrived = match self.strangers {
            Some(_) => self.receive_from_strangers(),
            None => self.receive_from_ranks(),
        };
        if !self.socket.has_refusals() {
            return arrived;
        }
        let transport = self.nic.links().transport();
        let closed = self.socket.closed_peers(|peer, quoted| transport.is_unanswered(peer, quoted));
        closed.into_iter().for_each(|peer| transport.bury(peer));
        true
    }

    fn receive_from_ranks(&mut self) -> bool {
        let (links, counters) = self.nic.links_and_counters();
        let (epoch, mut now) = (self.epoch, None);
        self.socket.receive(|packet| {
            let Some(datagram) = self.reassembly.take(packet, counters) else { return };
            let now = *now.get_or_insert_with(|| epoch.elapsed().as_nanos() as Nanoseconds);
            links.transport().accept(now, datagram, counters);
        })
    }

    fn receive_from_strangers(&mut self) -> bool {
        let Self { nic, socket, strangers: Some(strangers), reassembly, epoch, .. } = self else {
            return false;
        };
        let (links, counters) = nic.links_and_counters();
        let (mut now, mut met, mut heard, mut refused) = (None, Vec::new(), None, None);
        let arrived = socket.receive(|packet| {
            let Some(datagram) = reassembly.take(packet, counters) else { return };
            let now = *now.get_or_insert_with(|| epoch.elapsed().as_nanos() as Nanoseconds);
            match strangers.identify(datagram) {
                Arrival::Greeting(endpoint) => match strangers.meet(&endpoint) {
                    Ok((peer, Some(greeting))) => {
                        links.transport().introduce(peer, endpoint.contact);
                        met.push((peer, endpoint, greeting));
                    }
                    Err(error) if error.kind() == io::ErrorKind::QuotaExceeded => {
                        refused = Some((endpoint, error));
                    }
                    _ => {}
                },
                Arrival::From(peer) => {
                    heard = Some(peer);
                    links.transport().accept_from(now, Some(peer), datagram, counters);
                }
                // No peer has this number, so the transport only counts what is wrong with it.
                Arrival::Other => links.transport().accept_from(now, Some(0), datagram, counters),
            }
        });
        for (peer, endpoint, greeting) in met {
            socket.add_peer(peer, &endpoint, greeting);
        }
        // Any others of this batch get a spare greeting.
        heard.into_iter().for_each(|peer| socket.stop_greeting(peer));
        // The refused peer repeats its greeting.
        if let Some((endpoint, error)) = refused {
            self.make_room();
            if self.strangers.as_ref().is_some_and(Strangers::is_full) {
                self.reports.report_refusal(&endpoint, &error);
            }
        }
        arrived
    }

    /// Returns whether that has made work for another step.
    fn send(&mut self, now: Nanoseconds) -> bool {
        let (links, counters) = self.nic.links_and_counters();
        let (transport, streams) = links.far();
        let has_streamed = std::mem::take(&mut streams.gathered_bytes) != 0;
        let has_grown = transport.relieve(now, &mut Heap) != 0;
        let has_lost = transport.emit(now, &mut self.socket, counters);
        self.socket.flush();
        self.reports.review(now, transport, &self.socket);
        has_lost | has_grown | has_streamed | self.socket.has_refusals()
    }

    /// Keeps the flows alive without running the rest of the firmware. Returns whether that has
    /// work now.
    pub fn exchange(&mut self) -> bool {
        let arrived = self.receive() | self.settle_streams();
        self.nic.links().transport().hurry();
        self.send(self.now()) | arrived
    }

    /// Sends all that waits for company, and says how long the NIC may sleep.
    pub fn prepare_sleep(&mut self) -> Option<Duration> {
        self.nic.links().transport().hurry();
        if self.settle_streams() | self.send(self.now()) || (self.is_lonely() && self.receive()) {
            return Some(Duration::ZERO);
        }
        let (now, (transport, streams)) = (self.now(), self.nic.links().far());
        let timer = transport.deadline().map(|it| Duration::from_nanos(it.saturating_sub(now)));
        timer.into_iter().chain(streams.nap()).min()
    }

    /// Waits until each peer has all that was sent or is gone, and says goodbye.
    pub fn close(&mut self, presence: Presence) {
        self.reports.start_closing(self.now());
        if presence == Presence::Left {
            self.finish_streams();
        }
        let now = self.now();
        self.nic.links().transport().close(now, presence);
        loop {
            self.receive();
            let timeout = self.prepare_sleep().and_then(|time| Timespec::try_from(time).ok());
            if self.nic.links().transport().is_closed() {
                return self.socket.linger();
            }
            // A signal only ends the sleep early.
            let _ = poll(&mut [PollFd::new(&self.socket.fd(), PollFlags::IN)], timeout.as_ref());
        }
    }
}
