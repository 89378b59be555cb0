//! One page that needs no other file and has no script. Every text from the program goes through
//! [`escaped`], and none goes into an attribute.

use super::{
    CALL_CHANGE_COLUMNS, CHANGE_COLUMNS, Columns, call_change_row, change_row, source, verdict,
};
use super::{GROWTH_COLUMNS, NOTHING_TO_SUGGEST, REGION_COLUMNS};
use super::{charts, growth_row, headline, left_out, printable, region_row};
use crate::calls::{CALL_COLUMNS, Call};
use crate::units::{bytes, percent};
use crate::{Analysis, Metrics, Region, Report, Suggestion};

const ROWS: usize = 16;
const CHARTED_REGIONS: usize = 12;
/// Regions with less of the cost than this are folded away, up to this many.
const LEAST_SHARE: f64 = 0.005;
const FOLDED_ROWS: usize = 500;

impl Report {
    /// A self-contained page, with heat maps and histograms.
    pub fn html(&self) -> String {
        let mut page = format!(
            "<!DOCTYPE html>\n<html lang=en>\n<meta charset=utf-8>\n\
             <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <meta name=viewport content=\"width=device-width, initial-scale=1\">\n\
             <title>Ferrule profile</title>\n<style>\n{}</style>\n<h1>Ferrule profile</h1>\n",
            include_str!("page.css")
        );
        page.extend(self.command.iter().map(|it| format!("<p><code>{}</code></p>\n", escaped(it))));
        page.extend(
            self.warnings.iter().map(|text| format!("<p class=warning>{}</p>\n", escaped(text))),
        );
        page += "<h2>What to change</h2>\n";
        page += &match self.suggestions.iter().map(suggestion).collect::<String>() {
            items if items.is_empty() => format!("<p>{NOTHING_TO_SUGGEST}</p>\n"),
            items => format!("<ol>\n{items}</ol>\n"),
        };
        if let Some(calls) = &self.calls {
            page += &format!("<h2>{}</h2>\n", calls.headline());
            page += &table(CALL_COLUMNS, calls.rows.iter().map(Call::row));
        }
        if let Some(comparison) = &self.comparison {
            let [heading, advice] = verdict(comparison).map(|text| escaped(&text));
            page += &format!("<h2>{heading}</h2>\n<p>{advice}</p>\n");
            page += &table(CHANGE_COLUMNS, comparison.changes.iter().map(change_row));
            if !comparison.calls.is_empty() {
                page += &table(CALL_CHANGE_COLUMNS, comparison.calls.iter().map(call_change_row));
            }
        }
        if !self.scaling.is_empty() {
            page += "<h2>Growth with the input size n</h2>\n";
            page += &table(GROWTH_COLUMNS, self.scaling.iter().map(growth_row));
            page += "<div class=charts>\n";
            for growth in self.scaling.iter().take(CHARTED_REGIONS) {
                let chart = charts::working_sets(growth, self.settings);
                page.extend(
                    chart.map(|chart| figure(&chart, &format!("Working set of {}", growth.region))),
                );
            }
            page += "</div>\n";
        }
        page.extend(self.analyses.iter().map(|analysis| self.section(analysis)));
        page + "</html>\n"
    }

    fn section(&self, analysis: &Analysis) -> String {
        let mut section = format!("<h2>{}</h2>\n", headline(analysis));
        let costly = analysis.regions.partition_point(|region| region.share >= LEAST_SHARE);
        let (costly, cheap) = analysis.regions.split_at(costly.min(ROWS));
        section += &table(REGION_COLUMNS, costly.iter().map(region_row));
        section += &self.charts(analysis, "The whole run", &analysis.total).unwrap_or_default();
        let charts = |regions: &[Region]| -> String {
            let charts =
                regions.iter().filter_map(|it| self.charts(analysis, &it.name, &it.metrics));
            charts.take(CHARTED_REGIONS).collect()
        };
        section += &charts(costly);
        if !cheap.is_empty() {
            let share = percent(cheap.iter().map(|region| region.share).sum());
            section += &format!(
                "<details><summary>Other regions: {}, with {share} of the cost</summary>\n{}{}</details>\n",
                cheap.len(),
                rows(REGION_COLUMNS, cheap.iter().map(region_row), FOLDED_ROWS),
                charts(cheap)
            );
        }
        section
    }

