//! One rank's NIC, as it tries its peers. Every wait has a limit, and every byte is verified.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ferrule::{
    Buffer, Completion, Match, Queue, QueueOptions, Rank, RemoteWindow, To, Window, WindowOptions,
    Work, raw,
};
use ferrule_soft::{Dialling, Loss, Name, OpenNic};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, IntoBytes};

use super::report::{Failure, Link, Speed, Way};

/// Enough to fill packets of any size, and too little for a TCP stream.
const FULL_BYTES: usize = 20 << 10;
/// The gets that start at once, and how long those hold up the next.
const CROWD: usize = 8;
const CROWD_TIME: Duration = Duration::from_millis(50);

const SHORT_BYTES: usize = 8;
const LONG_BYTES: usize = 1 << 20;
/// Each size goes to and fro for this long, and at least so often.
const TIMING: Duration = Duration::from_millis(100);
const LEAST_TRIPS: usize = 5;
/// A rank must not fall asleep while its partner verifies.
const SPIN: Duration = Duration::from_millis(10);
/// The immediate data of the last message of a size.
const LAST: u64 = 1;

/// What another rank needs to read this one's window.
#[derive(Deserialize, Serialize)]
pub struct Contact {
    name: Vec<u8>,
    key: u64,
}

impl Contact {
    fn name(&self) -> Option<Name> {
        Name::read_from_bytes(&self.name).ok()
    }

    pub fn addresses(&self) -> Vec<IpAddr> {
        self.name().map_or_else(Vec::new, |name| name.addresses())
    }
}

struct Peer {
    /// The NIC's number for it, if the two could meet.
    number: Option<Rank>,
    contact: Contact,
    obstacle: Option<String>,
    failure: Option<Failure>,
    speed: Option<Speed>,
}

pub struct Probe {
    queue: Queue,
    window: Window,
    nic: OpenNic,
    /// After this the NIC gives up a silent peer, and after twice this a stream.
    timeout: Duration,
    /// The id of the last operation.
    serial: u64,
    /// By host.
    peers: BTreeMap<usize, Peer>,
}

fn pattern(seed: u64, bytes: &mut [u8]) {
    fastrand::Rng::with_seed(seed).fill(bytes);
}

/// The start of the window that has `key`.
fn content(key: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    pattern(key, &mut bytes);
    bytes
}

impl Probe {
    pub fn open(hosts: usize, timeout: Duration) -> Result<Self> {
        let (nic, device) = raw::open_for_survey(hosts, timeout)?;
        let (domain, depth) = (device.domain(), (2 * hosts).next_power_of_two().max(64));
        let queue = domain.queue_with(QueueOptions::new().depth(depth).port(0).spin(SPIN))?;
        let window = domain.window_with(FULL_BYTES, WindowOptions::new().heap(true))?;
        window.write(0, &content(window.remote().key(), FULL_BYTES))?;
        Ok(Self { queue, window, nic, timeout, serial: 0, peers: BTreeMap::new() })
    }

    pub fn contact(&self) -> Contact {
        Contact { name: self.nic.name.as_bytes().into(), key: self.window.remote().key() }
    }

    /// Finds which of these hosts answer, and makes them find how long their packets may be.
    pub fn reach(&mut self, contacts: impl Iterator<Item = (usize, Contact)>) {
        for (host, contact) in contacts {
            let met = contact.name().context("it runs another version of Ferrule");
            let met = met.and_then(|name| Ok(self.nic.meet_quietly(&name)?));
            let failure = met.as_ref().err().map(|error| Failure::Unmet(error.to_string()));
            let (number, obstacle) = met.ok().unzip();
            let obstacle = obstacle.flatten().map(|it| it.to_string());
            self.peers.insert(host, Peer { number, contact, obstacle, failure, speed: None });
        }
        // All at once, so that the silent ones share one time-out.
        self.read_all(SHORT_BYTES, usize::MAX);
        self.read_all(FULL_BYTES, CROWD);
    }

