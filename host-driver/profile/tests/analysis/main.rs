//! The analysis, from traces on disk to reports. A trace's site n is the region named `n`.

mod known;
mod oracle;
mod output;
mod sharing;

use std::fs::File;

use ferrule_profile::trace::{Event, Kind, Recording, Site, Source, Writer};
use ferrule_profile::{Report, Settings};

/// A folder with one trace for each of `processes`.
fn record(source: Source, names: &[&str], processes: &[&[Event]]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (process, events) in processes.iter().enumerate() {
        let file = File::create(folder.path().join(format!("{process}.trace"))).unwrap();
        let mut writer = Writer::new(file, source).unwrap();
        for &name in names {
            writer.site(&Site { region: name.into(), frames: Vec::new() }).unwrap();
        }
        events.iter().for_each(|event| writer.event(event).unwrap());
        writer.finish().unwrap();
    }
    folder
}

fn analyse_named(
    source: Source,
    names: &[&str],
    processes: &[&[Event]],
    settings: Settings,
) -> Report {
    let folder = record(source, names, processes);
    Report::new(&Recording::open(folder.path()).unwrap(), settings, |_| {}).unwrap()
}

fn analyse(source: Source, events: &[Event], settings: Settings) -> Report {
    analyse_named(source, &["0", "1", "2"], &[events], settings)
}

fn access(kind: Kind, thread: u32, site: u32, address: u64, length: u64) -> Event {
    let mut event = Event::new(kind, thread, site);
    (event.address, event.length) = (address, length);
    event
}

fn operation(kind: Kind, [rank, peer]: [u32; 2], site: u32, offset: u64, length: u64) -> Event {
    let mut event = access(kind, rank, site, offset, length);
    event.peer = peer;
    event
}

const PHASE: Event = Event::new(Kind::Phase, 0, 0);
