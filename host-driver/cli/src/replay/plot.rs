//! A bar for each replay, divided by where its time went.

use anyhow::Result;
use plotters::prelude::*;

use super::report::{PARTS, Run, time};
use crate::study::{COLOURS, FONT};

const MARGIN: i32 = 12;
const TOP: i32 = 66;
/// A run's label and its bar.
const ROW: i32 = 48;
/// The longest bar, and the room for its time.
const BAR: (f64, i32) = (680.0, 100);

pub fn svg(runs: &[Run]) -> Result<String> {
    let mut svg = String::new();
    let size = (2 * MARGIN + BAR.0 as i32 + BAR.1, TOP + ROW * runs.len() as i32);
    let page =
        SVGBackend::with_string(&mut svg, (size.0 as u32, size.1 as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    page.draw(&Text::new("Where the mean rank's time goes (modelled)", (MARGIN, 10), (FONT, 20)))?;
    for ((x, name), colour) in (MARGIN..).step_by(130).zip(PARTS).zip(COLOURS) {
        page.draw(&Rectangle::new([(x, 38), (x + 14, 52)], colour.filled()))?;
        page.draw(&Text::new(name, (x + 20, 39), (FONT, 16)))?;
    }
    let longest = runs.iter().map(|run| run.seconds).fold(1e-12, f64::max);
    let x = |seconds: f64| MARGIN + (BAR.0 * seconds / longest) as i32;
    for (y, run) in (TOP..).step_by(ROW as usize).zip(runs) {
        page.draw(&Text::new(run.label.as_str(), (MARGIN, y), (FONT, 16)))?;
        let mut start = 0.0;
        for (part, colour) in run.parts.seconds().into_iter().zip(COLOURS) {
            page.draw(&Rectangle::new(
                [(x(start), y + 16), (x(start + part), y + 38)],
                colour.filled(),
            ))?;
            start += part;
        }
        page.draw(&Text::new(time(run.seconds), (x(start) + 6, y + 21), (FONT, 16)))?;
    }
    page.present()?;
    drop(page);
    Ok(svg)
}
