//! Long payloads between two software NICs, whose streams the model lacks. One seed draws a firewall,
//! a workload, loss, cuts and perhaps an end to it all. The kernel's timing is not drawn.

mod relay;

use std::cell::Cell;
use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ferrule::{
    Device, Match, Queue, QueueOptions, Result, Status, To, Window, WindowOptions, Work,
};
use ferrule_soft::{Address, Progress, UdpOptions, Unconnected};
use ferrule_tests::{assert_same, for_each_seed, pattern};

use self::relay::{Firewall, Relay};

const STEPS: usize = 100;
const LONGEST: usize = 400 << 10;
const PATIENCE: Duration = Duration::from_secs(60);

/// What ends the two ranks' flows, if they have payload under way or send more.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Doom {
    Reset,
    /// Streams stand still for good, while datagrams pass.
    BlackHole,
    /// To each, the other's ports are closed.
    Death,
}

struct Rank {
    queue: Queue,
    window: Window,
    device: Device,
    /// What the other's window will hold, and the messages that have no receive here yet.
    ledger: Vec<u8>,
    unreceived: Vec<(u64, Vec<u8>)>,
}

struct Simulation<'a> {
    random: &'a mut Rng,
    /// By id: the status, and what the buffer starts with.
    pending: HashMap<u64, (Status, Vec<u8>)>,
    next_id: u64,
    may_fail: bool,
    failures: usize,
    /// They go first, so that a closing NIC finds its peer's port closed.
    relays: Vec<Relay>,
    ranks: [Rank; 2],
}

impl<'a> Simulation<'a> {
    fn new(random: &'a mut Rng, firewall: Firewall, options: &UdpOptions) -> Result<Self> {
        let mut nics = [0, 1].map(|rank| Unconnected::new(rank, 2).unwrap());
        nics.iter_mut().for_each(|nic| nic.listen(&options.clone().mtu(1500), true).unwrap());
        let places = nics.each_ref().map(|nic| nic.address().network());
        let relays: Vec<_> = places.iter().map(|place| Relay::new(place.1, firewall)).collect();
        let addresses = [0, 1]
            .map(|it| Address::on_network(places[it].0, Ipv4Addr::LOCALHOST, relays[it].port()));
        let [first, second] = nics.map(|nic| -> Result<_> {
            let device = ferrule::soft::connect(nic, &addresses, |_| false, Progress::Manual)?;
            let domain = device.domain();
            let queue = domain.queue_with(QueueOptions::new().port(0))?;
            let window = domain.window_with(LONGEST, WindowOptions::new())?;
            Ok(Rank { queue, window, device, ledger: vec![0; LONGEST], unreceived: Vec::new() })
        });
        let (pending, ranks) = (HashMap::new(), [first?, second?]);
        Ok(Self { random, pending, next_id: 0, may_fail: false, failures: 0, relays, ranks })
    }

    /// A queue that is full would wait for relays that do not run, so a step posts little.
    fn post(&mut self, rank: usize, work: Work<'_>, expected: (Status, Vec<u8>)) -> Result<()> {
        self.next_id += 1;
        self.pending.insert(self.next_id, expected);
        Ok(self.ranks[rank].queue.post(work.signal(self.next_id))?)
    }

    fn start_something(&mut self, from: usize) -> Result<()> {
        let length = self.random.usize(1..=LONGEST) >> self.random.u32(..4);
        let (offset, bytes) =
            (self.random.usize(..=LONGEST - length), pattern(self.next_id, length));
        let (window, domain) =
            (self.ranks[1 - from].window.remote(), self.ranks[from].queue.domain().clone());
        let (at, range, done) =
            (window.at(offset as u64), offset..offset + length, (Status::Success, vec![]));
        match self.random.u8(..8) {
            0 | 1 => {
                self.ranks[from].ledger[range].copy_from_slice(&bytes);
                self.post(from, Work::put(at, domain.register(bytes)?), done)
            }
            2 => {
                let beyond = window.at((LONGEST - length + 1) as u64);
                self.post(
                    from,
                    Work::put(beyond, domain.register(bytes)?),
                    (Status::RemoteBounds, vec![]),
                )
            }
            3 | 4 => {
                let expected = (Status::Success, self.ranks[from].ledger[range].to_vec());
                self.post(from, Work::get(at, domain.buffer(length)?), expected)
            }
            _ => {
                let tag = self.next_id;
                self.ranks[1 - from].unreceived.push((tag, bytes.clone()));
                let to = To::rank(1 - from as u32).tag(tag);
                self.post(from, Work::send(to, domain.register(bytes)?), done)
            }
        }
    }

    /// Posts a receive for each message that lacks one. Some are too short.
    fn receive(&mut self, rank: usize) -> Result<()> {
        while let Some((tag, mut bytes)) = self.ranks[rank].unreceived.pop() {
            let is_short = bytes.len() > 1 && self.random.u8(..5) == 0;
            bytes.truncate(if is_short { self.random.usize(1..bytes.len()) } else { LONGEST });
            let buffer = self.ranks[rank].queue.domain().buffer(bytes.len())?;
            let status = if is_short { Status::Truncated } else { Status::Success };
            let wanted = Match::rank(1 - rank as u32).tag(tag);
            self.post(rank, Work::receive(wanted, buffer), (status, bytes))?;
        }
        Ok(())
    }

