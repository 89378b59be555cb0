//! What lies between a software NIC and those who send to it: a port on loopback that passes UDP
//! and TCP on, with faults.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};

use fastrand::Rng;
use rustix::net::sockopt;

/// What becomes of a new connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Firewall {
    Open,
    Refuses,
    Drops,
    /// Another program has the port, and sends back what it gets.
    Echoes,
}

/// One direction of a connection.
struct Pipe {
    from: TcpStream,
    to: TcpStream,
    held: Vec<u8>,
}

impl Pipe {
    /// Moves up to `most` bytes. Returns false once all has passed, or an end has failed.
    fn flow(&mut self, most: usize) -> bool {
        let mut outcome = Ok(());
        if self.held.is_empty() {
            self.held.resize(most, 0);
            let read = self.from.read(&mut self.held);
            self.held.truncate(*read.as_ref().unwrap_or(&0));
            outcome =
                read.and_then(|it| if it == 0 { Err(ErrorKind::Other.into()) } else { Ok(()) });
        }
        let outcome = outcome.and_then(|()| self.to.write(&self.held));
        outcome
            .map(|bytes| _ = self.held.drain(..bytes))
            .map_or_else(|it| it.kind() == ErrorKind::WouldBlock, |()| true)
    }
}

pub struct Relay {
    socket: UdpSocket,
    listener: Option<TcpListener>,
    target: SocketAddr,
    firewall: Firewall,
    connections: Vec<[Pipe; 2]>,
    /// The share of datagrams that it drops, and whether streams stand still.
    pub loss: f64,
    pub holds_streams: bool,
}

impl Relay {
    pub fn new(target: SocketAddr, firewall: Firewall) -> Self {
        let bind = || {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
            Some((UdpSocket::bind(listener.local_addr().unwrap()).ok()?, listener))
        };
        let (socket, listener) = std::iter::repeat_with(bind).flatten().next().unwrap();
        socket.set_nonblocking(true).and(listener.set_nonblocking(true)).unwrap();
        sockopt::set_socket_recv_buffer_size(&socket, 4 << 20).unwrap();
        let listener = Some(listener).filter(|_| firewall != Firewall::Refuses);
        let connections = Vec::new();
        Self { socket, listener, target, firewall, connections, loss: 0.0, holds_streams: false }
    }

    pub fn port(&self) -> u16 {
        self.socket.local_addr().unwrap().port()
    }

    /// Ends its connections, with whatever they hold.
    pub fn reset(&mut self) {
        self.connections.clear();
    }

    pub fn run(&mut self, random: &mut Rng) {
        let mut packet = [0; 2048];
        while let Ok(bytes) = self.socket.recv(&mut packet) {
            if random.f64() >= self.loss {
                let _ = self.socket.send_to(&packet[..bytes], self.target);
            }
        }
        let listener = self.listener.as_ref().filter(|_| self.firewall != Firewall::Drops);
        if let Some((caller, _)) = listener.and_then(|it| it.accept().ok()) {
            let called = match self.firewall {
                Firewall::Echoes => caller.try_clone(),
                _ => TcpStream::connect(self.target),
            };
            let called = called.unwrap();
            let pipe = |from: &TcpStream, to: &TcpStream| {
                from.set_nonblocking(true).and(to.set_nodelay(true)).unwrap();
                Pipe { from: from.try_clone().unwrap(), to: to.try_clone().unwrap(), held: vec![] }
            };
            self.connections.push([pipe(&caller, &called), pipe(&called, &caller)]);
        }
        if !self.holds_streams {
            // Pieces arrive cut anywhere, and each stream at its own pace.
            let mut flow =
                |pipe: &mut Pipe| pipe.flow(1 + (random.usize(..1 << 18) >> random.u32(..8)));
            self.connections.retain_mut(|pipes| pipes.iter_mut().all(&mut flow));
        }
    }
}
