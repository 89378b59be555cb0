//! What has changed between two runs. Regions are matched by function, since an edit moves lines.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Report;

/// As much of an earlier report's JSON as a comparison needs.
#[derive(Debug, Deserialize)]
pub struct Baseline {
    command: Option<String>,
    suggestions: Vec<Advice>,
    analyses: Vec<Run>,
    calls: Option<Calls>,
}

#[derive(Debug, Deserialize)]
struct Calls {
    rows: Vec<Call>,
}

#[derive(Debug, Deserialize)]
struct Call {
    name: String,
    function: Option<String>,
    count: u64,
    seconds: f64,
    waiting_seconds: f64,
}

#[derive(Debug, Deserialize)]
struct Advice {
    cure: String,
    function: Option<String>,
    region: String,
}

#[derive(Debug, Deserialize)]
struct Run {
    source: String,
    cost: Option<f64>,
    regions: Vec<Part>,
}

#[derive(Debug, Deserialize)]
struct Part {
    name: String,
    named: bool,
    function: Option<String>,
    share: f64,
    events: u64,
    communication_bytes: u64,
    far_uses: u64,
    false_sharing: u64,
    contention: u64,
    #[serde(default)]
    lock_contention: u64,
}

/// How a run differs from an earlier one.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The earlier run's command, if that is known.
    pub command: Option<String>,
    /// The earlier suggestions that no longer apply.
    pub cured: Vec<String>,
    /// Those that did not apply before.
    pub new: Vec<String>,
    /// Each source's whole run, and then its functions and named regions, the most changed first.
    pub changes: Vec<Change>,
    /// MPI's and OpenSHMEM's calls, the most changed first.
    pub calls: Vec<CallChange>,
}

/// The calls of one name in one function. Each figure is the earlier and then the later.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct CallChange {
    /// The name and the function.
    pub call: String,
    /// As in [`Call`](crate::calls::Call).
    pub count: [u64; 2],
    /// The same.
    pub seconds: [f64; 2],
    /// The same.
    pub waiting_seconds: [f64; 2],
}

/// One function or named region. Each figure is the earlier and then the later.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// `threads` or `nic`.
    pub source: String,
    /// Its name, or nothing for the whole run.
    pub region: Option<String>,
    /// Its estimated cost, unless its report has none.
    pub cost: [Option<f64>; 2],
    /// As in [`Metrics`](crate::Metrics).
    pub events: [u64; 2],
    /// As in [`Metrics`](crate::Metrics).
    pub communication_bytes: [u64; 2],
    /// False sharing, contention and lock contention.
    pub conflicts: [u64; 2],
    /// As in [`Faults`](crate::Faults).
    pub far_uses: [u64; 2],
}

impl Baseline {
    /// From what `ferrule profile --json` wrote.
    pub fn from_json(json: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(json)
    }

    /// From a report.
    pub fn of(report: &Report) -> Self {
        serde_json::to_value(report)
            .and_then(serde_json::from_value)
            .expect("a report is a baseline")
    }

    fn advice(&self) -> Vec<String> {
        let words =
            |it: &Advice| format!("{} in {}", it.cure, it.function.as_ref().unwrap_or(&it.region));
        self.suggestions.iter().map(words).collect()
    }
}

impl Report {
    /// Adds what has changed since `earlier`.
    pub fn compare(&mut self, earlier: &Baseline) {
        let runs = [earlier, &Baseline::of(self)];
        let mut changes = BTreeMap::new();
        let nothing =
            runs.map(|run| run.analyses.iter().all(|it| it.cost.is_some()).then_some(0.0));
        for (when, Run { source, cost, regions }) in
            [0, 1].into_iter().flat_map(|when| runs[when].analyses.iter().map(move |it| (when, it)))
        {
            for part in regions {
                let name = part.function.as_ref().filter(|_| !part.named).unwrap_or(&part.name);
                for region in [None, Some(name)] {
                    let change = changes.entry((source, region)).or_insert_with(|| Change {
                        source: source.clone(),
                        region: region.cloned(),
                        cost: nothing,
                        ..Change::default()
                    });
                    change.add(when, part, *cost);
                }
            }
        }
        let mut changes = Vec::from_iter(changes.into_values());
        let size = |it: &Change| (it.cost[1].unwrap_or(0.0) - it.cost[0].unwrap_or(0.0)).abs();
        changes.sort_by(|one, other| {
            one.region
                .is_some()
                .cmp(&other.region.is_some())
                .then(size(other).total_cmp(&size(one)))
        });
        let [before, after] = runs.map(Baseline::advice);
        let only = |one: &[String], other: &[String]| {
            one.iter().filter(|it| !other.contains(it)).cloned().collect()
        };
        let (cured, new) = (only(&before, &after), only(&after, &before));
        self.comparison = Some(Comparison {
            command: earlier.command.clone(),
            cured,
            new,
            changes,
            calls: call_changes(runs),
        });
    }
}

fn call_changes(runs: [&Baseline; 2]) -> Vec<CallChange> {
    let mut changes = BTreeMap::<_, CallChange>::new();
    for (when, run) in runs.into_iter().enumerate() {
        for row in run.calls.iter().flat_map(|calls| &calls.rows) {
            let function = row.function.as_deref().unwrap_or("an unknown function");
            let change = changes.entry((&row.name, function)).or_default();
            change.call = format!("{} in {function}", row.name);
            change.count[when] = change.count[when].saturating_add(row.count);
            // The JSON may have been edited, and a duration must be one.
            change.seconds[when] = (change.seconds[when] + row.seconds).clamp(0.0, 1e12);
            change.waiting_seconds[when] =
                (change.waiting_seconds[when] + row.waiting_seconds).clamp(0.0, 1e12);
        }
    }
    let size = |change: &CallChange| (change.seconds[1] - change.seconds[0]).abs();
    let mut changes = Vec::from_iter(changes.into_values());
    changes.sort_by(|one, other| size(other).total_cmp(&size(one)));
    changes
}

impl Change {
    fn add(&mut self, when: usize, part: &Part, run_cost: Option<f64>) {
        self.cost[when] = self.cost[when].zip(run_cost).map(|(sum, all)| sum + part.share * all);
        for (sums, figure) in [
            (&mut self.events, part.events),
            (&mut self.communication_bytes, part.communication_bytes),
            (&mut self.far_uses, part.far_uses),
        ] {
            sums[when] = sums[when].saturating_add(figure);
        }
        let conflicts = [part.false_sharing, part.contention, part.lock_contention];
        self.conflicts[when] =
            conflicts.into_iter().fold(self.conflicts[when], u64::saturating_add);
    }
}
