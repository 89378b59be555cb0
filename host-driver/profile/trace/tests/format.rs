//! The format's bytes, and what becomes of traces that are cut short or damaged.

use ferrule_trace::*;

fn event(kind: Kind, actor: u32, time_ns: u64, address: u64) -> Event {
    let mut event = Event::new(kind, actor, 0);
    (event.peer, event.window, event.length) = (1, 0xabcd, 8);
    (event.time_ns, event.address) = (time_ns, address);
    event
}

fn write(events: &[Event], block_events: usize) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), Source::Nic).unwrap();
    let module = Module { path: "/bin/app".into(), bytes: 300, modified_ns: 5 };
    let frames = vec![Frame { module: writer.module(&module).unwrap(), address: 0x1234 }];
    let site = Site { region: "halo".into(), frames };
    for _ in 0..=events.iter().map(|event| event.site).max().unwrap() {
        writer.site(&site).unwrap();
    }
    for block in events.chunks(block_events) {
        block.iter().for_each(|event| writer.event(event).unwrap());
        writer.flush().unwrap();
    }
    writer.finish().unwrap()
}

fn read(bytes: &[u8]) -> Result<(Vec<Event>, Ending), Error> {
    let mut reader = Reader::new(bytes)?;
    let events =
        std::iter::from_fn(|| reader.next_event().transpose()).collect::<Result<_, _>>()?;
    Ok((events, reader.ending().unwrap()))
}

fn drawn(seed: u64, count: usize) -> Vec<Event> {
    let mut random = fastrand::Rng::with_seed(seed);
    let draw = |_| {
        let kind = random.choice([Kind::Put, Kind::Get, Kind::Send, Kind::CachedWindow]).unwrap();
        let mut event = Event::new(kind, random.u32(..MAX_ACTORS), random.u32(..70));
        [event.time_ns, event.window, event.address, event.length] =
            [(); 4].map(|()| random.u64(..) >> random.u32(..64));
        (event.peer, event.notifies, event.awaited) =
            (random.u32(..), random.bool(), random.bool());
        event
    };
    (0..count).map(draw).collect()
}

fn unhexed(text: &str) -> Vec<u8> {
    let digits = text.lines().flat_map(|line| line.split('#').next());
    digits.flat_map(str::split_whitespace).map(|it| u8::from_str_radix(it, 16).unwrap()).collect()
}

#[test]
fn the_golden_steps_are_written_and_read() {
    let header = Header { opcode: 7, flags: 1, is_heard: true, ..Header::default() }.into();
    let step = |act, time_ns| Step { time_ns, ..Step::new(act, 2, 0) };
    let send = Step { peer: 1, key: 9, length: 8, ticket: 3, ..step(Act::Posted, 20) };
    let steps = [
        Step { key: 1, ..step(Act::Entered, 10) },
        Step { detail: header, ..send },
        Step { detail: header, time_ns: 25, ..send },
    ];
    let mut writer = Writer::new(Vec::new(), Source::Nic).unwrap();
    writer.site(&Site { region: "f".into(), frames: Vec::new() }).unwrap();
    steps.iter().for_each(|step| writer.step(step).unwrap());
    let golden = unhexed(include_str!("golden-2.txt"));
    assert_eq!(writer.finish().unwrap(), golden);
    let mut reader = Reader::new(&golden[..]).unwrap();
    assert!(std::iter::from_fn(|| reader.next_step().unwrap()).eq(steps));
    assert_eq!(read(&golden).unwrap(), (Vec::new(), Ending::Complete));
}

#[test]
fn steps_and_events_come_back_from_one_trace() {
    let (events, mut random) = (drawn(5, 10_000), fastrand::Rng::with_seed(5));
    let mut writer = Writer::new(Vec::new(), Source::Nic).unwrap();
    (0..70).for_each(|_| _ = writer.site(&Site::default()).unwrap());
    let mut steps = Vec::new();
    for event in &events {
        let act = random.choice([Act::Opened, Act::Posted, Act::Saw]).unwrap();
        let [time_ns, key, offset, length, detail, ticket] =
            [(); 6].map(|()| random.u64(..) >> random.u32(..64));
        let (rank, endpoint, peer) = (random.u16(..), random.u32(..), random.u32(..));
        let step = Step { act, time_ns, rank, endpoint, peer, key, offset, length, detail, ticket };
        writer.step(&step).and(writer.event(event)).unwrap();
        steps.push(step);
    }
    let bytes = writer.finish().unwrap();
    let mut reader = Reader::new(&bytes[..]).unwrap();
    assert!(std::iter::from_fn(|| reader.next_step().unwrap()).eq(steps));
    assert!(read(&bytes).unwrap().0 == events);
}

