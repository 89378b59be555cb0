//! The card program and the driver's back end for it, on a modelled card in this process.

use std::fmt;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use ferrule::card::{self, Foreign, Home};
use ferrule::soft::{self, UdpOptions};
use ferrule::{
    Access, AtomicOp, Error, Match, PortOptions, Queue, QueueOptions, Result, Status, To,
    WindowOptions, Work,
};
use ferrule_abi::card::bar;
use ferrule_abi::mailbox::{Opening, word};
use ferrule_card::{Card, Client};
use ferrule_device::Backend;
use ferrule_firmware::card::{Mailbox, report_fault};
use ferrule_soft::Address;
use ferrule_tests::{Plugged, assert_same, contents, for_each_seed, pattern};
use rustix::event::{PollFd, PollFlags, poll};

struct Words<'a>(&'a Plugged);

impl Mailbox for Words<'_> {
    fn read(&self, word: usize) -> u32 {
        self.0.card.read(bar::MAILBOX + 4 * word as u32)
    }

    fn write(&mut self, word: usize, value: u32) {
        self.0.card.write(bar::MAILBOX + 4 * word as u32, value);
    }
}

#[test]
fn two_cards_and_a_software_nic_make_one_job() -> Result<()> {
    let cards = [Card::open(Plugged::new(), 2)?, Card::open(Plugged::new(), 1)?];
    let homes = [Home::Card(&cards[0]), Home::Soft, Home::Card(&cards[1]), Home::Card(&cards[0])];
    // Twice, since a rank that has closed leaves its share free.
    for round in 0..2 {
        let results = soft::run_on(card::devices(&homes, &UdpOptions::new())?, |mut job| {
            let own = pattern(round + u64::from(job.rank()), 20_000);
            job.all_gather(&own)
        })?;
        let expected: Vec<_> = (0..4).flat_map(|rank| pattern(round + rank, 20_000)).collect();
        results.into_iter().try_for_each(|all| all.map(|all| assert!(all == expected)))?;
    }
    Ok(())
}

#[test]
fn more_ranks_than_a_card_holds_are_refused() -> Result<()> {
    let plugged = Plugged::new();
    let error = Card::open(plugged.clone(), 17).unwrap_err().to_string();
    assert!(error.contains("17 ranks on one card is past the limit of 16"), "{error}");
    let card = Card::open(plugged, 2)?;
    let error = card::devices(&[Home::Card(&card); 3], &UdpOptions::new()).unwrap_err().to_string();
    assert!(error.contains("no room for another rank"), "{error}");
    assert_eq!(card.describe()?.open, 0);
    Ok(())
}

#[test]
fn a_firmware_fault_ends_a_wait_with_its_message() -> Result<()> {
    let plugged = Plugged::new();
    let card = Card::open(plugged.clone(), 1)?;
    let device = card::devices(&[Home::Card(&card)], &UdpOptions::new())?.remove(0);
    let (domain, message) = (device.domain(), "index 9 is past the end");
    let (mut queue, window) = (domain.queue()?, domain.window(8)?);
    device.check()?;
    plugged.card.write(bar::RESET, 1);
    report_fault(&mut Words(&plugged), format_args!("{message}\n{}", "x".repeat(999)));
    let error = queue.fetch(window.remote().at(0), AtomicOp::Sum, 1_u64).unwrap_err();
    assert!(matches!(&error, Error::Device(fault) if fault.contains(message)), "{error}");
    assert!(matches!(device.check(), Err(Error::Device(_))));
    assert!(matches!(domain.window(8), Err(Error::Device(_))));
    Ok(())
}

