//! A UDP socket that moves many datagrams with each system call. It never blocks: what the kernel
//! will not take is lost, like anything else on a network.

mod binding;
mod bounces;
mod hailing;

use std::io;
use std::mem::zeroed;
use std::net::{SocketAddr, UdpSocket};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::null_mut;

use ferrule_abi::Peer;
use ferrule_abi::datagram::{Header, LONGEST_BYTES, MOST_FRAGMENTS};
use ferrule_device::process::Kept;
use ferrule_firmware::transport::Datagrams;
use libc::{c_int, cmsghdr, iovec, mmsghdr};
use rustix::net::addr::SocketAddrArg;
use rustix::net::{SendFlags, SocketAddrAny, sendto, sockopt};
use zerocopy::IntoBytes;

pub use self::binding::{bind, interface_mtu, open};
use self::bounces::Bounce;
use super::routes::{Hail, Routes};
use super::strangers::Greeting;
use super::{Endpoint, UdpOptions};

/// Room for a long datagram behind short ones.
const STAGED_BYTES: usize = 2 * LONGEST_BYTES;
/// Runs for one call that sends, and for one that receives.
const SEND_BATCH: usize = 32;
const RECEIVE_BATCH: usize = 4;
const RECEIVE_BYTES: usize = 1 << 16;
const PAGE: usize = 4096;
/// What the kernel is asked to buffer each way. It grants no more than `net.core.rmem_max`.
pub const SOCKET_BYTES: usize = 4 << 20;
/// Refusals that are kept at once. A dead peer causes more.
const REFUSALS: usize = 256;
/// Looks that take in more than the kernel can have queued.
const DRAINING_LOOKS: u32 = 16_384;

/// Datagrams to one peer that the kernel can cut apart: all but the last have `segment` bytes.
struct Run {
    peer: Peer,
    bytes: Range<usize>,
    segment: usize,
}

/// A control message that holds one number.
#[derive(Clone, Copy)]
#[repr(C)]
struct Control<T> {
    header: cmsghdr,
    value: T,
}

pub struct Socket {
    socket: Kept<UdpSocket>,
    /// Nothing is sent to one that `routes` is searching for, which has its likeliest address.
    peers: Vec<SocketAddrAny>,
    routes: Routes,
    /// For a NIC of no job: what goes before each datagram to a peer that has not answered yet.
    greetings: Vec<Option<Greeting>>,
    staged: Box<[u8]>,
    runs: Vec<Run>,
    /// Whether the kernel and the path take runs of several datagrams.
    segments: bool,
    received: Box<[u8]>,
    /// Whether the last look found nothing.
    was_empty: bool,
    /// Whether the last run that it found filled much of its buffer.
    was_long: bool,
    /// Ports that were closed, with the start of what went there. They wait for the looks that are
    /// left, or an empty one, since the last datagrams from there may still be queued.
    refusals: Vec<(SocketAddr, Vec<u8>)>,
    looks_left: u32,
}

