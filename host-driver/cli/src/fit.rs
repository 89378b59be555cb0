//! `ferrule fit`: a configuration of the model that behaves like this host's software NIC.

use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};

const ROUNDS: usize = 5;
const BENCHMARKS: [&str; 5] = [
    "latency",
    "latency --size 16KiB",
    "latency --exchange --size 1KiB",
    "message-rate",
    "bandwidth",
];
/// That of any bandwidth in a configuration.
const LEAST_RATE: f64 = 0.001;
const LONG_BYTES: f64 = 16_384.0;

#[derive(clap::Args)]
pub struct Options {
    /// The link to measure.
    #[arg(long, default_value = "udp", value_parser = ["shm", "udp"])]
    link: String,
}

pub fn run(Options { link }: &Options) -> Result<ExitCode> {
    let mut figures = BENCHMARKS.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for (benchmark, figures) in BENCHMARKS.iter().zip(&mut figures) {
            figures.push(measure(benchmark, link)?);
        }
    }
    let medians = figures.map(|mut all| *all.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1);
    crate::print(&configuration(link, medians))
}

fn measure(benchmark: &str, link: &str) -> Result<f64> {
    let line = format!("bench {benchmark} --device soft --link {link} --seconds 0.1 --json");
    let mut command = Command::new(std::env::current_exe()?);
    let output = command.args(line.split(' ')).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "`ferrule {line}` has failed");
    let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    report["value"].as_f64().with_context(|| format!("`ferrule {line}` has given no figure"))
}

fn configuration(
    link: &str,
    [short_us, long_us, exchange_us, mops, gbyte_per_s]: [f64; 5],
) -> String {
    let (short_ns, message_ns) = (1e3 * short_us, 1e3 / mops);
    // What the link's bandwidth does not explain is a copy at each end.
    let copies_ns = 1e3 * long_us - short_ns - LONG_BYTES / gbyte_per_s;
    // An exchange takes two doorbells, or one and a trip. A ping-pong hides up to a round trip of each.
    let doorbell_us = (exchange_us / 2.0).min(exchange_us - short_us).min(2.0 * short_us);
    format!(
        "# Fitted to `ferrule bench --link {link}`: latency {short_us:.2} us, and {long_us:.2} us \
         for 16 KiB; an exchange {exchange_us:.2} us; {mops:.2} M messages/s; {gbyte_per_s:.2} GB/s.
version = 1

[host]
poll_ns = {:.0}
copy_gbyte_per_s = {:.3}

[pcie]
read_latency_ns = 0
read_jitter_ns = 0
to_host_gbyte_per_s = 100_000
from_host_gbyte_per_s = 100_000

[link]
latency_ns = {:.0}
gbit_per_s = {:.3}
payload_bytes = 16_384
credit_frames = 256

[firmware]
descriptor_ns = {half:.1}
match_ns = {half:.1}",
        (1e3 * doorbell_us).max(1.0),
        (2.0 * LONG_BYTES / copies_ns.max(1.0)).max(LEAST_RATE),
        (short_ns - message_ns).max(0.0),
        (8.0 * gbyte_per_s).max(LEAST_RATE),
        half = message_ns / 2.0,
    )
}

#[cfg(test)]
mod tests {
    use ferrule::model::Config;

    #[test]
    fn the_figures_give_the_keys_that_the_manual_says() {
        let text = super::configuration("udp", [6.0, 18.288, 20.0, 5.0, 4.0]);
        let Config { host, link, firmware, .. } = Config::from_toml(&text).unwrap();
        assert_eq!((link.latency_ns, link.gbit_per_s, firmware.match_ns), (5800.0, 32.0, 100.0));
        assert_eq!((host.poll_ns, host.copy_gbyte_per_s), (10_000.0, 4.0));
    }
}