#[test]
fn a_reset_or_a_fault_wakes_an_event_loop() -> Result<()> {
    for is_reset in [true, false] {
        let plugged = Plugged::new();
        let card = Card::open(plugged.clone(), 1)?;
        let domain = card::devices(&[Home::Card(&card)], &UdpOptions::new())?[0].domain();
        let mut queues = [domain.queue()?, domain.queue()?];
        let is_woken = |queue: &Queue, milliseconds| {
            let timeout = Duration::from_millis(milliseconds).try_into().ok();
            poll(&mut [PollFd::new(&queue.fd().unwrap(), PollFlags::IN)], timeout.as_ref()) == Ok(1)
        };
        queues.iter_mut().try_for_each(Queue::arm)?;
        assert!(!is_woken(&queues[0], 150));
        plugged.card.write(bar::RESET, 1);
        match is_reset {
            true => drop(Card::open(plugged.clone(), 1)?),
            false => report_fault(&mut Words(&plugged), format_args!("it has had enough")),
        }
        for queue in &mut queues {
            assert!(is_woken(queue, 30_000), "it sleeps on");
            assert!(matches!(queue.arm(), Err(Error::Device(_))));
        }
    }
    Ok(())
}

/// A share of no job, as the provider opens them.
struct Stranger(Arc<Client>);

impl Stranger {
    const TIMEOUT: Duration = Duration::from_secs(1);

    /// Its key is also its incarnation.
    fn open(card: &Card, key: u32) -> Result<(Arc<Client>, Queue)> {
        let opening = Opening {
            key: key.into(),
            incarnation: key,
            rank: Opening::NO_JOB,
            peers: 8,
            timeout_ms: Self::TIMEOUT.as_millis() as u32,
            mtu: 1500,
            reserved: 0,
        };
        let client = Client::open(card, opening)?;
        let own = vec![client.introduction()];
        let client = Arc::new(client.with_peers(own));
        let nic: Arc<dyn Foreign> = Arc::new(Self(client.clone()));
        let domain = card::devices(&[Home::Foreign(&nic)], &UdpOptions::new())?[0].domain();
        let port = PortOptions::new(0).operations(16).unexpected_bytes(1 << 16);
        Ok((client, domain.queue_with(QueueOptions::new().port(port))?))
    }
}

impl fmt::Debug for Stranger {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Stranger")
    }
}

impl Foreign for Stranger {
    fn address(&self) -> Address {
        Address::on_network(self.0.introduction().contact, Ipv4Addr::LOCALHOST, 0)
    }

    fn connect(self: Arc<Self>, _: &[Address]) -> std::io::Result<Arc<dyn Backend>> {
        Ok(self.0.clone())
    }
}

#[test]
fn a_receive_from_a_peer_that_was_never_heard_fails_only_if_that_is_dead() -> Result<()> {
    let cards = [Card::open(Plugged::new(), 3)?, Card::open(Plugged::new(), 2)?];
    let (own, mut queue) = Stranger::open(&cards[0], 1 << 20)?;
    // Two on each card. None knows of the receiver, so none says goodbye to it.
    let mut peers = Vec::new();
    for rank in 1..=4 {
        let peer = Stranger::open(&cards[rank as usize % 2], rank << 24)?;
        own.introduce(rank, peer.0.introduction())?;
        queue.post(Work::receive_value::<u32>(Match::rank(rank)))?;
        peers.push(peer);
    }
    peers.truncate(2);
    let patience = 30 * Stranger::TIMEOUT;
    for _ in 3..=4 {
        let failure = queue.wait_timeout(patience)?;
        assert!(failure.status() == Status::Unreachable && failure.rank() > 2, "{failure:?}");
    }
    assert!(matches!(queue.wait_timeout(Stranger::TIMEOUT), Err(Error::TimedOut)));
    for (rank, (client, sender)) in (1_u32..).zip(&mut peers) {
        client.introduce(1, own.introduction())?;
        sender.send(To::rank(1), &rank.to_le_bytes())?;
        assert_eq!(queue.wait_timeout(patience)?.value::<u32>()?, rank);
    }
    Ok(())
}

