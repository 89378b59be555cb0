//! How a stream opens. Its ends prove the receiver's key to each other, and neither sends it.
//!
//! The hello is longer than a jumbo frame, so a path that drops full packets carries no stream.
//! Each step returns `None` if the connection has failed or is not what it should be.

use std::io::{self, Read};
use std::mem::offset_of;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use ferrule_abi::datagram::Contact;
use ferrule_abi::wire::Lane;
use ferrule_device::process::Kept;
use rustix::io::Errno;
use rustix::net::{self, SendFlags, SocketFlags, SocketType, sockopt};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::connection::Connection;
use crate::udp::sign;
use crate::udp::socket::{open, set_option};

/// "FRT" and "FRW", with the version of their layout.
const HELLO: [u8; 4] = *b"FRT\x01";
const WELCOME: [u8; 4] = *b"FRW\x01";
/// A hello with its zeros.
const HELLO_BYTES: usize = 10 << 10;

/// Connections that the kernel holds until the NIC looks.
const BACKLOG: i32 = 1024;
/// An idle stream is probed this often, so that no firewall forgets it.
const KEEPALIVE: Duration = Duration::from_secs(30);
/// The most that Linux allows, so that a long cut does not end the stream.
const KEEPALIVE_PROBES: u32 = 127;

/// The start of a stream, or its answer, which differs only in its signature and proof.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Hello {
    signature: [u8; 4],
    /// As in the caller's datagrams.
    pub source: u32,
    pub source_incarnation: u32,
    lane: u32,
    /// Of all before it, with the receiver's key.
    proof: u64,
}

impl Hello {
    pub fn new((source, own): (u32, Contact), lane: Lane, to: Contact) -> Self {
        let (source_incarnation, lane) = (own.incarnation, lane as u32);
        Self { signature: HELLO, source, source_incarnation, lane, proof: 0 }.signed(HELLO, to.key)
    }

    fn signed(self, signature: [u8; 4], key: u64) -> Self {
        let hello = Self { signature, ..self };
        Self { proof: sign(key, &hello.as_bytes()[..offset_of!(Self, proof)]), ..hello }
    }

    pub fn lane(&self) -> Option<Lane> {
        Lane::decode(self.lane.try_into().ok()?)
    }

    /// A caller's hello to the NIC that is `own`, once all of it has come.
    pub fn read(socket: &TcpStream, own: Contact) -> Option<Option<Self>> {
        let Some(hello) = take::<HELLO_BYTES>(socket)? else { return Some(None) };
        (hello == hello.signed(HELLO, own.key)).then_some(Some(hello))
    }

    /// Returns whether the answer has left.
    pub fn answer(self, socket: &TcpStream, key: u64) -> bool {
        net::send(socket, self.signed(WELCOME, key).as_bytes(), SendFlags::NOSIGNAL)
            == Ok(size_of::<Self>())
    }
}

/// Reads `N` bytes once all are there, and returns their start.
fn take<const N: usize>(mut socket: &TcpStream) -> Option<Option<Hello>> {
    let mut bytes = [0; N];
    match socket.peek(&mut bytes) {
        Ok(length) if length == N => socket.read_exact(&mut bytes).ok()?,
        Ok(length) => return (length != 0).then_some(None),
        Err(error) => return (error.kind() == io::ErrorKind::WouldBlock).then_some(None),
    }
    Some(Some(Hello::read_from_prefix(&bytes).ok()?.0))
}

/// A connection of ours that has not been answered.
pub struct Call {
    pub socket: Connection,
    /// What is left of the hello.
    unsent: Vec<u8>,
    welcome: Hello,
}

