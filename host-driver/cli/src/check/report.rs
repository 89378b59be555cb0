//! What each rank tells the first, and the whole that this makes.

use std::net::IpAddr;

use ferrule::Rank;
use serde::{Deserialize, Serialize};

use super::host::Facts;

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub enum Failure {
    Silent,
    Refused,
    OnlyShortPackets,
    StreamCut,
    Stalled,
    WrongData,
    /// It was never tried, for this reason.
    Unmet(String),
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
pub enum Link {
    Shm {
        single_copy: bool,
    },
    /// The address is a place among those on offer, so that the ways to most hosts are equal.
    Udp {
        offer: Option<usize>,
        packet_bytes: u32,
        narrow: bool,
        tcp: Option<bool>,
    },
}

/// From one rank to a host.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Way {
    pub link: Option<Link>,
    /// Why two ranks of a host share no memory.
    pub obstacle: Option<String>,
    pub failure: Option<Failure>,
}

/// Only the rank that led has the times.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Speed {
    pub latency_us: Option<f64>,
    pub gbyte_per_s: Option<f64>,
    pub frames_lost: u64,
    pub datagrams: u64,
}

/// One rank's findings. A launcher keeps them for every host, so they do not grow with sound hosts.
#[derive(Deserialize, Serialize)]
pub struct Account {
    facts: Facts,
    offered: Vec<IpAddr>,
    failure: Option<String>,
    /// By host, in runs of equal ones.
    ways: Vec<(usize, Option<Way>)>,
    speeds: Vec<(usize, Speed)>,
}

impl Account {
    pub fn new(
        facts: Facts,
        offered: Vec<IpAddr>,
        failure: Option<String>,
        paths: Vec<Option<(Way, Option<Speed>)>>,
    ) -> Self {
        let speed =
            |(host, path): (usize, &Option<(_, Option<Speed>)>)| Some((host, path.as_ref()?.1?));
        let speeds = paths.iter().enumerate().filter_map(speed).collect();
        let ways: Vec<_> = paths.into_iter().map(|path| Some(path?.0)).collect();
        let ways = ways.chunk_by(PartialEq::eq).map(|run| (run.len(), run[0].clone())).collect();
        Self { facts, offered, failure, ways, speeds }
    }

    fn ways(&self) -> impl Iterator<Item = (usize, &Way)> {
        let ways = self.ways.iter().flat_map(|(hosts, way)| std::iter::repeat_n(way, *hosts));
        ways.enumerate().filter_map(|(host, way)| Some((host, way.as_ref()?)))
    }

    fn speed(&self, host: usize) -> Option<Speed> {
        self.speeds.iter().find(|it| it.0 == host).map(|it| it.1)
    }
}

#[derive(Default, Serialize)]
pub struct Host {
    #[serde(flatten)]
    pub facts: Facts,
    pub ranks: usize,
    /// Why a rank of its has no NIC.
    #[serde(skip)]
    pub failure: Option<String>,
}

/// From one host to another, or between two ranks of one.
#[derive(Clone, Default, Serialize)]
pub struct Path {
    pub from: usize,
    pub to: usize,
    pub works: bool,
    pub link: Option<&'static str>,
    pub address: Option<IpAddr>,
    pub packet_bytes: Option<u32>,
    pub narrow: bool,
    pub tcp: Option<bool>,
    pub single_copy: Option<bool>,
    pub latency_us: Option<f64>,
    pub gbyte_per_s: Option<f64>,
    /// Frames sent again for each datagram, if enough were for that to be no accident.
    #[serde(skip)]
    pub loss: f64,
    #[serde(skip)]
    pub obstacle: Option<String>,
    #[serde(skip)]
    pub failure: Option<Failure>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Jobs will fail.
    Failure,
    /// They will be slower than they could be, or large ones will fail.
    Warning,
}

#[derive(Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub problem: String,
    pub cure: String,
    /// Where: each from one host to another, or twice the same host.
    pub places: Vec<(usize, usize)>,
}

impl Finding {
    pub fn is_failure(&self) -> bool {
        self.severity == Severity::Failure
    }
}

#[derive(Default, Serialize)]
pub struct Report {
    version: u32,
    pub passed: bool,
    pub hosts: Vec<Host>,
    pub paths: Vec<Path>,
    pub findings: Vec<Finding>,
}

impl Report {
    /// From each host's `ranks`, and in that order the accounts of the first two of those.
    pub fn new(ranks: &[Vec<Rank>], mut accounts: impl Iterator<Item = Account>) -> Self {
        let all: Vec<Vec<_>> =
            ranks.iter().map(|it| accounts.by_ref().take(it.len().min(2)).collect()).collect();
        let mut report = Self { version: FORMAT_VERSION, ..Self::default() };
        for (from, accounts) in all.iter().enumerate() {
            let failure = accounts.iter().find_map(|it| it.failure.clone());
            let (facts, ranks) = (accounts[0].facts.clone(), ranks[from].len());
            report.hosts.push(Host { facts, ranks, failure });
            for (to, way) in accounts[0].ways() {
                let other = &all[to][usize::from(to == from)];
                let mut path = Path::new((from, to), way, &other.offered);
                path.note_speeds(accounts[0].speed(to), other.speed(from));
                if let Some((_, back)) = (to == from).then(|| other.ways().next()).flatten() {
                    path.note_way_back(back);
                }
                report.paths.push(path);
            }
        }
        report
    }
}

impl Path {
    fn new((from, to): (usize, usize), way: &Way, offered: &[IpAddr]) -> Self {
        let (obstacle, failure) = (way.obstacle.clone(), way.failure.clone());
        let path =
            Self { from, to, works: failure.is_none(), obstacle, failure, ..Self::default() };
        match way.link {
            None => path,
            Some(Link::Shm { single_copy }) => {
                Self { link: Some("shm"), single_copy: Some(single_copy), ..path }
            }
            Some(Link::Udp { offer, packet_bytes, narrow, tcp }) => Self {
                link: Some("udp"),
                address: offer.and_then(|at| offered.get(at).copied()),
                packet_bytes: path.works.then_some(packet_bytes),
                narrow,
                tcp,
                ..path
            },
        }
    }

    fn note_speeds(&mut self, own: Option<Speed>, other: Option<Speed>) {
        const ACCIDENTS: u64 = 10;
        let led = own.into_iter().chain(other).find(|it| it.latency_us.is_some());
        self.latency_us = led.and_then(|it| it.latency_us);
        self.gbyte_per_s = led.and_then(|it| it.gbyte_per_s);
        let lossy = own.filter(|it| it.frames_lost > ACCIDENTS);
        self.loss = lossy.map_or(0.0, |it| it.frames_lost as f64 / it.datagrams as f64);
    }

    /// Within a host, one path stands for both directions.
    fn note_way_back(&mut self, back: &Way) {
        if back.link == Some(Link::Shm { single_copy: false }) {
            self.single_copy = Some(false);
        }
        self.obstacle = self.obstacle.take().or(back.obstacle.clone());
        self.failure = self.failure.take().or(back.failure.clone());
        self.works = self.failure.is_none();
    }
}
