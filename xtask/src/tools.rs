//! Runs and installs other programs. A failure names the command.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// A program and its arguments, split at spaces, to run at the workspace's root.
pub fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().expect("a command has a program"));
    command.args(words).current_dir(root());
    command
}

/// The workspace's root, with no link in its path.
pub fn checkout() -> Result<PathBuf> {
    Ok(root().canonicalize()?)
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn spelled(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}

/// Shows `command`, and runs it with its output on ours.
pub fn run(command: &mut Command) -> Result<()> {
    let line = spelled(command);
    eprintln!("$ {line}");
    let status = command.status().with_context(|| format!("cannot start `{line}`"))?;
    ensure!(status.success(), "`{line}` failed ({status})");
    Ok(())
}

/// Runs `command` quietly, and returns what it printed.
pub fn read(command: &mut Command) -> Result<String> {
    let line = spelled(command);
    let output = command.output().with_context(|| format!("cannot start `{line}`"))?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|s| String::from_utf8_lossy(s));
    ensure!(output.status.success(), "`{line}` failed ({}):\n{stdout}{stderr}", output.status);
    Ok(stdout.into_owned())
}

/// Builds Cargo's `targets`, for speed unless `dev` is set, and returns the folder that has them.
pub fn build(targets: &str, dev: bool) -> Result<PathBuf> {
    let (flag, folder) = if dev { ("", "debug") } else { ("--release", "release") };
    run(&mut command(&format!("cargo build {flag} {targets}")))?;
    Ok(Workspace::load()?.target_directory()?.join(folder))
}

/// What Cargo knows of the workspace.
pub struct Workspace(Value);

impl Workspace {
    pub fn load() -> Result<Self> {
        let metadata = read(&mut command("cargo metadata --format-version 1 --no-deps"))?;
        Ok(Self(serde_json::from_str(&metadata)?))
    }

    pub fn target_directory(&self) -> Result<PathBuf> {
        Ok(self.0["target_directory"].as_str().context("Cargo named no target directory")?.into())
    }

    /// The packages that have a test target called `name`.
    pub fn packages_with_test(&self, name: &str) -> Vec<&str> {
        fn list(value: &Value) -> &[Value] {
            value.as_array().map_or(&[], Vec::as_slice)
        }
        let is_wanted = |target: &Value| target["name"] == name && target["kind"][0] == "test";
        list(&self.0["packages"])
            .iter()
            .filter(|package| list(&package["targets"]).iter().any(is_wanted))
            .filter_map(|package| package["name"].as_str())
            .collect()
    }
}

/// Runs what follows on a loopback interface of its own, with Ethernet's packets.
pub const NAMESPACE: [&str; 7] = [
    "unshare",
    "--net",
    "--map-root-user",
    "sh",
    "-c",
    "ip link set lo up mtu 1500 && exec \"$@\"",
    "sh",
];

/// What goes before a command that needs root.
pub fn sudo() -> &'static str {
    if rustix::process::geteuid().is_root() { "" } else { "sudo" }
}

/// A program, and the Debian package that has it.
pub type Program = (&'static str, &'static str);

/// Whether a program is on the path.
pub fn is_installed(name: &str) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|dir| dir.join(name).is_file())
}

/// Installs those of `programs` that are not on the path.
pub fn install(programs: impl IntoIterator<Item = Program>) -> Result<()> {
    // On Debian, a compiler wrapper is on the path before the headers that it needs.
    let lacks_headers = |deb: &str| {
        deb.ends_with("-dev")
            && is_installed("dpkg")
            && read(command("dpkg --status").arg(deb)).is_err()
    };
    let is_missing = |&(name, deb): &Program| !is_installed(name) || lacks_headers(deb);
    let mut packages: Vec<_> =
        programs.into_iter().filter(is_missing).map(|(_, deb)| deb).collect();
    packages.sort_unstable();
    packages.dedup();
    if packages.is_empty() {
        return Ok(());
    }
    let packages = packages.join(" ");
    let sudo = sudo();
    // Tasks may run side by side, and apt refuses a second user.
    let turn = File::create(Workspace::load()?.target_directory()?.join("apt.lock"))?;
    turn.lock()?;
    ["update".into(), format!("install --yes --no-install-recommends {packages}")]
        .iter()
        .map(|action| format!("{sudo} env DEBIAN_FRONTEND=noninteractive apt-get {action}"))
        .try_for_each(|line| run(command(&line).stdout(Stdio::from(std::io::stderr()))))
        .with_context(|| format!("install Debian's {packages}, or your system's equivalents"))
}