#[test]
fn a_released_trace_is_read_whole_and_events_keep_their_bytes() {
    let golden = unhexed(include_str!("golden-1.txt"));
    let mut events = [event(Kind::Put, 2, 100, 64), event(Kind::FetchAtomic, 2, 101, 56)];
    (events[0].notifies, events[1].awaited) = (true, true);
    assert_eq!(write(&events, 2)[12..], golden[12..]);
    assert_eq!(read(&golden).unwrap(), (events.to_vec(), Ending::Complete));

    let mut reader = Reader::new(&golden[..]).unwrap();
    reader.next_event().unwrap();
    assert_eq!(reader.modules(), [Module { path: "/bin/app".into(), bytes: 300, modified_ns: 5 }]);
    let frames = vec![Frame { module: 0, address: 0x1234 }];
    assert_eq!(reader.sites(), [Site { region: "halo".into(), frames }]);
}

#[test]
fn any_events_come_back() {
    for seed in 0..4 {
        let events = drawn(seed, 10_000);
        let (found, ending) = read(&write(&events, usize::MAX)).unwrap();
        assert!(found == events && ending == Ending::Complete, "seed {seed}");
    }
}

#[test]
fn a_trace_cut_anywhere_gives_its_whole_blocks() {
    let events = drawn(1, 40);
    let bytes = write(&events, 10);
    let mut counts = Vec::new();
    for length in 20..bytes.len() {
        let (found, ending) = read(&bytes[..length]).unwrap();
        assert!(events.starts_with(&found), "cut at {length}");
        assert!(matches!(ending, Ending::CutShort { offset } if offset <= length as u64));
        counts.push(found.len());
    }
    counts.dedup();
    assert_eq!(counts, [0, 10, 20, 30, 40]);
}

#[test]
fn a_tail_gives_the_events_that_were_not_written() {
    let (events, folder) = (drawn(4, 40), tempfile::tempdir().unwrap());
    let (mut bytes, mut tail) = (Vec::new(), vec![0; TAIL_BYTES]);
    let mut writer = Writer::with_tail(&mut bytes, Source::Nic, &mut tail[..]).unwrap();
    (0..70).for_each(|_| _ = writer.site(&Site::default()).unwrap());
    for block in events.chunks(30) {
        writer.flush().unwrap();
        block.iter().for_each(|event| writer.event(event).unwrap());
    }
    drop(writer);
    assert_eq!(tail[..8], (bytes.len() as u64).to_le_bytes());
    let path = folder.path().join("killed.trace");
    let read = |bytes: &[u8], tail: &[u8]| {
        std::fs::write(&path, bytes).and(std::fs::write(tail_path(&path), tail)).unwrap();
        let mut trace = Trace::open(&path).unwrap();
        let found: Vec<_> = std::iter::from_fn(|| trace.next_event().unwrap()).collect();
        assert!(events.starts_with(&found));
        (found.len(), trace.warning().is_some())
    };
    assert_eq!(read(&bytes, &tail), (40, true));
    // The kill came in the middle of the block's write.
    assert_eq!(read(&[&bytes, &tail[16..50]].concat(), &tail), (40, true));
    // The host went down, and has lost a part of either file.
    assert_eq!(read(&bytes[..bytes.len() - 1], &tail), (0, true));
    assert_eq!(read(&bytes, &[&tail[..28], &[0; 4096]].concat()), (30, true));
    assert_eq!(read(&bytes, &tail[..40]), (30, true));
    // It is a forked child's.
    tail[12] = 1;
    assert_eq!(read(&bytes, &tail), (40, false));
}

