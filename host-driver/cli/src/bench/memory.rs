//! What the kernel says of this machine's memory, and of this process's.

use std::fs;

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;

/// The bytes on each line `NAME: N kB` of a file in /proc.
fn sizes<const N: usize>(path: &str, names: [&str; N]) -> Result<[u64; N]> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    let mut sizes = [0; N];
    for (size, name) in sizes.iter_mut().zip(names) {
        let line = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        let kib = line.and_then(|line| line.strip_suffix("kB")?.trim().parse::<u64>().ok());
        *size = 1024 * kib.with_context(|| format!("{path} has no {name}"))?;
    }
    Ok(sizes)
}

/// Refuses a run that would end with the kernel killing something.
pub fn ensure_available(bytes: u64, flag: &str) -> Result<()> {
    let [available] = sizes("/proc/meminfo", ["MemAvailable"])?;
    ensure!(
        bytes <= available,
        "this run needs {} of memory, and {} is available; use a smaller {flag}",
        HumanBytes(bytes),
        HumanBytes(available)
    );
    Ok(())
}

/// What this process has in memory now, page tables included.
pub fn resident_bytes() -> Result<u64> {
    Ok(sizes("/proc/self/status", ["VmRSS", "VmPTE"])?.iter().sum())
}

/// This process's peak, page tables included. A shared-memory page is divided among those who map
/// it now, so a sum over processes counts it once.
pub fn peak_bytes() -> Result<u64> {
    let [peak, shared, page_tables] = sizes("/proc/self/status", ["VmHWM", "RssShmem", "VmPTE"])?;
    let [share] = sizes("/proc/self/smaps_rollup", ["Pss_Shmem"])?;
    Ok((peak + share + page_tables).saturating_sub(shared))
}
