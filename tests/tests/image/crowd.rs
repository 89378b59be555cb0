//! A card in a job of 1,024, whose other ranks are bare transports on hosts of their own.

use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use etherparse::{NetSlice, PacketBuilder, SlicedPacket, TransportSlice};
use ferrule::card::{self, Foreign, Home};
use ferrule::soft::UdpOptions;
use ferrule::{AtomicOp, Device, Error, Match, QueueOptions, Result};
use ferrule_abi::datagram::{Contact, TRAIN_PAYLOAD};
use ferrule_abi::mailbox::{Introduction, Opening, Socket};
use ferrule_abi::wire::{Lane, Request, Response, ResponseKind};
use ferrule_abi::{Counters, Datatype, Key, Opcode, Peer, Presence};
use ferrule_card::{Card, Client, Network};
use ferrule_device::Backend;
use ferrule_firmware::platform::{Links, Outbound, Sram};
use ferrule_firmware::transport::{Datagrams, Settings, Transport};
use ferrule_soft::Address;
use ferrule_tests::Guard;
use ferrule_tests::qemu::{Machine, Setup};
use zerocopy::{FromBytes, IntoBytes};

use crate::network::{CARD, HOST_MAC, arp_answer};

const RANKS: u32 = 1024;
/// The second finds each rank's state in host memory.
const ROUNDS: u32 = 2;
const AT_ONCE: usize = 16;
const PORT: u16 = 47_000;

/// With the MTU for which the image's tables are largest.
fn opening(peers: u32) -> Opening {
    Opening { key: 7, incarnation: 9, rank: 0, peers, timeout_ms: 120_000, mtu: 2660, reserved: 0 }
}

fn introduction(rank: Peer) -> Introduction {
    let [.., high, low] = rank.to_be_bytes();
    let contact = Contact { key: (1000 + rank).into(), incarnation: rank << 20, payload: 256 };
    Introduction { contact, socket: Socket { ip: [127, 1, high, low], port: PORT }, reserved: 0 }
}

/// The card's rank, which knows its peers already.
struct Introduced(Mutex<Option<Client>>);

impl std::fmt::Debug for Introduced {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("the card")
    }
}

impl Foreign for Introduced {
    fn address(&self) -> Address {
        Address::on_network(Contact::default(), CARD.1.into(), PORT)
    }

    fn connect(self: Arc<Self>, _: &[Address]) -> std::io::Result<Arc<dyn Backend>> {
        Ok(Arc::new(self.0.lock().unwrap().take().unwrap()))
    }
}

fn start(client: Client) -> Result<Device> {
    let nic: Arc<dyn Foreign> = Arc::new(Introduced(Some(client).into()));
    Ok(card::devices(&[Home::Foreign(&nic)], &UdpOptions::new())?.remove(0))
}

fn open(machine: &Arc<Machine>) -> Result<Card> {
    let card = Card::open(machine.clone(), 1)?;
    card.set_network(Network { ip: CARD.1, mac: CARD.0, port: PORT, prefix: 8, gateway: [0; 4] })?;
    Ok(card)
}

/// Starts the card's rank, and returns its contact too.
fn join(card: &Card, opening: Opening) -> Result<(Device, Contact)> {
    let client = Client::open(card, opening)?;
    let own = client.introduction();
    let peers = [own].into_iter().chain((1..opening.peers).map(introduction));
    Ok((start(client.with_peers(peers.collect()))?, own.contact))
}

struct Heap;

impl Sram for Heap {
    type Table<T: 'static> = Vec<T>;

    const HAS_TRAINS: bool = true;

    fn table<T: Default + 'static>(&mut self, length: usize) -> Vec<T> {
        std::iter::repeat_with(T::default).take(length).collect()
    }
}

/// One rank's way to the card.
struct Cable<'a>(&'a Machine, Peer, [u8; 1472]);

impl Datagrams for Cable<'_> {
    fn room(&mut self, _: Peer, bytes: usize) -> Option<&mut [u8]> {
        Some(&mut self.2[..bytes])
    }

    fn send(&mut self, _: Peer, bytes: usize, _: usize) {
        let (from, mut frame) = (introduction(self.1).socket.ip, Vec::new());
        let packet = PacketBuilder::ethernet2(HOST_MAC, CARD.0).ipv4(from, CARD.1, 64);
        packet.udp(PORT, PORT).write(&mut frame, &self.2[..bytes]).unwrap();
        self.0.deliver(&frame);
    }
}

fn transport(rank: Peer, card: Contact) -> Transport<Heap> {
    let settings = Settings {
        rank,
        peers: 1,
        contact: introduction(rank).contact,
        buffers: 4,
        window: 4,
        ack_delay: 1_000_000,
        first_round_trip: 100_000_000,
        timeout: 120_000_000_000,
        vigil: 0,
        reassembles: false,
        trains: 2,
    };
    let mut transport = Transport::new(&mut Heap, settings);
    transport.introduce(0, card);
    transport
}

