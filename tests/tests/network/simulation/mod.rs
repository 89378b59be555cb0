//! One seed draws a cluster with tiny capacities, a workload and faults. Every result is checked
//! while the faults run. Then they end, and everything must drain.

mod mail;
mod streams;

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use fastrand::Rng;
use ferrule::model::{Config, Fabric, Monitor};
use ferrule::{
    AtomicOp, Completion, Device, Error, Policy, Queue, Result, Status, Window, WindowOptions, Work,
};
use ferrule_abi::datagram::MIN_BYTES;
use ferrule_tests::{assert_same, contents, for_each_seed, pattern};

use self::mail::Mail;

const TIMEOUT: Duration = Duration::from_millis(100);
const STEPS: usize = 150;

/// A window is a counter of tickets, and then a plot for each sender: its tally and its data.
const PLOT_BYTES: usize = 8 + DATA_BYTES;
const DATA_BYTES: usize = 1600;

fn plot(sender: usize) -> usize {
    8 + sender * PLOT_BYTES
}

enum Expected {
    Ticket,
    Tally,
    Nothing,
    /// It is a successor's, which nobody knows.
    Failure,
    Bytes(Vec<u8>),
}

/// What one rank has asked of another.
#[derive(Clone, Default)]
struct Ledger {
    data: Vec<u8>,
    last_ticket: Option<u64>,
    tallies_posted: u64,
    tallies_done: u64,
    tallies_notified: u64,
}

struct Rank {
    queue: Queue,
    listener: Queue,
    window: Window,
    mail: Mail,
    /// As a target: the tickets that it is known to have given, and those that it may have.
    tickets: BTreeSet<u64>,
    doubtful_tickets: u64,
    ledgers: Vec<Ledger>,
}

impl Rank {
    fn open(device: &Device, random: &mut Rng) -> Result<Self> {
        let (domain, count) = (device.domain(), device.ranks() as usize);
        let (queue, listener) = (domain.queue()?, domain.queue()?);
        let policy = *random.choice(Policy::ALL).unwrap();
        let options = WindowOptions::new().policy(policy).notifications(count, &listener);
        let window = domain.window_with(plot(count), options)?;
        let mail = Mail::new(&domain, count, 1024 << random.u32(..6))?;
        let ledgers = vec![Ledger { data: vec![0; DATA_BYTES], ..Ledger::default() }; count];
        let tickets = BTreeSet::new();
        Ok(Self { queue, listener, window, mail, tickets, doubtful_tickets: 0, ledgers })
    }
}

struct Simulation<'a> {
    random: &'a mut Rng,
    monitor: Monitor,
    ranks: Vec<Rank>,
    fabric: Fabric,
    /// By id: the initiator, the target, and what must come of it.
    pending: HashMap<u64, (usize, usize, Expected)>,
    next_id: u64,
    /// The rank that has lost its network for good, and the same once a successor has its place.
    crashed: Option<usize>,
    restarted: Option<usize>,
}

fn draw_config(random: &mut Rng) -> Config {
    let mut chance = |most: f64| if random.u8(..4) == 0 { 0.0 } else { most * random.f64() };
    Config::default()
        .faults_loss(chance(0.25))
        .faults_duplication(chance(0.3))
        .faults_corruption(chance(0.1))
        .faults_jitter_ns(chance(10_000.0))
        .unreliable(true)
        .seed(random.u64(..))
        .stalling(random.bool())
        .link_payload_bytes(32 << random.u32(..8))
        .transport_buffers(4 << random.u32(..5))
        .transport_window_frames(1 << random.u32(..6))
        .transport_switch_queue_bytes(256 << random.u32(..8))
        .transport_resident_peers(random.u32(..6).saturating_sub(2))
        .transport_wrap_after(random.u32(..40))
        .transport_timeout_ms(TIMEOUT.as_secs_f64() * 1e3)
        .transport_long_datagrams(random.u32(..4))
        .firmware_contexts(4)
        .firmware_requests_in_flight(4 << random.u32(..5))
        .cache_size_bytes(64 << random.u32(..4))
}

fn is_cut_off(crashed: Option<usize>, from: usize, to: usize) -> bool {
    from != to && crashed.is_some_and(|rank| rank == from || rank == to)
}

