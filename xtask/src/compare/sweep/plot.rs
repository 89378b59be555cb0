//! Draws the sweep's ratios: a panel for each case, and a line for each operation.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use super::{Case, Outcome, SIZES};

const PANEL: (u32, u32) = (480, 280);
const LEGEND_HEIGHT: u32 = 56;
const FONT: &str = "sans-serif";
/// Both axes are of powers of two. A ratio beyond these is drawn at the edge.
const RATIOS: std::ops::Range<i32> = -4..2;

fn size(log2: &f64) -> String {
    let log2 = log2.round() as usize;
    format!("{} {}", 1 << (log2 % 10), ["B", "KiB", "MiB"][log2 / 10])
}

pub fn draw(results: &[(Case, Vec<Outcome>)], file: &Path) -> Result<()> {
    let rows = results.len().div_ceil(2);
    let page = SVGBackend::new(file, (2 * PANEL.0, LEGEND_HEIGHT + rows as u32 * PANEL.1));
    let page = page.into_drawing_area();
    page.fill(&WHITE)?;
    let title = "Time on Ferrule over time on the MPI's own transport (measured; lower is better)";
    page.draw(&Text::new(title, (12, 8), (FONT, 20)))?;
    let colour = |series| Palette99::pick(series + usize::from(series >= 2));
    for (series, (operation, ..)) in SIZES.iter().enumerate() {
        let x = 20 + 104 * series as i32;
        page.draw(&Circle::new((x, 42), 5, colour(series).filled()))?;
        page.draw(&Text::new(*operation, (x + 10, 36), (FONT, 16)))?;
    }
    let areas = page.split_vertically(LEGEND_HEIGHT).1.split_evenly((rows, 2));
    let (lowest, highest) = (f64::from(RATIOS.start), f64::from(RATIOS.end));
    for ((case, outcomes), area) in results.iter().zip(areas) {
        let widest = outcomes.iter().map(|it| it.row.bytes.ilog2() + 1).max().unwrap_or(0).into();
        let mut chart = ChartBuilder::on(&area)
            .caption(case.title(), (FONT, 17))
            .margin(10)
            .x_label_area_size(24)
            .y_label_area_size(48)
            .build_cartesian_2d(2.0..widest, lowest..highest)?;
        (chart.configure_mesh().max_light_lines(0).label_style((FONT, 14)))
            .x_labels(5)
            .x_label_formatter(&size)
            .y_labels(RATIOS.len() + 1)
            .y_label_formatter(&|log2| format!("{}", (100.0 * log2.exp2()).round() / 100.0))
            .draw()?;
        chart.draw_series(LineSeries::new([(2.0, 0.0), (widest, 0.0)], BLACK))?;
        for (series, &(operation, ..)) in SIZES.iter().enumerate() {
            let points = (outcomes.iter().filter(|it| it.row.operation == operation))
                .map(|it| (f64::from(it.row.bytes).log2(), it.ratio.log2().clamp(lowest, highest)));
            let style = colour(series).filled().stroke_width(2);
            chart.draw_series(LineSeries::new(points, style).point_size(2))?;
        }
    }
    Ok(page.present()?)
}