fn ask_for_ticket(transport: &mut Transport<Heap>, key: Key) {
    let (opcode, atomic_op) = (Opcode::FetchAtomic as u8, AtomicOp::Sum as u8);
    let datatype = Datatype::U64 as u8;
    let request = Request { opcode, atomic_op, datatype, length: 8, key, ..Request::default() };
    ask(transport, &[request.as_bytes(), 1_u64.as_bytes()].concat());
}

fn ask(transport: &mut Transport<Heap>, record: &[u8]) {
    let out = transport.outbound();
    out.room(0, Lane::Request, record.len()).unwrap().copy_from_slice(record);
    out.commit(0, Lane::Request, record.len());
}

fn take_ticket(transport: &mut Transport<Heap>) -> Option<u64> {
    u64::read_from_bytes(&take_results(transport)).ok()
}

fn take_results(transport: &mut Transport<Heap>) -> Vec<u8> {
    let mut results = Vec::new();
    while let Some((mut frame, _)) = transport.receive(0, Lane::Response) {
        while let Ok((Response { kind, length, .. }, rest)) = Response::read_from_prefix(frame) {
            assert_ne!(kind, ResponseKind::Refusal as u8);
            results.extend(&rest[..length.into()]);
            frame = &rest[length.into()..];
        }
        transport.release(0, Lane::Response);
    }
    results
}

/// Waits a moment for a frame of the card's. Returns the time, and the rank that got a datagram.
fn hear(
    (machine, frames): (&Machine, &mpsc::Receiver<Vec<u8>>),
    start: Instant,
    transports: &mut [Transport<Heap>],
    counters: &mut Counters,
) -> (u64, Option<Peer>) {
    let frame = frames.recv_timeout(Duration::from_millis(5)).unwrap_or_default();
    let now = start.elapsed().as_nanos() as u64;
    match SlicedPacket::from_ethernet(&frame).map(|it| (it.net, it.transport)) {
        Ok((Some(NetSlice::Arp(arp)), _)) => machine.deliver(&arp_answer(&arp)),
        Ok((Some(NetSlice::Ipv4(ip)), Some(TransportSlice::Udp(udp)))) => {
            let rank = u32::from_be_bytes(ip.header().destination()) & 0xffff;
            transports[rank as usize].accept(now, udp.payload(), counters);
            transports[rank as usize].hurry();
            return (now, Some(rank));
        }
        _ => assert!(frame.is_empty(), "the card sent {frame:02x?}"),
    }
    (now, None)
}

/// Has each rank draw its tickets, passes those on, and stays until all have heard the card leave.
fn play_ranks(
    (machine, frames): (&Machine, mpsc::Receiver<Vec<u8>>),
    (card, key): (Contact, Key),
    tickets: mpsc::Sender<u64>,
) {
    let mut transports: Vec<_> = (0..RANKS).map(|rank| transport(rank, card)).collect();
    let mut turns = (0..ROUNDS).flat_map(|_| 1..RANKS).peekable();
    let (mut waiting, mut present, start) = (Vec::new(), RANKS - 1, Instant::now());
    let counters = &mut Counters::default();
    while present != 0 {
        while let Some(rank) = turns.next_if(|it| waiting.len() < AT_ONCE && !waiting.contains(it))
        {
            ask_for_ticket(&mut transports[rank as usize], key);
            waiting.push(rank);
        }
        let (now, heard) = hear((machine, &frames), start, &mut transports, counters);
        if let Some(rank) = heard {
            let transport = &mut transports[rank as usize];
            if let Some(ticket) = take_ticket(transport) {
                tickets.send(ticket).unwrap();
                waiting.retain(|&other| other != rank);
            }
            if let Some(departure) = transport.departure() {
                assert_eq!(departure, (0, Presence::Left));
                present -= 1;
            }
        }
        for &rank in waiting.iter().chain(&heard) {
            transports[rank as usize].emit(now, &mut Cable(machine, rank, [0; _]), counters);
        }
    }
    assert_eq!(counters.datagrams_corrupt + counters.datagrams_malformed, 0);
}

#[test]
#[ignore = "needs QEMU"]
fn a_card_serves_1024_ranks_but_no_more() -> Result<()> {
    let (_guard, (sent, frames)) = (Guard::start(), mpsc::channel());
    let machine = Machine::new(Setup::built(), move |frame| _ = sent.send(frame.to_vec()));
    let card = open(&machine)?;
    let error = Client::open(&card, opening(RANKS + 1)).err().expect("it is refused");
    assert!(error.to_string().contains("that many peers"), "{error}");

    let (device, own) = join(&card, opening(RANKS))?;
    let window = device.domain().window(8)?;

    let (key, (drawn, tickets)) = (Key(window.remote().key()), mpsc::channel());
    let ranks = thread::spawn(move || play_ranks((&machine, frames), (own, key), drawn));
    let count = ROUNDS * (RANKS - 1);
    let mut tickets: Vec<_> = tickets.iter().take(count as usize).collect();
    tickets.sort_unstable();
    assert!(tickets.into_iter().eq(0..count.into()), "a ticket was lost or repeated");
    assert_eq!(window.acquire()?.load::<u64>(0)?, u64::from(count));
    assert!(device.counters()?.peers_paged_in > RANKS.into());
    drop((window, device));
    ranks.join().unwrap();
    Ok(())
}

