//! A report for people. Hosts and paths that are alike share a row, so hundreds fit a screen.

use std::collections::BTreeMap;

use comfy_table::{Table, presets};
use indicatif::HumanBytes;

use super::findings::median;
use super::report::{Host, Path, Report};

/// Up to this many hosts, each path has a row.
const FEW_HOSTS: usize = 4;
/// The most rows of a table, and findings; and the most names in a list.
const MOST_ROWS: usize = 16;
const MOST_NAMES: usize = 4;

pub fn of(report: &Report) -> String {
    let Report { hosts, findings, .. } = report;
    let names = names(hosts);
    let mut text = format!("{}\n{}\n", host_table(hosts, &names), path_table(report, &names));
    for finding in findings.iter().take(MOST_ROWS) {
        let label = if finding.is_failure() { "FAILURE" } else { "warning" };
        let (problem, places) = (&finding.problem, places(&finding.places, &names));
        text += &format!("{label}: {problem}\n  where: {places}\n  cure:  {}\n\n", finding.cure);
    }
    text += &rest(findings.len());
    let sound = || report.paths.iter().filter(|path| path.works);
    let (timed, all) = (sound().filter(|path| path.latency_us.is_some()).count(), sound().count());
    if timed < all {
        text += &format!("Times, long messages and TCP were tried on {timed} of {all} paths.\n");
    }
    if hosts.iter().any(|host| host.ranks == 1) {
        text += "Shared memory is checked only on hosts with two ranks.\n";
    }
    let failures = findings.iter().filter(|it| it.is_failure()).count();
    let (verdict, warnings) =
        (if report.passed { "Passed" } else { "Failed" }, findings.len() - failures);
    text + &format!(
        "{verdict}: {} host(s), {failures} failure(s), {warnings} warning(s).",
        hosts.len()
    )
}

/// Containers and namespaces may share a name.
fn names(hosts: &[Host]) -> Vec<String> {
    let is_shared = |name| hosts.iter().filter(|host| &host.facts.name == name).count() > 1;
    let names = hosts.iter().map(|host| &host.facts.name).enumerate();
    names
        .map(|(at, name)| if is_shared(name) { format!("{name}#{at}") } else { name.clone() })
        .collect()
}

fn list(names: Vec<String>) -> String {
    match names.len().saturating_sub(MOST_NAMES) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names[..MOST_NAMES].join(", ")),
    }
}

fn rest(rows: usize) -> String {
    let more = rows.saturating_sub(MOST_ROWS);
    if more == 0 { String::new() } else { format!("--json has {more} more.\n") }
}

fn place((from, to): (usize, usize), names: &[String]) -> String {
    if from == to { names[from].clone() } else { format!("{} -> {}", names[from], names[to]) }
}

/// A host that has the problem with most others stands for its paths.
fn places(places: &[(usize, usize)], names: &[String]) -> String {
    let mut counts = vec![[0; 2]; names.len()];
    for &(from, to) in places.iter().filter(|(from, to)| from != to) {
        counts[from][0] += 1;
        counts[to][1] += 1;
    }
    let is_culprit = |host: usize| counts[host].iter().any(|&it| it > 1 && 2 * it > names.len());
    let culprits = (0..names.len()).filter(|&host| is_culprit(host));
    let culprits = culprits.map(|host| format!("{} (with most hosts)", names[host]));
    let others =
        places.iter().filter(|&&(from, to)| from == to || !(is_culprit(from) || is_culprit(to)));
    list(culprits.chain(others.map(|&it| place(it, names))).collect())
}

fn table<const N: usize>(header: [&str; N], rows: Vec<Vec<String>>) -> String {
    let (mut table, rest) = (Table::new(), rest(rows.len()));
    table
        .load_preset(presets::NOTHING)
        .set_header(header)
        .add_rows(rows.into_iter().take(MOST_ROWS));
    format!("{}\n{rest}", table.trim_fmt())
}

fn host_table(hosts: &[Host], names: &[String]) -> String {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (host, name) in hosts.iter().zip(names) {
        alike.entry(host.facts.limits).or_default().push(name.clone());
    }
    let size = |bytes: Option<u64>| bytes.map_or("any".into(), |it| HumanBytes(it).to_string());
    let rows = alike.into_iter().map(|(limits, names)| {
        vec![
            list(names),
            size(limits.receive_buffer_bytes.min(limits.send_buffer_bytes)),
            limits.descriptors.map_or("any".into(), |it| it.to_string()),
            size(limits.locked_bytes),
            size(limits.address_space_bytes),
            size(limits.file_bytes),
        ]
    });
    let header =
        ["Hosts", "Socket buffers", "Descriptors", "Locked memory", "Address space", "File size"];
    table(header, rows.collect())
}