    fn turn(&mut self) {
        self.relays.iter_mut().for_each(|relay| relay.run(self.random));
        for rank in &mut self.ranks {
            while let Some(completion) = rank.queue.poll() {
                let (status, bytes) =
                    self.pending.remove(&completion.id()).expect("it ended twice");
                if matches!(completion.status(), Status::PeerLost | Status::Unreachable) {
                    assert!(self.may_fail, "{completion:?} between living ranks");
                    self.failures += 1;
                    continue;
                }
                assert_eq!(completion.status(), status);
                if !bytes.is_empty() {
                    assert_same(&completion.into_buffer().unwrap(), &bytes, "a payload");
                }
            }
        }
    }

    fn drain(&mut self) -> Result<()> {
        (0..2).try_for_each(|rank| self.receive(rank))?;
        let start = Instant::now();
        while !self.pending.is_empty() {
            assert!(start.elapsed() < PATIENCE, "{} operations never end", self.pending.len());
            self.turn();
        }
        Ok(())
    }

    fn streamed_bytes(&self) -> Result<u64> {
        self.ranks.iter().map(|rank| Ok(rank.device.counters()?.bytes_streamed)).sum()
    }

    /// Works with no faults, until streams have had their chance to open.
    fn warm_up(&mut self, firewall: Firewall) -> Result<()> {
        let start = Instant::now();
        for step in 0.. {
            self.start_something(step % 2).and_then(|()| self.drain())?;
            if step > 20 && (firewall != Firewall::Open || self.streamed_bytes()? != 0) {
                break;
            }
            assert!(start.elapsed() < PATIENCE, "no stream opens");
        }
        Ok(())
    }

    fn work(&mut self, steps: usize, has_faults: bool) -> Result<()> {
        for _ in 0..steps {
            let rank = self.random.usize(..2);
            match self.random.u8(..if has_faults { 24 } else { 16 }) {
                0..8 => self.start_something(rank)?,
                8..12 => self.receive(rank)?,
                12..16 => (0..self.random.u8(..30)).for_each(|_| self.turn()),
                16 => self.relays[rank].loss = *self.random.choice(&[0.02, 0.2, 1.0]).unwrap(),
                17 | 18 => self.relays[rank].holds_streams = true,
                _ => (self.relays[rank].loss, self.relays[rank].holds_streams) = (0.0, false),
            }
            self.turn();
        }
        Ok(())
    }
}

fn recover(random: &mut Rng, firewall: Firewall) -> Result<()> {
    let mut simulation = Simulation::new(random, firewall, &UdpOptions::new())?;
    simulation.warm_up(firewall)?;
    simulation.work(STEPS, true)?;
    simulation.relays.iter_mut().for_each(|it| (it.loss, it.holds_streams) = (0.0, false));
    simulation.drain()?;
    assert_eq!(simulation.streamed_bytes()? != 0, firewall == Firewall::Open);
    Ok(())
}

#[test]
fn streamed_payloads_keep_their_order_and_outlast_loss_and_cuts() {
    for_each_seed(8, |random| recover(random, Firewall::Open));
}

#[test]
fn datagrams_carry_all_where_no_stream_opens() {
    for firewall in [Firewall::Refuses, Firewall::Drops, Firewall::Echoes] {
        for_each_seed(1, |random| recover(random, firewall));
    }
}

#[test]
fn a_stream_that_ends_fails_its_operations_and_spoils_none() {
    for doom in [Doom::Reset, Doom::BlackHole, Doom::Death] {
        let failures = Cell::new(0);
        for_each_seed(3, |random| {
            let timeout =
                Duration::from_millis(if doom == Doom::BlackHole { 300 } else { 300_000 });
            let options = UdpOptions::new().timeout(timeout);
            let mut simulation = Simulation::new(random, Firewall::Open, &options)?;
            simulation.warm_up(Firewall::Open)?;
            simulation.work(STEPS / 2, false)?;
            // What is streamed from here on stays in the relays.
            simulation.relays.iter_mut().for_each(|relay| relay.holds_streams = true);
            simulation.may_fail = true;
            simulation.work(STEPS / 2, false)?;
            match doom {
                Doom::Reset => simulation.relays.iter_mut().for_each(Relay::reset),
                Doom::BlackHole => {}
                Doom::Death => simulation.relays.clear(),
            }
            simulation.relays.iter_mut().for_each(|it| it.holds_streams = doom == Doom::BlackHole);
            simulation.work(STEPS / 4, false)?;
            simulation.drain()?;
            failures.set(failures.get() + simulation.failures);
            Ok(())
        });
        assert_ne!(failures.get(), 0, "{doom:?} has failed nothing");
    }
}
