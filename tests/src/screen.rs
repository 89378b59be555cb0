//! What the gateware's `FRAME_PORT` must give, by the code that it stands in for.

use ferrule_net::{Config, Mac, PAYLOAD, Stack, Wire};

/// Takes the answers to ARP and to echo requests.
struct Nowhere(Vec<u8>);

impl Wire for Nowhere {
    fn room(&mut self) -> &mut [u8] {
        self.0.resize(1 << 16, 0);
        &mut self.0
    }

    fn send(&mut self, _bytes: usize) {}
}

/// The port of the datagram that fills `frame`, if a card with these addresses takes it, or zero.
pub fn screened_port(frame: &[u8], mac: Mac, ip: [u8; 4]) -> u16 {
    let mut stack = Stack::new(Config { mac, address: ip.into(), ..Config::NONE });
    let datagram = stack.receive(0, frame, &mut Nowhere(Vec::new()));
    datagram.filter(|it| PAYLOAD + it.payload.len() == frame.len()).map_or(0, |it| it.port)
}
