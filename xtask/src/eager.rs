//! What sending straight from reused buffers gains on the model. Its figures are the same on every
//! machine and with every build profile.

use anyhow::{Context, Result, ensure};
use comfy_table::{Table, presets};
use indicatif::ProgressBar;
use serde_json::Value;

use crate::tools::{self, Workspace};

const HOSTS: [&str; 2] = ["infiniband-2009", "today"];
const SIZES_KIB: [u64; 7] = [1, 2, 4, 8, 16, 32, 64];
/// The most that buffers which are never reused may lose, in percent.
const LOSS_LIMIT: f64 = 2.0;

pub fn run() -> Result<()> {
    tools::run(&mut tools::command("cargo build --workspace --bin ferrule --example halo"))?;
    let built = Workspace::load()?.target_directory()?.join("debug");
    let read = |program: &str, arguments: String| {
        let arguments = arguments.split_whitespace();
        tools::read(tools::command("env").arg(built.join(program)).args(arguments))
    };
    let mut worst = 0.0_f64;
    for host in HOSTS {
        let config = format!("hw-model/configs/{host}.toml");
        let mut table = Table::new();
        table.load_preset(presets::ASCII_MARKDOWN).set_header([
            "KiB",
            "eager",
            "broadcast, 8 ranks",
            "halo step, 4 ranks",
            "eager, no reuse",
            "broadcast, no reuse",
        ]);
        for kib in ProgressBar::new(SIZES_KIB.len() as u64).wrap_iter(SIZES_KIB.iter()) {
            let bench = |name: &str| -> Result<[f64; 2]> {
                let [copied, direct] = ["--always-copy", ""].map(|flag| -> Result<f64> {
                    let model = format!("--device model --config {config} --size {kib}KiB");
                    let said = read("ferrule", format!("bench {name} {flag} {model} --json"))?;
                    serde_json::from_str::<Value>(&said)?["value"].as_f64().context("no value")
                });
                Ok([copied?, direct?])
            };
            let said = read("examples/halo", format!("{} {config}", kib << 10))?;
            let halo: Vec<f64> = said.split_whitespace().flat_map(str::parse).collect();
            let halo = halo.try_into().ok().with_context(|| format!("halo said: {said}"))?;
            let reused = [bench("eager")?, bench("broadcast -n 8")?, halo];
            let fresh = [bench("eager --no-reuse")?, bench("broadcast -n 8 --no-reuse")?].map(gain);
            worst = fresh.into_iter().fold(worst, f64::min);
            let both = |times @ [copied, direct]: [f64; 2]| {
                format!("{copied:.2} to {direct:.2} ({:+.1}%)", gain(times))
            };
            let fresh = fresh.map(|gain| format!("{gain:+.1}%"));
            table.add_row([kib.to_string()].into_iter().chain(reused.map(both)).chain(fresh));
        }
        println!("{host}: modelled us, from always copying to the default (gain)\n\n{table}\n");
    }
    println!("Published for InfiniBand in 2009: up to 14% for latency, and 19% for broadcast.");
    ensure!(-worst < LOSS_LIMIT, "buffers that are never reused lose {:.1}%", -worst);
    Ok(())
}

fn gain([copied, direct]: [f64; 2]) -> f64 {
    100.0 * (copied - direct) / copied
}
