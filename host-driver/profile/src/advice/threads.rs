//! The cures for threads: one for each object that they fight for, and one for each loop.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ferrule_trace::Source;

use super::{Finding, LEAST_BENEFIT, Suggestion, partners};
use crate::analysis::{Clash, Fault, Line};
use crate::cures::saving;
use crate::units::{bytes, count};
use crate::{Analysis, Cure, Faults, Object, Party, Settings};

/// A cure must save this many accesses.
const LEAST_SAVING: f64 = 1000.0;
/// Lines that change hands less often than this cost less than padding or copying them would.
const LEAST_PAIRS_PER_LINE: u64 = 32;
/// With more lines than this for each thread, an object is an array and not a slot for each.
const LINES_PER_THREAD: u64 = 4;

pub(super) fn suggest(analysis: &Analysis, settings: Settings) -> Vec<Suggestion> {
    let lines = &analysis.findings.lines;
    let mut loops: BTreeMap<_, _> = grouped(lines, |line| line.cycle)
        .map(|lines| (lines[0].cycle, for_loop(&lines, settings)))
        .collect();
    let mut found = Vec::new();
    let key = |clash: &Clash| {
        let object = clash.parties.iter().filter_map(|party| party.object.clone()).min();
        object.ok_or_else(|| function(&lines[clash.spots[0]]))
    };
    for clashes in grouped(&analysis.findings.clashes, key) {
        let kinds = || grouped(clashes.iter().copied(), |clash| clash.fault);
        // Threads that walk down neighbouring columns stop sharing lines once the loops are swapped.
        let shared = kinds().find(|clashes| clashes[0].fault == Fault::FalseSharing);
        let swapped = shared.and_then(|clashes| {
            let cycles = heaviest(&clashes).spots.map(|spot| lines[spot].cycle);
            let cycle = cycles.into_iter().find(|cycle| loops[cycle].cure == Cure::Interchange)?;
            Some((cycle, saved(Cure::Pad, &sum(clashes.iter().map(|clash| &clash.faults)))))
        });
        swapped.inspect(|&(cycle, saving)| {
            _ = loops.entry(cycle).and_modify(|it| it.benefit += saving)
        });
        let left = kinds().filter(|it| swapped.is_none() || it[0].fault != Fault::FalseSharing);
        let cures = left.filter_map(|clashes| for_object(&clashes, analysis, settings));
        found.extend(cures.max_by(|one, other| one.benefit.total_cmp(&other.benefit)));
    }
    found.extend(loops.into_values());
    found.extend(grouped(lines, function).map(|lines| for_balance(&lines)));
    found.extend(for_places(analysis));
    found.retain_mut(|suggestion| {
        let saving = suggestion.benefit;
        suggestion.benefit = (saving / analysis.cost).min(1.0);
        saving >= LEAST_SAVING && suggestion.benefit >= LEAST_BENEFIT
    });
    found
}

fn grouped<'a, T: 'a, K: Ord>(
    items: impl IntoIterator<Item = &'a T>,
    key: impl Fn(&T) -> K,
) -> impl Iterator<Item = Vec<&'a T>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    items.into_iter().for_each(|item| groups.entry(key(item)).or_default().push(item));
    groups.into_values()
}

fn function(line: &Line) -> [Option<String>; 3] {
    [&line.region, &line.place.file, &line.place.function].map(Option::clone)
}

fn sum<'a>(all: impl Iterator<Item = &'a Faults>) -> Faults {
    let mut sum = Faults::default();
    all.for_each(|faults| sum.merge(faults));
    sum
}

fn saved(cure: Cure, faults: &Faults) -> f64 {
    saving(Source::Threads, cure, faults)
}

fn heaviest<'a>(clashes: &[&'a Clash]) -> &'a Clash {
    clashes
        .iter()
        .min_by_key(|clash| Reverse(clash.faults.conflicts()))
        .expect("a group has members")
}

/// The lines' sums, and the one that `cure` helps most.
fn totals<'a>(cure: Cure, lines: &[&'a Line]) -> (Faults, u64, &'a Line) {
    let worst = lines.iter().min_by_key(|line| Reverse(saved(cure, &line.faults) as u64));
    let events = lines.iter().map(|line| line.events).sum();
    (sum(lines.iter().map(|line| &line.faults)), events, worst.expect("a group has members"))
}

/// Its benefit is still a number of accesses.
fn at(line: &Line, cure: Cure, faults: &Faults, advice: String, evidence: String) -> Suggestion {
    Suggestion {
        cure,
        place: line.place.clone(),
        region: line.region.clone().unwrap_or_else(|| line.place.to_string()),
        source: Source::Threads,
        benefit: saved(cure, faults),
        advice,
        evidence,
        object: None,
        parties: Vec::new(),
    }
}

