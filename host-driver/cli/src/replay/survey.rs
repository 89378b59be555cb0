//! What a replay must know before it starts. Memory grows with ranks, endpoints, windows and awaited
//! words, and never with steps.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ferrule::model::Config;
use ferrule_abi::message::{ANY_SOURCE, EAGER_BYTES, PORTS, PortLayout};
use ferrule_abi::{Flags, Opcode, Policy, Status};
use ferrule_profile::trace::{Act, Header, MAX_ACTORS, Recording, Source, Step, Steps, Trace};
use rustc_hash::{FxHashMap, FxHashSet};

use super::notes::{Notes, UNMATCHED};
use super::windows::{Access, Window};
use crate::progress;

const RECORD_AGAIN: &str = "record the job again with `ferrule profile --keep DIR`";
/// The ranks that a message names.
const NAMED_RANKS: usize = 8;

/// The index of a trace, and an endpoint's number in it.
pub type EndpointId = (usize, u32);

#[derive(Default)]
pub struct Rank {
    /// The indices of its traces.
    pub traces: Vec<usize>,
    /// The ports that it needs, and the bytes that are sent to each.
    pub ports: BTreeMap<u8, u64>,
    pub windows: BTreeMap<u64, Window>,
    /// The most receives that it has posted at once, and the most elements of one operation.
    pub receives: usize,
    pub elements: usize,
    /// The end of its first call or wait, and the start of its last.
    times: Option<(u64, u64)>,
    process: Option<u64>,
    pub has_calls: bool,
    /// Its endpoints on NICs of no job.
    aliases: u32,
}

pub struct Job {
    pub paths: Vec<PathBuf>,
    pub ranks: Vec<Rank>,
    pub notes: Notes,
    /// The port that each endpoint has in a replay.
    pub ports: FxHashMap<EndpointId, Option<u8>>,
    /// The rank and that port, for the endpoints of NICs of no job.
    aliases: FxHashMap<u32, (u32, u8)>,
    /// What endpoints have later found their strangers to be called.
    pub met: FxHashMap<(EndpointId, u32), u32>,
    /// The rank of each window whose words other ranks wait for.
    owners: FxHashMap<u64, u32>,
    /// The bytes of the longest operation.
    pub longest: u64,
    pub steps: u64,
    /// Receives from any rank, and waits whose outcome depended on the order of writes.
    pub wildcards: u64,
    pub races: u64,
}

/// What the first pass gathers by the names that traces use.
#[derive(Default)]
struct Findings {
    ranks: u64,
    windows: FxHashMap<(u32, u64), Window>,
    sent: FxHashMap<(u32, u16), u64>,
    policies: FxHashMap<u64, Policy>,
    remote_words: FxHashSet<(u64, u64)>,
    /// The ranks of each trace that ends early, and why it does.
    cut: Vec<(Vec<u32>, String)>,
}

impl Job {
    pub fn survey(path: &Path) -> Result<Self> {
        let recording = Recording::open(path)?;
        let traces: Vec<_> = recording.traces(Source::Nic).collect::<Result<_, _>>()?;
        ensure!(
            !traces.is_empty(),
            "it has only threads' accesses; record an MPI, OpenSHMEM or Ferrule job"
        );
        if let Some(old) = traces.iter().find(|trace| trace.version() == 1) {
            let path = old.path().display();
            bail!(
                "{path} has format 1, which lacks receives, waits and computing time; {RECORD_AGAIN}"
            );
        }
        let paths: Vec<PathBuf> = traces.iter().map(|trace| trace.path().into()).collect();
        let sizes = paths.iter().map(|path| path.metadata().map_or(0, |it| it.len()));
        let (ranks, ports, aliases, met, owners) = Default::default();
        let (notes, [longest, steps, wildcards, races]) = (Notes::new(sizes)?, [0; 4]);
        let mut job = Self {
            paths,
            ranks,
            notes,
            ports,
            aliases,
            met,
            owners,
            longest,
            steps,
            wildcards,
            races,
        };
        let (mut findings, progress) =
            (Findings::default(), progress::bar("reading", recording.bytes()));
        for (index, mut trace) in traces.into_iter().enumerate() {
            let before = progress.position();
            job.read(index, &mut trace, &mut findings, |offset| {
                progress.set_position(before + offset)
            })?;
        }
        job.check(&findings, recording.warnings())?;
        job.resolve(findings)?;
        if job.races != 0 {
            job.count_writes(Steps::new(
                recording.traces(Source::Nic).collect::<Result<_, _>>()?,
                None,
            ))?;
        }
        job.notes.flush()?;
        Ok(job)
    }

