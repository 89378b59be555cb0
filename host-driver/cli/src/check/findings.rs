//! What is wrong or poor in a report, each with its cure. Equal findings are one, with many places.

use std::collections::BTreeMap;

use ferrule_soft::SOCKET_BYTES;
use indicatif::HumanBytes;

use super::host::Limits;
use super::report::Severity::{self, Warning};
use super::report::{Failure, Finding, Host, Path, Report};

/// Latencies above these are poor, within a host and between two.
const SLOW_SHM_US: f64 = 5.0;
const SLOW_UDP_US: f64 = 100.0;
/// What one core should move, where the wire allows it.
const CORE_GBYTE_PER_S: f64 = 1.0;
/// A pair that is this many times slower than the median stands out.
const OUTLIER: f64 = 3.0;
const HIGH_LOSS: f64 = 0.01;

#[derive(Default)]
struct Findings(BTreeMap<(Severity, String, String), Vec<(usize, usize)>>);

/// Notes a problem and its cure for one place.
type Note<'a> = &'a mut dyn FnMut(Severity, &str, &str);

impl Findings {
    fn at(&mut self, place: (usize, usize)) -> impl FnMut(Severity, &str, &str) {
        move |severity, problem, cure| {
            self.0.entry((severity, problem.into(), cure.into())).or_default().push(place);
        }
    }
}

pub fn median(figures: impl Iterator<Item = f64>) -> Option<f64> {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    figures.get(figures.len() / 2).copied()
}

pub fn of(Report { hosts, paths, .. }: &Report) -> Vec<Finding> {
    let mut findings = Findings::default();
    let uses_udp = paths.iter().any(|path| path.link == Some("udp"));
    for (number, host) in hosts.iter().enumerate() {
        judge_host(host, uses_udp, &mut findings.at((number, number)));
    }
    let between = || paths.iter().filter(|path| path.from != path.to);
    let usual_us = median(between().filter_map(|path| path.latency_us));
    let usual_rate = median(between().filter_map(|path| path.gbyte_per_s));
    for path in paths {
        let note = &mut findings.at((path.from, path.to));
        match &path.failure {
            Some(failure) => judge_failure(failure, note),
            None => judge_link(path, hosts, note),
        }
        // Both directions have the same times.
        if path.from <= path.to {
            judge_speed(path, &hosts[path.to], usual_us.zip(usual_rate), note);
        }
    }
    let finding = |((severity, problem, cure), places)| Finding { severity, problem, cure, places };
    findings.0.into_iter().map(finding).collect()
}

fn judge_host(Host { facts, ranks, failure }: &Host, uses_udp: bool, note: Note) {
    if let Some(failure) = failure {
        note(Severity::Failure, "a rank cannot open its NIC", failure);
    }
    let Limits { receive_buffer_bytes, send_buffer_bytes, descriptors, .. } = facts.limits;
    let Limits { locked_bytes, address_space_bytes, file_bytes, .. } = facts.limits;
    let below = |limit: Option<u64>, wanted| limit.filter(|&limit| limit < wanted);
    if let Some(bytes) = below(receive_buffer_bytes.min(send_buffer_bytes), SOCKET_BYTES as u64)
        && uses_udp
    {
        note(
            Warning,
            &format!(
                "sockets buffer only {}, which limits what UDP has in flight",
                HumanBytes(bytes)
            ),
            &format!(
                "as root, `sysctl -w net.core.rmem_max={SOCKET_BYTES} net.core.wmem_max={SOCKET_BYTES}`"
            ),
        );
    }

    // The figures of the manual's limits, for a rank on each CPU.
    let ranks = facts.cpus.max(*ranks as u64).min(ferrule::limits::SOFT_RANKS.into());
    let mut limit = |limit, wanted: u64, flag: char, unit: u64, problem: &str| {
        if below(limit, wanted).is_some() {
            let cure = format!("raise `ulimit -{flag}` to {} where the ranks start", wanted / unit);
            note(Warning, problem, &cure);
        }
    };
    let few = "ranks have too few descriptors for all their shared memory and TCP streams";
    limit(descriptors, (4 * ranks + 128).max(1024), 'n', 1, few);
    let small = "ranks have too little address space to map each other";
    limit(address_space_bytes, (2 << 30) + ranks * (4 << 20), 'v', 1024, small);
    let short = "the limit on files is too low for all ranks to share memory";
    if below(file_bytes, (3 << 20) + ranks * (640 << 10)).is_some() {
        note(Warning, short, "set `ulimit -f unlimited` where the ranks start");
    }
    if let Some(bytes) = locked_bytes.filter(|_| facts.cards != 0) {
        let problem = format!(
            "ranks may lock only {}, and a card locks all that it reaches",
            HumanBytes(bytes)
        );
        note(Warning, &problem, "set `ulimit -l unlimited` where the ranks start");
    }
    if facts.ptrace_scope > Some(1) {
        let problem = "Yama forbids single copies, so long messages within a host are copied twice";
        note(Warning, problem, "as root, `sysctl -w kernel.yama.ptrace_scope=1`");
    }
}

