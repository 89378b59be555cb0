//! `ferrule check` between hosts: sound ones, and ones with a fault of each kind.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::system::hosts::{BRIDGE, Hosts, Launcher, address};

/// The report, if the exit status agrees with it and with `passes`.
fn report(mut job: Command, built: &Path, passes: bool) -> Result<Value> {
    // Only a fault makes it wait.
    let timeout = if passes { "30" } else { "5" };
    let output =
        job.arg(built.join("ferrule")).args(["check", "--json", "--timeout", timeout]).output()?;
    let mut values = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let report = values.next().and_then(Result::ok).with_context(|| format!("{output:?}"))?;
    ensure!(output.status.success() == passes && report["passed"] == passes, "{report:#}");
    Ok(report)
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Under a `launcher` that starts ranks on all four hosts of a sound network.
pub fn check_sound(launcher: Command, built: &Path) -> Result<()> {
    let report = report(launcher, built, true)?;
    let is_sound = |path: &&Value| {
        let link = if path["from"] == path["to"] { "shm" } else { "udp" };
        path["link"] == link && path["narrow"] == false && path["gbyte_per_s"].as_f64() > Some(0.0)
    };
    let within = list(&report["hosts"]).filter(|host| host["ranks"] != 1).count();
    ensure!(list(&report["paths"]).filter(is_sound).count() == 12 + within, "{report:#}");
    ensure!(list(&report["paths"]).any(|path| path["tcp"] == true), "{report:#}");
    Ok(())
}

pub fn check_faults(hosts: &Hosts, built: &Path) -> Result<()> {
    let between = |from, to| format!("ip saddr {} ip daddr {}", address(from), address(to));
    hosts.filter([
        format!("{} meta l4proto udp drop", between(1, 2)),
        format!("{} meta length > 1280 drop", between(3, 4)),
        format!("ip saddr != {BRIDGE} ip daddr {} tcp flags syn drop", address(1)),
    ])?;
    let mut job = hosts.launch(Launcher::Mpich, 4, 1);
    job.env("FERRULE_INTERFACE", "eth0");
    let report = report(job, built, false)?;
    let places = |cure: &str| {
        let has_cure = |it: &&Value| it["cure"].as_str().is_some_and(|it| it.contains(cure));
        list(&report["findings"]).find(has_cure).map_or(&Value::Null, |it| &it["places"])
    };
    ensure!(places("let UDP through") == &json!([[0, 1], [1, 0]]), "{report:#}");
    ensure!(places("FERRULE_MTU=12") == &json!([[2, 3]]), "{report:#}");
    ensure!(places("let TCP through") == &json!([[0, 2], [0, 3], [2, 0], [3, 0]]), "{report:#}");
    let is_right = |path: &&Value| {
        let to = path["to"].as_u64().unwrap_or_default() as u32 + 1;
        path["address"] == address(to) && path["works"] == path["latency_us"].is_number()
    };
    ensure!(list(&report["paths"]).filter(is_right).count() == 12, "{report:#}");
    eprintln!("ferrule check: ok");
    hosts.set_loss(0)
}
