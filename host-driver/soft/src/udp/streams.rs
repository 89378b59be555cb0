//! TCP streams for long payloads, one for each peer, lane and direction that has needed one.
//!
//! A stream carries payload alone. The kernel copies a piece from the program's memory, and only
//! then does a record in a datagram say how long it is; so a sender that stops owes nothing. The
//! receiver reads when the firmware gets to that record, straight to where that has found room.
//! Until a stream has [proved itself](handshake), and if it never does, datagrams carry everything.

mod connection;
mod handshake;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::mem::MaybeUninit;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};

use ferrule_abi::Peer;
use ferrule_abi::datagram::Contact;
use ferrule_abi::wire::Lane;
use ferrule_device::process::Kept;
use ferrule_firmware::platform::Span;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use self::connection::Connection;
pub use self::handshake::listen;
use self::handshake::{Call, Hello};
use super::UdpOptions;

/// A shorter payload is quicker in the datagram that it needs anyway.
const LEAST_BYTES: u64 = 24 << 10;
/// What is written before its records must leave, so that the receiver works meanwhile.
const BATCH_BYTES: u64 = 256 << 10;
/// A stream that stays full for this long is passed over until it has room again.
const FULL_PATIENCE: Duration = Duration::from_millis(100);
/// A caller that has not proved the key after this long is dropped.
const CALLER_PATIENCE: Duration = Duration::from_secs(10);
/// Connections that one look takes, so that no flood of them silences the NIC.
const ACCEPTS: usize = 16;

/// Zeros before each piece. Some CPUs copy slowly to just past the source's place in a page. The
/// kernel starts a piece on a page, and `malloc` starts a long buffer 16 bytes into one.
const LEAD_BYTES: u64 = 64;

const LISTENER: u64 = 1;

/// A peer, and one of its lanes.
pub type Place = (Peer, Lane);

/// What streams must know of their NIC's peers.
pub trait Directory {
    /// Who and where `peer` is, unless it is gone.
    fn find(&self, peer: Peer) -> Option<(Contact, SocketAddr)>;
    /// The peer whose datagrams have this source and incarnation, unless it is gone.
    fn identify(&self, source: u32, incarnation: u32) -> Option<Peer>;
    /// Whether the firmware has yet to take some frame of that lane.
    fn has_frames(&self, place: Place) -> bool;
}

/// How far an attempt to open a stream has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dialling {
    /// It was refused, or has ended.
    Failed,
    /// It may yet open.
    Unanswered,
    /// It carries payload.
    Open,
}

struct Stream {
    socket: Connection,
    /// Since when it has been full, or has owed bytes.
    stuck_since: Option<Instant>,
    /// The bytes that have moved of the present piece, with its lead.
    done: u64,
}

impl Stream {
    fn new(socket: Connection) -> Self {
        Self { socket, stuck_since: None, done: 0 }
    }

    /// Whether it has unread bytes, unless it has ended.
    fn has_bytes(&self) -> Option<bool> {
        match self.socket.peek(&mut [0]) {
            Ok(bytes) => (bytes != 0).then_some(true),
            Err(error) => (error.kind() == io::ErrorKind::WouldBlock).then_some(false),
        }
    }

    /// Has `call` move what is left of the lead, and then `rest`. Returns how many bytes it has
    /// moved, unless the stream has ended.
    fn transfer(
        &mut self,
        rest: Span,
        call: impl FnOnce(RawFd, &mut libc::msghdr) -> isize,
    ) -> Option<u64> {
        let mut lead = [0_u8; LEAD_BYTES as usize];
        let lead = lead.get_mut(self.done as usize..).unwrap_or_default();
        let start = std::ptr::with_exposed_provenance_mut(rest.start.0 as usize);
        let mut parts = [(lead.as_mut_ptr(), lead.len()), (start, rest.length as usize)]
            .map(|(start, iov_len)| libc::iovec { iov_base: start.cast(), iov_len });
        // SAFETY: zero is a value of this plain C structure.
        let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
        (message.msg_iov, message.msg_iovlen) = (parts.as_mut_ptr(), parts.len() as _);
        match call(self.socket.as_raw_fd(), &mut message) {
            0 => None,
            bytes @ 1.. => {
                (self.done, self.stuck_since) = (self.done + bytes as u64, None);
                Some(bytes as u64)
            }
            _ if io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock => {
                self.stuck_since.get_or_insert_with(Instant::now);
                Some(0)
            }
            _ => None,
        }
    }

