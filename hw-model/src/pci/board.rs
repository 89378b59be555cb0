//! What the card program runs on in a modelled card. Its network is a UDP socket for each client.

use std::net::{Ipv4Addr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Instant;

use ferrule_abi::HostAddress;
use ferrule_abi::mailbox::{MAX_CLIENTS, Network, Socket};
use ferrule_device::Heap;
use ferrule_firmware::card::{Board, DATAGRAM_BYTES, Mailbox, Running, Services, Share, Sizes};
use ferrule_firmware::transport::Nanoseconds;
use ferrule_firmware::{CacheShape, CachedCapacities, Replacement};
use ferrule_flash::{Flash, SpiFlash};

use super::bus::{Engine, Host, Memories};
use super::log::{self, Event};
use crate::flash::{Chip, NoDelay};

const MAX_PEERS: u32 = 4096;
/// Datagrams that one poll takes from one socket.
const BURST: usize = 16;

pub struct ModelBoard {
    host: Arc<dyn Host>,
    memories: Arc<Memories>,
    running: Running,
    flash: SpiFlash<Chip, NoDelay>,
    epoch: Instant,
    network: Network,
    pub sockets: [Option<Arc<UdpSocket>>; MAX_CLIENTS],
    /// A bit for each socket that may hold a datagram.
    pub readable: u32,
    /// One byte more than fits, so that a longer datagram cannot pass as whole.
    datagram: [u8; DATAGRAM_BYTES + 1],
}

impl ModelBoard {
    pub fn new(
        host: Arc<dyn Host>,
        memories: Arc<Memories>,
        running: Running,
        chip: &Chip,
        epoch: Instant,
    ) -> Self {
        let mut board = Self {
            host,
            memories,
            running,
            flash: chip.driver(),
            epoch,
            network: Network { ip: Ipv4Addr::LOCALHOST.octets(), prefix: 8, ..Network::default() },
            sockets: Default::default(),
            readable: 0,
            datagram: [0; _],
        };
        ferrule_firmware::card::log::open(&mut board, running.build);
        let slot = running.slot.map_or(0, |slot| slot as u32);
        log::add(&mut board, Event::Start, &[running.build, slot]);
        board
    }
}

impl Mailbox for ModelBoard {
    fn read(&self, word: usize) -> u32 {
        self.memories.mailbox[word].load(Acquire)
    }

    fn write(&mut self, word: usize, value: u32) {
        self.memories.mailbox[word].store(value, Release);
    }
}

impl Services for ModelBoard {
    fn running(&self) -> Running {
        self.running
    }

    fn flash(&mut self) -> &mut impl Flash {
        &mut self.flash
    }

    fn read_log(&mut self, from: u32, into: &mut [u8]) -> (u32, usize) {
        ferrule_firmware::card::log::read(self, from, into)
    }
}

impl Board for ModelBoard {
    type Dma = Engine;
    type Sram = Heap;

    const CONTEXTS: u16 = ferrule_abi::card::CONTEXTS as u16;
    const CLIENTS: u8 = MAX_CLIENTS as u8;

    fn now(&self) -> Nanoseconds {
        self.epoch.elapsed().as_nanos() as Nanoseconds
    }

    fn sizes(&self, _share: Share, peers: u32, payload: u32) -> Option<Sizes> {
        let replacement = Replacement::LeastRecentlyUsed;
        let cache = CacheShape { sets: 64, ways: 4, line_bytes: 64, replacement };
        (peers <= MAX_PEERS).then_some(Sizes {
            residents: peers,
            payload,
            memory: CachedCapacities { cache, misses: 16, transfers: 16, table_lines: 256 },
            in_flight: 1024,
            burst: 64,
            buffers: 256,
            trains: 0,
            window: 32,
            ack_delay: 200_000,
            first_round_trip: 2_000_000,
        })
    }

    fn sram(&mut self, share: Share) -> Heap {
        log::add(self, Event::Client, &[share.client.into(), share.clients.into()]);
        Heap
    }

    fn dma(&mut self, share: Share, _mapped: HostAddress) -> Engine {
        let (host, memories) = (Arc::clone(&self.host), Arc::clone(&self.memories));
        Engine { host, memories, first_context: share.first_context, reads: slab::Slab::new() }
    }

    fn drain(&mut self, dma: &mut Engine) -> bool {
        dma.reads.clear();
        true
    }

    fn network(&self) -> Network {
        self.network
    }

    fn set_network(&mut self, network: Network) -> bool {
        let ip = Ipv4Addr::from(network.ip);
        let is_ours = !ip.is_unspecified() && UdpSocket::bind((ip, 0)).is_ok();
        if is_ours {
            (self.network, self.sockets) = (network, Default::default());
            let [a, b, c, d] = network.ip.map(u32::from);
            log::add(self, Event::Address, &[a, b, c, d, network.prefix.into()]);
        }
        is_ours
    }

    fn listen(&mut self, client: u8) -> Option<u16> {
        let place = &mut self.sockets[usize::from(client)];
        if place.is_none() {
            let Network { ip, port, .. } = self.network;
            let port = if port == 0 { 0 } else { port.checked_add(client.into())? };
            let Ok(socket) = UdpSocket::bind((Ipv4Addr::from(ip), port)) else {
                log::add(self, Event::NoSocket, &[client.into(), port.into()]);
                return None;
            };
            socket.set_nonblocking(true).ok()?;
            *place = Some(Arc::new(socket));
        }
        Some(place.as_ref()?.local_addr().ok()?.port())
    }

    fn receive(&mut self, mut deliver: impl FnMut(u8, &[u8]) -> bool) {
        let readable = std::mem::take(&mut self.readable);
        for (client, socket) in (0..).zip(&self.sockets) {
            let Some(socket) = socket.as_ref().filter(|_| readable >> client & 1 != 0) else {
                continue;
            };
            for _ in 0..BURST {
                let Ok(length) = socket.recv(&mut self.datagram) else { break };
                deliver(client, &self.datagram[..length]);
            }
        }
    }

    fn room(&mut self, _client: u8, _to: Socket, bytes: usize) -> Option<&mut [u8]> {
        Some(&mut self.datagram[..bytes])
    }

    fn send(&mut self, client: u8, to: Socket, bytes: usize) {
        if let Some(socket) = &self.sockets[usize::from(client)] {
            // A datagram that the kernel refuses is lost like any other.
            let _ = socket.send_to(&self.datagram[..bytes], (Ipv4Addr::from(to.ip), to.port));
        }
    }
}
