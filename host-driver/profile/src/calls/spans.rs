//! From steps to whole calls.

use ferrule_trace::{Act, FileError, MAX_ACTORS, Recording, Source, Step, Steps, Trace};
use rustc_hash::FxHashMap;

use super::kinds::{Kind, unit_bytes};
use super::waits::Waits;
use crate::Place;
use crate::spots::Spots;

/// Calls are worth combining up to this size, and with at most this much computing between them.
const SMALL_BYTES: u64 = 1024;
const BRIEF_NS: u64 = 5000;

/// One call of one rank, or several that were too short to be timed.
#[derive(Debug)]
#[non_exhaustive]
pub struct Span<'a> {
    /// Who made it.
    pub rank: u32,
    /// Its name.
    pub name: &'a str,
    /// Its line.
    pub place: &'a Place,
    /// Since 1970.
    pub start_ns: u64,
    /// The same.
    pub end_ns: u64,
    /// How many calls it is.
    pub count: u64,
    /// The size of each.
    pub bytes: u64,
    /// The ranks that it has waited for, and for how many nanoseconds.
    pub waits: &'a [(u32, u64)],
    /// A number for its name and place.
    pub(super) row: usize,
    pub(super) is_combinable: bool,
}

/// What lies between the calls.
#[derive(Default)]
pub struct Run {
    pub(super) length_ns: u64,
    pub(super) computing_ns: Vec<u64>,
    pub(super) longest_gaps_ns: Vec<u64>,
    /// The ranks of the job that have left no trace, and whether any trace ends early.
    pub(super) missing: Vec<usize>,
    pub(super) is_cut: bool,
}

/// A call that has not ended.
struct Open {
    /// Its trace and its thread.
    owner: (usize, u32),
    row: Option<usize>,
    start_ns: u64,
    waited_until: u64,
    waits: Vec<(u32, u64)>,
    received_bytes: u64,
}

#[derive(Default)]
struct Rank {
    has_steps: bool,
    open: Vec<Open>,
    computing_since: Option<u64>,
    computing_ns: u64,
    longest_gap_ns: u64,
    /// The driver's time since the last call, which belongs to those that were only counted.
    nameless_ns: u64,
    /// How often it has heard from others.
    news: u64,
}

/// A rank's last call in a row, with that rank's totals then.
#[derive(Clone, Copy, Default)]
struct Last {
    peer: u32,
    address: u64,
    stride: u64,
    computing_ns: u64,
    news: u64,
}

#[derive(Default)]
struct Pass {
    spots: Spots,
    /// Each spot's kind and unit, and the spots by trace and site.
    rows: Vec<(Kind, u64)>,
    sites: FxHashMap<(usize, usize), usize>,
    ranks: Vec<Rank>,
    lasts: FxHashMap<(u16, usize), Last>,
    waits: Waits,
    /// The first and the last moment at which a rank was in the program.
    bounds: Option<(u64, u64)>,
}

/// None if the run has made no call.
fn steps(recording: &Recording) -> Result<Option<Steps>, FileError> {
    for trace in recording.traces(Source::Nic) {
        if trace?.has_calls()? {
            let traces = recording.traces(Source::Nic).collect::<Result<_, _>>()?;
            return Ok(Some(Steps::new(traces, None)));
        }
    }
    Ok(None)
}

/// A moment that no span starts before, if there can be any.
pub(crate) fn first_step_ns(recording: &Recording) -> Result<Option<u64>, FileError> {
    let Some(mut steps) = steps(recording)? else { return Ok(None) };
    Ok(steps.next_step()?.map(|(_, step)| step.time_ns))
}

