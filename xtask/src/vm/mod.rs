//! `cargo xtask vm`: a Linux guest with an IOMMU and a modelled card.

mod disk;

use std::io::{BufRead, BufReader, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tempfile::TempDir;

use self::disk::Disk;
use crate::provider::COMMAND;
use crate::tools::{self, Workspace, command};

const QEMU: &str = "qemu-system-x86_64";
/// One CPU, since QEMU lets two mix up their accesses to an outside device.
const MACHINE: &str = "-nodefaults -display none -no-reboot -smp 1 -cpu qemu64 -m 1536M \
    -machine q35,memory-backend=ram -object memory-backend-memfd,id=ram,size=1536M,share=on \
    -device intel-iommu,intremap=on -chardev stdio,id=console,signal=off -serial chardev:console";
/// On a busy host the kernel's checks of its timers fail, and without the TSC reading the clock
/// needs a system call.
const KERNEL_OPTIONS: &str = "console=ttyS0 loglevel=1 panic=-1 intel_iommu=on mitigations=off \
    init_on_alloc=0 no_timer_check tsc=reliable clocksource=tsc";

/// On a busy host, QEMU 7.2 now and then crashes before the guest has printed anything.
const BOOTS: u32 = 3;

/// Gives the card to the guest's user.
pub const BIND: &str = "ferrule bind --user 1000";

#[derive(clap::Args)]
pub struct Options {
    /// A program of yours to put on the guest's path.
    #[arg(long = "with", value_name = "PROGRAM")]
    programs: Vec<PathBuf>,
    /// A shell command to run there, instead of a shell.
    #[arg(long, short, value_name = "LINE")]
    command: Option<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let guest = Guest::build("ferrule-pci-face", "")?;
    for program in &options.programs {
        let name = program.file_name().context("--with takes a file")?.to_string_lossy();
        guest.disk.add_program(&std::path::absolute(program)?, &name)?;
    }
    if let Some(line) = &options.command {
        return expect_success(guest.machine(BIND, line)?).map(drop);
    }
    ensure!(std::io::stdin().is_terminal(), "a shell needs a terminal; pass a line with --command");
    let shell =
        "echo 'Try `ferrule info` or `ferrule bench gups --table-log2 14`. Leave with `exit`.'; sh";
    guest.machine(BIND, shell)?.status()?;
    Ok(())
}

pub struct Guest {
    /// The `ferrule` command, on the host.
    pub ferrule: PathBuf,
    face: PathBuf,
    kernel: PathBuf,
    pub disk: Disk,
    folder: TempDir,
}

impl Guest {
    /// Installs and builds what it needs. It gets `ferrule`, and the programs of Cargo's `targets`.
    /// The program `face` is its card.
    pub fn build(face: &str, targets: &str) -> Result<Self> {
        tools::install([
            (QEMU, "qemu-system-x86"),
            ("busybox", "busybox-static"),
            ("strip", "binutils"),
        ])?;
        let version = tools::read(command(QEMU).arg("--version"))?;
        ensure!(
            version.contains("version 7.2"),
            "the card needs QEMU 7.2, as later ones crash on an outside device; \
             install Debian 12's own qemu-system-x86, not the backport"
        );
        let kernel = Workspace::load()?.target_directory()?.join("vm");
        disk::fetch_kernel(&kernel)?;
        let folder = tempfile::tempdir_in(&kernel)?;
        let disk = Disk::new(folder.path().join("root"), &kernel)?;

        let mut build = command(&format!(
            "cargo build --message-format json-render-diagnostics {COMMAND} -p ferrule-hw-model \
             -p ferrule-tests --bin ferrule --bin {face} {targets}"
        ));
        let messages = tools::read(build.stderr(Stdio::inherit()))?;
        let (mut ferrule, mut card) = Default::default();
        for message in messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok())
        {
            let built = message["executable"].as_str().zip(message["target"]["name"].as_str());
            match built {
                Some((path, name)) if name == face => card = path.into(),
                Some((path, name)) => disk.add_program(Path::new(path), name)?,
                None => {}
            }
            if let Some((path, "ferrule")) = built {
                ferrule = path.into();
            }
        }
        Ok(Self { ferrule, face: card, kernel: kernel.join("vmlinuz"), disk, folder })
    }

    /// The command that boots it to run the scripts `setup` as root and `task` as its user.
    pub fn machine(&self, setup: &str, task: &str) -> Result<Command> {
        let archive = self.folder.path().join("disk.cpio");
        self.disk.write("setup", setup)?;
        self.disk.write("task", task)?;
        self.disk.pack(&archive)?;
        let options = format!("{KERNEL_OPTIONS} tsc_early_khz={}", host_khz()?);
        let mut machine = Command::new(&self.face);
        machine.arg(QEMU).args(MACHINE.split_whitespace()).args(["-append", &options]);
        machine.arg("-kernel").arg(&self.kernel).arg("-initrd").arg(archive);
        Ok(machine)
    }
}

/// Roughly how fast the guest's TSC counts, which is the host's.
fn host_khz() -> Result<u64> {
    let processors = std::fs::read_to_string("/proc/cpuinfo")?;
    let line = processors.lines().find(|line| line.starts_with("cpu MHz"));
    let mhz = line.and_then(|line| line.split_once(':')?.1.trim().parse::<f64>().ok());
    Ok((1e3 * mhz.context("the guest needs an x86-64 host")?) as u64)
}

/// Runs a guest, and shows and returns its console. QEMU's own status says nothing of the task, and
/// it sometimes crashes once the guest is off.
pub fn expect_success(mut machine: Command) -> Result<String> {
    for _ in 0..BOOTS {
        let console = show_console(&mut machine)?;
        if !console.is_empty() {
            let passed = console.contains("the guest ends with status 0\n");
            ensure!(passed, "the guest failed; see its output above");
            return Ok(console);
        }
        eprintln!("QEMU ended before the guest had started");
    }
    bail!("the guest did not start in {BOOTS} tries")
}

fn show_console(machine: &mut Command) -> Result<String> {
    let mut child = machine.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let mut console = String::new();
    for line in BufReader::new(child.stdout.take().context("no console")?).split(b'\n') {
        let line = format!("{}\n", String::from_utf8_lossy(&line?).trim_end());
        print!("{line}");
        console += &line;
    }
    child.wait()?;
    Ok(console)
}