impl Simulation<'_> {
    fn post(&mut self, from: usize, to: usize) -> Result<()> {
        let is_void = self.restarted == Some(from);
        match self.random.u8(..8) {
            _ if is_void && from == to => return Ok(()),
            0 | 1 => return self.ranks[from].mail.send(to, is_void),
            2 => return self.ranks[to].mail.receive(),
            _ => {}
        }
        let window = self.ranks[to].window.remote();
        let (tally, data) = (window.at(plot(from) as u64), window.at(plot(from) as u64 + 8));
        let Rank { queue, ledgers, .. } = &mut self.ranks[from];
        let mut ledger = ledgers[to].clone();
        let most = if self.random.u8(..4) == 0 { DATA_BYTES } else { DATA_BYTES / 8 };
        let fresh = pattern(self.random.u64(..), self.random.usize(1..=most));
        let (work, expected) = match self.random.u8(..6) {
            0 | 1 => (Work::fetch(window.at(0), AtomicOp::Sum, 1_u64), Expected::Ticket),
            2 | 3 => {
                ledger.tallies_posted += 1;
                (Work::atomic(tally, AtomicOp::Sum, 1_u64).notify(from as u16), Expected::Tally)
            }
            4 => {
                ledger.data[..fresh.len()].copy_from_slice(&fresh);
                (Work::put_bytes(data, &fresh), Expected::Nothing)
            }
            _ => {
                let buffer = queue.domain().buffer(most)?;
                (Work::get(data, buffer), Expected::Bytes(ledger.data[..most].to_vec()))
            }
        };
        self.next_id += 1;
        match queue.try_post(work.signal(self.next_id)) {
            Ok(()) if is_void => {
                _ = self.pending.insert(self.next_id, (from, to, Expected::Failure))
            }
            Ok(()) => {
                ledgers[to] = ledger;
                self.pending.insert(self.next_id, (from, to, expected));
            }
            Err(refused) => assert!(matches!(refused.error, Error::QueueFull), "{}", refused.error),
        }
        Ok(())
    }

    fn complete(&mut self, from: usize, completion: Completion) -> Result<()> {
        let (to, status) = (completion.rank() as usize, completion.status());
        let (.., expected) = self.pending.remove(&completion.id()).expect("it completed twice");
        if status != Status::Success {
            assert!(matches!(status, Status::PeerLost | Status::Unreachable), "{completion:?}");
            let is_cut_off = is_cut_off(self.crashed, from, to);
            assert!(is_cut_off, "{completion:?} on rank {from}, between living ranks");
            let is_doubtful = matches!((expected, status), (Expected::Ticket, Status::PeerLost));
            self.ranks[to].doubtful_tickets += u64::from(is_doubtful);
            return Ok(());
        }
        let ledger = &mut self.ranks[from].ledgers[to];
        match expected {
            Expected::Ticket => {
                let ticket = completion.value::<u64>()?;
                assert!(ledger.last_ticket.replace(ticket) < Some(ticket), "tickets out of order");
                assert!(self.ranks[to].tickets.insert(ticket), "ticket {ticket} was given twice");
            }
            Expected::Tally => ledger.tallies_done += 1,
            Expected::Nothing => {}
            Expected::Failure => panic!("a successor was taken for its predecessor"),
            Expected::Bytes(bytes) => {
                assert_same(&completion.into_buffer().unwrap(), &bytes, "a get")
            }
        }
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        for rank in 0..self.ranks.len() {
            while let Some(completion) = self.ranks[rank].queue.poll() {
                self.complete(rank, completion)?;
            }
            self.ranks[rank].mail.check(|peer| is_cut_off(self.crashed, rank, peer));
            for sender in 0..self.ranks.len() {
                let Rank { listener, window, .. } = &mut self.ranks[rank];
                let mut notified = 0;
                while listener.test_notified(window, sender as u16, 1)? {
                    notified += 1;
                }
                let tally = window.load::<u64>(plot(sender))?;
                if self.restarted == Some(rank) {
                    let mail = self.ranks[rank].mail.received_from(sender);
                    assert_eq!(
                        [tally, notified, mail],
                        [0; 3],
                        "a successor got its predecessor's"
                    );
                    continue;
                }
                let ledger = &mut self.ranks[sender].ledgers[rank];
                ledger.tallies_notified += notified;
                assert!(tally >= ledger.tallies_notified, "a notification came before its data");
                assert!(tally <= ledger.tallies_posted, "an atomic was applied twice");
            }
        }
        Ok(())
    }

    /// Cuts or mends one direction between two ranks, unless it is cut for good.
    fn partition(&self, from: usize, to: usize, cut: bool) {
        if self.crashed.is_none_or(|rank| rank != from && rank != to) {
            self.monitor.partition(from as u32, to as u32, cut);
        }
    }

    /// Puts a new incarnation of the crashed rank on the network, where old datagrams still arrive.
    fn restart(&mut self, rank: usize) -> Result<()> {
        for (_, (_, to, expected)) in self.pending.extract_if(|_, (from, ..)| *from == rank) {
            self.ranks[to].doubtful_tickets += u64::from(matches!(expected, Expected::Ticket));
        }
        self.fabric.restart(rank as u32)?;
        let successor = Rank::open(&self.fabric.devices()[rank], self.random)?;
        let ledgers = std::mem::take(&mut self.ranks[rank].ledgers);
        self.ranks[rank] = Rank { ledgers, ..successor };
        self.restarted = Some(rank);
        for other in 0..self.ranks.len() as u32 {
            self.monitor.partition(rank as u32, other, false);
            self.monitor.partition(other, rank as u32, false);
        }
        Ok(())
    }

    /// Stops one rank for a while, or all for longer than the time-out.
    fn pause(&mut self, rank: usize) {
        let common = if self.random.u8(..4) == 0 { 3 * TIMEOUT } else { Duration::ZERO };
        for other in 0..self.ranks.len() {
            let own = if other == rank {
                (TIMEOUT / 4).mul_f64(self.random.f64())
            } else {
                Duration::ZERO
            };
            self.monitor.pause(other as u32, common + own);
        }
        self.monitor.advance(common + (TIMEOUT / 8).mul_f64(self.random.f64()));
    }

    fn is_drained(&self) -> bool {
        let has_all = |(from, sender): (usize, &Rank)| {
            self.ranks.iter().enumerate().all(|(to, receiver)| {
                is_cut_off(self.crashed, from, to)
                    || receiver.mail.received_from(from) == sender.mail.sent_to(to)
            })
        };
        self.pending.is_empty()
            && !self.ranks.iter().any(|rank| rank.mail.is_sending())
            && self.ranks.iter().enumerate().all(has_all)
    }

    fn run_with_faults(&mut self) -> Result<()> {
        let ranks = self.ranks.len();
        let crash_step = self.random.usize(..3 * STEPS);
        let restart_step = crash_step + self.random.usize(1..STEPS / 2);
        // Just one, since a partition may last through all of them and must not time out.
        let pause_step = self.random.usize(..2 * STEPS);
        for step in 0..STEPS {
            if let Some(rank) = self.crashed.filter(|_| step == restart_step) {
                self.restart(rank)?;
            }
            let (from, to) = (self.random.usize(..ranks), self.random.usize(..ranks));
            if step == crash_step {
                for other in 0..ranks {
                    self.partition(from, other, true);
                    self.partition(other, from, true);
                }
                self.crashed = Some(from);
            }
            if step == pause_step {
                self.pause(from);
            }
            match self.random.u8(..17) {
                16 => {
                    let bytes = MIN_BYTES + (self.random.usize(..4096) >> self.random.u32(..8));
                    self.monitor.narrow(from as u32, to as u32, bytes);
                }
                0 => self.partition(from, to, true),
                1..=4 => self.partition(from, to, false),
                5..=8 => self.monitor.advance(Duration::from_nanos(self.random.u64(..20_000))),
                _ => (0..self.random.u8(1..5)).try_for_each(|_| self.post(from, to))?,
            }
            self.check()?;
        }
        Ok(())
    }

    fn heal_and_drain(&mut self) -> Result<()> {
        let ranks = self.ranks.len();
        (0..ranks * ranks).for_each(|pair| self.partition(pair / ranks, pair % ranks, false));
        self.monitor.heal();
        // A full queue may meet its lost peers one after another.
        let limit = if self.crashed.is_some() { (ranks as u32 + 1) * TIMEOUT } else { TIMEOUT / 2 };
        // Narrow paths stay, and a pause may still last.
        let limit = limit + TIMEOUT / 4;
        let (start, mut step) = (self.monitor.now(), Duration::from_micros(1));
        while !self.is_drained() {
            assert!(self.monitor.now() < start + limit, "it never drains");
            self.ranks.iter_mut().try_for_each(|rank| rank.mail.replenish())?;
            step = (step * 2).min(TIMEOUT / 100);
            self.monitor.advance(step);
            self.check()?;
        }
        self.monitor.advance(Duration::from_millis(1));
        self.check()?;

        for (to, target) in self.ranks.iter().enumerate() {
            if self.restarted == Some(to) {
                assert_same(&contents(&target.window), &vec![0; plot(ranks)], "a successor");
                continue;
            }
            let window = target.window.acquire()?;
            let (given, known) = (window.load::<u64>(0)?, target.tickets.len() as u64);
            assert!((known..=known + target.doubtful_tickets).contains(&given), "{given} tickets");
            assert!(target.tickets.last() < Some(&given), "a ticket that was never given");
            for (from, sender) in self.ranks.iter().enumerate() {
                let ledger = &sender.ledgers[to];
                let tally = window.load::<u64>(plot(from))?;
                assert!(tally >= ledger.tallies_done, "a completed atomic is missing");
                assert_eq!(tally, ledger.tallies_notified);
            }
        }
        assert_eq!(self.monitor.faults(), 0);
        Ok(())
    }
}

fn simulate(random: &mut Rng) -> Result<()> {
    let (config, count) = (draw_config(random), random.usize(2..=4));
    let fabric = Fabric::new(&config, count as u32)?;
    let ranks = fabric.devices().iter().map(|it| Rank::open(it, random)).collect::<Result<_>>()?;
    let (monitor, pending, crashed, restarted) = (fabric.monitor(), HashMap::new(), None, None);
    let mut simulation =
        Simulation { random, monitor, ranks, fabric, pending, next_id: 0, crashed, restarted };
    simulation.run_with_faults()?;
    simulation.heal_and_drain()
}

#[test]
fn operations_apply_once_under_faults_and_then_drain() {
    for_each_seed(60, simulate);
}

/// A frame left before the overdue timer ran, and a peer was no longer watched.
#[test]
fn a_nic_s_own_pause_counts_against_no_peer() -> Result<()> {
    [3455, 4274].into_iter().try_for_each(|seed| simulate(&mut Rng::with_seed(seed)))
}
