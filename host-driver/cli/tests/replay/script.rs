//! Recordings that are written by hand, one rank at a time.

use std::fs::File;
use std::path::Path;

use ferrule_abi::{AtomicOp, Datatype, Flags, Opcode};
use ferrule_profile::trace::{Act, Event, Header, Kind, Site, Source, Step, Writer};

pub const ANY: u32 = u32::MAX;

pub struct Rank {
    writer: Writer<File>,
    rank: u16,
    /// The recording's clock.
    pub now_ns: u64,
    tickets: u64,
    names: Vec<String>,
}

pub fn ranks(folder: &Path, count: u16) -> impl Iterator<Item = Rank> {
    (0..count).map(move |rank| {
        let file = File::create(folder.join(format!("{rank}.trace"))).unwrap();
        let writer = Writer::new(file, Source::Nic).unwrap();
        let mut it = Rank { writer, rank, now_ns: 1, tickets: 0, names: Vec::new() };
        it.call("MPI_Init", |it| {
            it.step(Act::Opened, |step| Step { length: count.into(), detail: 1, ..step });
        });
        it
    })
}

impl Rank {
    pub fn step(&mut self, act: Act, fill: impl FnOnce(Step) -> Step) {
        let step = Step { time_ns: self.now_ns, ..Step::new(act, self.rank, 0) };
        self.writer.step(&fill(step)).unwrap();
    }

    pub fn call<T>(&mut self, name: &str, inside: impl FnOnce(&mut Self) -> T) -> T {
        let site = self.names.iter().position(|it| it == name).unwrap_or_else(|| {
            self.names.push(name.into());
            self.writer.site(&Site { region: name.into(), frames: Vec::new() }).unwrap() as usize
        });
        self.step(Act::Entered, |step| Step { key: site as u64 + 1, ..step });
        let result = inside(self);
        self.step(Act::Left, |step| step);
        result
    }

    fn post(&mut self, header: Header, (peer, key, offset, length): (u32, u64, u64, u64)) -> u64 {
        self.tickets += 1;
        let (ticket, detail) = (self.tickets, header.into());
        self.step(Act::Posted, |it| Step { peer, key, offset, length, detail, ticket, ..it });
        ticket
    }

    pub fn send(&mut self, peer: u32, tag: u64, length: u64) {
        let header = Header { opcode: Opcode::Send as u8, ..Header::default() };
        self.call("MPI_Send", |it| it.post(header, (peer, tag, 0, length)));
    }

    pub fn post_receive(&mut self, peer: u32, tag: u64) -> u64 {
        let (opcode, flags) = (Opcode::Receive as u8, Flags::SIGNAL.bits());
        let header = Header { opcode, flags, is_heard: true, ..Header::default() };
        self.call("MPI_Irecv", |it| it.post(header, (peer, tag, 0, 1 << 40)))
    }

    /// Waits for a message that has been sent at `sent_ns`.
    pub fn wait(&mut self, ticket: u64, peer: u32, key: u64, sent_ns: u64) {
        self.call("MPI_Wait", |it| {
            it.now_ns = it.now_ns.max(sent_ns) + 1;
            it.step(Act::Completed, |step| Step { ticket, peer, key, length: 8, ..step });
        });
    }

    pub fn receive(&mut self, peer: u32, tag: u64, sent_ns: u64) {
        let ticket = self.post_receive(peer, tag);
        self.wait(ticket, peer, tag, sent_ns);
    }

    /// Adds to words of a window, as one indexed operation.
    pub fn add(&mut self, peer: u32, key: u64, offsets: &[u64]) {
        let header = Header {
            opcode: Opcode::Atomic as u8,
            flags: (Flags::INDEXED | Flags::SIGNAL).bits(),
            atomic_op: AtomicOp::Sum as u8,
            datatype: Datatype::U64 as u8,
            has_elements: true,
            ..Header::default()
        };
        self.call("MPI_Accumulate", |it| {
            it.post(header, (peer, key, 0, 8 * offsets.len() as u64));
            for &address in offsets {
                let mut event = Event::new(Kind::Atomic, it.rank.into(), 0);
                (event.peer, event.window, event.address, event.length) = (peer, key, address, 8);
                it.writer.event(&event).unwrap();
            }
        });
    }

    pub fn finish(mut self) {
        self.call("MPI_Finalize", |_| {});
        self.writer.finish().unwrap();
    }
}
