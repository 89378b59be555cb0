//! The summary for a terminal.

use comfy_table::{CellAlignment, Table, presets};

use super::{CALL_CHANGE_COLUMNS, CHANGE_COLUMNS, Columns, call_change_row, change_row, verdict};
use super::{GROWTH_COLUMNS, NOTHING_TO_SUGGEST, REGION_COLUMNS};
use super::{growth_row, headline, left_out, printable, region_row};
use crate::Report;
use crate::calls::{CALL_COLUMNS, Call};
use crate::units::percent;

const ROWS: usize = 10;
const SUGGESTIONS: usize = 5;
/// The names of C++ functions can fill a screen.
const NAME_CHARACTERS: usize = 60;

impl Report {
    /// A summary for a terminal, without the warnings.
    pub fn text(&self) -> String {
        let mut parts = Vec::new();
        if let Some(calls) = &self.calls {
            parts.extend([calls.headline(), table(CALL_COLUMNS, calls.rows.iter().map(Call::row))]);
        }
        for analysis in &self.analyses {
            parts.push(headline(analysis));
            parts.push(table(REGION_COLUMNS, analysis.regions.iter().map(region_row)));
        }
        if !self.scaling.is_empty() {
            parts.push("Growth with the input size n".into());
            parts.push(table(GROWTH_COLUMNS, self.scaling.iter().map(growth_row)));
        }
        if let Some(comparison) = &self.comparison {
            let [heading, advice] = verdict(comparison).map(|text| printable(&text));
            parts.extend([heading, advice]);
            if !comparison.calls.is_empty() {
                parts
                    .push(table(CALL_CHANGE_COLUMNS, comparison.calls.iter().map(call_change_row)));
            }
            parts.push(table(CHANGE_COLUMNS, comparison.changes.iter().map(change_row)));
        }
        for (number, suggestion) in (1..=SUGGESTIONS).zip(&self.suggestions) {
            parts.push(format!(
                "{number}. {} at {} (about {} of the cost)\n   {}\n   {}",
                <&str>::from(suggestion.cure),
                shortened(&suggestion.place.to_string()),
                percent(suggestion.benefit),
                printable(&suggestion.evidence),
                printable(&suggestion.advice),
            ));
        }
        parts.extend(left_out(self.suggestions.len(), SUGGESTIONS));
        parts.extend(self.suggestions.is_empty().then(|| NOTHING_TO_SUGGEST.into()));
        parts.join("\n\n")
    }

    /// The warnings, for a terminal.
    pub fn warning_lines(&self) -> impl Iterator<Item = String> {
        self.warnings.iter().map(|warning| printable(warning))
    }
}

fn shortened(name: &str) -> String {
    let name = printable(name);
    let cut = name.char_indices().nth(NAME_CHARACTERS).map(|(end, _)| format!("{}…", &name[..end]));
    cut.unwrap_or(name)
}

fn table<const N: usize>(
    columns: Columns<N>,
    rows: impl ExactSizeIterator<Item = [String; N]>,
) -> String {
    let (mut table, rest) = (Table::new(), left_out(rows.len(), ROWS));
    table.load_preset(presets::NOTHING).set_header(columns.map(|column| column.0));
    table.add_rows(rows.take(ROWS).map(|row| row.map(|cell| shortened(&cell))));
    table
        .column_iter_mut()
        .skip(1)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.trim_fmt() + &rest.map(|rest| format!("\n {rest}")).unwrap_or_default()
}