    /// The rank that traces call `peer`, and the port of that endpoint if it has an alias.
    pub fn find(&self, peer: u32) -> Option<(u32, Option<u8>)> {
        match peer {
            ..MAX_ACTORS => ((peer as usize) < self.ranks.len()).then_some((peer, None)),
            _ => self.aliases.get(&peer).map(|&(rank, port)| (rank, Some(port))),
        }
    }

    /// The rank whose word a step has seen, and that word's id.
    pub fn word(&self, step: &Step) -> Option<(u32, u16)> {
        let rank = if step.peer == 0 { step.rank.into() } else { *self.owners.get(&step.key)? };
        Some((rank, self.ranks[rank as usize].windows.get(&step.key)?.id_of_word(step.offset)?))
    }

    /// From the first rank's start to the last one's end.
    pub fn recorded_ns(&self) -> u64 {
        let times = self.ranks.iter().filter_map(|rank| rank.times);
        let (first, last) = (times.clone().map(|it| it.0).min(), times.map(|it| it.1).max());
        last.zip(first).map_or(0, |(last, first)| last.saturating_sub(first))
    }

    fn read(
        &mut self,
        index: usize,
        trace: &mut Trace,
        findings: &mut Findings,
        progress: impl Fn(u64),
    ) -> Result<()> {
        // By endpoint and ticket: where each posted receive is, and whether it is from any rank.
        let mut receives = FxHashMap::<(u32, u64), (u64, bool)>::default();
        let (mut access, mut own_ranks) = (Access::default(), Vec::new());
        while let Some(step) = trace.next_step()? {
            self.steps += 1;
            if self.steps.is_multiple_of(1 << 14) {
                progress(trace.offset());
            }
            if self.ranks.len() <= step.rank.into() {
                self.ranks.resize_with(usize::from(step.rank) + 1, Rank::default);
            }
            let (rank, header) =
                (&mut self.ranks[usize::from(step.rank)], Header::from(step.detail));
            if rank.traces.last() != Some(&index) {
                rank.traces.push(index);
                own_ranks.push(step.rank.into());
            }
            let (now, endpoint) = (step.time_ns, (index, step.endpoint));
            match step.act {
                Act::Opened => self.open(index, &step, findings)?,
                Act::Met => _ = self.met.insert((endpoint, step.key as u32), step.peer),
                Act::Cached => findings
                    .policies
                    .extend(Policy::decode(step.detail as u8).map(|it| (step.key, it))),
                Act::Entered => {
                    rank.has_calls |= step.site().is_some();
                    rank.times = rank.times.map(|(first, last)| (first, last.max(now)));
                }
                Act::Left => {
                    rank.times = Some(rank.times.map_or((now, now), |it| (it.0.min(now), it.1)))
                }
                Act::Posted if access.read(&step, trace)? => {
                    let window = findings.windows.entry((step.peer, step.key)).or_default();
                    access.ranges().for_each(|range| window.add(range));
                    if header.flags & Flags::NOTIFY.bits() != 0 {
                        window.own_ids = window.own_ids.max(u32::from(header.notification) + 1);
                    }
                    rank.elements = rank.elements.max(access.offsets.len());
                    self.longest = self.longest.max(step.length);
                }
                Act::Posted | Act::Found if header.opcode >= Opcode::Send as u8 => {
                    let port = self.ports.get(&endpoint).copied().flatten();
                    port.into_iter().for_each(|port| _ = rank.ports.entry(port).or_default());
                    if header.opcode == Opcode::Send as u8 {
                        let kept = if step.length > EAGER_BYTES { 0 } else { step.length };
                        let sent =
                            findings.sent.entry((step.peer, header.notification)).or_default();
                        *sent = sent.saturating_add(kept + PortLayout::RECORD_BYTES);
                        self.longest = self.longest.max(step.length);
                    } else if header.opcode == Opcode::Receive as u8
                        && step.act == Act::Posted
                        && header.is_heard
                    {
                        receives.insert(
                            (step.endpoint, step.ticket),
                            (trace.offset(), step.peer == ANY_SOURCE),
                        );
                        rank.receives = rank.receives.max(receives.len());
                    }
                }
                Act::Completed => match receives.remove(&(step.endpoint, step.ticket)) {
                    Some((offset, _)) if !has_message(&step) => {
                        self.notes.set((index, offset), UNMATCHED)?
                    }
                    Some((offset, true)) => {
                        self.wildcards += 1;
                        self.notes.set((index, offset), step.peer.wrapping_add(1))?;
                    }
                    _ => {}
                },
                Act::Notified => {
                    let window = rank.windows.entry(step.key).or_default();
                    window.own_ids = window.own_ids.max(u32::from(step.detail as u16) + 1);
                    window.is_notified = true;
                }
                Act::Saw => {
                    self.races += u64::from(step.detail == 0);
                    match step.peer {
                        0 => rank
                            .windows
                            .entry(step.key)
                            .or_default()
                            .watch(step.offset, step.length),
                        _ => _ = findings.remote_words.insert((step.key, step.offset)),
                    }
                }
                _ => {}
            }
        }
        for (offset, _) in receives.into_values().filter(|&(_, is_from_any)| is_from_any) {
            self.notes.set((index, offset), UNMATCHED)?;
        }
        findings.cut.extend(trace.warning().map(|why| (own_ranks, why)));
        progress(trace.offset());
        Ok(())
    }