fn for_loop(lines: &[&Line], settings: Settings) -> Suggestion {
    let (faults, events, worst) = totals(Cure::Tile, lines);
    let (cache, far, events) = (bytes(settings.cache_bytes), count(faults.far_uses), count(events));
    let data = worst.object.as_ref().map(|it| format!(", most of all in {it}")).unwrap_or_default();
    let evidence =
        format!("{far} of {events} accesses fetch a line that has left a cache of {cache}{data}.");
    // In a transposition, swapping the loops would only turn the other array's walk crosswise.
    let [along, across] = [0, 1].map(|way| lines.iter().map(|it| it.new_lines[way]).sum::<u64>());
    let suggestion = if 2 * faults.crosswise_uses > faults.far_uses && 2 * along < across {
        let advice =
            "Swap this loop with the one around it, so that the inner loop walks along memory.";
        let again = count(faults.crosswise_uses);
        let evidence = format!("{evidence} {again} come back only for the line's next element.");
        at(worst, Cure::Interchange, &faults, advice.into(), evidence)
    } else {
        let advice = format!("Tile or fuse the loops, so that data is used again within {cache}.");
        at(worst, Cure::Tile, &faults, advice, evidence)
    };
    Suggestion { object: worst.object.clone(), ..suggestion }
}

fn for_balance(lines: &[&Line]) -> Suggestion {
    let (faults, events, worst) = totals(Cure::Rebalance, lines);
    let advice = "Spread this work evenly, for example with a cyclic or dynamic schedule.";
    let evidence = format!(
        "Threads could have made {} accesses while waiting for the busiest; the function makes {}.",
        count(faults.idle_accesses),
        count(events)
    );
    at(worst, Cure::Rebalance, &faults, advice.into(), evidence)
}

/// Threads can be placed in only one way, so that is judged by the whole run.
fn for_places(analysis: &Analysis) -> Option<Suggestion> {
    let (faults, _, worst) = totals(Cure::Place, &Vec::from_iter(&analysis.findings.lines));
    let whom = "threads on cores that share a cache";
    let Finding { cure, saving, advice, evidence } =
        partners(&analysis.total, analysis.actors, saved(Cure::Place, &faults), whom)?;
    Some(Suggestion { benefit: saving, ..at(worst, cure, &faults, advice, evidence) })
}

/// The cure for one kind of fight over one object.
fn for_object(clashes: &[&Clash], analysis: &Analysis, settings: Settings) -> Option<Suggestion> {
    let (worst, faults) = (heaviest(clashes), sum(clashes.iter().map(|clash| &clash.faults)));
    let lines = clashes.iter().map(|clash| clash.lines).sum::<u64>().max(1);
    let is_array = lines > LINES_PER_THREAD * u64::from(analysis.actors);
    let [one, other] = &worst.parties;
    let object = one.object.clone().or(other.object.clone());
    let name = object.as_ref().map_or("this data".into(), Object::to_string);
    // CPUs fetch lines in pairs, so neighbouring lines still interfere.
    let line = format!("{} bytes (better, {})", settings.line_bytes, 2 * settings.line_bytes);
    let (cure, fault, advice) = match worst.fault {
        // Threads seldom want the same one of many locks at the same moment.
        Fault::LockContention if is_array => return None,
        Fault::LockContention => {
            let ways = "give each thread or each part of the data its own, or take it less often and do less under it";
            (Cure::SplitLock, "Lock contention", format!("Split the lock in {name}: {ways}."))
        }
        _ if faults.conflicts() < LEAST_PAIRS_PER_LINE * lines => return None,
        Fault::Contention => {
            let then =
                "and combine them at the end; if it hands out work or turns, take larger pieces";
            (
                Cure::Reduce,
                "Contention",
                format!("Give each thread its own copy of {name}, {then}."),
            )
        }
        Fault::FalseSharing => {
            let advice = match &other.object {
                Some(neighbour) if one.object.as_ref().is_some_and(|own| own != neighbour) => {
                    format!("Align {name} and {neighbour} each to {line}.")
                }
                _ if is_array => format!(
                    "Give each thread a contiguous part of {name}, aligned to {line}, or work in a local variable."
                ),
                _ => format!(
                    "Pad and align each thread's part of {name} to {line}, or work in a local variable."
                ),
            };
            (Cure::Pad, "False sharing", advice)
        }
    };
    let side = |party: &Party| {
        let Party { thread, offset, place, .. } = party;
        let verb = if party.writes { "writes" } else { "reads" };
        let verb = if cure == Cure::SplitLock { "locks" } else { verb };
        let whose = party.object.as_ref().map(|it| if it.allocated { "a block" } else { &it.name });
        let (whose, last) = (whose.unwrap_or("a line"), offset + party.bytes - 1);
        format!("{thread} {verb} bytes {offset}–{last} of {whose} at {place}")
    };
    let evidence = format!(
        "{fault}: {} pairs of accesses on {} line{}. Thread {}, while thread {}.",
        count(faults.conflicts()),
        count(lines),
        if lines == 1 { "" } else { "s" },
        side(one),
        side(other),
    );
    let suggestion = at(&analysis.findings.lines[worst.spots[0]], cure, &faults, advice, evidence);
    Some(Suggestion { object, parties: worst.parties.to_vec(), ..suggestion })
}
