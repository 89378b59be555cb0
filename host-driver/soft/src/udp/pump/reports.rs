//! Tells the user of peers that keep a NIC waiting, and says why one was lost.

use std::collections::BTreeSet;
use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use ferrule_abi::Peer;
use ferrule_device::Heap;
use ferrule_device::process::say;
use ferrule_firmware::transport::{Loss, Nanoseconds, Transport};

use super::Networked;
use crate::udp::socket::Socket;
use crate::udp::{Endpoint, UdpOptions};

const SECOND: Nanoseconds = 1_000_000_000;
/// A wait gets its line after this many seconds.
const QUIET_SECONDS: u64 = 10;
const SILENCE_CURE: &str = "if it is stopped on purpose, raise FERRULE_TIMEOUT; \
    otherwise check its host, the firewall and FERRULE_INTERFACE";
const STREAM_CURE: &str = "if it has not crashed, let TCP through to the ranks' ports, \
    or set FERRULE_STREAMS=0";

/// A peer on the network that is gone. It prints as the cause and the cure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LostPeer {
    /// Where it was.
    pub address: Option<SocketAddr>,
    /// Why it is gone.
    pub loss: Loss,
    /// Whether any datagram of its had arrived.
    pub was_heard: bool,
    timeout: Duration,
}

impl fmt::Display for LostPeer {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        match self.loss {
            Loss::Left => write!(to, "it has said goodbye; keep it open until its peers are done"),
            Loss::Crashed => write!(to, "it has crashed or given this process up; see its output"),
            Loss::Closed => write!(
                to,
                "its port is closed, so its process has ended or a firewall rejects UDP; \
                 see its output"
            ),
            Loss::Silent => {
                write!(to, "it was silent for {} s; {SILENCE_CURE}", self.timeout.as_secs_f64())
            }
            Loss::Blocked => write!(
                to,
                "it answers, but data never reaches it; let UDP packets of {} bytes through",
                UdpOptions::MIN_MTU
            ),
            Loss::Cut => write!(to, "payload on its TCP stream never came; {STREAM_CURE}"),
        }
    }
}

impl Networked {
    /// Why `peer` is gone, if it is.
    pub fn loss(&mut self, peer: Peer) -> Option<LostPeer> {
        let Self { nic, socket, reports, .. } = self;
        let standing =
            (peer < socket.peers()).then(|| nic.links().transport().standing(0, peer))?;
        let (address, was_heard) = (socket.address(peer), standing.was_heard);
        Some(LostPeer { address, loss: standing.loss?, was_heard, timeout: reports.timeout })
    }
}

pub struct Reports {
    /// This NIC's, if it is of a job.
    rank: Option<Peer>,
    pub timeout: Duration,
    due_at: Nanoseconds,
    /// The peers whose present silence has had its line.
    silent: BTreeSet<Peer>,
    /// When closing has taken long enough for a line, until it has had it.
    closing_is_slow_at: Option<Nanoseconds>,
    /// Whether the present wait for a stream has had its line, and any refusal of a peer.
    has_reported_stream: bool,
    has_reported_refusal: bool,
}

impl Reports {
    pub fn new(rank: Option<Peer>, timeout: Duration) -> Self {
        Self {
            rank,
            timeout,
            due_at: 0,
            silent: BTreeSet::new(),
            closing_is_slow_at: None,
            has_reported_stream: false,
            has_reported_refusal: false,
        }
    }

    pub fn start_closing(&mut self, now: Nanoseconds) {
        self.closing_is_slow_at = Some(now + QUIET_SECONDS * SECOND);
    }

    /// Prints what is due. It follows an `emit` at `now`; a wait keeps those coming.
    #[inline]
    pub fn review(&mut self, now: Nanoseconds, transport: &Transport<Heap>, socket: &Socket) {
        if now >= self.due_at {
            self.due_at = now + SECOND / 2;
            self.report_silence(now, transport, socket);
            let holds_back = |&peer: &Peer| transport.standing(now, peer).holds_back;
            self.report_closing(now, || (0..socket.peers()).filter(holds_back).collect(), socket);
        }
    }

    #[cold]
    fn report_silence(&mut self, now: Nanoseconds, transport: &Transport<Heap>, socket: &Socket) {
        let is_in_job = self.rank.is_some();
        let is_silent = |&peer: &Peer| {
            let it = transport.standing(now, peer);
            // One of no job that only a receive names may have left before the two met.
            it.silence >= QUIET_SECONDS * SECOND && (is_in_job || it.was_heard || it.is_owed_frames)
        };
        self.silent.retain(is_silent);
        let peers = (0..socket.peers()).filter(is_silent);
        let new: Vec<_> = peers.filter(|&peer| self.silent.insert(peer)).collect();
        let seconds = self.timeout.as_secs_f64();
        self.print(socket, &new, |who| {
            format!(
                "no answer for {QUIET_SECONDS} s from {who}, which counts as crashed after \
                 {seconds} s; {SILENCE_CURE}"
            )
        });
    }

    /// Names the `peers` that have no room, if closing has taken long.
    #[cold]
    pub fn report_closing(
        &mut self,
        now: Nanoseconds,
        peers: impl FnOnce() -> Vec<Peer>,
        socket: &Socket,
    ) {
        if self.closing_is_slow_at.is_none_or(|time| now < time) {
            return;
        }
        let peers = peers();
        self.closing_is_slow_at.take_if(|_| !peers.is_empty());
        self.print(socket, &peers, |who| {
            format!(
                "closing waits for {who}, which has no room for messages that were sent to it; \
                 receive them there, or raise its cap on unexpected messages"
            )
        });
    }

    /// Tells of the longest `wait` for a stream, which may last until `limit`.
    pub fn report_stream(
        &mut self,
        wait: Option<(Duration, Peer)>,
        limit: Duration,
        socket: &Socket,
    ) {
        let long = wait.filter(|(wait, _)| wait.as_secs() >= QUIET_SECONDS).map(|(_, peer)| peer);
        // Silence has a line of its own.
        let long = long.filter(|peer| !self.silent.contains(peer));
        if !std::mem::replace(&mut self.has_reported_stream, long.is_some()) {
            self.print(socket, long.as_slice(), |who| {
                format!(
                    "no payload for {QUIET_SECONDS} s on the TCP stream from {who}, which counts \
                     as crashed after {} s; {STREAM_CURE}",
                    limit.as_secs_f64()
                )
            });
        }
    }

    pub fn report_lost_payload(&self, peer: Peer, socket: &Socket) {
        self.print(socket, &[peer], |who| {
            format!("payload from {who} is lost with its TCP stream; {STREAM_CURE}")
        });
    }

    pub fn report_refusal(&mut self, peer: &Endpoint, error: &std::io::Error) {
        if !std::mem::replace(&mut self.has_reported_refusal, true) {
            let (own, address) = (std::process::id(), peer.socket_address());
            say(format_args!("process {own}: the peer at {address} gets no answer: {error}"));
        }
    }

    /// One line about all of `peers`, if there are any.
    fn print(&self, socket: &Socket, peers: &[Peer], text: impl Fn(&str) -> String) {
        let Some((&first, others)) = peers.split_first() else { return };
        let (own, mut who) = match self.rank {
            Some(rank) => (format!("rank {rank}"), format!("rank {first}")),
            None => (format!("process {}", std::process::id()), "the peer".into()),
        };
        who.extend(socket.address(first).map(|address| format!(" at {address}")));
        who.extend((!others.is_empty()).then(|| format!(" (and {} more)", others.len())));
        say(format_args!("{own}: {}", text(&who)));
    }
}