    fn open(&mut self, index: usize, step: &Step, findings: &mut Findings) -> Result<()> {
        let rank = &mut self.ranks[usize::from(step.rank)];
        ensure!(
            *rank.process.get_or_insert(step.offset) == step.offset,
            "two processes have recorded as rank {}; keep each job in a folder of its own",
            step.rank
        );
        findings.ranks = findings.ranks.max(step.length);
        let mut port = step.detail.checked_sub(1).map(|port| (port % PORTS as u64) as u8);
        if step.peer != 0 {
            // All of a rank's NICs become one, where these take the upper ports.
            let own = (PORTS as u32 - 1 - rank.aliases % (PORTS as u32 / 2)) as u8;
            (port, rank.aliases) = (Some(own), rank.aliases + 1);
            self.aliases.insert(step.peer, (step.rank.into(), own));
        }
        self.ports.insert((index, step.endpoint), port);
        Ok(())
    }

    fn check(&self, findings: &Findings, left_out: &[String]) -> Result<()> {
        let mut cut: Vec<_> = findings.cut.iter().flat_map(|it| it.0.clone()).collect();
        cut.sort_unstable();
        cut.dedup();
        if let Some((_, why)) = findings.cut.iter().find(|it| !it.0.is_empty()) {
            bail!(
                "the trace of {} ends early, and a replay needs every rank whole: {why}",
                named(&cut)
            );
        }
        let damage = findings.cut.iter().map(|it| &it.1).chain(left_out).next();
        ensure!(
            damage.is_some() || !self.ports.is_empty(),
            "no rank has used a software NIC or a card; ranks on the model have no computing time, \
             and an MPI program needs `ferrule mpirun`"
        );
        let (ranks, most) = (findings.ranks.max(self.ranks.len() as u64), Config::MAX_RANKS);
        ensure!(ranks <= most.into(), "it has {ranks} ranks, and the model holds {most}");
        let is_missing =
            |&rank: &u32| self.ranks.get(rank as usize).is_none_or(|it| it.process.is_none());
        let missing: Vec<_> = (0..ranks as u32).filter(is_missing).collect();
        ensure!(
            missing.is_empty(),
            "the trace of {} of {ranks} is missing; {}",
            named(&missing),
            damage.map_or(
                "give the folder with every rank's, which across hosts must be shared",
                |it| it
            )
        );
        if let Some(why) = damage {
            bail!("{why}; {RECORD_AGAIN}");
        }
        let untimed = self.ranks.iter().position(|rank| rank.aliases != 0 && !rank.has_calls);
        untimed.map_or(Ok(()), |rank| {
            bail!(
                "the trace of rank {rank}'s calls is missing, so its waits look like computing; \
                 only MPI programs on the provider have one, under `ferrule mpirun`"
            )
        })
    }

