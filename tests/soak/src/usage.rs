//! What the survivors hold between rounds, as the kernel sees it, and whether that grows.

use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use comfy_table::{Table, presets};

/// Each measure, and how much it may rise: rings and tables are touched bit by bit, and a peer's
/// window stays mapped until its slot is reused.
const MEASURES: [(&str, u64); 5] = [
    ("resident KiB", 4096),
    ("segment KiB", 1024),
    ("mappings", 16),
    ("descriptors", 0),
    ("threads", 0),
];

type Usage = [u64; MEASURES.len()];

fn usage(process: u32) -> Result<Usage> {
    let path = |name| format!("/proc/{process}/{name}");
    let status = fs::read_to_string(path("status"))?;
    let field = |name: &str| -> Option<u64> {
        status
            .lines()
            .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
    };
    let (mut descriptors, mut segment_blocks) = (0, 0);
    for entry in fs::read_dir(path("fd"))? {
        let link = entry?.path();
        descriptors += 1;
        // A segment's pages take memory even when nobody has them mapped.
        if fs::read_link(&link)?.to_string_lossy().starts_with("/memfd:") {
            segment_blocks += fs::metadata(link)?.blocks();
        }
    }
    let mappings = fs::read_to_string(path("maps"))?.lines().count() as u64;
    let (resident, threads) = field("VmRSS:").zip(field("Threads:")).context("no status")?;
    Ok([resident, segment_blocks / 2, mappings, descriptors, threads])
}

struct Survivor {
    name: String,
    process: u32,
    samples: Vec<Usage>,
}

/// Each survivor's usage after each round.
pub struct History(Vec<Survivor>);

impl History {
    /// Takes each survivor's name and process.
    pub fn new(survivors: impl Iterator<Item = (String, u32)>) -> Self {
        Self(
            survivors
                .map(|(name, process)| Survivor { name, process, samples: Vec::new() })
                .collect(),
        )
    }

    pub fn sample(&mut self) -> Result<()> {
        for Survivor { name, process, samples } in &mut self.0 {
            samples.push(usage(*process).with_context(|| format!("cannot look at the {name}"))?);
        }
        Ok(())
    }

    /// The sums over all survivors.
    pub fn latest(&self) -> String {
        let of_all = |measure: usize| -> u64 {
            self.0.iter().filter_map(|it| Some(it.samples.last()?[measure])).sum()
        };
        let measures = MEASURES.iter().enumerate();
        let parts: Vec<_> =
            measures.map(|(at, (name, _))| format!("{name} {}", of_all(at))).collect();
        parts.join(", ")
    }

    /// Compares the median of the last quarter with that of the second. The first is for warming up.
    pub fn judge(&self) -> Result<()> {
        let (mut table, mut grown) = (Table::new(), Vec::new());
        let header = ["second quarter -> last"].into_iter().chain(MEASURES.map(|(name, _)| name));
        table.load_preset(presets::NOTHING).set_header(header);
        for Survivor { name, samples, .. } in &self.0 {
            let quarter = samples.len() / 4;
            let mut row = vec![name.clone()];
            for (at, (name, slack)) in MEASURES.into_iter().enumerate() {
                let [early, late] = [quarter, samples.len() - quarter].map(|start| {
                    let mut values: Vec<_> =
                        samples[start..][..quarter].iter().map(|it| it[at]).collect();
                    *values.select_nth_unstable(quarter / 2).1
                });
                row.push(format!("{early} -> {late}"));
                if late > early + slack && !grown.contains(&name) {
                    grown.push(name);
                }
            }
            table.add_row(row);
        }
        println!("{table}");
        ensure!(grown.is_empty(), "growth in {}", grown.join(", "));
        Ok(())
    }
}
