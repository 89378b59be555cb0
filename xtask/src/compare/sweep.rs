//! The sweep: everyday MPI operations by size, each MPI on Ferrule against its own transport.

mod plot;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressStyle};

use super::{mpi, tcp};
use crate::conda;
use crate::figures::{middle_pair, table};
use crate::mpi::{Built, Installation, OPEN_MPI_PROGRAMS, Totals};
use crate::tools::{self, NAMESPACE};

pub const NAME: &str = "sweep";

/// Each operation's listed sizes, which make the mean, and those between and beyond them.
#[rustfmt::skip]
const SIZES: &[(&str, &[u32], &[u32])] = &[
    ("pingpong",  &[8, 64, 512, 4096, 32_768, 262_144, 2_097_152], &[1536, 12_288, 20_480, 65_536, 98_304]),
    ("halo",      &[64, 512, 4096, 32_768, 262_144],               &[1536, 12_288, 20_480, 65_536, 98_304]),
    ("allreduce", &[8, 256, 8192, 262_144],                        &[2048, 49_152]),
    ("alltoall",  &[8, 256, 8192, 262_144],                        &[2048, 49_152]),
    ("barrier",   &[8],                                            &[]),
    ("fetch-add", &[8],                                            &[]),
    ("adds",      &[2048],                                         &[]),
    ("put",       &[8, 65_536],                                    &[4096, 1_048_576]),
    ("get",       &[],                                             &[8, 4096, 65_536, 1_048_576]),
];

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Mpi {
    OpenMpi,
    Mpich,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Link {
    Shm,
    Udp,
}

#[derive(clap::Args)]
#[group(id = NAME)]
#[command(next_help_heading = "The sweep")]
pub struct Options {
    /// The MPIs.
    #[arg(long, value_delimiter = ',', default_value = "open-mpi,mpich")]
    mpi: Vec<Mpi>,
    /// Ferrule's links.
    #[arg(long, value_delimiter = ',', default_value = "shm,udp")]
    link: Vec<Link>,
    /// The numbers of ranks, from 2 to 64.
    #[arg(long, value_delimiter = ',', default_value = "2,8", value_parser = clap::value_parser!(u8).range(2..=64))]
    ranks: Vec<u8>,
    /// Only these operations, each at its usual sizes or at one: `halo,put:65536`.
    #[arg(long, value_name = "OPERATION[:BYTES]", value_delimiter = ',')]
    only: Vec<String>,
    /// The least time of a row in each run, from 1 to 1000.
    #[arg(long, value_name = "MS", default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..=1000))]
    row_time: u16,
    /// Draws the ratios in this SVG file.
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Row {
    operation: &'static str,
    bytes: u32,
    is_listed: bool,
}

impl Row {
    fn name(&self) -> String {
        format!("{}:{}", self.operation, self.bytes)
    }
}

fn rows(only: &[String]) -> Result<Vec<Row>> {
    let all: Vec<_> = SIZES.iter().map(|it| it.0.to_owned()).collect();
    let mut rows = Vec::new();
    for choice in if only.is_empty() { &all } else { only } {
        let (name, bytes) =
            choice.split_once(':').map_or((&**choice, None), |it| (it.0, Some(it.1)));
        let &(operation, listed, between) = (SIZES.iter().find(|it| it.0 == name))
            .with_context(|| format!("`{name}` is none of {}", all.join(", ")))?;
        let mut sizes = [listed, between].concat();
        if let Some(bytes) = bytes {
            let bytes = bytes
                .parse()
                .ok()
                .filter(|it: &u32| (8..=1 << 26).contains(it) && it.is_multiple_of(8));
            sizes = vec![
                bytes.with_context(|| format!("`{choice}` needs a multiple of 8, to 64 MiB"))?,
            ];
        }
        sizes.sort_unstable();
        let row = |bytes| Row { operation, bytes, is_listed: listed.contains(&bytes) };
        rows.extend(sizes.into_iter().map(row));
    }
    Ok(rows)
}

#[derive(Clone, Copy)]
struct Case {
    mpi: Mpi,
    link: Link,
    ranks: u8,
}

impl Case {
    fn title(self) -> String {
        let mpi = if self.mpi == Mpi::OpenMpi { "Open MPI" } else { "MPICH" };
        let link = if self.link == Link::Shm { "shared memory" } else { "UDP against TCP" };
        format!("{mpi}, {link}, {} ranks", self.ranks)
    }

    /// The most for the mean, and for any row.
    fn targets(self) -> [f64; 2] {
        match (self.ranks, self.link) {
            (2, Link::Shm) => [0.8, 1.15],
            (2, Link::Udp) => [0.7, 1.15],
            (_, Link::Shm) => [1.0, 1.5],
            (_, Link::Udp) => [0.8, 1.5],
        }
    }

    /// What a run prints: on Ferrule, or else on the MPI's own transport.
    fn run(
        self,
        built: &Built,
        launcher: &Path,
        program: &[String],
        is_ours: bool,
    ) -> Result<String> {
        let (mut job, is_udp) = (built.job(), self.link == Link::Udp);
        job.args(NAMESPACE);
        if is_ours {
            job.arg(&built.command).args(["mpirun", "--mpirun"]);
            job.env("FERRULE_LINK", if is_udp { "udp" } else { "shm" });
        }
        job.arg(launcher);
        match (is_ours, self.mpi, is_udp) {
            (true, ..) | (false, Mpi::Mpich, false) => &mut job,
            (false, Mpi::Mpich, true) => job.env("MPIR_CVAR_NOLOCAL", "1").envs(tcp::UCX),
            (false, Mpi::OpenMpi, _) => {
                let tcp = format!("{} --mca osc pt2pt", tcp::OPEN_MPI);
                job.arg("--oversubscribe")
                    .args(if is_udp { &tcp } else { mpi::OPEN_MPI_SHM }.split(' '))
            }
        };
        job.args(["--bind-to", if self.ranks == 2 { "core" } else { "none" }]);
        job.args(["-n", &self.ranks.to_string()]).args(program);
        if !is_ours {
            return tools::read(&mut job);
        }
        let (printed, totals) = Totals::of(&mut job)?;
        totals.check_link(is_udp).map(|()| printed)
    }
}

/// The times of a row's pair with the median ratio.
struct Outcome {
    row: Row,
    ours: f64,
    theirs: f64,
    ratio: f64,
}

impl Outcome {
    /// `pairs` has what Ferrule's run printed, and what the MPI's own did.
    fn of(row: Row, pairs: &[[String; 2]]) -> Result<Self> {
        let prefix = format!("{} ", row.name());
        let time = |printed: &str| -> Result<f64> {
            let time = printed.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok());
            time.with_context(|| format!("a run printed no time for {prefix}\n{printed}"))
        };
        let times = pairs.iter().map(|[ours, theirs]| Ok((time(ours)?, time(theirs)?)));
        let (ours, theirs) = middle_pair(times.collect::<Result<Vec<_>>>()?);
        Ok(Self { row, ours, theirs, ratio: ours / theirs })
    }
}

/// The geometric mean of the listed rows, or of all if none is, and the worst row of all.
fn summarise(case: Case, outcomes: &[Outcome]) -> [String; 5] {
    let has_listed = outcomes.iter().any(|it| it.row.is_listed);
    let counted = outcomes.iter().filter(|it| it.row.is_listed == has_listed);
    let logarithms: Vec<_> = counted.map(|it| it.ratio.ln()).collect();
    let mean = (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp();
    let worst = outcomes.iter().max_by(|a, b| a.ratio.total_cmp(&b.ratio)).expect("there are rows");
    let [for_mean, for_any] = case.targets();
    let verdict =
        |ratio, most| format!("≤ {most}, {}", if ratio <= most { "met" } else { "short" });
    [
        case.title(),
        format!("{mean:.2}"),
        verdict(mean, for_mean),
        format!("{:.2} ({})", worst.ratio, worst.row.name()),
        verdict(worst.ratio, for_any),
    ]
}

pub fn run(options: &Options, rounds: u64, built: &Built) -> Result<()> {
    let rows = rows(&options.only)?;
    ensure!(options.plot.is_none() || rows.len() > 1, "a plot needs more than one row");
    tools::install(OPEN_MPI_PROGRAMS.iter().copied().chain([("ip", "iproute2")]))?;
    let cases = options.mpi.len() * options.link.len() * options.ranks.len();
    let progress = ProgressBar::new(cases as u64 * rounds)
        .with_style(ProgressStyle::with_template("{msg:36} {wide_bar} {pos}/{len} pairs")?);
    let (folder, mut results) = (tempfile::tempdir()?, Vec::new());
    for &mpi in &options.mpi {
        let installation = match mpi {
            Mpi::OpenMpi => Installation::open_mpi(),
            Mpi::Mpich => Installation::mpich(&conda::mpich()?),
        };
        let program = folder.path().join(NAME);
        tools::read(installation.compiler(&program).arg("xtask/src/compare/sweep.c"))?;
        let start = [program.display().to_string(), format!("{}e-3", options.row_time)];
        let program: Vec<_> = start.into_iter().chain(rows.iter().map(Row::name)).collect();
        for &ranks in &options.ranks {
            for case in options.link.iter().map(|&link| Case { mpi, link, ranks }) {
                progress.set_message(case.title());
                let run = |is_ours| case.run(built, &installation.launcher, &program, is_ours);
                let pair = |_| run(false).and_then(|theirs| Ok([run(true)?, theirs]));
                let pairs = (0..rounds).map(pair).inspect(|_| progress.inc(1));
                let pairs = pairs.collect::<Result<Vec<_>>>().with_context(|| case.title())?;
                let outcomes = rows.iter().map(|&row| Outcome::of(row, &pairs));
                results.push((case, outcomes.collect::<Result<Vec<_>>>()?));
            }
        }
    }
    progress.finish_and_clear();
    print(&results, rounds);
    options.plot.iter().try_for_each(|file| plot::draw(&results, file))
}

fn print(results: &[(Case, Vec<Outcome>)], rounds: u64) {
    let mut summary = table(["Sweep", "Mean", "Target", "Worst row", "Target"]);
    for (case, outcomes) in results {
        let mut table = table([&case.title(), "Ferrule, µs", "Its own, µs", "Ratio"]);
        table.add_rows(outcomes.iter().map(|Outcome { row, ours, theirs, ratio }| {
            let name = row.name() + if row.is_listed { " *" } else { "" };
            [name, format!("{ours:.2}"), format!("{theirs:.2}"), format!("{ratio:.2}")]
        }));
        println!("{table}\n");
        summary.add_row(summarise(*case, outcomes));
    }
    println!(
        "{summary}\n\nRatios of times, with 1,500-byte packets; of {rounds} alternating runs, the pair with the median ratio.\n\
         The mean is the geometric one of the rows with a star."
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mean_is_of_the_listed_rows_and_the_worst_of_all() {
        let rows = rows(&["put:8", "put:65536", "put:16"].map(String::from)).unwrap();
        let pairs = [["put:8 1\nput:65536 8\nput:16 6", "put:8 8\nput:65536 4\nput:16 2"]];
        let pairs = pairs.map(|pair| pair.map(String::from));
        let outcomes: Vec<_> = rows.iter().map(|&row| Outcome::of(row, &pairs).unwrap()).collect();
        let case = Case { mpi: Mpi::Mpich, link: Link::Udp, ranks: 2 };
        assert_eq!(
            summarise(case, &outcomes)[1..].join("|"),
            "0.50|≤ 0.7, met|3.00 (put:16)|≤ 1.15, short"
        );
    }

    #[test]
    fn a_row_that_the_program_lacks_is_refused() {
        for choice in ["scan", "put:7", "put:0", "put:"] {
            assert!(rows(&[choice.into()]).is_err(), "{choice}");
        }
    }
}
