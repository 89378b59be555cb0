//! One page that needs no other file and has no script. Every text from the program goes through
//! [`escaped`], and none goes into an attribute.

use super::{GROWTH_COLUMNS, NOTHING_TO_SUGGEST, REGION_COLUMNS};
use super::{bytes, charts, growth_row, headline, left_out, percent, printable, region_row};
use crate::calls::{CALL_COLUMNS, Call};
use crate::{Analysis, Metrics, Report, Suggestion};

const ROWS: usize = 16;
const CHARTED_REGIONS: usize = 12;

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
        section += &table(REGION_COLUMNS, analysis.regions.iter().map(region_row));
        let regions = analysis.regions.iter().map(|region| (region.name.as_str(), &region.metrics));
        let parts = [("The whole run", &analysis.total)].into_iter().chain(regions);
        for (name, metrics) in
            parts.filter(|part| !part.1.pairs.is_empty()).take(1 + CHARTED_REGIONS)
        {
            let charts = self.charts(analysis, metrics);
            section += &format!("<h3>{}</h3>\n<div class=charts>\n{charts}</div>\n", escaped(name));
        }
        section
    }

    fn charts(&self, analysis: &Analysis, metrics: &Metrics) -> String {
        let [communication, reuse] = charts::heat_maps(analysis, metrics);
        let line = bytes(self.settings.line_bytes);
        let distances = charts::histogram(&metrics.distances, analysis.source, self.settings);
        let caption =
            format!("Uses by the cache that holds their reuse distance, in lines of {line}");
        figure(&communication, "Communication")
            + &figure(&reuse, "Reuse ratio")
            + &distances.map(|chart| figure(&chart, &caption)).unwrap_or_default()
    }
}

fn escaped(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn figure(chart: &str, caption: &str) -> String {
    format!("<figure><figcaption>{}</figcaption>{chart}</figure>\n", escaped(caption))
}

fn suggestion(suggestion: &Suggestion) -> String {
    let Suggestion { cure, place, region, benefit, advice, evidence, .. } = suggestion;
    let place = place.to_string();
    let within = if *region == place {
        String::new()
    } else {
        format!(" of <code>{}</code>", escaped(region))
    };
    format!(
        "<li><b>{}</b> at <code>{}</code>{within}, about {} of the cost<br>{}<br><i>{}</i></li>\n",
        <&str>::from(*cure),
        escaped(&place),
        percent(*benefit),
        escaped(advice),
        escaped(evidence),
    )
}

fn table<const N: usize>(
    columns: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
) -> String {
    let rest =
        left_out(rows.len(), ROWS).map(|rest| format!("<p>{rest}</p>\n")).unwrap_or_default();
    let row =
        |row: [String; N]| format!("<tr><td>{}\n", row.map(|cell| escaped(&cell)).join("<td>"));
    let rows: String = rows.take(ROWS).map(row).collect();
    format!(
        "<div class=wide><table>\n<tr><th>{}\n{rows}</table></div>\n{rest}",
        columns.join("<th>")
    )
}
