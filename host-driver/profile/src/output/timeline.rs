//! What each thread and rank does when, in the JSON trace format that Perfetto opens.

use std::collections::BTreeMap;
use std::io::{self, Write};

use ferrule_trace::{Event, Kind, Recording, Source, Trace};
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};

use crate::calls::{first_step_ns, spans};
use crate::spots::{Spot, Spots};

const MOST_SLICES: usize = 1_000_000;
/// Threads' events are drawn in about this many steps, each of at least that many events.
const STEPS: u64 = 20_000;
const LEAST_STEP: u64 = 256;
/// A rank's operations from one line make one slice while they are this close.
const CLOSE_NS: u64 = 50_000;

/// Writes the timeline of a run, and returns a warning if it had to leave the end out.
pub fn write_timeline(recording: &Recording, out: impl Write) -> io::Result<Option<String>> {
    let first = recording.operations().and_then(|mut merged| merged.next_event());
    let first_ns = first.map_err(io::Error::other)?.map_or(u64::MAX, |(_, it)| it.time_ns);
    let start_ns = first_step_ns(recording).map_err(io::Error::other)?;
    let start_ns = start_ns.map_or(first_ns, |it| it.min(first_ns));
    let (spots, numbers, tracks) = Default::default();
    let mut timeline = Timeline { out, spots, numbers, tracks, slices: 0, start_ns };
    timeline.out.write_all(b"{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n")?;
    timeline.spots.skips_wrappers = true;
    timeline.calls(recording)?;
    timeline.ranks(recording)?;
    timeline.spots.skips_wrappers = false;
    // An event takes about four bytes.
    let step = (recording.bytes() / 4 / STEPS).max(LEAST_STEP);
    for (process, trace) in (FIRST_THREADED..).zip(recording.traces(Source::Threads)) {
        timeline.threads(process, trace.map_err(io::Error::other)?, step)?;
    }
    timeline.out.write_all(b"\n]}\n")?;
    timeline.out.flush()?;
    let left_out = timeline.slices.checked_sub(MOST_SLICES + 1);
    Ok(left_out.map(|_| format!("the timeline stops at {MOST_SLICES} slices; use a smaller input")))
}

/// The timeline's processes.
const CALLS: u32 = 1;
const OPERATIONS: u32 = 2;
const FIRST_THREADED: u32 = 3;

/// A process and a thread of the timeline.
type Track = (u32, u32);

#[derive(Clone, Copy, Default)]
struct Slice {
    /// The spot that leads a vote of its events, and by how much.
    spot: u32,
    lead: u64,
    start_ns: u64,
    end_ns: u64,
    events: u64,
    bytes: u64,
}

impl Slice {
    fn of(event: &Event, spot: u32, time_ns: u64) -> Self {
        Self {
            spot,
            lead: 1,
            start_ns: time_ns,
            end_ns: time_ns + 1,
            events: 1,
            bytes: event.length,
        }
    }

    fn extend(&mut self, later: Self) {
        let lead = self.lead;
        self.lead =
            if self.spot == later.spot { lead + later.lead } else { lead.abs_diff(later.lead) };
        self.spot = if later.lead > lead { later.spot } else { self.spot };
        self.end_ns = self.end_ns.max(later.end_ns);
        self.events += later.events;
        self.bytes = self.bytes.saturating_add(later.bytes);
    }
}

struct Timeline<W> {
    out: W,
    spots: Spots,
    /// Spots, by trace and site.
    numbers: FxHashMap<(Track, u32), u32>,
    tracks: FxHashSet<Track>,
    slices: usize,
    /// What the ranks' times count from.
    start_ns: u64,
}

impl<W: Write> Timeline<W> {
    fn spot(&mut self, key: Track, trace: &Trace, event: &Event) -> u32 {
        let number = || self.spots.number(&trace.sites()[event.site as usize], trace.modules());
        *self.numbers.entry((key, event.site)).or_insert_with(number)
    }

    fn calls(&mut self, recording: &Recording) -> io::Result<()> {
        let mut written = Ok(());
        let run = spans(recording, |span| {
            if written.is_ok() {
                let waits = BTreeMap::from_iter(span.waits.iter().copied());
                let details = json!({"at": span.place.to_string(), "calls": span.count, "bytes": span.bytes, "ns waited, by rank": waits});
                let times = [span.start_ns, span.end_ns]
                    .map(|time_ns| time_ns.saturating_sub(self.start_ns));
                written = self.write((CALLS, span.rank), span.name, times, &details);
            }
        });
        run.map_err(io::Error::other).and(written)
    }

