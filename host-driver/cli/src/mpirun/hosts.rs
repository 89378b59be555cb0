//! The hosts that a launcher has been given. A job that starts on one may spawn ranks on the others.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::net::UdpSocket;
use std::{env, fs};

use ferrule::soft::UdpOptions;

use super::arguments::{HOST_FILES, HOST_LISTS, Part};

/// Variables with a list of hosts, and with a file of them, from launchers and batch systems.
const LIST_VARIABLES: [&str; 4] = [
    "SLURM_JOB_NODELIST",
    "LSB_HOSTS",
    "OMPI_MCA_orte_default_dash_host",
    "PRTE_MCA_prte_default_dash_host",
];
const FILE_VARIABLES: [&str; 8] = [
    "HYDRA_HOST_FILE",
    "OMPI_MCA_orte_default_hostfile",
    "PRTE_MCA_prte_default_hostfile",
    "PBS_NODEFILE",
    "PE_HOSTFILE",
    "LSB_DJOB_HOSTFILE",
    "LOADL_HOSTFILE",
    "COBALT_NODEFILE",
];

pub struct Hosts {
    are_here: bool,
    is_one: bool,
}

impl Hosts {
    pub fn of(parts: &[Part]) -> Self {
        let hosts = named(parts, |name| env::var(name).ok());
        // Slurm writes several hosts as one, with ranges in brackets.
        let has_ranges = hosts.iter().any(|host| host.contains('['));
        let are_here = !has_ranges && hosts.iter().all(|host| is_this_host(host));
        Self { are_here, is_one: are_here || (hosts.len() == 1 && !has_ranges) }
    }

    pub fn are_here(&self) -> bool {
        self.are_here
    }

    /// The variable that keeps ranks on loopback, unless the launcher has several hosts.
    pub fn variable(&self) -> Option<(OsString, OsString)> {
        let (name, value) = UdpOptions::one_host_variable(self.are_here).filter(|_| self.is_one)?;
        Some((name.into(), value.into()))
    }
}

fn is_this_host(host: &str) -> bool {
    let system = rustix::system::uname();
    let own = system.nodename().to_string_lossy();
    // Only this host's own addresses can be bound.
    host == own || own.split('.').next() == Some(host) || UdpSocket::bind((host, 0)).is_ok()
}

/// The hosts in the launcher's options and variables.
fn named(parts: &[Part], variable: impl Fn(&str) -> Option<String>) -> BTreeSet<String> {
    let mut lists: Vec<_> = LIST_VARIABLES.into_iter().filter_map(&variable).collect();
    let mut files: Vec<_> = FILE_VARIABLES.into_iter().filter_map(&variable).collect();
    for (name, value) in parts.iter().flat_map(Part::settings) {
        if HOST_LISTS.contains(&name) || name.ends_with("_default_dash_host") {
            lists.push(value.into());
        } else if HOST_FILES.contains(&name) || name.ends_with("_default_hostfile") {
            files.push(value.into());
        }
    }
    let texts: Vec<_> = files.iter().filter_map(|file| fs::read_to_string(file).ok()).collect();
    let lines = texts.iter().flat_map(|text| text.lines());
    let in_files = lines.filter_map(|line| line.split('#').next()?.split_whitespace().next());
    let entries = lists.iter().flat_map(|list| list.split([',', ' '])).chain(in_files);
    entries.map(without_slots).filter(|host| !host.is_empty()).map(String::from).collect()
}

fn without_slots(entry: &str) -> &str {
    if entry.parse::<std::net::Ipv6Addr>().is_ok() {
        return entry;
    }
    entry.split(':').next().unwrap_or(entry)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mpirun::arguments::parts;

    #[test]
    fn hosts_come_from_options_files_and_allocations_but_not_from_the_program_s_arguments() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "# two\n\nc slots=4\nd:2 # last\n").unwrap();
        let file = file.path().to_str().unwrap();
        for (line, set, wanted) in [
            ("true -f FILE --host a", "", ""),
            ("-H a:2,b:2 true", "", "a b"),
            ("--host=a,fd00::1 true : -n 1 -host b true -host c", "", "a b fd00::1"),
            ("-launcher-exec true --mca plm_rsh_agent true -f FILE true", "", "c d"),
            ("--mca orte_default_hostfile FILE true", "", "c d"),
            ("true", "PBS_NODEFILE", "c d"),
            ("true", "SLURM_JOB_NODELIST", "n[1-2]"),
        ] {
            let words: Vec<_> = line.split(' ').map(|it| it.replace("FILE", file).into()).collect();
            let value = if set.ends_with("FILE") { file } else { "n[1-2]" };
            let hosts = named(&parts(&words), |name| (name == set).then(|| value.into()));
            assert_eq!(Vec::from_iter(hosts).join(" "), wanted, "{line}");
        }
    }
}