fn judge_failure(failure: &Failure, note: Note) {
    let firewall = "let UDP through the firewall both ways (FERRULE_PORTS fixes the ports), or \
                    choose another network with FERRULE_INTERFACE";
    let (problem, cure) = match failure {
        Failure::Silent => ("no answer comes over UDP", firewall),
        Failure::Refused => ("UDP is refused", firewall),
        Failure::OnlyShortPackets => {
            ("only the shortest packets pass", "let UDP packets of at least 656 bytes through")
        }
        Failure::StreamCut => (
            "a TCP stream opens and then stops",
            "let TCP through to the ranks' ports, or set FERRULE_STREAMS=0",
        ),
        Failure::Stalled => (
            "a transfer did not finish",
            "see the other direction's finding; on a busy host or a slow link, raise --timeout",
        ),
        Failure::WrongData => {
            ("data arrived changed", "test the memory and network cards of both hosts")
        }
        Failure::Unmet(cause) => ("the ranks cannot address each other", &**cause),
    };
    note(Severity::Failure, problem, cure);
}

fn judge_link(path: &Path, hosts: &[Host], note: Note) {
    let target = &hosts[path.to].facts;
    if let Some(obstacle) = &path.obstacle {
        note(
            Warning,
            &format!("ranks of one host use UDP, since {obstacle}"),
            "start a host's ranks as one user, in one container or in shared namespaces",
        );
    }
    if path.single_copy == Some(false) && target.ptrace_scope <= Some(1) {
        note(
            Warning,
            "ranks may not read each other's memory, so long messages are copied twice",
            "let wrapper scripts `exec` the program, and containers allow process_vm_readv",
        );
    }
    if let Some(bytes) = path.packet_bytes.filter(|_| path.narrow) {
        note(
            Warning,
            &format!("the path drops packets over {bytes} bytes, though its ends take longer ones"),
            &format!("give every switch and router the hosts' MTU, or set FERRULE_MTU={bytes}"),
        );
    }
    if path.tcp == Some(false) {
        note(
            Warning,
            "TCP does not connect, so long payloads take UDP, which is slower",
            "let TCP through to the same ports as UDP; FERRULE_PORTS fixes them",
        );
    }
    if path.loss > HIGH_LOSS && !path.narrow {
        note(
            Warning,
            "over 1% of the datagrams are lost",
            "look for errors and drops in `ip -s link`, `nstat` and the switch's ports",
        );
    }
    let used = path.address.and_then(|it| target.interface_of(it));
    let fastest = target.interfaces.iter().max_by_key(|(_, it)| it.mbit_per_s);
    if let Some(((used, slow), (other, fast))) = used.zip(fastest)
        && let Some((slow, fast)) = slow.mbit_per_s.zip(fast.mbit_per_s)
        && fast >= 2 * slow
    {
        note(
            Warning,
            &format!("traffic takes {used} at {slow} Mbit/s, though {other} has {fast}"),
            &format!("set FERRULE_INTERFACE={other}"),
        );
    }
}

fn judge_speed(path: &Path, target: &Host, usual: Option<(f64, f64)>, note: Note) {
    let Some((us, rate)) = path.latency_us.zip(path.gbyte_per_s) else { return };
    let idle = "give each rank an idle core";
    let slow_us = if path.link == Some("shm") { SLOW_SHM_US } else { SLOW_UDP_US };
    if us > slow_us {
        let network = "; see `ethtool -c` for delayed interrupts, and `tracepath` for routers";
        let cure = format!("{idle}{}", if path.from == path.to { "" } else { network });
        note(Warning, &format!("a short message takes over {slow_us} us"), &cure);
    }
    let wire = path.address.and_then(|it| target.facts.interface_of(it)?.1.mbit_per_s);
    let poor_rate = wire.map_or(CORE_GBYTE_PER_S, |it| CORE_GBYTE_PER_S.min(it as f64 / 8e3)) / 2.0;
    if rate < poor_rate {
        let network = "; mend the other findings, and turn on the offloads in `ethtool -k`";
        let cure = format!("{idle}{}", if path.from == path.to { "" } else { network });
        note(Warning, &format!("long messages move under {poor_rate} GB/s"), &cure);
    }
    let stands_out =
        |(usual_us, usual_rate)| us > OUTLIER * usual_us || OUTLIER * rate < usual_rate;
    if path.from != path.to && usual.is_some_and(stands_out) {
        note(
            Warning,
            &format!("a pair is over {OUTLIER} times slower than most"),
            "check those hosts' load, cables and negotiated speed",
        );
    }
}
