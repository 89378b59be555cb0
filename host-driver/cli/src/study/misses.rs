//! Atomic rate against misses in flight, when every atomic misses.
//!
//! By Little's law the rate is the misses in flight over a read's latency, until the host interface
//! saturates. Each miss reads a line and writes a word.
//!
//! The plateau is the bandwidth over one miss's bytes, packet overhead included, in the busier
//! direction, or less if the bus runs out of tags. The measured point of saturation is the plateau
//! over the rate with one miss.

use anyhow::Result;
use ferrule::Policy;
use ferrule::model::{Config, FaultConfig};
use serde::Serialize;

use super::atomics::{self, RATE, with_ideal_firmware};
use super::findings::{findings, rounded};
use super::lab::{Lab, USUAL_PRESETS};
use super::plot::Figure;
use super::scale::Spacing;
use super::workload::Workload;

/// The most that a configuration allows.
const MOST_MISSES: u32 = 4096;
const WORD_BYTES: u32 = 8;

/// A rate that grows with the misses in flight, up to a plateau.
#[derive(Clone, Copy)]
struct Curve {
    mops_per_miss: f64,
    plateau_mops: f64,
}

impl Curve {
    /// From the configuration alone.
    fn by_littles_law(Config { pcie, cache, .. }: &Config) -> Self {
        let on_wire = |bytes: u32| {
            f64::from(bytes + bytes.div_ceil(pcie.packet_bytes).max(1) * pcie.packet_overhead_bytes)
        };
        let [request_ns, write_ns] =
            [0, WORD_BYTES].map(|it| on_wire(it) / pcie.to_host_gbyte_per_s);
        let read_bytes = if cache.size_bytes == 0 { WORD_BYTES } else { cache.line_bytes };
        let data_ns = on_wire(read_bytes) / pcie.from_host_gbyte_per_s;
        // A read's request follows the last atomic's write.
        let latency_ns =
            write_ns + request_ns + pcie.read_latency_ns + pcie.read_jitter_ns / 2.0 + data_ns;
        // The reads that flush for acknowledgements keep one tag busy, or take turns at the only one.
        let tag_ns = latency_ns / f64::from(pcie.reads_in_flight - 1).max(0.5);
        let slowest_ns = data_ns.max(request_ns + write_ns).max(tag_ns);
        Self { mops_per_miss: 1e3 / latency_ns, plateau_mops: 1e3 / slowest_ns }
    }

    /// From the first and the last of a sweep's misses and rates.
    fn through((few, low): (u32, f64), plateau_mops: f64) -> Self {
        Self { mops_per_miss: low / f64::from(few), plateau_mops }
    }

    fn rate(self, misses: u32) -> f64 {
        self.plateau_mops.min(self.mops_per_miss * f64::from(misses))
    }

    /// The misses in flight at which the slope meets the plateau.
    fn saturation(self) -> f64 {
        self.plateau_mops / self.mops_per_miss
    }

    /// Powers of `base` and the saturation point, up to twice that.
    fn steps(self, base: u32) -> Vec<u32> {
        let knee = (self.saturation().round() as u32).clamp(1, MOST_MISSES);
        let last = (2 * knee).next_power_of_two().min(MOST_MISSES);
        let powers = (0..).map(|power| base.pow(power)).take_while(|&misses| misses < last);
        let mut steps: Vec<_> = powers.chain([knee, last]).collect();
        steps.sort_unstable();
        steps.dedup();
        steps
    }
}

/// The rate behind a link that is never the bottleneck.
fn measure(config: &Config, misses: u32, atomics: u32) -> Result<f64> {
    let mut config = config
        .clone()
        .cache_misses_in_flight(misses)
        .unreliable(false)
        .link_gbit_per_s(1e6)
        .link_latency_ns(0.0)
        .link_payload_bytes(4096)
        .link_credit_frames(4 + misses / 32);
    config.faults = FaultConfig::default();
    let workload = Workload::fresh_lines(atomics + 48 * misses);
    Ok(atomics::run(&config, Policy::WriteThrough, &workload)?.mops)
}

#[derive(Serialize)]
struct Row<'a> {
    config: &'a str,
    bandwidth_latency_bytes: f64,
    misses_in_flight: u32,
    littles_law_mops: f64,
    ideal_firmware_modelled_mops: f64,
    own_firmware_modelled_mops: f64,
}

pub fn run(lab: &Lab) -> Result<String> {
    let nics = lab.nics(&USUAL_PRESETS)?;
    let (base, atomics) = lab.unless_quick((2, 20_000), (16, 6000));
    let points: Vec<_> = nics
        .iter()
        .map(|nic| (nic, Curve::by_littles_law(&nic.config)))
        .flat_map(|(nic, law)| law.steps(base).into_iter().map(move |misses| (nic, law, misses)))
        .collect();
    let rows = lab.sweep(&points, |&(nic, law, misses)| {
        let (pcie, ideal) = (&nic.config.pcie, with_ideal_firmware(&nic.config)?);
        Ok(Row {
            config: &nic.name,
            bandwidth_latency_bytes: (pcie.from_host_gbyte_per_s * pcie.read_latency_ns).round(),
            misses_in_flight: misses,
            littles_law_mops: rounded(law.rate(misses)),
            ideal_firmware_modelled_mops: measure(&ideal, misses, atomics)?,
            own_firmware_modelled_mops: measure(&nic.config, misses, atomics)?,
        })
    })?;
    lab.save_rows("misses", &rows)?;

    let misses = ("misses in flight", Spacing::Twos);
    let mut figure = Figure::new("Atomic rate when every atomic misses", misses, RATE);
    let mut summary = Vec::new();
    for (nic, rows) in nics.iter().zip(rows.chunk_by(|one, next| one.config == next.config)) {
        let (first, last) = (&rows[0], &rows[rows.len() - 1]);
        let panel =
            format!("{}: bandwidth × latency = {} B", nic.name, first.bandwidth_latency_bytes);
        let mut worst = 0.0_f64;
        for row in rows {
            let (law, ideal) = (row.littles_law_mops, row.ideal_firmware_modelled_mops);
            figure.add(&panel, "Little's law", row.misses_in_flight, law);
            figure.add(&panel, "firmware that takes no time", row.misses_in_flight, ideal);
            figure.add(
                &panel,
                "its own firmware",
                row.misses_in_flight,
                row.own_firmware_modelled_mops,
            );
            worst = worst.max((ideal / law - 1.0).abs());
        }
        let law = Curve::by_littles_law(&nic.config);
        let low = (first.misses_in_flight, first.ideal_firmware_modelled_mops);
        let found = Curve::through(low, last.ideal_firmware_modelled_mops);
        figure.mark(&panel, found.saturation(), format!("saturates at {:.0}", found.saturation()));
        summary.push([
            nic.name.clone(),
            format!("{:.1} ({:.1})", found.saturation(), law.saturation()),
            format!("{:.1} ({:.1})", found.plateau_mops, law.plateau_mops),
            format!("{:.1}%", 100.0 * worst),
            last.own_firmware_modelled_mops.to_string(),
        ]);
    }
    lab.save_figure("misses", &figure)?;
    let header =
        ["NIC", "Saturates at", "Plateau, Mop/s", "Worst point is off by", "Own firmware, Mop/s"];
    Ok(findings("modelled, with Little's law in brackets", header, summary))
}