#[test]
fn any_changed_bit_is_refused_at_its_block() {
    let bytes = write(&drawn(2, 40), 10);
    for at in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[at] ^= 1 << (at % 8);
        match (at, read(&damaged).unwrap_err()) {
            (..8, Error::NotATrace) | (8..12 | 16..20, Error::Unsupported { .. }) => {}
            (12..16, Error::Corrupt { offset: 12, .. }) => {}
            (_, Error::Corrupt { offset, .. }) => {
                assert_eq!(read(&bytes[..at]).unwrap().1, Ending::CutShort { offset });
            }
            (_, other) => panic!("byte {at}: {other}"),
        }
    }
    let longer = [&bytes[..], b"x"].concat();
    assert!(
        matches!(read(&longer), Err(Error::Corrupt { offset, .. }) if offset == bytes.len() as u64)
    );
}

#[test]
fn wrong_records_with_right_checksums_are_refused_or_in_range() {
    let bytes = write(&drawn(3, 10), 10);
    let length = u32::from_le_bytes(bytes[20..24].try_into().unwrap()) as usize;
    let mut refused = 0;
    for seed in 0..3000 {
        let (mut random, mut damaged) = (fastrand::Rng::with_seed(seed), bytes.clone());
        damaged[32 + random.usize(..length)] = random.u8(..);
        let checksum = crc32fast::hash(&damaged[32..][..length]);
        damaged[28..32].copy_from_slice(&checksum.to_le_bytes());
        let mut reader = Reader::new(&damaged[..]).unwrap();
        while let Ok(Some(event)) = reader.next_event().inspect_err(|_| refused += 1) {
            let frames = &reader.sites()[event.site as usize].frames;
            let is_known = |frame: &Frame| (frame.module as usize) < reader.modules().len();
            assert!(event.actor < MAX_ACTORS && frames.iter().all(is_known), "seed {seed}");
        }
    }
    assert!(refused > 500);
}

#[test]
fn a_folder_is_merged_by_time() {
    let folder = tempfile::tempdir().unwrap();
    let error = Recording::open(folder.path()).unwrap_err();
    assert!(matches!(error.error, Error::NoTraces));

    for (rank, times) in [(0, [1, 4, 5]), (1, [2, 3, 6])] {
        let bytes = write(&times.map(|time| event(Kind::Put, rank, time, 0)), 3);
        let kept = &bytes[..bytes.len() - rank as usize];
        std::fs::write(folder.path().join(format!("{rank}.trace")), kept).unwrap();
    }
    std::fs::write(folder.path().join("empty.trace"), "").unwrap();
    std::fs::write(folder.path().join("notes.txt"), "not a trace").unwrap();
    let recording = Recording::open(folder.path()).unwrap();
    assert_eq!(recording.warnings().len(), 1);
    let mut merged = recording.operations().unwrap();
    let order = std::iter::from_fn(|| merged.next_event().unwrap());
    let order: Vec<_> = order.map(|(trace, event)| (trace, event.time_ns)).collect();
    assert_eq!(order, [(0, 1), (1, 2), (1, 3), (0, 4), (0, 5), (1, 6)]);
    assert_eq!(merged.traces()[0].warning(), None);
    assert!(merged.traces()[1].warning().unwrap().contains("1.trace is cut short"));
}

#[test]
fn aliases_become_ranks() {
    let folder = tempfile::tempdir().unwrap();
    let aliases = [0x8000_0001, 0x8000_0002];
    for (index, (kind, rank)) in
        [(Kind::Alias, 7), (Kind::UnrankedAlias, 0)].into_iter().enumerate()
    {
        let mut events = [event(kind, rank, 0, 0), event(Kind::Put, rank, 1, 0)];
        (events[0].peer, events[1].peer) = (aliases[index], aliases[1 - index]);
        std::fs::write(folder.path().join(format!("{index}.trace")), write(&events, 2)).unwrap();
    }
    let mut merged = Recording::open(folder.path()).unwrap().operations().unwrap();
    let events = std::iter::from_fn(|| merged.next_event().unwrap());
    assert!(events.map(|(_, event)| (event.actor, event.peer)).eq([(7, 1), (1, 7)]));
}
