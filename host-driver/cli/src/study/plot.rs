//! A figure of small line plots that share their axes and their legend, drawn as SVG.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::scale::{Scale, Spacing};

const PANEL: (u32, u32) = (400, 290);
const TITLE_HEIGHT: u32 = 34;
const LEGEND_ROW: u32 = 20;
pub const FONT: &str = "sans-serif";

/// Okabe and Ito's colours, which the colour-blind can tell apart.
pub const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(240, 228, 66),
];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// An axis's label and spacing.
pub type Axis = (&'static str, Spacing);

struct Point {
    panel: usize,
    series: usize,
    at: (f64, f64),
}

/// A vertical line with a label.
struct Mark {
    panel: usize,
    x: f64,
    label: String,
}

pub struct Figure {
    title: String,
    x: Axis,
    y: Axis,
    panels: Vec<String>,
    series: Vec<String>,
    points: Vec<Point>,
    marks: Vec<Mark>,
}

/// The place of `name`, which is added if it is new.
fn intern(names: &mut Vec<String>, name: &str) -> usize {
    names.iter().position(|known| known == name).unwrap_or_else(|| {
        names.push(name.into());
        names.len() - 1
    })
}

fn colour(series: usize) -> RGBColor {
    COLOURS[series % COLOURS.len()]
}

impl Figure {
    pub fn new(title: &str, x: Axis, y: Axis) -> Self {
        let (panels, series, points, marks) = Default::default();
        Self { title: format!("{title} (modelled)"), x, y, panels, series, points, marks }
    }

    /// Panels, series and a series' points keep the order in which they come.
    pub fn add(&mut self, panel: &str, series: &str, x: impl Into<f64>, y: f64) {
        let (panel, series) = (intern(&mut self.panels, panel), intern(&mut self.series, series));
        self.points.push(Point { panel, series, at: (x.into(), y) });
    }

    pub fn mark(&mut self, panel: &str, x: f64, label: String) {
        self.marks.push(Mark { panel: intern(&mut self.panels, panel), x, label });
    }

    pub fn svg(&self) -> Result<String> {
        let columns = if matches!(self.panels.len(), 0..=2 | 4) { 2 } else { 3 };
        let rows = self.panels.len().div_ceil(columns);
        let width = PANEL.0 * columns as u32;
        let legend = self.legend_places(width);
        let top = legend.last().map_or(TITLE_HEIGHT, |&(_, y)| y as u32 + LEGEND_ROW);

        let mut svg = String::new();
        let size = (width, top + PANEL.1 * rows as u32);
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        page.draw(&Text::new(self.title.as_str(), (12, 10), (FONT, 20)))?;
        for ((series, name), (x, y)) in self.series.iter().enumerate().zip(legend) {
            let style = colour(series).stroke_width(3);
            page.draw(&PathElement::new([(x, y + 6), (x + 20, y + 6)], style))?;
            page.draw(&Text::new(name.as_str(), (x + 26, y), (FONT, 16)))?;
        }
        let areas = page.split_vertically(top).1.split_evenly((rows, columns));
        for (panel, area) in areas.into_iter().enumerate().take(self.panels.len()) {
            self.draw_panel(panel, &area)?;
        }
        page.present()?;
        drop(page);
        Ok(svg)
    }

    /// Where each series' name starts. The viewer picks the font, so widths are guessed.
    fn legend_places(&self, page_width: u32) -> Vec<(i32, i32)> {
        let (mut x, mut y) = (12, TITLE_HEIGHT);
        let place = |name: &String| {
            let width = 48 + 7 * name.chars().count() as u32;
            if x + width > page_width {
                (x, y) = (12, y + LEGEND_ROW);
            }
            x += width;
            ((x - width) as i32, y as i32)
        };
        self.series.iter().map(place).collect()
    }

    fn draw_panel(&self, panel: usize, area: &Area<'_>) -> Result<()> {
        let xs = self.points.iter().map(|point| point.at.0).chain(self.marks.iter().map(|it| it.x));
        let x = Scale::holding(self.x.1, xs);
        let y = Scale::holding(self.y.1, self.points.iter().map(|point| point.at.1));
        let (right, height) = (x.range().end, y.range());
        let mut chart = ChartBuilder::on(area)
            .caption(&self.panels[panel], (FONT, 17))
            .margin(8)
            .margin_right(22)
            .x_label_area_size(38)
            .y_label_area_size(56)
            .build_cartesian_2d(x, y)?;
        chart
            .configure_mesh()
            .bold_line_style(RGBColor(225, 225, 225))
            .label_style((FONT, 14))
            .x_desc(self.x.0)
            .y_desc(self.y.0)
            .draw()?;
        for series in 0..self.series.len() {
            let own = self.points.iter().filter(|it| (it.panel, it.series) == (panel, series));
            // Each is thinner than the one before, so that lines that coincide all show.
            let width = (self.series.len() - series).min(4) as u32;
            let style = colour(series).filled().stroke_width(width);
            chart.draw_series(LineSeries::new(own.map(|it| it.at), style).point_size(width + 1))?;
        }
        for Mark { x, label, .. } in self.marks.iter().filter(|mark| mark.panel == panel) {
            let line = [(*x, height.start), (*x, height.end)];
            chart.draw_series([PathElement::new(line, RGBColor(110, 110, 110))])?;
            let width = 6 * label.chars().count() as i32;
            let room =
                chart.backend_coord(&(right, height.start)).0 - chart.backend_coord(&line[0]).0;
            let offset = (if room > width + 5 { 5 } else { -width - 5 }, -16);
            let text = EmptyElement::at(line[0]) + Text::new(label.clone(), offset, (FONT, 14));
            chart.draw_series([text])?;
        }
        Ok(())
    }
}
