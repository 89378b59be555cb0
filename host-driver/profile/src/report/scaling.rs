//! How regions grow with the input.

use ferrule_trace::Source;
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::{Analysis, Place, Region, Report};

/// A working set that grows more slowly than this power of the size is taken to be constant.
const LEAST_GROWTH: f64 = 0.25;

/// One region, over several input sizes. An exponent is the slope of the best line through the
/// logarithms, so 2 means that the figure grows with the square of the size.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Growth {
    /// The region's name.
    pub region: String,
    /// What was recorded.
    #[serde(serialize_with = "crate::figures::source_name")]
    pub source: Source,
    /// Its figures, at each size where it ran.
    pub points: Vec<Point>,
    /// How its accesses or operations grow.
    pub events_exponent: Option<f64>,
    /// How its communication grows.
    pub communication_exponent: Option<f64>,
    /// How its working set grows.
    pub working_set_exponent: Option<f64>,
    /// The first size at which its working set is larger than the cache.
    pub outgrows_cache_at: Option<f64>,
    /// Whether that size is beyond those that were run.
    pub extrapolated: bool,
}

/// A region's figures at one size, as in [`Metrics`](crate::Metrics).
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "they are copies")]
pub struct Point {
    pub size: f64,
    pub events: u64,
    pub communication_bytes: u64,
    pub reuse_bytes: u64,
    pub working_set_bytes: Option<u64>,
}

type Key<'a> = (u32, &'a str, Option<&'a Place>);

fn key<'a>(analysis: &Analysis, region: &'a Region) -> Key<'a> {
    (analysis.source as u32, &region.name, Some(&region.place).filter(|_| !region.named))
}

fn regions(report: &Report) -> impl Iterator<Item = (&Analysis, &Region)> {
    report.analyses.iter().flat_map(|all| all.regions.iter().map(move |region| (all, region)))
}

impl Report {
    /// The report of the largest of several runs, with how its regions grew. Each run comes after
    /// its input size, which is above zero.
    pub fn across_sizes(mut runs: Vec<(f64, Self)>) -> Option<Self> {
        runs.sort_by(|one, other| one.0.total_cmp(&other.0));
        let (mut points, mut warnings) = (FxHashMap::<_, Vec<_>>::default(), Vec::new());
        for &(size, ref report) in &runs {
            warnings.extend(report.warnings.iter().map(|text| format!("at size {size}: {text}")));
            for (analysis, region @ Region { metrics, .. }) in regions(report) {
                points.entry(key(analysis, region)).or_default().push(Point {
                    size,
                    events: metrics.events,
                    communication_bytes: metrics.communication_bytes,
                    reuse_bytes: metrics.reuse_bytes,
                    working_set_bytes: metrics.working_set_bytes,
                });
            }
        }
        let largest = &runs.last()?.1;
        let growth = |(analysis, region)| {
            let points = points.remove(&key(analysis, region))?;
            let cache = largest.settings.cache_of(analysis.source);
            Some(Growth::new(region, analysis.source, points, cache))
        };
        let scaling = regions(largest).filter_map(growth).collect();
        Some(Self { scaling, warnings, ..runs.pop()?.1 })
    }
}

impl Growth {
    fn new(region: &Region, source: Source, points: Vec<Point>, cache_bytes: u64) -> Self {
        let working_set_exponent = exponent(&points, |point| point.working_set_bytes.unwrap_or(0));
        let seen = points.iter().find(|point| point.working_set_bytes > Some(cache_bytes));
        let expected = || {
            let (last, exponent) = (points.last()?, working_set_exponent?);
            let room = cache_bytes as f64 / last.working_set_bytes? as f64;
            (exponent >= LEAST_GROWTH).then(|| last.size * room.powf(1.0 / exponent))
        };
        let outgrows_cache_at = seen.map(|point| point.size).or_else(expected);
        Self {
            region: region.name.clone(),
            source,
            events_exponent: exponent(&points, |point| point.events),
            communication_exponent: exponent(&points, |point| point.communication_bytes),
            working_set_exponent,
            extrapolated: seen.is_none() && outgrows_cache_at.is_some(),
            outgrows_cache_at,
            points,
        }
    }
}

fn exponent(points: &[Point], figure: fn(&Point) -> u64) -> Option<f64> {
    let known = points.iter().filter(|point| figure(point) != 0);
    let logs: Vec<_> = known.map(|point| (point.size.ln(), (figure(point) as f64).ln())).collect();
    let mean = logs.iter().map(|log| log.0).sum::<f64>() / logs.len() as f64;
    let spread: f64 = logs.iter().map(|(x, _)| (x - mean).powi(2)).sum();
    let along: f64 = logs.iter().map(|(x, y)| (x - mean) * (y - logs[0].1)).sum();
    (spread > 1e-12).then(|| along / spread)
}
