//! From counts to cures.

mod threads;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ferrule_trace::Source;
use rustc_hash::FxHashSet;
use serde::Serialize;

use crate::cures::saving;
use crate::units::{bytes, count, percent};
use crate::{Analysis, Cure, Metrics, Object, Party, Place, Region, Settings};

/// A cure must save this part of the run's cost, and this much.
const LEAST_BENEFIT: f64 = 0.03;
const LEAST_OPERATIONS: f64 = 16.0;

/// What to change, where, and why.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Suggestion {
    /// The kind of change.
    pub cure: Cure,
    /// The line that suffers most.
    #[serde(flatten)]
    pub place: Place,
    /// The name of its region.
    pub region: String,
    /// What was recorded.
    #[serde(serialize_with = "crate::figures::source_name")]
    pub source: Source,
    /// The part of that source's estimated cost that the change could save, from 0 to 1.
    pub benefit: f64,
    /// What to do.
    pub advice: String,
    /// The figures that say so.
    pub evidence: String,
    /// The data that it concerns, if that is known.
    pub object: Option<Object>,
    /// The two accesses that fight for it most, if any do.
    pub parties: Vec<Party>,
}

pub(crate) fn suggest(analysis: &Analysis, settings: Settings) -> Vec<Suggestion> {
    let Analysis { source, actors, cost: total_cost, .. } = *analysis;
    if source == Source::Threads {
        return threads::suggest(analysis, settings);
    }
    let mut suggestions = Vec::new();
    for region in &analysis.regions {
        let metrics = &region.metrics;
        let operations = region.share * total_cost;
        let mut findings = from_faults(source, metrics, settings);
        findings.extend(partners(metrics, actors, operations, "ranks on one host"));
        findings.extend(hot_rank(metrics, actors, operations));
        for Finding { cure, saving, advice, evidence } in findings {
            let benefit = (saving / total_cost).min(1.0);
            if saving >= LEAST_OPERATIONS && benefit >= LEAST_BENEFIT {
                let (place, region) = (worst_line(source, cure, region), region.name.clone());
                suggestions.push(Suggestion {
                    cure,
                    place,
                    region,
                    source,
                    benefit,
                    advice,
                    evidence,
                    object: None,
                    parties: Vec::new(),
                });
            }
        }
    }
    suggestions
}

fn all_bytes(metrics: &Metrics) -> f64 {
    metrics.communication_bytes as f64 + metrics.reuse_bytes as f64
}

fn worst_line(source: Source, cure: Cure, region: &Region) -> Place {
    let worst =
        region.lines.iter().min_by_key(|line| Reverse(saving(source, cure, &line.1) as u64));
    worst.map_or(&region.place, |line| &line.0).clone()
}

struct Finding {
    cure: Cure,
    saving: f64,
    advice: String,
    evidence: String,
}

fn from_faults(source: Source, metrics: &Metrics, settings: Settings) -> Vec<Finding> {
    let Metrics { faults, events, working_set_bytes, .. } = *metrics;
    let finding = |cure, advice: &str, evidence| Finding {
        cure,
        saving: saving(source, cure, &faults),
        advice: advice.into(),
        evidence,
    };
    let events = count(events);
    let (far, needed) = (count(faults.far_uses), bytes(working_set_bytes.unwrap_or(0)));
    let cache = bytes(settings.nic_cache_bytes);
    vec![
        finding(
            Cure::Tile,
            &format!(
                "Sort or batch the atomics by offset, so that a line is used again within {cache}."
            ),
            format!(
                "{far} of {events} operations are atomics at a distance beyond {cache}; the working set is {needed}."
            ),
        ),
        finding(
            Cure::Notify,
            "Make the put before this one a notified put, and drop the flush and the flag.",
            format!(
                "{} of {events} operations only raise a flag after a put to the same rank.",
                count(faults.flag_writes)
            ),
        ),
        finding(
            Cure::Cache,
            "Let a card's NIC cache this window, with the write-back or write-through policy.",
            format!(
                "{} of {events} operations are atomics on a transient window that a cache of {cache} would hit.",
                count(faults.cacheable_atomics)
            ),
        ),
    ]
}

/// Disjoint pairs, the heaviest first, if they carry two thirds of what moves between actors.
fn partners(metrics: &Metrics, actors: u32, cost: f64, whom: &str) -> Option<Finding> {
    let mut between = BTreeMap::<_, f64>::new();
    for pair in metrics.pairs.iter().filter(|pair| pair.from != pair.to) {
        let ends = (pair.from.min(pair.to), pair.from.max(pair.to));
        *between.entry(ends).or_default() += pair.communication_bytes as f64;
    }
    let all: f64 = between.values().sum();
    let mut heaviest: Vec<_> = between.into_iter().collect();
    heaviest.sort_by(|one, other| other.1.total_cmp(&one.1));
    let mut taken = FxHashSet::default();
    heaviest.retain(|&((one, other), _)| {
        let are_free = !taken.contains(&one) && !taken.contains(&other);
        taken.extend([one, other].into_iter().filter(|_| are_free));
        are_free
    });
    let part = heaviest.iter().map(|pair| pair.1).sum::<f64>() / all;
    (actors > 2 && part >= 2.0 / 3.0).then(|| {
        let named = heaviest.iter().take(8).map(|((one, other), _)| format!("{one} with {other}"));
        let more = if heaviest.len() > 8 { ", and so on" } else { "" };
        Finding {
            cure: Cure::Place,
            saving: part * cost / 2.0,
            advice: format!("Place these {whom}: {}{more}.", named.collect::<Vec<_>>().join(", ")),
            evidence: format!("These pairs carry {} of the region's communication.", percent(part)),
        }
    })
}

/// A rank that takes part in at least one and a half times the mean rank's bytes.
fn hot_rank(metrics: &Metrics, actors: u32, cost: f64) -> Option<Finding> {
    let mut involved = BTreeMap::<_, f64>::new();
    for pair in &metrics.pairs {
        for rank in [pair.from, pair.to] {
            *involved.entry(rank).or_default() +=
                pair.communication_bytes as f64 + pair.reuse_bytes as f64;
        }
    }
    let (&rank, &most) = involved.iter().max_by(|one, other| one.1.total_cmp(other.1))?;
    let times = most * f64::from(actors) / (2.0 * all_bytes(metrics));
    (involved.len() > 2 && times >= 1.5).then(|| Finding {
        cure: Cure::Rebalance,
        saving: (1.0 - 1.0 / times) * cost / 2.0,
        advice: format!(
            "Spread rank {rank}'s data over the ranks, or combine operations before they reach it."
        ),
        evidence: format!("Rank {rank} sends and receives {times:.1} times the mean rank's bytes."),
    })
}