    /// The bytes that the other host has not acknowledged, and still may.
    fn unsent(&self) -> usize {
        let mut bytes: libc::c_int = 0;
        // SAFETY: this request writes an `int`.
        unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
        self.has_bytes().map_or(0, |_| bytes as usize)
    }
}

pub struct Streams {
    /// Who this NIC is to its peers, and the address that its sockets have.
    pub own: (u32, Contact),
    ip: IpAddr,
    mtu: Option<u32>,
    /// The limit in each direction.
    most: usize,
    listener: Option<Kept<TcpListener>>,
    /// Has every socket, so that a NIC which sleeps is woken.
    epoll: Kept,
    /// Each place gets one attempt. It has no stream before that has succeeded, or after an error.
    outgoing: HashMap<Place, Option<Stream>>,
    incoming: HashMap<Place, Stream>,
    wanted: Vec<Place>,
    calls: Vec<(Place, Call)>,
    /// Connections that have not said who they are, oldest first.
    callers: VecDeque<(Instant, Connection)>,
    /// Whether the listener may have more.
    has_callers: bool,
    /// Places whose records wait for bytes that will never come.
    pub broken: Vec<Place>,
    /// What has been written since records last left.
    pub gathered_bytes: u64,
    /// Whether bytes have moved that the firmware does not count as progress.
    pub has_moved: bool,
}

impl Streams {
    pub fn new(
        listener: Option<Kept<TcpListener>>,
        (ip, contact): (IpAddr, Contact),
        options: &UdpOptions,
    ) -> io::Result<Self> {
        let streams = Self {
            own: (0, contact),
            ip,
            mtu: options.mtu,
            most: options.streams.into(),
            listener,
            epoll: Kept::open(|| epoll::create(CreateFlags::CLOEXEC))?,
            outgoing: HashMap::new(),
            incoming: HashMap::new(),
            wanted: Vec::new(),
            calls: Vec::new(),
            callers: VecDeque::new(),
            has_callers: false,
            broken: Vec::new(),
            gathered_bytes: 0,
            has_moved: false,
        };
        streams.listener.iter().try_for_each(|listener| streams.watch(listener, LISTENER))?;
        Ok(streams)
    }

    fn watch(&self, socket: impl AsFd, data: u64) -> io::Result<()> {
        let events = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        Ok(epoll::add(&self.epoll, socket, EventData::new_u64(data), events)?)
    }

    /// A descriptor that is readable while [`tend`](Self::tend) has news.
    pub fn waitable(&self) -> io::Result<OwnedFd> {
        self.epoll.as_fd().try_clone_to_owned()
    }

    /// Whether it has no connection, and knows of no wish for one.
    pub fn is_unused(&self) -> bool {
        self.outgoing.is_empty()
            && self.incoming.is_empty()
            && self.callers.is_empty()
            && !self.has_callers
    }

    /// Whether a payload of this size is worth a stream.
    #[inline(always)]
    pub fn suit(&self, bytes: u64) -> bool {
        bytes >= LEAST_BYTES && self.most != 0
    }

