//! Unmodified MPIs on the provider: our tests and HPC Challenge on every link, with the NICs'
//! counters as the proof that MPI did not go around them.

mod hpcc;
mod layer;
mod paths;

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::hosts::{Hosts, Launcher, Privilege};
use crate::mpi::{Built, Installation, OPEN_MPI_PROGRAMS, STENCIL, Totals};
use crate::tools::{self, Workspace};

const MESSAGES: &str =
    "point-to-point send-modes matching matched-receives answers collectives graphs datatypes";
const ONE_SIDED: &str = "transfers atomics arithmetic complex";
/// What only the layer's own windows promise.
const SERVED: &str = "layouts bursts vectors progress mistakes attributes policies";
const LINKS: [&str; 2] = ["shm", "udp"];

/// What the suite has built and installed.
#[derive(clap::Args)]
pub struct Setup {
    #[command(flatten)]
    built: Built,
    open_mpi_5: PathBuf,
    mpich: PathBuf,
    programs: PathBuf,
}

/// One MPI, and the folder of our programs for it.
struct Subject<'a> {
    mpi: Installation,
    launcher: Launcher,
    programs: PathBuf,
    built: &'a Built,
}

/// Where a job's ranks are.
#[derive(Clone, Copy)]
enum Layout<'a> {
    OneHost {
        link: &'static str,
        ranks: u32,
    },
    /// This many, with two ranks on each.
    Hosts(&'a Hosts, u32),
}

impl Layout<'_> {
    fn ranks(self) -> u32 {
        match self {
            Self::OneHost { ranks, .. } => ranks,
            Self::Hosts(_, hosts) => 2 * hosts,
        }
    }

    fn name(self) -> &'static str {
        if let Self::OneHost { link, .. } = self { link } else { "across hosts" }
    }
}

impl Setup {
    fn subjects(&self) -> [Subject<'_>; 3] {
        [
            (Installation::open_mpi(), Launcher::OpenMpi, "open-mpi"),
            (Installation::open_mpi_5(&self.open_mpi_5), Launcher::OpenMpi, "open-mpi-5"),
            (Installation::mpich(&self.mpich), Launcher::Mpich, "mpich"),
        ]
        .map(|(mpi, launcher, folder)| Subject {
            mpi,
            launcher,
            programs: self.programs.join(folder),
            built: &self.built,
        })
    }
}

pub fn run() -> Result<()> {
    let others = [
        ("hpcc", "hpcc"),
        ("ip", "iproute2"),
        ("mpiexec.mpich", "mpich"),
        ("gfortran", "gfortran"),
    ];
    tools::install(OPEN_MPI_PROGRAMS.iter().copied().chain(others))?;
    let setup = Setup {
        built: Built::new(true)?,
        open_mpi_5: crate::conda::open_mpi()?,
        mpich: crate::conda::mpich()?,
        programs: Workspace::load()?.target_directory()?.join("mpi"),
    };
    check_refusals(&setup.built)?;
    let subjects = setup.subjects();
    subjects.iter().try_for_each(Subject::compile)?;
    thread::scope(|scope| {
        // These sleep while the others work.
        let mut pauses = Vec::new();
        for (subject, link) in subjects.iter().flat_map(|it| LINKS.map(|link| (it, link))) {
            pauses.push(
                scope.spawn(move || subject.pass(Layout::OneHost { link, ranks: 2 }, "pause")),
            );
        }
        subjects.iter().try_for_each(Subject::check_one_host)?;
        check_intel(&subjects[2]).context("on Intel MPI")?;
        pauses.into_iter().try_for_each(|it| it.join().expect("a job's thread panicked").map(drop))
    })?;

    let mut inside = Hosts::enter(Privilege::User, "inside-mpi")?;
    inside.args([&setup.built.command, &setup.built.provider]);
    tools::run(inside.args([&setup.open_mpi_5, &setup.mpich, &setup.programs]))
}

pub fn run_inside(setup: &Setup) -> Result<()> {
    let hosts = Hosts::create("mpi")?;
    let (subjects, layout) = (setup.subjects(), Layout::Hosts(&hosts, 2));
    let [open_mpi_4, ..] = &subjects;
    open_mpi_4.pass_on_own_windows(layout, ONE_SIDED)?;
    open_mpi_4.pass_on_own_windows(Layout::Hosts(&hosts, 3), "uneven-hosts")?;
    // Neither of its components can serve threads a dynamic window here.
    let refused = open_mpi_4.pass_on_own_windows(layout, "threads atomics");
    let refused = refused.err().context("no window was refused")?;
    ensure!(format!("{refused:#}").contains("dynamic window that spans hosts"), refused);
    subjects.iter().try_for_each(|subject| subject.check(layout))
}

/// It runs the programs that were built for `mpich`.
fn check_intel(mpich: &Subject) -> Result<()> {
    let prefix = crate::conda::intel_mpi()?;
    let mpi = Installation::mpich(&prefix);
    let intel = Subject { mpi, programs: mpich.programs.clone(), ..*mpich };
    let run = |link, windows, groups: &str| {
        let mut job = intel.mpirun(Layout::OneHost { link, ranks: 2 });
        job.env("LD_LIBRARY_PATH", prefix.join("lib")).env("FERRULE_WINDOWS", windows);
        job.arg(intel.programs.join("checks")).args(groups.split_whitespace());
        layer::expect(&mut job, "passed\n")?.check_link(link == "udp")
    };
    // Its own packing, which is the oracle of `layouts`, misplaces the rows of one distributed array.
    let all = format!("{MESSAGES} {ONE_SIDED} {}", SERVED.replace("layouts", ""));
    LINKS.into_iter().try_for_each(|link| run(link, "nic", &all))?;
    run("shm", "mpi", "transfers")
}

