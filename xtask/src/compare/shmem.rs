//! OpenSHMEM's rows: one program, on Ferrule and on Open MPI's OpenSHMEM over UCX.

use std::process::Command;

use anyhow::{Context, Result};

use crate::figures::{middle_pair, table};
use crate::mpi::{Built, OPEN_MPI_PROGRAMS};
use crate::oshcc::compiler;
use crate::tools::{self, NAMESPACE, command};

pub const NAME: &str = "shmem";

const SOURCE: &str = "xtask/src/compare/shmem.c";

/// Each row's unit, and its target on each link: the most for a time, and else the least.
const ROWS: [(&str, &str, [f64; 2]); 8] = [
    ("put-quiet", "µs", [1.0, 1.0]),
    ("get", "µs", [1.0, 1.0]),
    ("fetch-add", "µs", [1.0, 1.0]),
    ("barrier", "µs", [1.0, 1.0]),
    ("reduction", "µs", [1.0, 1.0]),
    ("histogram", "Mop/s", [4.0, 50.0]),
    ("gather", "Mop/s", [4.0, 30.0]),
    ("bandwidth", "GB/s", [0.9, 1.0]),
];

/// Ferrule's links, and what keeps the peer to the like. Without the patcher it crashes at exit.
const LINKS: [(&str, &str); 2] = [
    ("shm", "-x UCX_TLS=sm,self"),
    (
        "udp",
        "-x UCX_TLS=tcp,self -x UCX_NET_DEVICES=lo --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo",
    ),
];

fn figures(job: &mut Command) -> Result<Vec<f64>> {
    let printed = tools::read(job)?;
    let of = |name| printed.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
    ROWS.iter()
        .map(|row| of(row.0).with_context(|| format!("no {} in:\n{printed}", row.0)))
        .collect()
}

pub fn run(rounds: u64, built: &Built) -> Result<()> {
    tools::install(OPEN_MPI_PROGRAMS.iter().copied())?;
    let scratch = tempfile::tempdir()?;
    let (ours, theirs) = (scratch.path().join("ours"), scratch.path().join("theirs"));
    tools::read(compiler(&built.provider, "oshcc", &ours).args(["-O2", SOURCE]))?;
    tools::read(command("/usr/bin/oshcc -O2 -o").arg(&theirs).arg(SOURCE))?;

    let mut table =
        table(["Row", "Link", "Ferrule", "Open MPI", "Unit", "Ratio", "Target", "Result"]);
    for (side, (link, options)) in LINKS.into_iter().enumerate() {
        let pair = |_| {
            let (mut own, mut peer) = (built.job(), built.job());
            peer.args(NAMESPACE)
                .args("/usr/bin/oshrun -n 2 --mca memory ^patcher".split(' '))
                .args(options.split(' '));
            own.args(NAMESPACE)
                .arg(&built.command)
                .args(["run", "-n", "2"])
                .env("FERRULE_LINK", link);
            Ok([figures(peer.arg(&theirs))?, figures(own.arg(&ours))?])
        };
        let pairs = (0..rounds).map(pair).collect::<Result<Vec<_>>>()?;
        for (row, (name, unit, targets)) in ROWS.into_iter().enumerate() {
            let (own, peer) = middle_pair(pairs.iter().map(|[peer, own]| (own[row], peer[row])));
            let (ratio, target) = (own / peer, targets[side]);
            let (bound, is_met) =
                if unit == "µs" { ("≤", ratio <= target) } else { ("≥", ratio >= target) };
            let (own, peer) = (format!("{own:.3}"), format!("{peer:.3}"));
            let result = if is_met { "met" } else { "short" };
            table.add_row([
                name,
                link,
                &own,
                &peer,
                unit,
                &format!("{ratio:.2}"),
                &format!("{bound} {target}"),
                result,
            ]);
        }
    }
    println!(
        "{table}\n\nOpenSHMEM on two PEs, UDP against TCP; of {rounds} alternating runs, the pair with the median ratio."
    );
    Ok(())
}