    fn ranks(&mut self, recording: &Recording) -> io::Result<()> {
        let mut merged = recording.operations().map_err(io::Error::other)?;
        let mut open = BTreeMap::<u32, Slice>::new();
        while let Some((index, event)) = merged.next_event().map_err(io::Error::other)? {
            let spot = self.spot((OPERATIONS, index as u32), &merged.traces()[index], &event);
            let time_ns = event.time_ns.saturating_sub(self.start_ns);
            let new = Slice::of(&event, spot, time_ns.min(u64::MAX - CLOSE_NS - 1));
            match open.get_mut(&event.actor) {
                Some(old) if old.spot == spot && time_ns < old.end_ns + CLOSE_NS => old.extend(new),
                _ => self.draw((OPERATIONS, event.actor), open.insert(event.actor, new))?,
            }
        }
        open.into_iter().try_for_each(|(rank, slice)| self.draw((OPERATIONS, rank), Some(slice)))
    }

    /// Recording distorts the threads' times, so each event takes a nanosecond. A slice lasts while
    /// its thread has events in every step, stays in one function and meets no others.
    fn threads(&mut self, process: u32, mut trace: Trace, step: u64) -> io::Result<()> {
        let (mut open, mut is_over) = (BTreeMap::<u32, Slice>::new(), false);
        let mut now = 0;
        while !is_over {
            let (mut latest, mut have_met) = (BTreeMap::<u32, Slice>::new(), false);
            for _ in 0..step {
                let Some(event) = trace.next_event().map_err(io::Error::other)? else {
                    is_over = true;
                    break;
                };
                have_met |= matches!(event.kind, Kind::Meeting | Kind::Phase | Kind::Resume);
                if matches!(event.kind, Kind::Load | Kind::Store | Kind::Update) {
                    let new = Slice::of(&event, self.spot((process, 0), &trace, &event), now);
                    latest.entry(event.actor).and_modify(|old| old.extend(new)).or_insert(new);
                    now += 1;
                }
            }
            for (thread, mut old) in std::mem::take(&mut open) {
                match latest.get_mut(&thread) {
                    Some(new) if !have_met && self.function(new) == self.function(&old) => {
                        old.extend(*new);
                        *new = old;
                    }
                    _ => self.draw((process, thread), Some(old))?,
                }
            }
            open = latest;
        }
        open.into_iter().try_for_each(|(thread, slice)| self.draw((process, thread), Some(slice)))
    }

    fn function(&self, slice: &Slice) -> [&Option<String>; 2] {
        let Spot { region, place } = &self.spots.spots[slice.spot as usize];
        [region, &place.function]
    }

    fn draw(&mut self, track: Track, slice: Option<Slice>) -> io::Result<()> {
        let Some(Slice { spot, start_ns, end_ns, events, bytes, .. }) = slice else {
            return Ok(());
        };
        let Spot { region, place } = &self.spots.spots[spot as usize];
        let name = region.clone().unwrap_or_else(|| place.to_string());
        let details =
            json!({"events": events, "bytes": bytes, "file": place.file, "line": place.line});
        self.write(track, &name, [start_ns, end_ns], &details)
    }

    fn write(
        &mut self,
        (pid, tid): Track,
        name: &str,
        [start_ns, end_ns]: [u64; 2],
        args: &Value,
    ) -> io::Result<()> {
        self.slices += 1;
        if self.slices > MOST_SLICES {
            return Ok(());
        }
        self.out.write_all(if self.slices == 1 { b"" } else { b",\n" })?;
        if self.tracks.insert((pid, tid)) {
            let (process, actor) = match pid {
                CALLS => ("MPI and OpenSHMEM calls", "rank"),
                OPERATIONS => ("NIC operations", "rank"),
                _ => ("Threads, at one access a nanosecond", "thread"),
            };
            for (what, name) in
                [("process_name", process), ("thread_name", &format!("{actor} {tid}"))]
            {
                let label = json!({"ph": "M", "name": what, "pid": pid, "tid": row(pid, tid), "args": {"name": name}});
                writeln!(self.out, "{label},")?;
            }
        }
        let [ts, dur] = [start_ns, end_ns.saturating_sub(start_ns)].map(|ns| ns as f64 / 1000.0);
        let slice = json!({"ph": "X", "name": name, "pid": pid, "tid": row(pid, tid), "ts": ts, "dur": dur, "args": args});
        write!(self.out, "{slice}")
    }
}

/// Perfetto wants a thread's number to be unique among all processes, and not zero.
fn row(process: u32, actor: u32) -> u64 {
    u64::from(process) * 100_000 + u64::from(actor)
}
