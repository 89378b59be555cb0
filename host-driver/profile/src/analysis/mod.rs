//! One pass over the traces. Memory grows with distinct locations, sites and pairs, never with events.

mod evidence;
mod nic;
mod tally;
mod threads;

use ferrule_trace::{Event, FileError, Recording, Source, Trace};
use serde::Serialize;

pub(crate) use self::evidence::{Clash, Fault, Findings, Line};
use self::nic::Nics;
use self::tally::Tallies;
use self::threads::Threads;
use crate::{Metrics, Region, Settings};

/// The figures from one source.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Analysis {
    /// What was recorded.
    #[serde(serialize_with = "crate::figures::source_name")]
    pub source: Source,
    /// How many threads or ranks there were.
    pub actors: u32,
    /// The run's estimated cost, in accesses or operations.
    pub cost: f64,
    /// The whole run.
    pub total: Metrics,
    /// Its regions, the most costly first.
    pub regions: Vec<Region>,
    #[serde(skip)]
    pub(crate) findings: Findings,
}

/// Progress is reported after this many bytes.
const STRIDE: u64 = 1 << 20;

/// Events are taken this many at a time. Their locations are first looked up in short loops, whose
/// cache misses overlap; the analysis proper would wait for each in turn.
const BATCH: usize = 64;

pub(crate) fn run(
    recording: &Recording,
    source: Source,
    settings: Settings,
    warnings: &mut Vec<String>,
    progress: &mut impl FnMut(u64),
) -> Result<Tallies, FileError> {
    let (mut tallies, mut batch) = (Tallies::default(), Vec::with_capacity(BATCH));
    if source == Source::Threads {
        // Processes share no addresses, so each is analysed alone.
        for trace in recording.traces(source) {
            let (mut trace, mut cursor) = (trace?, Cursor::default());
            let mut threads = Threads::new(settings, tallies.actors);
            while refill(&mut batch, || Ok(trace.next_event()?.map(|event| (event, 0))))? {
                cursor.report(&trace, progress);
                threads.look_ahead(&batch);
                batch.iter().for_each(|(event, _)| threads.add(event, &trace, &mut tallies));
            }
            threads.finish(&mut tallies);
            warnings.extend(trace.warning().into_iter().chain(threads.warning()));
        }
    } else {
        let (mut merged, mut nics) = (recording.operations()?, Nics::new(settings));
        tallies.spots.skips_wrappers = true;
        let mut cursors = vec![Cursor::default(); merged.traces().len()];
        while refill(&mut batch, || {
            let Some((index, event)) = merged.next_event()? else { return Ok(None) };
            let trace = &merged.traces()[index];
            Ok(Some((event, cursors[index].spot(trace, &event, &mut tallies, progress))))
        })? {
            nics.look_ahead(&batch);
            batch.iter().for_each(|(event, spot)| nics.add(event, *spot, &mut tallies));
        }
        warnings.extend(merged.traces().iter().filter_map(Trace::warning).chain(nics.warning()));
    }
    warnings.append(&mut tallies.spots.warnings);
    Ok(tallies)
}

/// Replaces `batch` with the next events and their spots, and says whether there are any.
#[inline]
fn refill(
    batch: &mut Vec<(Event, u32)>,
    mut next: impl FnMut() -> Result<Option<(Event, u32)>, FileError>,
) -> Result<bool, FileError> {
    batch.clear();
    while batch.len() < BATCH
        && let Some(event) = next()?
    {
        batch.push(event);
    }
    Ok(!batch.is_empty())
}

/// How far one trace has been read.
#[derive(Clone, Default)]
struct Cursor {
    /// By site.
    spots: Vec<u32>,
    reported: u64,
}

impl Cursor {
    #[inline]
    fn report(&mut self, trace: &Trace, progress: &mut impl FnMut(u64)) {
        if trace.offset() >= self.reported + STRIDE {
            self.reported += STRIDE;
            progress(STRIDE);
        }
    }

    #[inline]
    fn spot(
        &mut self,
        trace: &Trace,
        event: &Event,
        tallies: &mut Tallies,
        progress: &mut impl FnMut(u64),
    ) -> u32 {
        self.report(trace, progress);
        while self.spots.len() <= event.site as usize {
            self.spots.push(tallies.number(&trace.sites()[self.spots.len()], trace.modules()));
        }
        self.spots[event.site as usize]
    }
}
