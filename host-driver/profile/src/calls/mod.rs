//! The time of each MPI and OpenSHMEM call, and whom it waited for.

mod advice;
mod kinds;
mod spans;
mod waits;

use std::collections::BTreeMap;
use std::time::Duration;

use ferrule_trace::{FileError, Recording};
use serde::Serialize;

pub use self::kinds::{Kind, is_poll};
pub(crate) use self::spans::first_step_ns;
pub use self::spans::{Span, spans};
use crate::Place;
use crate::units::{bytes, count, percent};

/// A run's calls, apart from those that start and end its library.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Calls {
    /// From the first rank's start to the last one's end.
    pub seconds: f64,
    /// Each rank's time outside calls.
    pub computing_seconds: Vec<f64>,
    /// One for each name and place, the longest first.
    pub rows: Vec<Call>,
    /// Each rank's longest time between two calls.
    #[serde(skip)]
    longest_gaps: Vec<f64>,
    /// Why its ranks' times cannot be compared.
    #[serde(skip)]
    pub(crate) warning: Option<String>,
}

/// The calls of one name from one line, summed over the ranks.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Call {
    /// As the program calls it.
    pub name: String,
    /// The line that makes it, or that calls its wrapper.
    #[serde(flatten)]
    pub place: Place,
    /// How many.
    pub count: u64,
    /// Their data.
    pub bytes: u64,
    /// That of the smallest.
    pub least_bytes: u64,
    /// That of the largest.
    pub most_bytes: u64,
    /// Their time.
    pub seconds: f64,
    /// Its part of all the ranks' time, from 0 to 1.
    pub share: f64,
    /// The part of it before the rank that they needed had acted.
    pub waiting_seconds: f64,
    /// Those ranks, the latest first.
    pub waited_for: Vec<Wait>,
    /// Those that could have been one with the call before, and their time.
    #[serde(skip)]
    combinable: (u64, f64),
    /// The ranks that have waited, by the rank that they waited for.
    #[serde(skip)]
    waits: BTreeMap<(u32, u32), f64>,
}

/// The time that calls have waited for one rank.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Wait {
    /// The late rank.
    pub rank: u32,
    /// Summed over the ranks that waited.
    pub seconds: f64,
}

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

pub(crate) fn time(seconds: f64) -> String {
    format!("{:.1?}", Duration::from_secs_f64(seconds))
}

impl Calls {
    /// None if the run has made no call.
    pub(crate) fn of(recording: &Recording) -> Result<Option<Self>, FileError> {
        let mut rows = Vec::<Option<Call>>::new();
        let run = spans(recording, |span| {
            if rows.len() <= span.row {
                rows.resize(span.row + 1, None);
            }
            rows[span.row].get_or_insert_with(|| Call::new(span)).add(span);
        })?;
        let mut rows: Vec<_> = rows.into_iter().flatten().collect();
        let computing_seconds: Vec<_> = run.computing_ns.into_iter().map(seconds).collect();
        let all: f64 = rows.iter().map(|row| &row.seconds).chain(&computing_seconds).sum();
        rows.iter_mut().for_each(|row| row.sum_up(all));
        rows.sort_by(|one, other| other.seconds.total_cmp(&one.seconds));
        let longest_gaps = run.longest_gaps_ns.into_iter().map(seconds).collect();
        let cause = match run.missing.first() {
            Some(rank) => {
                Some(format!("rank {rank} has left no trace ({} in all)", run.missing.len()))
            }
            None => run.is_cut.then(|| "a trace ends early".into()),
        };
        let warning = cause.map(|it| {
            format!("{it}, so the calls' times are partial, and no rebalancing is suggested")
        });
        let calls = Self {
            seconds: seconds(run.length_ns),
            computing_seconds,
            rows,
            longest_gaps,
            warning,
        };
        Ok((!calls.rows.is_empty()).then_some(calls))
    }

    /// The part of the ranks' time that is spent in calls.
    fn share(&self) -> f64 {
        self.rows.iter().map(|row| row.share).sum()
    }

    pub(crate) fn headline(&self) -> String {
        let ranks = self.computing_seconds.len();
        let waiting = |row: &Call| row.share * row.waiting_seconds / row.seconds.max(1e-9);
        format!(
            "{ranks} rank{}, {}: {} of their time is in {} calls, and {} is spent waiting for late ranks",
            if ranks == 1 { "" } else { "s" },
            time(self.seconds),
            percent(self.share()),
            count(self.rows.iter().map(|row| row.count).sum()),
            percent(self.rows.iter().map(waiting).sum())
        )
    }
}

pub(crate) const CALL_COLUMNS: [(&str, &str); 7] = [
    ("Call", "Its name, and the line that makes it or calls its wrapper."),
    ("Share", "Its part of all the ranks' time."),
    ("Count", "How often all ranks together make it."),
    ("Size", "The data of one call."),
    ("Time", "Measured, and summed over the ranks."),
    ("Waiting", "The part of that time before the rank that it needed had acted."),
    ("For rank", "The rank with most of that waiting."),
];

impl Call {
    fn new(span: &Span<'_>) -> Self {
        Self {
            name: span.name.into(),
            place: span.place.clone(),
            count: 0,
            bytes: 0,
            least_bytes: u64::MAX,
            most_bytes: 0,
            seconds: 0.0,
            share: 0.0,
            waiting_seconds: 0.0,
            waited_for: Vec::new(),
            combinable: (0, 0.0),
            waits: BTreeMap::new(),
        }
    }

    fn add(&mut self, span: &Span<'_>) {
        let time = seconds(span.end_ns - span.start_ns);
        self.count = self.count.saturating_add(span.count);
        self.bytes = self.bytes.saturating_add(span.bytes.saturating_mul(span.count));
        self.least_bytes = self.least_bytes.min(span.bytes);
        self.most_bytes = self.most_bytes.max(span.bytes);
        self.seconds += time;
        if span.is_combinable {
            self.combinable = (self.combinable.0 + 1, self.combinable.1 + time);
        }
        for &(late, nanoseconds) in span.waits {
            *self.waits.entry((late, span.rank)).or_default() += seconds(nanoseconds);
        }
    }

    fn sum_up(&mut self, all_seconds: f64) {
        self.share = self.seconds / all_seconds.max(1e-9);
        for (&(rank, _), &seconds) in &self.waits {
            self.waiting_seconds += seconds;
            match self.waited_for.last_mut().filter(|wait| wait.rank == rank) {
                Some(wait) => wait.seconds += seconds,
                None => self.waited_for.push(Wait { rank, seconds }),
            }
        }
        self.waited_for.sort_by(|one, other| other.seconds.total_cmp(&one.seconds));
    }

    pub(crate) fn row(&self) -> [String; 7] {
        let size = match (self.least_bytes, self.most_bytes) {
            (_, 0) => "-".into(),
            (least, most) if least == most => bytes(most),
            (least, most) => format!("{} to {}", bytes(least), bytes(most)),
        };
        let whom =
            |it: &Wait| format!("{} ({})", it.rank, percent(it.seconds / self.waiting_seconds));
        [
            format!("{} at {}", self.name, self.place),
            percent(self.share),
            count(self.count),
            size,
            time(self.seconds),
            self.waited_for.first().map_or("-".into(), |_| time(self.waiting_seconds)),
            self.waited_for.first().map_or("-".into(), whom),
        ]
    }
}
