//! The gateware, as the card program wants to see it.

use core::net::{Ipv4Addr, SocketAddrV4};

use ferrule_abi::HostAddress;
use ferrule_abi::card::{CONTEXTS, ethernet};
use ferrule_abi::mailbox::{Network, Socket};
use ferrule_firmware::card::{Board, Mailbox, Running, Services, Share, Sizes};
use ferrule_flash::Flash;
use ferrule_image::{Basics, registers};
use ferrule_net::{Config, PAYLOAD, Stack};

use crate::dma::Engine;
use crate::ethernet::Ethernet;
use crate::sizes;
use crate::tables::Arena;

/// The first client's port, unless the host names one.
const DEFAULT_PORT: u16 = 47_000;
/// The frames that a pass takes. The others wait in the port's buffers, which are many more than the
/// transport's.
const BURST: u32 = 1;
/// But after a pass of this many nanoseconds it takes them all. They would fill those buffers, and
/// peers whose frames always found them full would be given up, though they live.
const LATE: u32 = 1_000_000;
/// The nanoseconds from a completion to the doorbell of a host that has polled for it, at most.
const HOST_REPLY: u32 = 2000;

pub struct Soc {
    basics: Basics,
    network: Network,
    stack: Stack,
    ethernet: Ethernet,
    /// When this pass began, and whether the last was late.
    now: u64,
    is_late: bool,
}

impl Soc {
    pub fn new(build: u32) -> Self {
        let network = Network { port: DEFAULT_PORT, ..Network::default() };
        let (basics, stack) = (Basics::new(build), Stack::new(Config::NONE));
        Self { basics, network, stack, ethernet: Ethernet, now: 0, is_late: false }
    }
}

impl Mailbox for Soc {
    #[inline(always)]
    fn read(&self, word: usize) -> u32 {
        self.basics.read(word)
    }

    #[inline(always)]
    fn write(&mut self, word: usize, value: u32) {
        self.basics.write(word, value);
    }
}

impl Services for Soc {
    fn running(&self) -> Running {
        self.basics.running()
    }

    fn flash(&mut self) -> &mut impl Flash {
        self.basics.flash()
    }

    fn read_log(&mut self, from: u32, into: &mut [u8]) -> (u32, usize) {
        self.basics.read_log(from, into)
    }
}

impl Board for Soc {
    type Dma = Engine;
    type Sram = Arena;

    const CONTEXTS: u16 = CONTEXTS as u16 / 2;
    const CLIENTS: u8 = sizes::CLIENTS;
    const SEALS: bool = true;

    #[inline(always)]
    fn now(&self) -> u64 {
        registers::now()
    }

    fn sizes(&self, share: Share, peers: u32, payload: u32) -> Option<Sizes> {
        let sizes = sizes::for_client(share.clients, peers, payload);
        if sizes.is_none() {
            defmt::warn!("refused a job of {=u32} ranks", peers);
        }
        sizes
    }

    fn sram(&mut self, share: Share) -> Arena {
        defmt::info!("client {=u8} of {=u8} starts", share.client, share.clients);
        // SAFETY: `Board::sram` promises that the share's tables have been dropped.
        unsafe { Arena::new(share) }
    }

    fn dma(&mut self, share: Share, mapped: HostAddress) -> Engine {
        Engine::new(share, mapped)
    }

    fn drain(&mut self, dma: &mut Engine) -> bool {
        dma.drain()
    }

    fn network(&self) -> Network {
        self.network
    }

    fn set_network(&mut self, mut network: Network) -> bool {
        let [a, b, c, d] = network.ip;
        if network.mac == [0; 6] {
            // Locally administered, and as unique as the IP address.
            network.mac = [0x02, 0x46, a, b, c, d];
        }
        if network.port == 0 {
            network.port = DEFAULT_PORT;
        }
        let Network { ip, gateway, mac, port, prefix } = network;
        let (address, gateway) = (Ipv4Addr::from(ip), gateway.into());
        if prefix > 32
            || mac[0] & 1 != 0
            || address.is_multicast()
            || address.is_broadcast()
            || port.checked_add(u16::from(Self::CLIENTS) - 1).is_none()
        {
            return false;
        }
        defmt::info!(
            "address {=u8}.{=u8}.{=u8}.{=u8}/{=u16}, port {=u16}",
            a,
            b,
            c,
            d,
            prefix,
            port
        );
        self.stack.configure(Config { mac, address, prefix: prefix as u8, gateway });
        self.ethernet.set_addresses(mac, ip);
        self.network = network;
        true
    }

    fn listen(&mut self, client: u8) -> Option<u16> {
        self.network.port.checked_add(client.into())
    }

    #[inline(always)]
    fn begin_pass(&mut self, now: u64) -> bool {
        let began = core::mem::replace(&mut self.now, now);
        self.is_late = (now as u32).wrapping_sub(began as u32) >= LATE;
        self.ethernet.has_frame()
    }

    #[inline(always)]
    fn await_host(&mut self) {
        registers::await_news(HOST_REPLY);
    }

    #[inline(always)]
    fn receive(&mut self, mut deliver: impl FnMut(u8, &[u8]) -> bool) {
        let mut take = |port: &mut Ethernet, frame: &[u8]| {
            let datagram =
                port.screened(frame).or_else(|| self.stack.receive(self.now, frame, port));
            datagram.is_none_or(|datagram| {
                let client = datagram.port.wrapping_sub(self.network.port).try_into().ok();
                client.is_none_or(|client| deliver(client, datagram.payload))
            })
        };
        let mut left = if core::mem::take(&mut self.is_late) { ethernet::FRAMES } else { BURST };
        while left != 0 && self.ethernet.receive(&mut take) {
            left -= 1;
        }
    }

    #[inline(always)]
    fn room(&mut self, _client: u8, _to: Socket, bytes: usize) -> Option<&mut [u8]> {
        self.ethernet.vacancy()?.get_mut(PAYLOAD..PAYLOAD + bytes)
    }

    #[inline(always)]
    fn send(&mut self, client: u8, to: Socket, bytes: usize) {
        let (port, to) =
            (self.network.port + u16::from(client), SocketAddrV4::new(to.ip.into(), to.port));
        self.stack.send(self.now, port, to, bytes, &mut self.ethernet);
    }
}
