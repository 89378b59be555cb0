//! NICs as the ranks that they belong to, and those as text.

use std::collections::{BTreeMap, BTreeSet};

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

use super::{Counts, Nic};

/// With more ranks than this, the table has their least and most in place of a column for each.
const MOST_COLUMNS: usize = 8;

/// How the names end of the MPI layer's counts of what no NIC did.
const BYPASSED: &str = "_passed";

/// All NICs of one rank of one job.
#[derive(Default, Serialize)]
pub struct Rank {
    rank: u32,
    ranks: u32,
    host: Option<String>,
    process: u32,
    modelled: bool,
    unfinished: bool,
    counters: Counts,
}

fn add(sum: &mut Counts, counters: &Counts) {
    for (name, &count) in counters {
        let total = sum.entry(name.clone()).or_default();
        *total = total.saturating_add(count);
    }
}

pub fn of(nics: &[Nic]) -> Vec<Rank> {
    let mut ranks = BTreeMap::new();
    for (at, nic @ &Nic { rank, process, .. }) in nics.iter().enumerate() {
        let new = || Rank { rank, process, host: nic.host.clone(), ..Rank::default() };
        // A card does not know which of its clients are one process.
        let client = (process == 0).then_some(at);
        let rank = ranks.entry((rank, &nic.host, process, client)).or_insert_with(new);
        rank.ranks = rank.ranks.max(nic.ranks);
        rank.modelled |= nic.modelled;
        rank.unfinished |= nic.unfinished == Some(true);
        add(&mut rank.counters, &nic.counters);
    }
    ranks.into_values().collect()
}

pub fn totals(ranks: &[Rank]) -> Counts {
    let mut totals = Counts::new();
    ranks.iter().for_each(|rank| add(&mut totals, &rank.counters));
    totals
}

impl Rank {
    fn heading(&self) -> String {
        let Self { rank, ranks, process, .. } = self;
        let mut notes =
            vec![if *process == 0 { "on a card".into() } else { format!("pid {process}") }];
        notes.extend(self.host.iter().map(|host| format!("host {host}")));
        notes.extend(self.modelled.then(|| "modelled".into()));
        notes.extend(self.unfinished.then(|| "killed or still running".into()));
        format!("rank {rank} of {ranks} ({})\n", notes.join(", "))
    }
}

/// The MPI layer's counts are only in a folder, so only that can show that nothing bypassed the NIC.
pub fn as_text(ranks: &[Rank], is_of_folder: bool) -> String {
    let mut text: String = ranks.iter().map(Rank::heading).collect();
    let numbers: BTreeSet<_> = ranks.iter().map(|it| it.rank).collect();
    if numbers.len() < ranks.len() {
        text += "A rank is here more than once, so the totals are of several jobs or processes.\n";
    }

    let has_columns = ranks.len() <= MOST_COLUMNS;
    let row = |(name, total): (&String, &u64)| {
        let counts = ranks.iter().map(|it| (it.counters.get(name).copied().unwrap_or(0), it.rank));
        let mut cells = vec![name.clone(), total.to_string()];
        if has_columns {
            cells.extend(counts.map(|(count, _)| count.to_string()));
        } else {
            let ends = [counts.clone().min(), counts.max()].into_iter().flatten();
            cells.extend(ends.map(|(count, rank)| format!("{count} (rank {rank})")));
        }
        cells
    };
    let columns: Vec<_> = match has_columns {
        true => ranks.iter().map(|it| format!("rank {}", it.rank)).collect(),
        false => vec!["least".into(), "most".into()],
    };
    let totals = totals(ranks);
    let (bypassed, served): (Vec<_>, Vec<_>) =
        totals.iter().filter(|it| *it.1 != 0).partition(|it| it.0.ends_with(BYPASSED));
    let says_nothing = is_of_folder && bypassed.is_empty();
    for (title, counters) in [("Through the NIC", served), ("Bypassed the NIC", bypassed)] {
        if !counters.is_empty() {
            let mut table = Table::new();
            let header = [title.into(), "total".into()].into_iter().chain(columns.clone());
            table.load_preset(presets::NOTHING).set_header(header.collect::<Vec<String>>());
            table.add_rows(counters.into_iter().map(row));
            table
                .column_iter_mut()
                .skip(1)
                .for_each(|it| it.set_cell_alignment(CellAlignment::Right));
            text += &format!("\n{}\n", table.trim_fmt());
        }
    }
    if says_nothing {
        text += "\nNothing is counted as having bypassed the NIC.\n";
    }
    text
}
