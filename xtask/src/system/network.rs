//! Jobs across hosts that lose frames, started by the launchers that clusters have.

mod black_hole;
mod cluster_check;
mod payload;

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::dissector;
use super::hosts::{Hosts, IPV6_SUBNET, Launcher, Privilege};
use super::slurm::Slurm;
use crate::figures::{figure, median, table, verified_report};
use crate::tools;

const ROUNDS: usize = 3;
const BENCHMARKS: [&str; 2] = ["atomic-rate", "put-bandwidth"];

/// Builds, and then starts this program again in namespaces of its own.
pub fn run(figures: bool) -> Result<()> {
    tools::install(
        [
            ("ip", "iproute2"),
            ("nft", "nftables"),
            ("fi_pingpong", "libfabric-bin"),
            ("mpiexec.mpich", "mpich"),
            ("mpirun.openmpi", "openmpi-bin"),
        ]
        .into_iter()
        .chain(super::slurm::PROGRAMS.iter().copied()),
    )?;
    let targets = "-p ferrule --bin ferrule --example tickets --example capture --example indexed";
    let built = tools::build(&format!("{} {targets}", crate::provider::COMMAND), !figures)?;
    let provider = crate::provider::build(!figures)?;
    dissector::check(&built)?;
    // Slurm's daemons set their groups, which a user namespace forbids.
    let mut inside = Hosts::enter(Privilege::Root, "inside-network")?;
    tools::run(inside.args([built, provider]).args(figures.then_some("--figures")))
}

pub fn run_inside(built: &Path, provider: &Path, figures: bool) -> Result<()> {
    let hosts = Hosts::create("network")?;
    hosts.set_loss(50)?;
    for (launcher, count, each, interface) in [
        (Launcher::Mpich, 4, 1, ""),
        (Launcher::Mpich, 2, 2, "eth0"),
        (Launcher::OpenMpi, 4, 1, IPV6_SUBNET),
    ] {
        let mut job = hosts.launch(launcher, count, each);
        job.args(["env", &format!("FERRULE_INTERFACE={interface}")]);
        draw_tickets(job, built, &format!("{launcher:?}, {count} hosts, interface {interface:?}"))?;
    }
    let folder = tempfile::tempdir()?;
    let slurm = Slurm::start(folder.path())?;
    for protocol in ["pmi2", "pmix"] {
        draw_tickets(slurm.launch(protocol), built, &format!("Slurm with {protocol}, 4 hosts"))?;
    }
    hosts.set_loss(0)?;
    for launcher in
        [slurm.launch("pmi2"), slurm.launch("pmix"), hosts.launch(Launcher::OpenMpi, 4, 2)]
    {
        cluster_check::check_sound(launcher, built)?;
    }
    cluster_check::check_faults(&hosts, built)?;
    payload::check(&hosts, built)?;
    check_firewall(&hosts, built)?;
    black_hole::check(&hosts, built, provider)?;
    check_narrow_path(&hosts, built)?;
    if figures { report_throughput(&hosts, built) } else { Ok(()) }
}

fn draw_tickets(mut job: Command, built: &Path, name: &str) -> Result<()> {
    let printed = tools::read(job.arg(built.join("examples/tickets")))?;
    eprint!("{name}, 5% loss: {printed}");
    let resent =
        printed.trim().strip_prefix("4 ranks drew 1000000 different tickets; frames resent: ");
    ensure!(resent.is_some_and(|resent| resent != "0"), "the job did not cross a lossy network");
    Ok(())
}

/// A job whose datagrams are all dropped must fail at its start, and say why.
fn check_firewall(hosts: &Hosts, built: &Path) -> Result<()> {
    hosts.set_loss(1000)?;
    let mut job = hosts.launch(Launcher::Mpich, 2, 1);
    let output = job.arg(built.join("examples/tickets")).env("FERRULE_TIMEOUT", "0.5").output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(!output.status.success() && complaint.contains("firewall"), "it said: {complaint}");
    eprintln!("firewall: ok");
    Ok(())
}

/// Frames must fit a path that is narrower than the interfaces at its ends.
fn check_narrow_path(hosts: &Hosts, built: &Path) -> Result<()> {
    hosts.set_loss(0)?;
    hosts.add_narrow_path()?;
    let update = || {
        let mut job = hosts.launch(Launcher::Mpich, 4, 1);
        tools::read(job.arg(built.join("ferrule")).args(["bench", "gups", "--table-log2", "16"]))
    };
    update()?;
    let fragments = hosts.fragments()?;
    ensure!(fragments == 0, "{fragments} fragments crossed the narrow path");
    // Where not even the smallest datagram fits, the kernel must fragment.
    tools::read(&mut tools::command("ip route replace 10.77.0.4 dev switch mtu lock 576"))?;
    update()?;
    ensure!(hosts.fragments()? != 0, "nothing was too long for the narrowest path");
    eprintln!("narrow path: ok");
    Ok(())
}

fn report_throughput(hosts: &Hosts, built: &Path) -> Result<()> {
    let measure = |benchmark: &str| -> Result<f64> {
        let mut job = hosts.launch(Launcher::Mpich, 2, 1);
        job.arg(built.join("ferrule")).args(["bench", benchmark, "--json"]);
        figure(&verified_report(&mut job)?, "value")
    };
    let medians = || -> Result<Vec<f64>> {
        let rounds =
            |benchmark| (0..ROUNDS).map(|_| measure(benchmark)).collect::<Result<Vec<_>>>();
        BENCHMARKS.into_iter().map(|benchmark| rounds(benchmark).map(median)).collect()
    };
    let mut rows = Vec::new();
    for (name, per_mille) in [("clean", 0), ("0.1% loss", 1), ("1% loss", 10), ("5% loss", 50)] {
        hosts.set_loss(per_mille)?;
        rows.push((name, medians()?));
    }
    hosts.set_loss(0)?;
    hosts.add_delay()?;
    rows.push(("1 ms each way", medians()?));

    let mut table = table(["Network", "atomic-rate, Mop/s", "put-bandwidth, GB/s"]);
    for (name, figures) in &rows {
        let cell =
            |(figure, clean): (&f64, &f64)| format!("{figure:.3} ({:.0}%)", 100.0 * figure / clean);
        table.add_row(
            [name.to_string()].into_iter().chain(figures.iter().zip(&rows[0].1).map(cell)),
        );
    }
    println!("{table}\n\nTwo hosts, 1,500-byte frames, no offloads; medians of {ROUNDS} runs.");
    Ok(())
}
