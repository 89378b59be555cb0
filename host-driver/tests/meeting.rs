//! NICs of no job find each other, whoever asks first, and on either kind of link.

#![cfg(not(loom))]

use std::process::Command;
use std::time::{Duration, Instant};

use ferrule::raw::{Endpoint, Needs};
use ferrule_abi::message::ANY_SOURCE;
use ferrule_abi::{Completion, Descriptor, Flags, Opcode, Peer, Status};

const NICS: usize = 5;

fn open(far_peers: usize) -> Endpoint<()> {
    Endpoint::open(Needs {
        depth: 64,
        operations: 1024,
        cap: None,
        far_peers,
        has_messages: true,
        is_notified: false,
    })
    .unwrap()
}

fn post(nic: &mut Endpoint<()>, opcode: Opcode, peer: Peer, value: usize) {
    let signal = if opcode == Opcode::Receive { Flags::SIGNAL } else { Flags::empty() };
    let (opcode, flags, local) = (opcode as u8, Flags::INLINE | signal, [value as u64, 0]);
    assert!(nic.vacancy().is_some());
    // SAFETY: it names no memory.
    unsafe {
        nic.post(
            Descriptor { opcode, flags, peer, length: 8, local, ..Default::default() },
            None,
            false,
        )
    };
    nic.ring();
}

fn receive(nic: &mut Endpoint<()>, from: Peer) -> Completion {
    post(nic, Opcode::Receive, from, 0);
    let start = Instant::now();
    loop {
        if let Some(completion) = nic.pop() {
            return completion;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "nothing came from {from}");
        std::thread::yield_now();
        nic.ring();
    }
}

#[test]
#[ignore = "the other test runs it with each link"]
fn meet() {
    let mut nics: Vec<_> = (0..NICS).map(|_| open(NICS)).collect();
    let names: Vec<_> = nics.iter().map(Endpoint::name).collect();
    // All at once, so that both NICs of a pair introduce themselves together.
    std::thread::scope(|scope| {
        for (own, nic) in nics.iter_mut().enumerate() {
            let names = &names;
            scope.spawn(move || {
                for name in names.iter().cycle().skip(own).take(NICS) {
                    let peer = nic.meet(name).unwrap();
                    post(nic, Opcode::Send, peer, own);
                }
                for (other, name) in names.iter().enumerate() {
                    let peer = nic.meet(name).unwrap();
                    assert_eq!(receive(nic, peer).value[0], other as u64);
                }
            });
        }
    });

    let mut stranger = open(1);
    let (peer, name) = (stranger.meet(&names[0]).unwrap(), stranger.name());
    post(&mut stranger, Opcode::Send, peer, 99);
    drop(stranger);
    let message = receive(&mut nics[0], ANY_SOURCE);
    assert_eq!((message.value[0], message.peer), (99, nics[0].meet(&name).unwrap()));
    assert_eq!(receive(&mut nics[0], message.peer).seal.status, Status::Unreachable as u8);
}

#[test]
#[ignore = "another test runs it over UDP"]
fn come_and_go() {
    const PLACES: usize = 3;
    let mut server = open(PLACES);
    let call = |name, value| {
        let mut client = open(1);
        let peer = client.meet(&name).unwrap();
        post(&mut client, Opcode::Send, peer, value);
        client
    };
    // The server keeps the first one's number, and gives each later one's back.
    let mut names = Vec::new();
    for number in 0..4 * PLACES {
        let client = call(server.name(), number);
        let message = receive(&mut server, ANY_SOURCE);
        assert_eq!(message.value[0], number as u64);
        assert_eq!(server.meet(&client.name()).unwrap(), message.peer);
        assert!(number == 0 || server.release(&[message.peer]));
        names.push(client.name());
    }
    let first = server.meet(&names[0]).unwrap();
    assert_eq!(receive(&mut server, first).seal.status, Status::Unreachable as u8);

    let stayers: Vec<_> = (1..PLACES).map(|_| open(1)).collect();
    let places: Vec<_> = stayers.iter().map(|it| server.meet(&it.name()).unwrap()).collect();
    assert!(!places.contains(&first) && server.meet(&names[4 * PLACES - 1]).is_err());
    let late = call(server.name(), 99);
    let refusal = server.meet(&late.name()).unwrap_err().to_string();
    assert!(
        refusal.contains("limit of 3 peers") && refusal.contains("FI_UNIVERSE_SIZE"),
        "{refusal}"
    );
    // Its greeting is there by now, and is refused at the next poll.
    (0..1000).for_each(|_| server.ring());
    assert!(server.release(&[first]));
    assert_eq!(receive(&mut server, ANY_SOURCE).value[0], 99);
}

/// Returns what the test has printed on standard error.
fn run(name: &str, link: &str) -> String {
    let mut test = Command::new(std::env::current_exe().unwrap());
    test.args(["--ignored", "--exact", name]);
    let output = test.env("FERRULE_LINK", link).env("FERRULE_INTERFACE", "lo").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("1 passed"), "with FERRULE_LINK={link}: {report}");
    String::from_utf8_lossy(&output.stderr).into()
}

#[test]
fn nics_meet_in_any_order_on_every_link() {
    for link in ["", "shm", "udp"] {
        run("meet", link);
    }
}

#[test]
fn a_place_on_the_network_goes_to_the_next_peer_and_a_full_nic_names_its_limit() {
    let printed = run("come_and_go", "udp");
    assert_eq!(
        printed.matches("gets no answer: this endpoint has reached").count(),
        1,
        "{printed}"
    );
}