    fn post(&mut self, work: Work<'_>) -> Result<u64, Failure> {
        self.serial += 1;
        self.queue.try_post(work.signal(self.serial)).map_err(|_| Failure::Stalled)?;
        Ok(self.serial)
    }

    fn buffer(&self, length: usize) -> Result<Buffer, Failure> {
        self.queue.domain().buffer(length).map_err(|error| Failure::Unmet(error.to_string()))
    }

    /// Gets `length` bytes from each peer that has not failed, starting `crowd` at a time.
    fn read_all(&mut self, length: usize, crowd: usize) {
        let sound = self.peers.iter().filter(|(_, peer)| peer.failure.is_none());
        let mut waiting: Vec<_> =
            sound.filter_map(|(&host, it)| Some((host, it.number?, it.contact.key))).collect();
        // So that no host is everyone's first.
        fastrand::shuffle(&mut waiting);
        let mut pending = HashMap::new();
        while !waiting.is_empty() {
            for (host, number, key) in waiting.split_off(waiting.len().saturating_sub(crowd)) {
                let from = RemoteWindow::new(number, key, FULL_BYTES as u64).at(0);
                match self.buffer(length).and_then(|into| self.post(Work::get(from, into))) {
                    Ok(id) => _ = pending.insert(id, (host, key)),
                    Err(failure) => self.fail(host, failure),
                }
            }
            let patience = if waiting.is_empty() { 3 * self.timeout } else { CROWD_TIME };
            while !pending.is_empty()
                && let Ok(completion) = self.queue.wait_timeout(patience)
            {
                let Some((host, key)) = pending.remove(&completion.id()) else { continue };
                match buffer_of(completion) {
                    Ok(bytes) if *bytes == content(key, length) => {}
                    outcome => self.fail(host, outcome.err().unwrap_or(Failure::WrongData)),
                }
            }
        }
        pending.into_values().for_each(|(host, _)| self.fail(host, Failure::Stalled));
    }

    /// Notes a failure, or else its cause if the NIC knows that.
    fn fail(&mut self, host: usize, failure: Failure) {
        let Some(peer) = self.peers.get_mut(&host) else { return };
        peer.failure = Some(match peer.number.and_then(|number| self.nic.path(number)?.loss) {
            Some(Loss::Silent) => Failure::Silent,
            Some(Loss::Closed) => Failure::Refused,
            Some(Loss::Blocked) => Failure::OnlyShortPackets,
            Some(Loss::Cut) => Failure::StreamCut,
            _ => failure,
        });
    }

    /// Times messages to `host` and back. Its rank calls this too, and just one of the two `leads`.
    pub fn measure(&mut self, host: usize, leads: bool) {
        let Some(&Peer { number: Some(peer), failure: None, .. }) = self.peers.get(&host) else {
            return;
        };
        let resent = |probe: &Self| {
            let counters = probe.queue.domain().device().counters().unwrap_or_default();
            // A timer's probe repeats a frame that may only be late.
            (
                counters.frames_resent.cast_signed() - counters.probes.cast_signed(),
                counters.datagrams_sent,
            )
        };
        let before = resent(self);
        let mut trip = |length| {
            if leads {
                self.lead(peer, length).map(Some)
            } else {
                self.echo(peer, length).map(|()| None)
            }
        };
        match trip(SHORT_BYTES).and_then(|short| Ok(short.zip(trip(LONG_BYTES)?))) {
            Err(failure) => self.fail(host, failure),
            Ok(trips) => {
                let after = resent(self);
                let speed = Speed {
                    latency_us: trips.map(|(short, _)| short.as_secs_f64() / 2.0 * 1e6),
                    gbyte_per_s: trips
                        .map(|(_, long)| 2e-9 * LONG_BYTES as f64 / long.as_secs_f64()),
                    frames_lost: (after.0 - before.0).max(0).cast_unsigned(),
                    datagrams: after.1 - before.1,
                };
                self.peers.entry(host).and_modify(|it| it.speed = Some(speed));
            }
        }
    }

