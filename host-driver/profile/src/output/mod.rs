//! A report for people. The terminal and the page show the same tables.

mod charts;
mod html;
mod source;
mod text;
mod timeline;

use ferrule_trace::Source;

pub use self::timeline::write_timeline;
use crate::calls::{CALL_COLUMNS, time};
use crate::units::{bytes, count, percent};
use crate::{Analysis, CallChange, Change, Comparison, Growth, Metrics, Region};

fn or_dash(text: Option<String>) -> String {
    text.unwrap_or_else(|| "-".into())
}

fn decimal(number: Option<f64>) -> String {
    or_dash(number.map(|number| format!("{number:.2}")))
}

/// Writes out the characters that would steer a terminal or turn the text around.
fn printable(text: &str) -> String {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|c| if steers(c) { c.escape_default().to_string() } else { c.into() })
        .collect()
}

/// What a source calls its actors, and its events.
fn nouns(source: Source) -> (&'static str, &'static str) {
    if source == Source::Threads { ("thread", "accesses") } else { ("rank", "operations") }
}

fn headline(Analysis { source, actors, total, .. }: &Analysis) -> String {
    let ((actor, events), plural) = (nouns(*source), if *actors == 1 { "" } else { "s" });
    let (communication, reuse) = (bytes(total.communication_bytes), bytes(total.reuse_bytes));
    let made = count(total.events);
    format!(
        "{actors} {actor}{plural}, {made} {events}: {communication} communicated, {reuse} reused"
    )
}

const NOTHING_TO_SUGGEST: &str = "No change stands out.";

/// Each column's name, and what it means.
type Columns<const N: usize> = [(&'static str, &'static str); N];

const REGION_COLUMNS: Columns<10> = [
    ("Region", "A line of the program, or all that ran under one name."),
    ("Cost", "Its part of a rough cost of the run, which ranks regions and predicts no time."),
    ("Events", "Loads, stores, atomics and takings of locks; or the operations posted to a NIC."),
    ("Conflicts", "Pairs of accesses that may fight for a cache line or a lock at the same time."),
    ("Far uses", "Accesses to a line that the cache had, and could not keep."),
    (
        "Communicated",
        "Bytes read for the first time since another thread wrote them, or first moved between ranks.",
    ),
    ("Reused", "The bytes of later reads or operations on the same data."),
    ("Ratio", "Reused over communicated."),
    ("Evenness", "The mean thread's or rank's communication over the busiest one's; 1 is even."),
    (
        "Working set",
        "The cache that would hold 99% of the communicated lines until their next use.",
    ),
];

fn region_row(Region { name, share, metrics, .. }: &Region) -> [String; 10] {
    let Metrics { events, communication_bytes, reuse_bytes, faults, .. } = *metrics;
    [
        name.clone(),
        percent(*share),
        count(events),
        count(faults.conflicts()),
        count(faults.far_uses),
        bytes(communication_bytes),
        bytes(reuse_bytes),
        decimal(metrics.reuse_ratio),
        decimal(metrics.evenness),
        or_dash(metrics.working_set_bytes.map(bytes)),
    ]
}

const GROWTH_COLUMNS: Columns<5> = [
    REGION_COLUMNS[0],
    ("Events", "How they grow: n^2 is with the square of the input size."),
    ("Communication", "How the communicated bytes grow."),
    ("Working set", "How it grows."),
    ("Outgrows the cache", "The first size whose working set is larger than the cache."),
];

fn growth_row(growth: &Growth) -> [String; 5] {
    let power =
        |exponent: Option<f64>| or_dash(exponent.map(|exponent| format!("n^{exponent:.1}")));
    let outgrows = growth.outgrows_cache_at.map(|size| match growth.extrapolated {
        true => format!("near n = {size:.0} (extrapolated)"),
        false => format!("by n = {size}"),
    });
    [
        growth.region.clone(),
        power(growth.events_exponent),
        power(growth.communication_exponent),
        power(growth.working_set_exponent),
        or_dash(outgrows),
    ]
}

const CHANGE_COLUMNS: Columns<6> = [
    (
        "Function",
        "Or a named region. Each figure is that of the earlier run, and then of this one.",
    ),
    ("Cost", "A rough cost in accesses or operations, which predicts no time."),
    REGION_COLUMNS[2],
    REGION_COLUMNS[3],
    REGION_COLUMNS[4],
    REGION_COLUMNS[5],
];

fn change_row(change: &Change) -> [String; 6] {
    let whole = if change.source == "nic" { "All operations" } else { "All accesses" };
    let [cost, events, conflicts, far_uses, communication] = [
        change.cost.map(|cost| or_dash(cost.map(|cost| count(cost.round() as u64)))),
        change.events.map(count),
        change.conflicts.map(count),
        change.far_uses.map(count),
        change.communication_bytes.map(bytes),
    ]
    .map(|figures| figures.join(" → "));
    [
        change.region.clone().unwrap_or(whole.into()),
        cost,
        events,
        conflicts,
        far_uses,
        communication,
    ]
}

const CALL_CHANGE_COLUMNS: Columns<4> = [
    ("Call", "All of that name in one function, in the earlier run and then in this one."),
    CALL_COLUMNS[2],
    CALL_COLUMNS[4],
    CALL_COLUMNS[5],
];

fn call_change_row(change: &CallChange) -> [String; 4] {
    let [count, all, waiting] =
        [change.count.map(count), change.seconds.map(time), change.waiting_seconds.map(time)]
            .map(|figures| figures.join(" → "));
    [change.call.clone(), count, all, waiting]
}

/// A heading, and what became of the suggestions.
fn verdict(Comparison { command, cured, new, .. }: &Comparison) -> [String; 2] {
    let list = |all: &[String]| if all.is_empty() { "none".into() } else { all.join(", ") };
    [
        format!("Compared with {}", command.as_deref().unwrap_or("the earlier run")),
        format!("Suggestions that are gone: {}. New ones: {}.", list(cured), list(new)),
    ]
}

fn left_out(all: usize, shown: usize) -> Option<String> {
    (all > shown).then(|| format!("The JSON has {} more.", all - shown))
}
