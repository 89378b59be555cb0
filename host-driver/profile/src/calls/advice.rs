//! Cures for MPI and OpenSHMEM programs, whose benefits are parts of the measured time.

use ferrule_trace::Source;

use super::{Call, Calls, Kind, time};
use crate::units::{bytes, count};
use crate::{Cure, Suggestion};

const LEAST_BENEFIT: f64 = 0.03;
/// For each rank.
const LEAST_COMBINED: u64 = 32;
/// Rebalancing must save this many seconds, since the system holds a rank up now and then. If it rests
/// on one long gap between calls, it must save the second.
const LEAST_SAVED: (f64, f64) = (0.01, 0.1);

impl Calls {
    /// Adds its own cures, and of those from the NIC's operations keeps what the program can apply.
    pub(crate) fn advise(&self, suggestions: &mut Vec<Suggestion>) {
        suggestions.retain_mut(|it| it.source != Source::Nic || self.adapt(it));
        let rebalance = self.rebalance().filter(|_| self.warning.is_none());
        // Waits for a busier rank would remain.
        let kept = |row: &Call| {
            rebalance.iter().filter(|it| it.place == row.place).map(|it| it.benefit).sum()
        };
        suggestions.extend(self.rows.iter().filter_map(|row| self.combine(row, kept(row))));
        suggestions.extend(rebalance);
    }

    /// A library's own operations, as in a collective or a fence, are not the program's to change. Nor
    /// is the order in which it gathers atomics.
    fn adapt(&self, suggestion: &mut Suggestion) -> bool {
        let there = self.rows.iter().filter(|row| row.place == suggestion.place);
        let mut calls = there.map(|row| (Kind::of(&row.name), row.name.starts_with("MPI")));
        let advice = calls.find_map(|(kind, is_mpi)| match (suggestion.cure, kind) {
            (Cure::Cache, Kind::Atomic) if is_mpi => Some(
                "Make this window with the info key `ferrule_policy` set to `write_back`. \
                 It matters only on a NIC with a cache, as the model is.",
            ),
            (Cure::Notify, Kind::Put | Kind::Atomic | Kind::Send) if is_mpi => Some(
                "Make the put before this an MPIX_Put_notify, and drop the flush and the flag.",
            ),
            (Cure::Notify, Kind::Put | Kind::Atomic) => Some(
                "Make the put before this a shmem_put_signal, and drop the fence and the flag.",
            ),
            (Cure::Rebalance, Kind::Put | Kind::Get | Kind::Atomic)
            | (Cure::Place, Kind::Put | Kind::Get | Kind::Atomic | Kind::Signal | Kind::Send) => {
                Some(&*suggestion.advice)
            }
            _ => None,
        });
        let Some(advice) = advice.map(String::from) else { return false };
        (suggestion.advice, suggestion.benefit) = (advice, suggestion.benefit * self.share());
        suggestion.benefit >= LEAST_BENEFIT
    }

    fn combine(&self, row: &Call, kept: f64) -> Option<Suggestion> {
        let ((calls, seconds), ranks) = (row.combinable, self.computing_seconds.len() as u64);
        let benefit = row.share * seconds / row.seconds - kept;
        let is_worth = calls >= LEAST_COMBINED * ranks && 2 * calls >= row.count;
        (is_worth && benefit >= LEAST_BENEFIT).then(|| {
            let advice = match Kind::of(&row.name) {
                Kind::Send => "Send this loop's data as one message: pack it, or describe it with a datatype.",
                Kind::Tree => "Make one call on an array, in place of this loop's call for each part.",
                _ if row.name.starts_with("MPI") => "Move this loop's data in one call, with a count or a datatype.",
                _ => "Move this loop's data in one call, whole or strided, or with calls that do not block.",
            };
            let evidence = format!(
                "{} of {} calls of {} follow another with no work between, and have {} on average; they take {}.",
                count(calls),
                count(row.count),
                row.name,
                bytes(row.bytes / row.count),
                time(seconds)
            );
            row.suggestion(Cure::Combine, benefit, advice.into(), evidence)
        })
    }

    fn rebalance(&self) -> Option<Suggestion> {
        let (computing, ranks) = (&self.computing_seconds, self.computing_seconds.len() as f64);
        let (busiest, &most) =
            (0..).zip(computing).max_by(|one, other| one.1.total_cmp(other.1))?;
        let waits = |row: &Call| {
            row.waited_for.iter().find(|it| it.rank == busiest).map_or(0.0, |it| it.seconds)
        };
        let row = self.rows.iter().max_by(|one, other| waits(one).total_cmp(&waits(other)))?;
        let (all, waited) =
            (computing.iter().sum::<f64>(), self.rows.iter().map(waits).sum::<f64>());
        let saved = (most - all / ranks).min(waited / ranks);
        let is_sure =
            saved - self.longest_gaps[busiest as usize] >= LEAST_SAVED.0 || saved >= LEAST_SAVED.1;
        let benefit = (saved / self.seconds).min(1.0);
        (is_sure && benefit >= LEAST_BENEFIT).then(|| {
            let waiters = row.waits.range((busiest, 0)..=(busiest, u32::MAX)).count();
            let evidence = format!(
                "{waiters} {} {} for rank {busiest} in {}. It computes for {}, and the others for {} on average.",
                if waiters == 1 { "rank waits" } else { "ranks each wait" },
                time(waits(row) / waiters as f64),
                row.name,
                time(most),
                time((all - most).max(0.0) / (ranks - 1.0))
            );
            let advice = format!("Give the other ranks part of the work that rank {busiest} does before this call.");
            row.suggestion(Cure::Rebalance, benefit, advice, evidence)
        })
    }
}

impl Call {
    fn suggestion(&self, cure: Cure, benefit: f64, advice: String, evidence: String) -> Suggestion {
        let (place, region) = (self.place.clone(), self.place.to_string());
        Suggestion {
            cure,
            place,
            region,
            source: Source::Nic,
            benefit,
            advice,
            evidence,
            object: None,
            parties: Vec::new(),
        }
    }
}