    /// The completions of these operations, in their order.
    fn finish<const N: usize>(&mut self, ids: [u64; N]) -> Result<[Completion; N], Failure> {
        let mut found = [const { None }; N];
        while found.iter().any(Option::is_none) {
            let completion = self.queue.wait_timeout(3 * self.timeout).or(Err(Failure::Stalled))?;
            if let Some(at) = ids.iter().position(|&id| id == completion.id()) {
                completion.result().or(Err(Failure::Stalled))?;
                found[at] = Some(completion);
            }
        }
        Ok(found.map(|it| it.expect("the loop has found all")))
    }

    /// The median round trip.
    fn lead(&mut self, peer: Rank, length: usize) -> Result<Duration, Failure> {
        let (mut sent, mut echoed) = (self.buffer(length)?, self.buffer(length)?);
        let (start, mut trips, mut is_right) = (Instant::now(), Vec::new(), true);
        loop {
            let is_last = trips.len() + 1 >= LEAST_TRIPS && start.elapsed() >= TIMING;
            pattern(self.serial, &mut sent);
            let to = To::rank(peer).tag(length as u64).immediate(if is_last { LAST } else { 0 });
            let receive = self.post(Work::receive(Match::rank(peer).tag(length as u64), echoed))?;
            let left = Instant::now();
            let send = self.post(Work::send(to, sent))?;
            let [send, receive] = self.finish([send, receive])?;
            trips.push(left.elapsed());
            (sent, echoed) = (buffer_of(send)?, buffer_of(receive)?);
            // It goes on regardless, since the peer waits for the last.
            is_right &= *sent == *echoed;
            if is_last {
                trips.sort();
                return if is_right { Ok(trips[trips.len() / 2]) } else { Err(Failure::WrongData) };
            }
        }
    }

    fn echo(&mut self, peer: Rank, length: usize) -> Result<(), Failure> {
        let (mut buffer, tag) = (self.buffer(length)?, length as u64);
        loop {
            let receive = self.post(Work::receive(Match::rank(peer).tag(tag), buffer))?;
            let [receive] = self.finish([receive])?;
            let is_last = receive.message().is_ok_and(|message| message.immediate == LAST);
            let send = self.post(Work::send(To::rank(peer).tag(tag), buffer_of(receive)?))?;
            let [send] = self.finish([send])?;
            buffer = buffer_of(send)?;
            if is_last {
                return Ok(());
            }
        }
    }

    /// What it has found of each of `hosts` that it has tried.
    pub fn paths(&self, hosts: usize) -> Vec<Option<(Way, Option<Speed>)>> {
        let sound = self.peers.values().filter(|peer| peer.failure.is_none());
        let is_unsettled = |peer: &Peer| {
            let path = peer.number.and_then(|number| self.nic.path(number));
            path.is_some_and(|it| it.is_on_trial || it.stream == Some(Dialling::Unanswered))
        };
        let start = Instant::now();
        while start.elapsed() < self.timeout && sound.clone().any(is_unsettled) {
            thread::sleep(Duration::from_millis(10));
        }
        (0..hosts).map(|host| self.peers.get(&host).map(|it| (self.way(it), it.speed))).collect()
    }

    fn way(&self, peer: &Peer) -> Way {
        let link = peer.number.map(|number| match self.nic.path(number) {
            None => Link::Shm { single_copy: self.nic.reads_directly(number) },
            Some(path) => Link::Udp {
                offer: peer.contact.addresses().iter().position(|&it| it == path.address),
                packet_bytes: path.packet_bytes,
                narrow: path.is_narrow && !path.is_on_trial,
                tcp: path.stream.map(|it| it == Dialling::Open),
            },
        });
        Way { link, obstacle: peer.obstacle.clone(), failure: peer.failure.clone() }
    }
}

fn buffer_of(completion: Completion) -> Result<Buffer, Failure> {
    completion.result().ok().and(completion.into_buffer()).ok_or(Failure::Stalled)
}