impl Socket {
    pub fn new(socket: Kept<UdpSocket>, routes: Routes) -> io::Result<Self> {
        sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BYTES)?;
        sockopt::set_socket_send_buffer_size(&socket, SOCKET_BYTES)?;
        // Without it, datagrams merely arrive one by one.
        set_option(&socket, libc::SOL_UDP, libc::UDP_GRO, 1);
        // Each pair's first half is for IPv4 peers, which a socket of either version may have.
        set_option(&socket, libc::SOL_IP, libc::IP_RECVERR, 1);
        set_option(&socket, libc::SOL_IPV6, libc::IPV6_RECVERR, 1);
        // The transport finds each path's size itself, which fragments would hide from it.
        set_option(&socket, libc::SOL_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_PROBE);
        set_option(&socket, libc::SOL_IPV6, libc::IPV6_MTU_DISCOVER, libc::IPV6_PMTUDISC_PROBE);
        Ok(Self {
            segments: set_option(&socket, libc::SOL_UDP, libc::UDP_SEGMENT, 0),
            socket,
            peers: Vec::new(),
            routes,
            greetings: Vec::new(),
            staged: vec![0; STAGED_BYTES].into(),
            runs: Vec::with_capacity(SEND_BATCH),
            received: vec![0; PAGE + RECEIVE_BATCH * RECEIVE_BYTES].into(),
            was_empty: true,
            was_long: false,
            refusals: Vec::new(),
            looks_left: 0,
        })
    }

    pub fn duplicate(&self) -> io::Result<OwnedFd> {
        self.socket.as_fd().try_clone_to_owned()
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// What the kernel will queue for this socket, its own overhead included.
    pub fn kernel_bytes(&self) -> usize {
        sockopt::socket_recv_buffer_size(&self.socket).unwrap_or(0)
    }

    /// Sets where each rank's datagrams go.
    pub fn set_peers(&mut self, endpoints: &[Endpoint]) {
        self.peers =
            (0..).zip(endpoints).map(|(peer, it)| self.routes.add(peer, it).as_any()).collect();
    }

    /// Adds a peer, in place of any that had its number.
    pub fn add_peer(&mut self, peer: Peer, endpoint: &Endpoint, greeting: Greeting) {
        self.routes.remove(peer);
        let (address, at) = (self.routes.add(peer, endpoint).as_any(), peer as usize);
        self.peers.resize(self.peers.len().max(at + 1), address.clone());
        self.greetings.resize(self.peers.len(), None);
        (self.peers[at], self.greetings[at]) = (address, Some(greeting));
    }

    pub fn stop_greeting(&mut self, peer: Peer) {
        self.greetings[peer as usize] = None;
    }

    /// One more than the highest peer.
    pub fn peers(&self) -> Peer {
        self.peers.len() as Peer
    }

    pub fn address(&self, peer: Peer) -> Option<SocketAddr> {
        bounces::plain(self.peers.get(peer as usize)?)
    }

    #[inline(always)]
    pub fn has_refusals(&self) -> bool {
        !self.refusals.is_empty()
    }

    /// The peers whose ports have refused a greeting, or a datagram that `is_unanswered`, once all
    /// that they had sent has been received. It follows each `receive` while there are refusals.
    #[cold]
    pub fn closed_peers(&mut self, is_unanswered: impl Fn(Peer, &[u8]) -> bool) -> Vec<Peer> {
        self.looks_left = self.looks_left.saturating_sub(1);
        if !self.was_empty && self.looks_left != 0 {
            return Vec::new();
        }
        let refusals = std::mem::take(&mut self.refusals);
        let unfound: Vec<_> =
            refusals.iter().filter_map(|(_, it)| self.routes.take_refusal(it)).collect();
        let is_closed = |&peer: &Peer| {
            let (own, greeting) = (self.address(peer), self.greetings.get(peer as usize));
            let mut quotes = refusals.iter().filter(|(address, _)| Some(*address) == own);
            quotes.any(|(_, quoted)| {
                is_unanswered(peer, quoted)
                    || matches!(greeting, Some(Some(it)) if it.as_bytes() == quoted)
            })
        };
        (0..self.peers()).filter(|peer| unfound.contains(peer) || is_closed(peer)).collect()
    }

    /// Empties the error queue, which would otherwise keep the socket from being waited on.
    #[cold]
    fn take_bounces(&mut self) {
        while let Some(bounce) = bounces::next(self.socket.as_fd()) {
            match bounce {
                Bounce::Refused { address, quoted } if self.refusals.len() < REFUSALS => {
                    (self.looks_left, self.was_empty) = (DRAINING_LOOKS, false);
                    self.refusals.push((address, quoted));
                }
                // No datagram of the transport's is sure to fit, so the kernel must fragment.
                Bounce::TooLong { mtu } if mtu < UdpOptions::MIN_MTU => {
                    let (option, value) = (libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_WANT);
                    set_option(&self.socket, libc::SOL_IP, option, value);
                }
                _ => {}
            }
        }
    }

    /// Gives some of the datagrams that are waiting to `take`. Returns whether there may be more.
    pub fn receive(&mut self, mut take: impl FnMut(&[u8])) -> bool {
        let mut hails = Vec::new();
        let take = |datagram: &[u8]| match Hail::read(datagram) {
            Some(hail) => hails.push(hail),
            None => take(datagram),
        };
        // A batch ends with a look that fails, which a lone datagram should not wait for.
        // Long runs are best worked off one by one, while they are in a cache.
        let count = match self.was_empty || self.was_long {
            true => self.receive_runs::<1>(take),
            false => self.receive_runs::<RECEIVE_BATCH>(take),
        };
        self.was_empty = count == 0;
        // Any other failure is the network's news of an earlier datagram.
        if count == 0 && io::Error::last_os_error().raw_os_error() != Some(libc::EAGAIN) {
            self.take_bounces();
            self.was_empty &= !self.has_refusals();
        }
        if !hails.is_empty() {
            self.take_hails(hails);
        }
        !self.was_empty
    }

    fn receive_runs<const N: usize>(&mut self, mut take: impl FnMut(&[u8])) -> usize {
        // SAFETY: zero is a value of these plain C structures.
        let (mut messages, mut parts, mut controls): (
            [mmsghdr; N],
            [iovec; N],
            [Control<c_int>; N],
        ) = unsafe { zeroed() };
        // Some CPUs copy very slowly to just past the source's place in a page, which is often its start.
        let skip = (PAGE / 2).wrapping_sub(self.received.as_ptr().addr()) % PAGE;
        let (buffers, _) = self.received[skip..].as_chunks_mut::<RECEIVE_BYTES>();
        for (index, buffer) in buffers[..N].iter_mut().enumerate() {
            describe(&mut messages[index], &mut parts[index], buffer, Some(&mut controls[index]));
        }
        let fd = self.socket.as_raw_fd();
        // SAFETY: each message points at its own buffer and control, with their sizes.
        let count = unsafe {
            if N == 1 {
                let length = libc::recvmsg(fd, &raw mut messages[0].msg_hdr, 0);
                messages[0].msg_len = length as u32;
                usize::from(length >= 0)
            } else {
                libc::recvmmsg(fd, messages.as_mut_ptr(), N as u32, 0, null_mut()).max(0) as usize
            }
        };
        for (index, buffer) in buffers[..count].iter().enumerate() {
            let Control { header, value } = controls[index];
            let run = &buffer[..messages[index].msg_len as usize];
            self.was_long = run.len() > RECEIVE_BYTES / 4;
            if (header.cmsg_level, header.cmsg_type) == (libc::SOL_UDP, libc::UDP_GRO) && value > 0
            {
                run.chunks(value as usize).for_each(&mut take);
            } else {
                take(run);
            }
        }
        count
    }

    /// Sends all that is staged.
    pub fn flush(&mut self) {
        let mut done = 0;
        while done < self.runs.len() {
            let batch = done..self.runs.len().min(done + SEND_BATCH);
            let mut sent = self.send_runs(batch.clone());
            // News of an earlier datagram fails the next one, or ends its batch with no word.
            if !sent.as_ref().is_ok_and(|sent| *sent == batch.len()) {
                sent = sent.or_else(|_| self.send_runs(batch));
                self.take_bounces();
            }
            let is_unsupported = |error: &io::Error| {
                matches!(error.raw_os_error(), Some(libc::EIO | libc::EINVAL | libc::EMSGSIZE))
            };
            if sent.as_ref().is_err_and(is_unsupported) {
                // The device cannot segment, or has an MTU that a whole run would be lost to.
                self.segments = false;
            }
            done += sent.unwrap_or(1);
        }
        self.runs.clear();
    }

    /// Says how many of the runs the kernel took.
    fn send_runs(&mut self, batch: Range<usize>) -> io::Result<usize> {
        let (fd, runs) = (self.socket.as_raw_fd(), &self.runs[batch]);
        if let [Run { peer, bytes, segment }] = runs
            && bytes.len() <= *segment
        {
            // The plainest call is the quickest.
            let (datagram, to) = (&self.staged[bytes.clone()], &self.peers[*peer as usize]);
            sendto(&self.socket, datagram, SendFlags::empty(), to)?;
            return Ok(1);
        }
        // SAFETY: zero is a value of these plain C structures.
        let (mut messages, mut parts, mut controls): (
            [mmsghdr; SEND_BATCH],
            [iovec; SEND_BATCH],
            [Control<u16>; SEND_BATCH],
        ) = unsafe { zeroed() };
        let mut staged = &mut self.staged[runs[0].bytes.start..];
        for (((message, part), control), run) in
            messages.iter_mut().zip(&mut parts).zip(&mut controls).zip(runs)
        {
            let bytes;
            (bytes, staged) = staged.split_at_mut(run.bytes.len());
            control.header.cmsg_len = (size_of::<cmsghdr>() + size_of::<u16>()) as _;
            (control.header.cmsg_level, control.header.cmsg_type) =
                (libc::SOL_UDP, libc::UDP_SEGMENT);
            control.value = run.segment as u16;
            describe(message, part, bytes, (run.bytes.len() > run.segment).then_some(control));
            let peer = &self.peers[run.peer as usize];
            message.msg_hdr.msg_name = peer.as_ptr().cast_mut().cast();
            message.msg_hdr.msg_namelen = peer.addr_len();
        }
        // SAFETY: each of these messages points at live bytes, an address and perhaps a control.
        let sent = unsafe { libc::sendmmsg(fd, messages.as_mut_ptr(), runs.len() as u32, 0) };
        if sent > 0 { Ok(sent as usize) } else { Err(io::Error::last_os_error()) }
    }

    #[inline]
    fn stage(&mut self, bytes: usize) -> Option<&mut [u8]> {
        if self.staged_bytes() > LONGEST_BYTES || self.runs.len() >= SEND_BATCH {
            self.flush();
        }
        let start = self.staged_bytes();
        self.staged.get_mut(start..start + bytes)
    }

    /// Adds the packet that is staged to the last run, or starts one.
    #[inline]
    fn queue(&mut self, peer: Peer, bytes: usize) {
        let start = self.staged_bytes();
        match self.runs.last_mut() {
            Some(run)
                if self.segments
                    && run.peer == peer
                    // A bare header asks what came of a long datagram, so must not share its fate.
                    && (size_of::<Header>() + 1..=run.segment).contains(&bytes)
                    && run.bytes.len().is_multiple_of(run.segment)
                    && run.bytes.len() < MOST_FRAGMENTS * run.segment
                    && run.bytes.len() + bytes <= LONGEST_BYTES =>
            {
                run.bytes.end += bytes;
            }
            _ => self.runs.push(Run { peer, bytes: start..start + bytes, segment: bytes }),
        }
    }

    fn staged_bytes(&self) -> usize {
        self.runs.last().map_or(0, |run| run.bytes.end)
    }
}