#[test]
#[ignore = "needs QEMU"]
fn a_card_that_pages_notices_a_rank_that_dies_before_its_first_frame() -> Result<()> {
    const PEERS: u32 = 40;
    const DEAD: Peer = 37;
    let (_guard, (sent, frames)) = (Guard::start(), mpsc::channel());
    let machine = Machine::new(Setup::built(), move |frame| _ = sent.send(frame.to_vec()));
    let (device, own) = join(&open(&machine)?, Opening { timeout_ms: 2000, ..opening(PEERS) })?;
    let (window, (stop, stopped)) = (device.domain().window(8)?, mpsc::channel::<()>());
    let key = Key(window.remote().key());
    let mut queue = device.domain().queue_with(QueueOptions::new().port(0))?;
    let ranks = thread::spawn(move || {
        let mut transports: Vec<_> = (0..PEERS).map(|rank| transport(rank, own)).collect();
        let (start, counters) = (Instant::now(), &mut Counters::default());
        ask_for_ticket(&mut transports[1], key);
        while stopped.try_recv() == Err(mpsc::TryRecvError::Empty) {
            let (now, heard) = hear((&machine, &frames), start, &mut transports, counters);
            take_ticket(&mut transports[1]);
            for rank in heard.into_iter().chain([1]).filter(|&rank| rank != DEAD) {
                transports[rank as usize].emit(now, &mut Cable(&machine, rank, [0; _]), counters);
            }
        }
    });
    let outcome = queue.receive(Match::any_rank(), &mut [0]);
    assert!(matches!(outcome, Err(Error::RankLost { rank: DEAD, .. })), "{outcome:?}");
    assert!((1..PEERS).all(|rank| device.is_reachable(rank) == (rank != DEAD)));
    drop((queue, window, device, stop));
    ranks.join().unwrap();
    Ok(())
}

#[test]
#[ignore = "needs QEMU"]
fn a_long_get_is_answered_though_silent_ranks_hold_every_train() -> Result<()> {
    const LIVE: Peer = 9;
    let (_guard, (sent, frames)) = (Guard::start(), mpsc::channel());
    let machine = Machine::new(Setup::built(), move |frame| _ = sent.send(frame.to_vec()));
    let (device, own) = join(&open(&machine)?, Opening { mtu: 1500, ..opening(LIVE + 1) })?;
    let bytes: Vec<_> = (0..TRAIN_PAYLOAD).map(|at| (at % 251) as u8).collect();
    let window = device.domain().window(bytes.len())?;
    window.write(0, &bytes)?;
    let (key, length) = (Key(window.remote().key()), bytes.len() as u16);
    let get = Request { opcode: Opcode::Get as u8, length, key, ..Request::default() };

    let mut transports: Vec<_> = (0..=LIVE).map(|rank| transport(rank, own)).collect();
    let (start, counters, mut got) = (Instant::now(), &mut Counters::default(), Vec::new());
    let is_patient = || start.elapsed() < Duration::from_secs(60);
    for rank in 1..LIVE {
        ask(&mut transports[rank as usize], get.as_bytes());
        transports[rank as usize].emit(0, &mut Cable(&machine, rank, [0; _]), counters);
    }
    while device.counters()?.gets_served < (LIVE - 1).into() {
        assert!(is_patient(), "the silent ranks were not served");
    }
    ask(&mut transports[LIVE as usize], get.as_bytes());
    while got.len() < bytes.len() {
        assert!(is_patient(), "the live rank has no answer");
        let (now, _) = hear((&machine, &frames), start, &mut transports, counters);
        transports[LIVE as usize].emit(now, &mut Cable(&machine, LIVE, [0; _]), counters);
        got.extend(take_results(&mut transports[LIVE as usize]));
    }
    assert!(got == bytes);

    // The card would wait for these as it closes.
    for (rank, transport) in (0..).zip(&mut transports).skip(1) {
        transport.close(0, Presence::Crashed);
        transport.emit(0, &mut Cable(&machine, rank, [0; _]), counters);
    }
    Ok(())
}

#[test]
#[ignore = "needs QEMU"]
fn each_half_of_a_card_has_room_for_as_many() -> Result<()> {
    let card = Card::open(Machine::new(Setup::built(), |_| {}), 2)?;
    let halves = [(); 2].map(|()| start(Client::open(&card, opening(RANKS))?));
    halves.into_iter().try_for_each(|half| half?.counters().map(drop))
}