#[test]
fn memory_that_a_card_cannot_write_is_only_read() -> Result<()> {
    let (plugged, mut file) = (Plugged::new(), pattern(1, 200_000));
    let card = Card::open(plugged.clone(), 1)?;
    let domain = card::devices(&[Home::Card(&card)], &UdpOptions::new())?[0].domain();
    let (mut queue, window) = (domain.queue()?, domain.window(file.len())?);
    *plugged.unwritable.lock().unwrap() = file.as_ptr().addr()..file.as_ptr().addr() + file.len();
    queue.put(window.remote().at(0), &file)?;
    assert_same(&contents(&window), &file, "the put");

    let get = queue.get(window.remote().at(0), &mut file);
    let bytes = std::ptr::NonNull::from(&mut file[..]);
    // SAFETY: `file` outlives the windows and the queue, and is not used again.
    let over = |access| unsafe { domain.window_over(bytes, WindowOptions::new().access(access)) };
    for refusal in [get, over(Access::WRITE).map(drop), over(Access::ATOMIC).map(drop)] {
        let refusal = refusal.unwrap_err().to_string();
        assert!(refusal.contains("shared mapping of a file") && refusal.contains("/dev/shm"));
    }
    let readable = over(Access::READ)?;
    assert_eq!(queue.get_value::<u8>(readable.remote().at(9))?, pattern(1, 200_000)[9]);
    queue.post(Work::get(window.remote().at(0), &readable).signal(0))?;
    assert_eq!(queue.wait()?.status(), Status::LocalAccess);
    Ok(())
}

#[test]
fn garbage_in_the_mailbox_is_answered() {
    for_each_seed(4, |random| {
        let plugged = Plugged::new();
        let mut words = Words(&plugged);
        for serial in 1..2000 {
            // Mostly small numbers, and lengths that some request takes.
            let length = random.choice([0, 4, 8, 18, 24, 28, 48, 64, 272, 273, 0xffff]).unwrap();
            for at in 1..20 {
                let most = random.choice([1, 3, 3, u32::MAX]).unwrap();
                words.write(word::REQUEST + at, random.u32(..=most));
            }
            // No address but the card's own is ever set, so nothing is sent.
            let code = random.choice([0, 1, 2, 4, 5, 7, 8, 9, 10, 11, 12, 13, 200]).unwrap();
            words.write(word::REQUEST, code | random.u32(..3) << 8 | length << 16);
            words.write(word::REQUEST_SERIAL, serial);
            plugged.card.run();
            assert_eq!(words.read(word::REPLY_SERIAL), serial);
        }
        Card::open(plugged, 1)?;
        Ok(())
    });
}

#[test]
fn a_wait_fails_once_messages_held_for_another_port_have_all_of_a_cards_buffers() -> Result<()> {
    const RANKS: usize = 128;
    // Rank 0 has a card to itself, and the others share theirs.
    let cards = [1].into_iter().chain([16; RANKS / 16]).map(|it| Card::open(Plugged::new(), it));
    let cards = cards.collect::<Result<Vec<_>, _>>()?;
    let homes: Vec<_> = (0..RANKS).map(|rank| Home::Card(&cards[rank.div_ceil(16)])).collect();
    let devices = card::devices(&homes, &UdpOptions::new())?;
    let open = |rank: usize, port| {
        let port = PortOptions::new(port)
            .operations(16)
            .unexpected_bytes(1 << 16)
            .patience(Duration::from_millis(200));
        devices[rank].domain().queue_with(QueueOptions::new().port(port))
    };
    let (mut waiter, mut bytes) = (open(0, 0)?, pattern(1, 4000));
    let mut senders = (1..RANKS).map(|rank| open(rank, 0)).collect::<Result<Vec<_>>>()?;
    for sender in &mut senders {
        sender.send(To::rank(0).port(1), &bytes)?;
    }
    waiter.post(Work::receive_value::<u64>(Match::any_rank()))?;
    let outcome = waiter.wait_timeout(Duration::from_secs(20));

    let mut receiver = open(0, 1)?;
    for _ in 1..RANKS {
        while matches!(receiver.receive(Match::any_rank(), &mut bytes), Err(Error::Capped { .. })) {
        }
        assert_same(&bytes, &pattern(1, 4000), "a message that was held");
    }
    assert!(matches!(outcome, Err(Error::Capped { .. })), "{outcome:?}");
    senders[0].send(To::rank(0), &7_u64.to_le_bytes())?;
    assert_eq!(waiter.wait()?.value::<u64>()?, 7);
    Ok(())
}
