//! Any datagrams, with the right key or without, to a transport that has frames on their way.

#![no_main]

use ferrule_abi::datagram::{Contact, Header, SIGNATURE};
use ferrule_abi::wire::Lane;
use ferrule_abi::{Counters, Peer, Presence};
use ferrule_firmware::platform::{Links, Outbound, Sram};
use ferrule_firmware::transport::{Datagrams, Settings, Transport};
use ferrule_fuzz::reseal;

struct Heap;

impl Sram for Heap {
    type Table<T: 'static> = Box<[T]>;

    const IS_AMPLE: bool = true;
    const HAS_TRAINS: bool = true;

    fn table<T: Default + 'static>(&mut self, length: usize) -> Box<[T]> {
        std::iter::repeat_with(T::default).take(length).collect()
    }
}

#[repr(align(8))]
struct Void([u8; 1 << 16]);

impl Datagrams for Void {
    fn room(&mut self, _peer: Peer, bytes: usize) -> Option<&mut [u8]> {
        Some(&mut self.0[..bytes])
    }

    fn send(&mut self, _peer: Peer, _bytes: usize, _width: usize) {}
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // A card takes trains and the short ways, and a software NIC long datagrams.
    let is_card = input.len().is_multiple_of(2);
    // With a key and incarnations of zero, a header of zeros is nearly right.
    let contact = Contact { key: 0, incarnation: 0, payload: 32 };
    let settings = Settings {
        rank: 1,
        peers: 2,
        contact,
        buffers: 64,
        window: 16,
        ack_delay: 1000,
        first_round_trip: 1000,
        timeout: 1_000_000,
        vigil: 2_000_000,
        reassembles: !is_card,
        trains: if is_card { 4 } else { 0 },
    };
    let mut transport = Transport::new(&mut Heap, settings);
    transport.introduce(0, contact);
    let (mut counters, mut network, mut now) = (Counters::default(), Void([0; 1 << 16]), 0);
    let mut rest = input;
    while let [action, length, after @ ..] = rest {
        let lane = Lane::ALL[usize::from(action >> 3) % Lane::ALL.len()];
        rest = after;
        match action % 8 {
            0 => now += u64::from(*length).pow(3),
            1 | 2 => {
                if transport.outbound().room(0, lane, 40).is_some() {
                    transport.outbound().commit(0, lane, 40);
                }
            }
            3 => {
                if let Some((frame, _)) = transport.receive(0, lane) {
                    assert!(!frame.is_empty() && frame.len().is_multiple_of(8));
                    transport.release(0, lane);
                }
            }
            4 if *length == 0 => transport.close(now, Presence::Left),
            kind => {
                let bytes;
                (bytes, rest) = after.split_at(usize::from(*length).min(after.len()));
                let mut datagram = bytes.to_vec();
                if kind != 4 {
                    datagram.splice(..0, SIGNATURE.into_iter().chain([0; 24]));
                    datagram.resize(datagram.len().max(size_of::<Header>()), 0);
                    reseal(&mut datagram);
                }
                let lone =
                    is_card.then(|| transport.accept_lone(now, None, &datagram, &mut counters));
                if let Some(lone) = lone.flatten() {
                    transport.keep_lone(lone);
                } else if !(is_card && transport.accept_lead(None, &datagram, &mut counters)) {
                    transport.accept(now, &datagram, &mut counters);
                }
            }
        }
        if is_card {
            transport.send_lone(now, &mut network, &mut counters);
        }
        transport.emit(now, &mut network, &mut counters);
        transport.departure();
    }
});