/// Gives each call of a run to `take` as it ends, apart from those that start and end the library.
pub fn spans(recording: &Recording, mut take: impl FnMut(&Span<'_>)) -> Result<Run, FileError> {
    let Some(mut steps) = steps(recording)? else { return Ok(Run::default()) };
    let (mut pass, mut ranks) = (Pass::default(), 0);
    pass.spots.skips_wrappers = true;
    while let Some((index, step)) = steps.next_step()? {
        let row = step.site().map(|site| pass.row(index, &steps.traces()[index], site));
        pass.add(index, &step, row, &mut take);
        if step.act == Act::Opened {
            ranks = step.length.min(MAX_ACTORS.into()).max(ranks);
        }
    }
    let is_missing = |&rank: &usize| pass.ranks.get(rank).is_none_or(|it| !it.has_steps);
    Ok(Run {
        missing: (0..pass.ranks.len().max(ranks as usize)).filter(is_missing).collect(),
        is_cut: steps.traces().iter().any(|trace| trace.warning().is_some()),
        length_ns: pass.bounds.map_or(0, |(first, last)| last.saturating_sub(first)),
        computing_ns: pass.ranks.iter().map(|rank| rank.computing_ns).collect(),
        longest_gaps_ns: pass.ranks.iter().map(|rank| rank.longest_gap_ns).collect(),
    })
}

impl Pass {
    fn row(&mut self, index: usize, trace: &Trace, site: usize) -> usize {
        *self.sites.entry((index, site)).or_insert_with(|| {
            let site = &trace.sites()[site];
            let row = self.spots.number(site, trace.modules()) as usize;
            self.rows.resize(
                self.rows.len().max(row + 1),
                (Kind::of(&site.region), unit_bytes(&site.region)),
            );
            row
        })
    }

    fn add(
        &mut self,
        trace: usize,
        step: &Step,
        row: Option<usize>,
        take: &mut impl FnMut(&Span<'_>),
    ) {
        if self.ranks.len() <= step.rank.into() {
            self.ranks.resize_with(usize::from(step.rank) + 1, Rank::default);
        }
        let (rank, now) = (&mut self.ranks[usize::from(step.rank)], step.time_ns);
        rank.has_steps = true;
        let opened = |start_ns| Open {
            owner: (trace, step.endpoint),
            row,
            start_ns,
            waited_until: start_ns,
            waits: Vec::new(),
            received_bytes: 0,
        };
        match step.act {
            Act::Entered => {
                if let Some(since) = rank.computing_since.take() {
                    let gap = now.saturating_sub(since);
                    rank.computing_ns = rank.computing_ns.saturating_add(gap);
                    rank.longest_gap_ns = rank.longest_gap_ns.max(gap);
                    self.bounds = Some((self.bounds.map_or(since, |it| it.0.min(since)), now));
                }
                rank.open.push(opened(now));
            }
            Act::Repeated => {
                let call = opened(now.saturating_sub(rank.nameless_ns));
                self.end(&Step { length: 1, ..*step }, &call, step.length, take);
            }
            Act::Left => {
                let place = rank.open.iter().rposition(|it| it.owner == (trace, step.endpoint));
                let Some(call) = place.map(|place| rank.open.remove(place)) else { return };
                let time = now.saturating_sub(call.start_ns).saturating_add(rank.nameless_ns);
                rank.nameless_ns = if call.row.is_none() { time } else { 0 };
                rank.computing_since = rank.open.is_empty().then_some(now);
                self.end(step, &call, 1, take);
            }
            _ => {
                let Some(need) = self.waits.add(trace, step) else { return };
                rank.news += u64::from(need.is_news);
                let Some(call) = rank.open.last_mut() else { return };
                call.received_bytes = call.received_bytes.saturating_add(need.received_bytes);
                if let Some(stamp) = need.stamp {
                    let time = (call.waited_until, now);
                    call.waited_until =
                        self.waits.blame(step.rank.into(), time, stamp, &mut call.waits);
                }
            }
        }
    }

    fn end(&mut self, step: &Step, call: &Open, count: u64, take: &mut impl FnMut(&Span<'_>)) {
        let Some(row) = call.row.filter(|&row| self.rows[row].0 != Kind::Edge) else { return };
        let ((kind, unit), spot) = (self.rows[row], &self.spots.spots[row]);
        let (Rank { computing_ns, news, .. }, bytes) =
            (&self.ranks[usize::from(step.rank)], step.length.saturating_mul(unit));
        let last = self.lasts.entry((step.rank, row)).or_default();
        let stride = step.offset.wrapping_sub(last.address);
        // Then it does not depend on the answer to the one before, as far as a trace can tell.
        let is_independent =
            (stride != 0 && stride == last.stride) || (kind == Kind::Send && *news == last.news);
        let is_combinable = is_independent
            && !matches!(kind, Kind::Other | Kind::Signal | Kind::Receive)
            && (1..=SMALL_BYTES).contains(&bytes)
            && step.peer == last.peer
            && computing_ns - last.computing_ns <= BRIEF_NS;
        *last = Last {
            peer: step.peer,
            address: step.offset,
            stride,
            computing_ns: *computing_ns,
            news: *news,
        };
        take(&Span {
            rank: step.rank.into(),
            name: spot.region.as_deref().unwrap_or_default(),
            place: &spot.place,
            start_ns: call.start_ns,
            end_ns: step.time_ns.max(call.start_ns),
            count,
            bytes: if kind == Kind::Receive { call.received_bytes } else { bytes },
            waits: &call.waits,
            row,
            is_combinable,
        });
    }
}