    /// Only those that would not be blank.
    fn charts(&self, analysis: &Analysis, name: &str, metrics: &Metrics) -> Option<String> {
        let line = bytes(self.settings.line_bytes);
        let [conflicts, communication, reuse] = charts::heat_maps(analysis, metrics);
        let all = [
            (conflicts, "Conflicts: false sharing and contention"),
            (communication, "Communication"),
            (reuse, "Reuse ratio"),
            (
                charts::histogram(&metrics.distances, analysis.source, self.settings),
                &format!("Uses by the cache that holds their reuse distance, in lines of {line}"),
            ),
        ];
        let charts: String = all
            .iter()
            .filter_map(|(chart, caption)| Some(figure(chart.as_ref()?, caption)))
            .collect();
        (!charts.is_empty())
            .then(|| format!("<h3>{}</h3>\n<div class=charts>\n{charts}</div>\n", escaped(name)))
    }
}

fn escaped(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn figure(chart: &str, caption: &str) -> String {
    format!("<figure><figcaption>{}</figcaption>{chart}</figure>\n", escaped(caption))
}

fn suggestion(suggestion: &Suggestion) -> String {
    let Suggestion { cure, place, region, benefit, advice, evidence, object, parties, .. } =
        suggestion;
    let places = [place].into_iter().chain(parties.iter().map(|party| &party.place));
    let mut lines = Vec::from_iter(places.map(|place| (&place.file, place.line)));
    lines.extend(object.iter().map(|object| (&object.file, object.line)));
    let is_new = |&(at, line): &(usize, _)| !lines[..at].contains(line);
    let sources: String = lines
        .iter()
        .enumerate()
        .filter(is_new)
        .filter_map(|(_, &(file, line))| excerpt(file.as_ref()?, line?))
        .collect();
    let place = place.to_string();
    let within = if *region == place {
        String::new()
    } else {
        format!(" of <code>{}</code>", escaped(region))
    };
    format!(
        "<li><b>{}</b> at <code>{}</code>{within}, about {} of the cost<br>{}<br><i>{}</i>\n{sources}</li>\n",
        <&str>::from(*cure),
        escaped(&place),
        percent(*benefit),
        escaped(advice),
        escaped(evidence),
    )
}

fn excerpt(file: &str, line: u32) -> Option<String> {
    let shown = |(number, text): (u32, String)| {
        let text = format!("{number:5}  {}", escaped(&text));
        if number == line { format!("<mark>{text}</mark>\n") } else { text + "\n" }
    };
    let lines: String = source::around(file, line)?.into_iter().map(shown).collect();
    Some(format!("<div class=source><small>{}</small><pre>{lines}</pre></div>\n", escaped(file)))
}

/// With what its columns mean.
fn table<const N: usize>(
    columns: Columns<N>,
    all: impl ExactSizeIterator<Item = [String; N]>,
) -> String {
    let meanings = columns.map(|(name, meaning)| format!("<dt>{name}<dd>{meaning}\n")).concat();
    rows(columns, all, ROWS) + &format!("<dl>\n{meanings}</dl>\n")
}

fn rows<const N: usize>(
    columns: Columns<N>,
    rows: impl ExactSizeIterator<Item = [String; N]>,
    most: usize,
) -> String {
    let rest =
        left_out(rows.len(), most).map(|rest| format!("<p>{rest}</p>\n")).unwrap_or_default();
    let row =
        |row: [String; N]| format!("<tr><td>{}\n", row.map(|cell| escaped(&cell)).join("<td>"));
    let rows: String = rows.take(most).map(row).collect();
    let names = columns.map(|column| column.0).join("<th>");
    format!("<div class=wide><table>\n<tr><th>{names}\n{rows}</table></div>\n{rest}")
}
