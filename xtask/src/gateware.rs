//! `cargo xtask gateware`: the FPGA system, through a Python environment of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::image;
use crate::tools::{self, Workspace, command};

const SOURCES: &str = "firmware/gateware";
const NO_VIVADO: &str = "Vivado is not on the path; install it, and source its settings64.sh";

#[derive(Clone, Copy, ValueEnum)]
pub enum Board {
    /// The SQRL Acorn CLE-215+, on the LiteX Acorn Baseboard Mini.
    Acorn,
    /// The Xilinx AC701.
    Ac701,
    /// The Xilinx KC705.
    Kc705,
}

impl Board {
    pub fn name(self) -> String {
        self.to_possible_value().expect("every board has a name").get_name().into()
    }
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Options {
    /// Write this board's project, and build its bitstream if Vivado is on the path.
    #[arg(long, ignore_case = true)]
    board: Option<Board>,
    /// Check the card's area and the clock of our own logic, with Yosys and nextpnr.
    #[arg(long)]
    synthesis: bool,
    /// Fit the timed model's `soft-core` preset to the image on two simulated cards.
    #[arg(long)]
    calibrate: bool,
    /// Check the Python with ruff and mypy.
    #[arg(long)]
    lint: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let python = Python::set_up()?;
    if let Some(board) = options.board {
        if tools::is_installed("vivado") {
            println!("The bitstream is {}.", bitstream(board)?.display());
        } else {
            let project =
                python.write_project(board, &image::build(&image::Options::default())?)?;
            println!("The project is in {}, with no bitstream: {NO_VIVADO}.", project.display());
        }
        Ok(())
    } else if options.synthesis {
        tools::install([("yosys", "yosys")])?;
        python.install("requirements-synthesis.txt")?;
        ["area", "clock"].into_iter().try_for_each(|it| tools::run(python.gateware(it).arg(it)))
    } else if options.calibrate {
        image::build(&image::Options::default())?;
        python.build_simulator("system")?;
        on_bench("cargo run -p ferrule-rtl --bin cycles -- --calibrate")
    } else {
        let checks = ["ruff format --check", "ruff check", "mypy"];
        checks.into_iter().try_for_each(|check| tools::run(&mut python.module(check)))
    }
}

#[derive(clap::Args)]
pub struct BenchOptions {
    /// Print one JSON object.
    #[arg(long)]
    json: bool,
    /// Measure only these figures, such as `put_mb_s,fetch_add_us`.
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    only: Vec<String>,
    /// Do an eighth of the work, and so give lower rates.
    #[arg(long)]
    short: bool,
    /// Also print each core's cycles by function, to standard error.
    #[arg(long)]
    profile: bool,
}

/// `cargo xtask card-bench`.
pub fn bench(BenchOptions { json, only, short, profile }: &BenchOptions) -> Result<()> {
    image::build(&image::Options::default())?;
    Python::set_up()?.build_simulator("system")?;
    let flags = [(json, "--json"), (short, "--short"), (profile, "--profile")];
    let flags = flags.into_iter().filter(|(is_set, _)| **is_set).map(|(_, flag)| flag);
    let words: Vec<_> = flags.chain(only.iter().map(String::as_str)).collect();
    on_bench(&format!("cargo run -p ferrule-rtl --bin card-bench -- {}", words.join(" ")))
}

/// Runs a command that loads the simulators and the image.
pub fn on_bench(line: &str) -> Result<()> {
    tools::run(command(line).env("FERRULE_TARGET", Workspace::load()?.target_directory()?))
}

/// Builds a board's bitstream with Vivado, and returns its file.
pub fn bitstream(board: Board) -> Result<PathBuf> {
    ensure!(tools::is_installed("vivado"), NO_VIVADO);
    let images = image::build(&image::Options::default())?;
    let project = Python::set_up()?.write_project(board, &images)?;
    tools::run(command("vivado -mode batch -source ferrule.tcl").current_dir(&project))?;
    // Vivado writes a bitstream even when it is too slow to work.
    let report = project.join("ferrule_timing.rpt");
    ensure!(
        !fs::read_to_string(&report)?.contains("Timing constraints are not met"),
        "the design misses its clock; see {}",
        report.display()
    );
    Ok(project.join("ferrule.bit"))
}

/// The environment with the pinned packages.
pub struct Python {
    /// Where it lives, with all that it builds.
    folder: PathBuf,
}

impl Python {
    pub fn set_up() -> Result<Self> {
        let python = Self { folder: Workspace::load()?.target_directory()?.join("gateware") };
        let environment = python.folder.join("python");
        if !environment.join("bin/pip").exists() {
            // Debian packs `ensurepip` apart, and it is no program that `install` could find.
            if tools::read(command("python3 -c").arg("import ensurepip")).is_err() {
                tools::install([("ensurepip", "python3-venv")])?;
            }
            tools::run(command("python3 -m venv").arg(environment))?;
        }
        python.install("requirements.txt").map(|()| python)
    }

    /// Installs a list of packages, unless that very list has been.
    fn install(&self, list: &str) -> Result<()> {
        let mut pip = self.module("pip install --quiet --disable-pip-version-check --requirement");
        let wanted = fs::read(pip.get_current_dir().context("no sources")?.join(list))?;
        let installed = self.folder.join("python").join(list);
        if fs::read(&installed).ok().as_ref() != Some(&wanted) {
            tools::run(pip.arg(list)).context("the gateware needs Python 3.11")?;
            fs::write(installed, wanted)?;
        }
        Ok(())
    }

    fn module(&self, line: &str) -> Command {
        let mut python = Command::new(self.folder.join("python/bin/python"));
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(SOURCES);
        python.arg("-m").args(line.split_whitespace()).current_dir(sources);
        python
    }

    /// Builds `system`, the whole card, or `engine`, which lacks the core.
    pub fn build_simulator(&self, name: &str) -> Result<()> {
        tools::install([("verilator", "verilator"), ("g++", "g++"), ("make", "make")])?;
        tools::run(self.gateware(name).arg(name).stdout(std::io::stderr()))
    }

    /// Our package, to write into the folder `name`. It still needs its command.
    fn gateware(&self, name: &str) -> Command {
        let mut python = self.module("ferrule_gateware");
        python.arg(self.folder.join(name));
        python
    }

    /// Writes a board's project with the ROM from `images`, and returns its folder.
    ///
    /// It fails if the board has too few block RAMs.
    pub fn write_project(&self, board: Board, images: &Path) -> Result<PathBuf> {
        let name = board.name();
        tools::run(self.gateware(&name).args(["project", &name]).arg(images.join("rom.bin")))?;
        let project = self.folder.join(name);
        for file in ["ferrule.v", "ferrule.xdc", "ferrule.tcl", "ferrule_rom.init", "VexRiscv.v"] {
            ensure!(project.join(file).is_file(), "LiteX wrote no {file}");
        }
        Ok(project)
    }
}