    /// Whether no more is written until the records so far have left.
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.gathered_bytes >= BATCH_BYTES
    }

    /// The best of the attempts that were made for `peer`.
    pub fn dialling(&self, peer: Peer) -> Option<Dialling> {
        let is_calling =
            |place| self.wanted.contains(place) || self.calls.iter().any(|it| it.0 == *place);
        let attempts = self.outgoing.iter().filter(|(place, _)| place.0 == peer);
        let states = attempts.map(|(place, stream)| match stream {
            Some(_) => Dialling::Open,
            None if is_calling(place) => Dialling::Unanswered,
            None => Dialling::Failed,
        });
        states.max()
    }

    /// As `Outbound::write_stream`.
    pub fn write(&mut self, place: Place, from: Span) -> Option<u64> {
        let is_full = self.is_full();
        let slot = self.outgoing.entry(place).or_insert_with(|| {
            self.wanted.push(place);
            None
        });
        let stream = slot.as_mut()?;
        if is_full {
            return Some(0);
        }
        // A rest that is too short for a stream would only add a copy.
        let length =
            if from.length < BATCH_BYTES + LEAST_BYTES { from.length } else { BATCH_BYTES };
        // SAFETY: the kernel only reads, and checks the addresses.
        let send = |fd, message: &mut _| unsafe { libc::sendmsg(fd, message, libc::MSG_NOSIGNAL) };
        if stream.transfer(Span { length, ..from }, send).is_none() {
            *slot = None;
            return None;
        }
        if stream.done <= LEAD_BYTES {
            return stream.stuck_since.is_none_or(|it| it.elapsed() < FULL_PATIENCE).then_some(0);
        }
        let bytes = std::mem::take(&mut stream.done) - LEAD_BYTES;
        self.gathered_bytes += bytes;
        Some(bytes)
    }

    /// As `Outbound::read_stream`.
    ///
    /// # Safety
    /// `to` may be written.
    pub unsafe fn read(&mut self, place: Place, to: Span, bytes: u64) -> bool {
        while let Some(stream) = self.incoming.get_mut(&place) {
            if stream.done >= LEAD_BYTES + bytes {
                stream.done = 0;
                return true;
            }
            let done = stream.done.saturating_sub(LEAD_BYTES);
            let (rest, flags) = match done < to.length {
                true => (Span { start: to.start + done, length: to.length - done }, 0),
                false => (Span { length: bytes - done, ..Span::default() }, libc::MSG_TRUNC),
            };
            // SAFETY: the caller vouches for `to`. With `MSG_TRUNC`, TCP drops what it reads.
            let receive = |fd, message: &mut _| unsafe { libc::recvmsg(fd, message, flags) };
            match stream.transfer(rest, receive) {
                Some(0) => return false,
                Some(_) => self.has_moved = true,
                None => _ = self.incoming.remove(&place),
            }
        }
        if !self.broken.contains(&place) {
            self.broken.push(place);
        }
        false
    }

    /// Moves handshakes on. Returns whether any socket has had news since the last time.
    pub fn tend(&mut self, directory: &impl Directory) -> bool {
        let (mut events, mut has_news) = ([MaybeUninit::uninit(); 64], false);
        if let Ok((events, _)) = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default())) {
            has_news = !events.is_empty();
            self.has_callers |= events.iter().any(|event| { event.data }.u64() == LISTENER);
        }
        while let Some(place) = self.wanted.pop() {
            let call = directory.find(place.0).and_then(|peer| self.call(place.1, peer));
            self.calls.extend(call.map(|call| (place, call)));
        }
        has_news |= self.has_callers;
        if has_news {
            self.advance_calls();
            self.has_callers = self.has_callers && (0..ACCEPTS).all(|_| self.accept());
            self.hear_callers(directory);
        }
        has_news
    }

    fn call(&self, lane: Lane, (contact, address): (Contact, SocketAddr)) -> Option<Call> {
        if self.outgoing.values().flatten().count() + self.calls.len() >= self.most {
            return None;
        }
        let hello = Hello::new(self.own, lane, contact);
        let call = Call::start((self.ip, address), self.mtu, hello, contact.key).ok()?;
        self.watch(&call.socket, 0).ok().map(|()| call)
    }

    fn advance_calls(&mut self) {
        for (place, mut call) in std::mem::take(&mut self.calls) {
            match call.advance() {
                Some(true) => _ = self.outgoing.insert(place, Some(Stream::new(call.socket))),
                Some(false) => self.calls.push((place, call)),
                None => {}
            }
        }
    }

    /// Returns whether someone had called. Where there is no room, the oldest caller makes it.
    fn accept(&mut self) -> bool {
        let Some(socket) = self.listener.as_deref().and_then(handshake::accept) else {
            return false;
        };
        let socket = Connection::new(socket).filter(|it| self.watch(it, 0).is_ok());
        self.callers.extend(socket.map(|socket| (Instant::now(), socket)));
        if self.incoming.len() + self.callers.len() > self.most {
            self.callers.pop_front();
        }
        true
    }

    fn hear_callers(&mut self, directory: &impl Directory) {
        for (since, socket) in std::mem::take(&mut self.callers) {
            let Some(hello) = Hello::read(&socket, self.own.1) else { continue };
            let Some(hello) = hello else {
                self.callers.push_back((since, socket));
                continue;
            };
            let place =
                directory.identify(hello.source, hello.source_incarnation).zip(hello.lane());
            if let Some(place) = place.filter(|place| !self.incoming.contains_key(place))
                && hello.answer(&socket, self.own.1.key)
            {
                self.incoming.insert(place, Stream::new(socket));
            }
        }
    }

    /// Closes the streams that have ended or lead to nobody, and breaks those that have owed bytes
    /// for longer than a peer's `patience`. Returns the longest wait that goes on.
    pub fn review(
        &mut self,
        directory: &impl Directory,
        patience: impl Fn(Peer) -> Duration,
    ) -> Option<(Duration, Peer)> {
        let is_there = |place: &Place| directory.find(place.0).is_some();
        self.calls.retain(|(place, _)| is_there(place));
        self.callers.retain(|(since, _)| since.elapsed() < CALLER_PATIENCE);
        self.outgoing.retain(|place, stream| {
            stream.take_if(|it| it.has_bytes().is_none());
            is_there(place)
        });
        let mut longest = None;
        self.incoming.retain(|place @ &(peer, _), stream| {
            if !is_there(place) && !directory.has_frames(*place) {
                return false;
            }
            let has_bytes = stream.has_bytes();
            let wait =
                stream.stuck_since.filter(|_| has_bytes == Some(false)).map(|it| it.elapsed());
            let is_over = has_bytes.is_none() || wait.is_some_and(|wait| wait > patience(peer));
            longest = longest.max(wait.filter(|_| !is_over).map(|wait| (wait, peer)));
            // Its next read finds it broken.
            self.has_moved |= is_over;
            !is_over
        });
        longest
    }

    /// How long the NIC may sleep, if some stream's patience is running.
    pub fn nap(&self) -> Option<Duration> {
        // The firmware needs a poll after that has run out.
        let is_awaited =
            |it: &Stream| it.stuck_since.is_some_and(|at| at.elapsed() < 2 * FULL_PATIENCE);
        let waits = self.incoming.values().any(|it| it.stuck_since.is_some())
            || self.outgoing.values().flatten().any(is_awaited);
        waits.then_some(FULL_PATIENCE / 4)
    }

    /// Readies the number of a peer that is gone for another.
    pub fn forget(&mut self, peer: Peer) {
        self.outgoing.retain(|place, _| place.0 != peer);
        self.incoming.retain(|place, _| place.0 != peer);
        self.calls.retain(|(place, _)| place.0 != peer);
        self.wanted.retain(|place| place.0 != peer);
    }

    /// Takes nothing more, so that no peer waits for this NIC to read.
    pub fn stop_reading(&mut self) {
        (self.listener, self.incoming, self.callers) = Default::default();
    }

    /// A peer that is there, and whose host has yet to acknowledge some bytes.
    pub fn awaited_peer(&self, directory: &impl Directory) -> Option<Peer> {
        let owes = |(place, stream): &(&Place, &Option<Stream>)| {
            directory.find(place.0).is_some() && stream.as_ref().is_some_and(|it| it.unsent() != 0)
        };
        self.outgoing.iter().find(owes).map(|(place, _)| place.0)
    }
}