    fn resolve(&mut self, findings: Findings) -> Result<()> {
        let unknown = || format!("an operation's target has left no trace; {RECORD_AGAIN}");
        for ((peer, port), bytes) in findings.sent {
            let (rank, own) = self.find(peer).with_context(unknown)?;
            let port = own.unwrap_or((port % PORTS as u16) as u8);
            let all = self.ranks[rank as usize].ports.entry(port).or_default();
            *all = all.saturating_add(bytes);
        }
        for ((peer, key), found) in findings.windows {
            let rank = self.find(peer).with_context(unknown)?.0;
            let window = self.ranks[rank as usize].windows.entry(key).or_default();
            window.merge(found);
            window.policy = findings.policies.get(&key).copied().unwrap_or_default();
            self.owners.insert(key, rank);
        }
        for (key, offset) in findings.remote_words {
            let owner = self.owners.get(&key).map(|&rank| &mut self.ranks[rank as usize]);
            owner.into_iter().for_each(|it| it.windows.entry(key).or_default().watch(offset, 8));
        }
        Ok(())
    }

    /// Notes for each wait for a value how many writes its word had had by then.
    fn count_writes(&mut self, mut steps: Steps) -> Result<()> {
        let (mut writes, mut access) = (FxHashMap::<_, u32>::default(), Access::default());
        let progress = progress::bar("ordering", self.steps);
        for count in 0_u64.. {
            let Some((index, step)) = steps.next_step()? else { break };
            if count.is_multiple_of(1 << 14) {
                progress.set_position(count);
            }
            let trace = &mut steps.traces()[index];
            if step.act == Act::Posted
                && access.read(&step, trace)?
                && let Some((rank, _)) = self.find(step.peer)
            {
                let window = self.ranks[rank as usize].windows.get(&step.key);
                for id in window.into_iter().flat_map(|it| it.ids_written(&access)) {
                    let count = writes.entry((rank, step.key, id)).or_default();
                    *count = count.wrapping_add(1);
                }
            } else if step.act == Act::Saw
                && step.detail == 0
                && let Some((rank, id)) = self.word(&step)
            {
                let count = writes.get(&(rank, step.key, id)).copied().unwrap_or(0);
                self.notes.set((index, trace.offset()), count)?;
            }
        }
        Ok(())
    }
}

/// Whether the end of a receive has brought one.
pub fn has_message(step: &Step) -> bool {
    [Status::Success, Status::Truncated].iter().any(|&status| step.detail == status as u64)
}

/// "rank 3", or "ranks 1, 2 and 14 more".
pub fn named(ranks: &[u32]) -> String {
    let first: Vec<_> = ranks.iter().take(NAMED_RANKS).map(u32::to_string).collect();
    match ranks.len() {
        1 => format!("rank {}", first[0]),
        ..=NAMED_RANKS => format!("ranks {}", first.join(", ")),
        all => format!("ranks {} and {} more", first.join(", "), all - NAMED_RANKS),
    }
}