/// Debian's MPICH is built on UCX, and would pass every test without loading the provider.
fn check_refusals(built: &Built) -> Result<()> {
    let mut job = Command::new(&built.command);
    job.args(["mpirun", "--mpirun", "mpiexec.mpich", "true"])
        .env("FI_PROVIDER_PATH", &built.provider);
    let output = job.output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(!output.status.success() && complaint.contains("ch4:ucx"), "it said: {complaint}");
    Ok(())
}

impl Subject<'_> {
    fn compile(&self) -> Result<()> {
        fs::create_dir_all(&self.programs)?;
        self.mpi.compile("tests/mpi", &self.programs.join("checks"))?;
        self.mpi.compile(STENCIL, &self.programs.join("stencil"))?;
        hpcc::prepare(self)
    }

    fn mpirun(&self, layout: Layout) -> Command {
        let mut job = self.built.mpirun(&self.mpi);
        match layout {
            Layout::OneHost { link, ranks } => job.args(["--link", link, "-n", &ranks.to_string()]),
            // Open MPI cannot know that the hosts share their cores.
            Layout::Hosts(hosts, count) => hosts
                .place(&mut job, self.launcher, count as usize, 2)
                .env("OMPI_MCA_mpi_yield_when_idle", "1"),
        };
        job
    }

    /// Runs `checks` with `arguments`, and returns what the NICs counted.
    fn pass(&self, layout: Layout, arguments: &str) -> Result<Totals> {
        self.pass_with(&mut self.mpirun(layout), layout, arguments)
    }

    /// The same on the MPI's own windows, which cards have.
    fn pass_on_own_windows(&self, layout: Layout, arguments: &str) -> Result<()> {
        let totals =
            self.pass_with(self.mpirun(layout).env("FERRULE_WINDOWS", "mpi"), layout, arguments)?;
        ensure!(totals.has_passed_any(), "the layer has kept the windows: {totals:?}");
        Ok(())
    }

    fn pass_with(&self, job: &mut Command, layout: Layout, arguments: &str) -> Result<Totals> {
        job.arg(self.programs.join("checks")).args(arguments.split_whitespace());
        let totals = layer::expect(job, "passed\n")?;
        totals.check_link(layout.name() != "shm")?;
        Ok(totals)
    }

    fn check_one_host(&self) -> Result<()> {
        // Side by side, since the layer's short jobs mostly sleep as they start and end.
        thread::scope(|scope| {
            let layer = scope.spawn(|| layer::check(self));
            // Four ranks use UDP across hosts.
            for (link, ranks) in [("shm", 2), ("shm", 4), ("udp", 2)] {
                self.check(Layout::OneHost { link, ranks })?;
            }
            for link in LINKS {
                let pair = Layout::OneHost { link, ranks: 2 };
                self.pass(pair, "changing-sizes")?;
                // Uncounted, since the thread that writes counters also runs the NIC.
                tools::read(self.mpirun(pair).arg(self.programs.join("checks")).arg("progress"))?;
            }
            self.pass_on_own_windows(layer::PAIR, ONE_SIDED)?;
            let layer = layer.join().expect("a job's thread panicked");
            layer.with_context(|| format!("the layer on {}", self.mpi.name))
        })?;
        paths::check(self)
    }

    fn check(&self, layout: Layout) -> Result<()> {
        let (start, ranks) = (Instant::now(), layout.ranks());
        let name = format!("{}, {}, {ranks} ranks", self.mpi.name, layout.name());
        let counted = self.count(layout).context(name.clone())?;
        eprintln!("{name}: passed in {:.0?}; {counted}", start.elapsed());
        Ok(())
    }

    /// Runs everything, and says what the firmware served of it.
    fn count(&self, layout: Layout) -> Result<String> {
        let ranks = u64::from(layout.ranks());
        let mut counted = Vec::new();
        let mut require = |totals: &Totals, counter: &str, each: u64| {
            let count = totals.get(counter);
            counted.push(format!("{counter} {count}"));
            ensure!(count >= each * ranks, "too few {counter}: {totals:?}");
            Ok(())
        };
        // Each floor is what one test alone makes on each rank.
        let groups = format!("{MESSAGES} {ONE_SIDED} {SERVED} fallback late-cancel");
        let totals = self.pass(layout, &groups)?;
        require(&totals, "messages_received", 4000)?;
        require(&totals, "puts_served", 12)?;
        require(&totals, "gets_served", 12)?;
        require(&totals, "atomics_served", 25)?;
        require(&self.pass(layout, "notifications threads")?, "notifications", 100 * ranks)?;

        let mut stencil = self.mpirun(layout);
        stencil.arg(self.programs.join("stencil")).args(["all", "100", "3", "25"]);
        let printed = tools::read(&mut stencil)?;
        let checksums: Vec<_> = printed.lines().map(|line| line.rsplit(' ').next()).collect();
        ensure!(checksums.len() == 4 && checksums == [checksums[0]; 4], "the stencil: {printed}");

        counted.push(format!("hpcc's messages {}", hpcc::check(self, layout)?));
        Ok(counted.join(", "))
    }
}
