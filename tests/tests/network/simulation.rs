//! One seed draws a cluster with tiny capacities, a workload and faults. Every result is checked
//! while the faults run. Then they end, and everything must drain.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use fastrand::Rng;
use ferrule::model::{Config, Fabric, Monitor};
use ferrule::{
    AtomicOp, Completion, Error, Policy, Queue, Result, Status, Window, WindowOptions, Work,
};
use ferrule_tests::{assert_same, for_each_seed, pattern};

const TIMEOUT: Duration = Duration::from_millis(100);
const STEPS: usize = 150;

/// A window is a counter of tickets, and then a plot for each sender: its tally and its data.
const PLOT_BYTES: usize = 8 + DATA_BYTES;
const DATA_BYTES: usize = 200;

fn plot(sender: usize) -> usize {
    8 + sender * PLOT_BYTES
}

enum Expected {
    Ticket,
    Tally,
    Nothing,
    Bytes(Vec<u8>),
}

/// What one rank has asked of another.
#[derive(Clone)]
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
    /// As a target: the tickets that it is known to have given, and those that it may have.
    tickets: BTreeSet<u64>,
    doubtful_tickets: u64,
    ledgers: Vec<Ledger>,
}

struct Simulation<'a> {
    random: &'a mut Rng,
    monitor: Monitor,
    ranks: Vec<Rank>,
    pending: HashMap<u64, Expected>,
    next_id: u64,
    /// The rank that has lost its network for good.
    crashed: Option<usize>,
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
        .link_payload_bytes(32 << random.u32(..5))
        .transport_buffers(4 << random.u32(..5))
        .transport_window_frames(1 << random.u32(..6))
        .transport_switch_queue_bytes(256 << random.u32(..8))
        .transport_wrap_after(random.u32(..40))
        .transport_timeout_ms(TIMEOUT.as_secs_f64() * 1e3)
        .firmware_contexts(4)
        .firmware_requests_in_flight(4 << random.u32(..5))
        .cache_size_bytes(64 << random.u32(..4))
}

impl Simulation<'_> {
    fn post(&mut self, from: usize, to: usize) -> Result<()> {
        let window = self.ranks[to].window.remote();
        let (tally, data) = (window.at(plot(from) as u64), window.at(plot(from) as u64 + 8));
        let Rank { queue, ledgers, .. } = &mut self.ranks[from];
        let mut ledger = ledgers[to].clone();
        let fresh = pattern(self.random.u64(..), self.random.usize(1..=DATA_BYTES));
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
                let buffer = queue.domain().buffer(DATA_BYTES)?;
                (Work::get(data, buffer), Expected::Bytes(ledger.data.clone()))
            }
        };
        self.next_id += 1;
        match queue.try_post(work.signal(self.next_id)) {
            Ok(()) => {
                ledgers[to] = ledger;
                self.pending.insert(self.next_id, expected);
            }
            Err(refused) => assert!(matches!(refused.error, Error::QueueFull), "{}", refused.error),
        }
        Ok(())
    }

    fn complete(&mut self, from: usize, completion: Completion) -> Result<()> {
        let (to, status) = (completion.rank() as usize, completion.status());
        let expected = self.pending.remove(&completion.id()).expect("it completed twice");
        if status != Status::Success {
            assert!(matches!(status, Status::PeerLost | Status::Unreachable), "{completion:?}");
            let is_cut_off =
                from != to && self.crashed.is_some_and(|rank| rank == from || rank == to);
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
            for sender in 0..self.ranks.len() {
                let Rank { listener, window, .. } = &mut self.ranks[rank];
                let mut notified = 0;
                while listener.test_notified(window, sender as u16, 1)? {
                    notified += 1;
                }
                let tally = window.load::<u64>(plot(sender))?;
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

    fn run_with_faults(&mut self) -> Result<()> {
        let ranks = self.ranks.len();
        let crash_step = self.random.usize(..3 * STEPS);
        for step in 0..STEPS {
            let (from, to) = (self.random.usize(..ranks), self.random.usize(..ranks));
            if step == crash_step {
                for other in 0..ranks {
                    self.partition(from, other, true);
                    self.partition(other, from, true);
                }
                self.crashed = Some(from);
            }
            match self.random.u8(..16) {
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
        let (start, mut step) = (self.monitor.now(), Duration::from_micros(1));
        while !self.pending.is_empty() {
            assert!(self.monitor.now() < start + limit, "{} never end", self.pending.len());
            step = (step * 2).min(TIMEOUT / 100);
            self.monitor.advance(step);
            self.check()?;
        }
        self.monitor.advance(Duration::from_millis(1));
        self.check()?;

        for (to, target) in self.ranks.iter().enumerate() {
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
    let ledger = Ledger {
        data: vec![0; DATA_BYTES],
        last_ticket: None,
        tallies_posted: 0,
        tallies_done: 0,
        tallies_notified: 0,
    };
    let mut ranks = Vec::new();
    for device in fabric.devices() {
        let domain = device.domain();
        let (queue, listener) = (domain.queue()?, domain.queue()?);
        let policy = *random.choice(Policy::ALL).unwrap();
        let options = WindowOptions::new().policy(policy).notifications(count, &listener);
        let window = domain.window_with(plot(count), options)?;
        let (tickets, ledgers) = (BTreeSet::new(), vec![ledger.clone(); count]);
        ranks.push(Rank { queue, listener, window, tickets, doubtful_tickets: 0, ledgers });
    }
    let (monitor, pending) = (fabric.monitor(), HashMap::new());
    let mut simulation = Simulation { random, monitor, ranks, pending, next_id: 0, crashed: None };
    simulation.run_with_faults()?;
    simulation.heal_and_drain()
}

#[test]
fn operations_apply_once_under_faults_and_then_drain() {
    for_each_seed(60, simulate);
}