/// Returns whether the kernel has the option.
pub fn set_option(socket: &impl AsFd, level: c_int, option: c_int, value: c_int) -> bool {
    // SAFETY: the option's value is an `int`, which outlives the call.
    unsafe {
        libc::setsockopt(socket.as_fd().as_raw_fd(), level, option, (&raw const value).cast(), 4)
            == 0
    }
}

fn describe<T>(
    message: &mut mmsghdr,
    part: &mut iovec,
    bytes: &mut [u8],
    control: Option<&mut Control<T>>,
) {
    *part = iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    (message.msg_hdr.msg_iov, message.msg_hdr.msg_iovlen) = (part, 1);
    if let Some(control) = control {
        message.msg_hdr.msg_control = std::ptr::from_mut(control).cast();
        message.msg_hdr.msg_controllen = size_of::<Control<T>>() as _;
    }
}

impl Datagrams for Socket {
    #[inline]
    fn room(&mut self, peer: Peer, bytes: usize) -> Option<&mut [u8]> {
        if let Some(&Some(greeting)) = self.greetings.get(peer as usize) {
            self.stage(size_of::<Greeting>())?.copy_from_slice(greeting.as_bytes());
            self.send(peer, size_of::<Greeting>(), size_of::<Greeting>());
        }
        self.stage(bytes)
    }

    #[inline]
    fn send(&mut self, peer: Peer, bytes: usize, width: usize) {
        if self.routes.is_searching(peer) {
            return self.hold(peer, bytes, width);
        }
        if bytes <= width {
            return self.queue(peer, bytes);
        }
        let (start, each) = (self.staged_bytes(), if self.segments { bytes } else { width });
        let run =
            |at| Run { peer, bytes: start + at..start + bytes.min(at + each), segment: width };
        self.runs.extend((0..bytes).step_by(each).map(run));
        // Its receiver can start on it while the next is made.
        self.flush();
    }
}