impl Call {
    pub fn start(
        (from, to): (IpAddr, SocketAddr),
        mtu: Option<u32>,
        hello: Hello,
        key: u64,
    ) -> io::Result<Self> {
        let socket = open::<TcpStream>(to.ip(), SocketType::STREAM)?;
        let socket = Connection::new(socket).ok_or(Errno::MFILE)?;
        tune(&socket, mtu)?;
        if !from.is_unspecified() {
            net::bind(&socket, &SocketAddr::new(from, 0))?;
        }
        net::connect(&socket, &to)
            .or_else(|it| if it == Errno::INPROGRESS { Ok(()) } else { Err(it) })?;
        let mut unsent = hello.as_bytes().to_vec();
        unsent.resize(HELLO_BYTES, 0);
        Ok(Self { socket, unsent, welcome: hello.signed(WELCOME, key) })
    }

    /// Returns whether the stream is open.
    pub fn advance(&mut self) -> Option<bool> {
        if !self.unsent.is_empty() {
            match net::send(&self.socket, &self.unsent, SendFlags::NOSIGNAL) {
                Ok(bytes) => _ = self.unsent.drain(..bytes),
                Err(errno) => return (errno == Errno::AGAIN).then_some(false),
            }
        }
        let Some(answer) = take::<{ size_of::<Hello>() }>(&self.socket)? else {
            return Some(false);
        };
        (answer == self.welcome).then_some(true)
    }
}

/// The sockets that a listener accepts inherit all this.
fn tune(socket: &impl std::os::fd::AsFd, mtu: Option<u32>) -> io::Result<()> {
    // A port that an ended stream lingers on is free for the next listener.
    sockopt::set_socket_reuseaddr(socket, true)?;
    sockopt::set_tcp_nodelay(socket, true)?;
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, KEEPALIVE)?;
    sockopt::set_tcp_keepintvl(socket, KEEPALIVE)?;
    sockopt::set_tcp_keepcnt(socket, KEEPALIVE_PROBES)?;
    if let Some(mtu) = mtu {
        // Less the headers of TCP and IPv6. The kernel refuses a size beyond 32 KiB.
        set_option(socket, libc::SOL_TCP, libc::TCP_MAXSEG, (mtu - 60).min(32_767) as i32);
    }
    Ok(())
}

pub fn listen(address: SocketAddr, mtu: Option<u32>) -> io::Result<Kept<TcpListener>> {
    let socket = open::<TcpListener>(address.ip(), SocketType::STREAM)?;
    tune(&socket, mtu)?;
    net::bind(&socket, &address)?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket)
}

pub fn accept(listener: &TcpListener) -> Option<Kept<TcpStream>> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Kept::open(|| net::accept_with(listener, flags).map(TcpStream::from)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::golden;

    fn contact(key: u64) -> Contact {
        Contact { key, incarnation: 7, payload: 1408 }
    }

    fn eventually<T>(mut step: impl FnMut() -> Option<T>) -> T {
        let pause = |_: &_| std::thread::sleep(Duration::from_millis(1));
        (0..30_000).inspect(pause).find_map(|_| step()).expect("it never came")
    }

    #[test]
    fn a_hello_and_its_answer_are_the_golden_ones() {
        let hello = Hello::new((3, contact(0x1111)), Lane::Bulk, contact(0x2222));
        assert_eq!([hello, hello.signed(WELCOME, 0x2222)], ["hello", "welcome"].map(golden::read));
    }

    #[test]
    fn a_stream_opens_only_if_both_ends_have_the_key() {
        let listener = listen(([127, 0, 0, 1], 0).into(), None).unwrap();
        let to = listener.local_addr().unwrap();
        for (called_with, answered_with) in [(5, 5), (6, 5), (5, 6)] {
            let hello = Hello::new((3, contact(1)), Lane::Bulk, contact(called_with));
            let mut call = Call::start((to.ip(), to), None, hello, called_with).unwrap();
            let socket = eventually(|| accept(&listener));
            let heard = eventually(|| {
                assert_eq!(call.advance(), Some(false));
                Hello::read(&socket, contact(5)).map_or(Some(None), |it| it.map(Some))
            });
            assert_eq!(heard, Some(hello).filter(|_| called_with == 5));
            assert!(hello.answer(&socket, answered_with));
            let outcome = eventually(|| Some(call.advance()).filter(|&it| it != Some(false)));
            assert_eq!(outcome.is_some(), called_with == answered_with);
        }
    }
}
