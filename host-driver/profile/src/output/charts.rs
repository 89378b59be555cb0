//! Charts as inline SVG. They hold numbers only, and each mark has its figures as a tooltip.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_trace::Source;

use super::{decimal, nouns};
use crate::units::{bytes, count};
use crate::{Analysis, Growth, Histogram, Metrics, Settings};

/// A larger matrix is drawn in blocks of actors.
const CELLS: u32 = 32;
/// The plot's height, and the room for labels before it, in pixels.
const SIDE: f64 = 192.0;
const MARGIN: f64 = 36.0;
const BARS_WIDTH: f64 = 440.0;

fn svg(width: f64, marks: &str) -> String {
    let height = MARGIN + SIDE + 22.0;
    format!(
        "<svg role=img width={width} height={height} viewBox=\"0 0 {width} {height}\">{marks}</svg>"
    )
}

fn rectangle([x, y, width, height]: [f64; 4], style: &str, tooltip: &str) -> String {
    format!(
        "<rect x={x:.1} y={y:.1} width={width:.1} height={height:.1} {style}><title>{tooltip}</title></rect>"
    )
}

fn label(x: f64, y: f64, text: &str) -> String {
    format!("<text x={x:.1} y={y:.1}>{text}</text>")
}

/// The conflicts, the communication matrix, and the reuse ratio of each of its cells, where any is
/// not zero.
pub(super) fn heat_maps(analysis: &Analysis, metrics: &Metrics) -> [Option<String>; 3] {
    let (actor, block) = (nouns(analysis.source).0, analysis.actors.div_ceil(CELLS));
    let mut cells = BTreeMap::<_, [f64; 3]>::new();
    for pair in &metrics.pairs {
        let cell = cells.entry([pair.from / block, pair.to / block]).or_default();
        cell[0] += pair.communication_bytes as f64;
        cell[1] += pair.reuse_bytes as f64;
    }
    for conflict in &metrics.conflicts {
        let [one, other] = conflict.threads.map(|thread| thread / block);
        for key in BTreeSet::from([[one, other], [other, one]]) {
            cells.entry(key).or_default()[2] += conflict.count as f64;
        }
    }
    let across = analysis.actors.div_ceil(block);
    let (side, middle) = (SIDE / f64::from(across), MARGIN + SIDE / 2.0);
    let at = |index: u32| MARGIN + side * f64::from(index);
    let name = |index: u32| match block {
        1 => index.to_string(),
        _ => format!("{}–{}", index * block, analysis.actors.min((index + 1) * block) - 1),
    };
    let mut frame = rectangle([MARGIN, MARGIN, SIDE, SIDE], "class=ground", "none")
        + &label(middle, 14.0, &format!("to {actor}"))
        + &format!(
            "<g transform=\"rotate(-90)\">{}</g>",
            label(-middle, 10.0, &format!("from {actor}"))
        );
    for index in (0..across).step_by(across.div_ceil(8) as usize) {
        let (centre, first) = (at(index) + side / 2.0, (index * block).to_string());
        frame +=
            &(label(centre, MARGIN - 5.0, &first) + &label(MARGIN - 11.0, centre + 4.0, &first));
    }
    let draw = |figure: fn([f64; 3]) -> Option<f64>, spelled: fn(Option<f64>) -> String| {
        let most = cells.values().filter_map(|&cell| figure(cell)).fold(0.0, f64::max);
        let mut marks = frame.clone()
            + &label(middle, MARGIN + SIDE + 15.0, &format!("darkest: {}", spelled(Some(most))));
        for (&[from, to], &cell) in &cells {
            let shade = figure(cell)
                .filter(|&value| value > 0.0)
                .map_or(0.0, |value| 0.1 + 0.9 * value / most);
            let tooltip = format!("{} to {}: {}", name(from), name(to), spelled(figure(cell)));
            marks += &rectangle(
                [at(to), at(from), side, side],
                &format!("opacity={shade:.2}"),
                &tooltip,
            );
        }
        (most > 0.0).then(|| svg(MARGIN + SIDE + 8.0, &marks))
    };
    [
        draw(|cell| Some(cell[2]), |value| count(value.unwrap_or(0.0) as u64)),
        draw(|cell| Some(cell[0]), |value| bytes(value.unwrap_or(0.0) as u64)),
        draw(|cell| (cell[0] > 0.0).then(|| cell[1] / cell[0]), decimal),
    ]
}

struct Bar {
    name: String,
    value: u64,
    spelled: String,
    is_beyond_cache: bool,
}

/// Heights are logarithmic, since the few far uses matter more than the many near ones.
fn bars(bars: &[Bar], legend: &str) -> Option<String> {
    let tall = |value: u64| (value as f64).ln_1p();
    let most = bars.iter().map(|bar| bar.value).max().filter(|&most| most != 0)?;
    let width = (BARS_WIDTH - MARGIN) / bars.len().max(6) as f64;
    let mut marks = label(BARS_WIDTH / 2.0, 14.0, legend);
    for (index, Bar { name, value, spelled, is_beyond_cache }) in bars.iter().enumerate() {
        let (x, height) = (MARGIN / 2.0 + width * index as f64, SIDE * tall(*value) / tall(most));
        let (top, style) =
            (MARGIN + SIDE - height, if *is_beyond_cache { "class=beyond" } else { "" });
        marks +=
            &rectangle([x + 1.0, top, width - 2.0, height], style, &format!("{name}: {spelled}"));
        if index.is_multiple_of(bars.len().div_ceil(8)) {
            marks += &label(x + width / 2.0, MARGIN + SIDE + 15.0, name);
        }
        if *value != 0 && (bars.len() <= 8 || *value == most) {
            marks += &label(x + width / 2.0, top - 4.0, spelled);
        }
    }
    Some(svg(BARS_WIDTH, &marks))
}

fn legend(cache: u64) -> String {
    format!("logarithmic; orange is beyond the cache of {}", bytes(cache))
}

pub(super) fn histogram(
    distances: &Histogram,
    source: Source,
    settings: Settings,
) -> Option<String> {
    let cache = settings.cache_of(source);
    let bar = |(bucket, &value): (usize, &u64)| {
        let size = settings.line_bytes << bucket;
        Bar { name: bytes(size), value, spelled: count(value), is_beyond_cache: size > cache }
    };
    bars(&distances.buckets.iter().enumerate().map(bar).collect::<Vec<_>>(), &legend(cache))
}

pub(super) fn working_sets(growth: &Growth, settings: Settings) -> Option<String> {
    let cache = settings.cache_of(growth.source);
    let bar = |point: &crate::Point| {
        let value = point.working_set_bytes.unwrap_or(0);
        let name = format!("n = {}", point.size);
        Bar { name, value, spelled: bytes(value), is_beyond_cache: value > cache }
    };
    bars(&growth.points.iter().map(bar).collect::<Vec<_>>(), &legend(cache))
}
