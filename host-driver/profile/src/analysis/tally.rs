//! Counts for each spot, and their sums for each region.

use std::collections::BTreeMap;

use ferrule_trace::{Module, Site, Source};
use rustc_hash::FxHashMap;

use super::evidence::{Evidence, Line};
use crate::spots::Spots;
use crate::{Analysis, Conflict, Faults, Histogram, Metrics, Pair, Place, Region, Settings, cures};

#[derive(Default)]
pub(crate) struct Tallies {
    pub(super) spots: Spots,
    pub(super) by_spot: Vec<Tally>,
    pub(super) actors: u32,
    pub(super) evidence: Evidence,
}

#[derive(Default)]
pub(super) struct Tally {
    pub events: u64,
    pub distances: Histogram,
    pub faults: Faults,
    /// Bytes of communication and of reuse, by source and destination.
    pairs: FxHashMap<(u32, u32), [u64; 2]>,
    /// The lines that its instructions fetch anew: those that do not walk crosswise, and those that do.
    pub new_lines: [u64; 2],
    /// Pairs of accesses that fight for a line, by the lower thread and the higher.
    pub conflicts: BTreeMap<(u32, u32), u64>,
}

impl Tally {
    #[inline]
    pub fn count(&mut self, from: u32, to: u32, communication: u64, reuse: u64) {
        let bytes = self.pairs.entry((from, to)).or_default();
        *bytes = [bytes[0].saturating_add(communication), bytes[1].saturating_add(reuse)];
    }

    fn merge(&mut self, other: &Self) {
        self.events += other.events;
        self.distances.merge(&other.distances);
        self.faults.merge(&other.faults);
        for (&threads, count) in &other.conflicts {
            *self.conflicts.entry(threads).or_default() += count;
        }
        for (&(from, to), &[communication, reuse]) in &other.pairs {
            self.count(from, to, communication, reuse);
        }
    }

    fn cost(&self, source: Source) -> f64 {
        let bytes = self.pairs.values().flatten().map(|&bytes| bytes as f64).sum();
        cures::cost(source, self.events, bytes, &self.faults)
    }

    fn metrics(&self, actors: u32, settings: Settings) -> Metrics {
        let ratio = |over: f64, under: f64| (under != 0.0).then(|| over / under);
        let pair = |(&(from, to), &[communication_bytes, reuse_bytes]): (&_, &[u64; 2])| {
            let reuse_ratio = ratio(reuse_bytes as f64, communication_bytes as f64);
            Pair { from, to, communication_bytes, reuse_bytes, reuse_ratio }
        };
        let mut pairs: Vec<_> = self.pairs.iter().map(pair).collect();
        pairs.sort_unstable_by_key(|pair| (pair.from, pair.to));
        let sum = |bytes: fn(&Pair) -> u64| pairs.iter().map(bytes).fold(0, u64::saturating_add);
        let (communication_bytes, reuse_bytes) =
            (sum(|pair| pair.communication_bytes), sum(|pair| pair.reuse_bytes));
        let mut involved = FxHashMap::<u32, f64>::default();
        for pair in &pairs {
            for actor in [pair.from, pair.to] {
                *involved.entry(actor).or_default() += pair.communication_bytes as f64;
            }
        }
        let mean = 2.0 * communication_bytes as f64 / f64::from(actors);
        let conflict = |(&(one, other), &count)| Conflict { threads: [one, other], count };
        Metrics {
            events: self.events,
            communication_bytes,
            reuse_bytes,
            reuse_ratio: ratio(reuse_bytes as f64, communication_bytes as f64),
            evenness: ratio(mean, involved.into_values().fold(0.0, f64::max)),
            pairs,
            conflicts: self.conflicts.iter().map(conflict).collect(),
            distances: self.distances.clone(),
            working_set_bytes: self.distances.working_set_lines().map(|n| n * settings.line_bytes),
            faults: self.faults,
        }
    }
}

impl Tallies {
    pub(super) fn number(&mut self, site: &Site, modules: &[Module]) -> u32 {
        let spot = self.spots.number(site, modules);
        self.by_spot.resize_with(self.spots.spots.len(), Tally::default);
        spot
    }

    pub fn summarise(&self, source: Source, settings: Settings) -> Analysis {
        let mut total = Tally::default();
        let mut members = BTreeMap::<Result<&String, &Place>, Vec<(&Place, &Tally, f64)>>::new();
        for (spot, tally) in self.spots.spots.iter().zip(&self.by_spot) {
            if tally.events != 0 {
                total.merge(tally);
                let region = members.entry(spot.region.as_ref().ok_or(&spot.place)).or_default();
                region.push((&spot.place, tally, tally.cost(source)));
            }
        }
        let total_cost = total.cost(source);
        let mut regions = Vec::new();
        for (key, mut lines) in members {
            lines.sort_by(|one, other| other.2.total_cmp(&one.2).then(one.0.cmp(other.0)));
            let mut sum = Tally::default();
            lines.iter().for_each(|line| sum.merge(line.1));
            regions.push(Region {
                name: key.map_or_else(Place::to_string, String::clone),
                named: key.is_ok(),
                place: lines[0].0.clone(),
                share: sum.cost(source) / total_cost,
                metrics: sum.metrics(self.actors, settings),
                lines: lines.iter().map(|line| (line.0.clone(), line.1.faults)).collect(),
            });
        }
        regions.sort_by(|one, other| other.share.total_cmp(&one.share));
        Analysis {
            source,
            actors: self.actors,
            total: total.metrics(self.actors, settings),
            cost: total_cost,
            regions,
            findings: self.evidence.findings(self.lines()),
        }
    }

    fn lines(&self) -> Vec<Line> {
        let spots = self.spots.spots.iter().zip(&self.by_spot).enumerate();
        spots
            .map(|(cycle, (spot, tally))| Line {
                place: spot.place.clone(),
                region: spot.region.clone(),
                events: tally.events,
                faults: tally.faults,
                new_lines: tally.new_lines,
                cycle,
                object: None,
            })
            .collect()
    }
}