/// The median, with the least and the most of several.
fn spread(paths: &[&Path], figure: fn(&Path) -> Option<f64>) -> String {
    let figures = || paths.iter().filter_map(|path| figure(path));
    let (least, most) = (figures().fold(f64::MAX, f64::min), figures().fold(0.0, f64::max));
    match median(figures()) {
        None => "-".into(),
        Some(median) if least == most => format!("{median:.2}"),
        Some(median) => format!("{median:.2} ({least:.2} to {most:.2})"),
    }
}

fn path_table(Report { hosts, paths, .. }: &Report, names: &[String]) -> String {
    let is_few = hosts.len() <= FEW_HOSTS;
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for path in paths {
        let interface = path.address.and_then(|it| hosts[path.to].facts.interface_of(it));
        let link = [
            path.link.map(String::from),
            interface.map(|(name, _)| name.clone()),
            path.address.filter(|_| is_few).map(|it| it.to_string()),
        ];
        let link = link.into_iter().flatten().collect::<Vec<_>>().join(" ");
        let own_row = is_few.then_some((path.from, path.to));
        alike.entry((own_row, path.works, link, path.packet_bytes)).or_default().push(path);
    }
    let rows = alike.into_iter().map(|((own_row, works, link, packet_bytes), paths)| {
        let has =
            |way: fn(&Path) -> Option<bool>, it| paths.iter().any(|path| way(path) == Some(it));
        let long = [
            ("single copy", has(|it| it.single_copy, true)),
            ("two copies", has(|it| it.single_copy, false)),
            ("TCP", has(|it| it.tcp, true)),
            (
                "UDP",
                paths
                    .iter()
                    .any(|it| it.address.and(it.latency_us).is_some() && it.tcp != Some(true)),
            ),
        ];
        let long: Vec<_> = long.into_iter().filter(|it| it.1).map(|it| it.0).collect();
        vec![
            own_row.map_or_else(|| format!("{} path(s)", paths.len()), |it| place(it, names)),
            link,
            packet_bytes.map_or("-".into(), |it| it.to_string()),
            if works { long.join(", ") } else { "FAILED".into() },
            spread(&paths, |it| it.latency_us),
            spread(&paths, |it| it.gbyte_per_s),
        ]
    });
    table(["Paths", "Link", "Packets", "Long messages", "8 B, us", "1 MiB, GB/s"], rows.collect())
}

#[cfg(test)]
mod tests {
    use super::super::findings;
    use super::super::host::{Facts, Interface};
    use super::super::report::{Account, Failure, Link, Speed, Way};
    use super::*;

    const HOSTS: usize = 300;

    /// Host 7 is cut off, 3 and 4 are slow together, and 9 is reached on its slower interface.
    fn account(own: usize) -> Account {
        let address = |net| [10, net, (own / 256) as u8, own as u8].into();
        let interface =
            |net, speed| Interface { addresses: vec![address(net)], mbit_per_s: Some(speed) };
        let interfaces =
            [("ib0".into(), interface(1, 100_000)), ("eth0".into(), interface(2, 1000))];
        let facts =
            Facts { name: format!("n{own}"), interfaces: interfaces.into(), ..Facts::default() };
        let path = |host: usize| {
            let (offer, failure) =
                (Some((host == 9).into()), [own, host].contains(&7).then_some(Failure::Silent));
            let link = Some(Link::Udp { offer, packet_bytes: 1500, narrow: false, tcp: None });
            let (latency_us, gbyte_per_s) = (Some(if own == 3 { 50.0 } else { 9.0 }), Some(3.0));
            let speed = Speed { latency_us, gbyte_per_s, frames_lost: 0, datagrams: 99 };
            let speed = (host == own + 1 && failure.is_none()).then_some(speed);
            (host != own).then_some((Way { link, obstacle: None, failure }, speed))
        };
        Account::new(facts, vec![address(1), address(2)], None, (0..HOSTS).map(path).collect())
    }

    #[test]
    fn hundreds_of_hosts_fit_a_screen_that_names_the_culprits() {
        assert!(serde_json::to_vec(&account(20)).unwrap().len() < 2000);
        let ranks: Vec<_> = (0..HOSTS as u32).map(|rank| vec![rank]).collect();
        let mut report = Report::new(&ranks, (0..HOSTS).map(account));
        report.findings = findings::of(&report);
        assert_eq!(report.paths.len(), HOSTS * (HOSTS - 1));
        let text = of(&report);
        for words in [
            "no answer comes over UDP\n  where: n7 (with most hosts)\n",
            "slower than most\n  where: n3 -> n4\n",
            "where: n9 (with most hosts)\n  cure:  set FERRULE_INTERFACE=ib0",
            "tried on 594 of 89102 paths",
            "1 failure(s), 2 warning(s)",
        ] {
            assert!(text.contains(words) && text.lines().count() < 25, "{words} in\n{text}");
        }
    }
}
