//! One peer's page on its way between host memory and SRAM.

use ferrule_abi::datagram::Contact;
use ferrule_abi::{HostAddress, Peer};
use zerocopy::IntoBytes;

use crate::platform::{Arrival, Dma, Nanoseconds};

/// Where the peers that are not resident are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Paging {
    /// Each peer's [`Contact`](ferrule_abi::datagram::Contact), which the NIC only reads.
    pub directory: HostAddress,
    /// A zeroed page for each peer, which only the NIC touches.
    pub pages: HostAddress,
    /// How long a peer stays resident at least: time for several reads of host memory.
    pub lease: Nanoseconds,
}

impl Paging {
    /// The size of a page.
    pub const PAGE_BYTES: usize = 416;
}

const WORDS: usize = Paging::PAGE_BYTES / 4;

pub struct Page<T> {
    pub peer: Peer,
    pub contact: Contact,
    /// The state, and last a check word, which is zero for zeros.
    words: [u32; WORDS],
    /// The reads of `words` and `contact`.
    reads: [Read<T>; 2],
}

#[derive(Clone, Copy)]
enum Read<T> {
    Due,
    Started(T),
    Over(Arrival),
}

impl<T: Copy> Page<T> {
    pub fn of(peer: Peer) -> Self {
        Self { peer, contact: Contact::default(), words: [0; WORDS], reads: [Read::Due; 2] }
    }

    /// Moves its reads on, and returns whether they are over.
    pub fn fetch(&mut self, dma: &mut impl Dma<Ticket = T>, paging: &Paging) -> bool {
        let parts = [
            (paging.pages, self.words.as_mut_bytes()),
            (paging.directory, self.contact.as_mut_bytes()),
        ];
        for (read, (table, bytes)) in self.reads.iter_mut().zip(parts) {
            if let Read::Due = read {
                let ticket = dma.request(entry(table, self.peer, bytes.len()), bytes.len());
                *read = ticket.map_or(Read::Due, Read::Started);
            }
            if let Read::Started(ticket) = *read
                && let arrival @ (Arrival::Done | Arrival::Fault) = dma.collect(ticket, 0, bytes)
            {
                dma.release(ticket);
                *read = Read::Over(arrival);
            }
        }
        self.reads.iter().all(|read| matches!(read, Read::Over(_)))
    }

    /// Whether it is as the NIC left it. If not, it is zeroed, so that nothing in it is followed.
    pub fn verify(&mut self) -> bool {
        let is_read = self.reads.iter().all(|read| matches!(read, Read::Over(Arrival::Done)));
        let is_sound = is_read && self.words[WORDS - 1] == self.check_word();
        if !is_sound {
            self.words = [0; WORDS];
        }
        is_sound
    }

    pub fn state(&mut self) -> &mut [u8] {
        self.words[..WORDS - 1].as_mut_bytes()
    }

    /// Writes the state out as that of `peer`.
    pub fn store(&mut self, dma: &mut impl Dma, paging: &Paging, peer: Peer) {
        self.words[WORDS - 1] = self.check_word();
        dma.write(entry(paging.pages, peer, Paging::PAGE_BYTES), self.words.as_bytes());
    }

    fn check_word(&self) -> u32 {
        self.words[..WORDS - 1].iter().fold(0, |sum, &word| sum.rotate_left(5).wrapping_add(word))
    }
}

fn entry(table: HostAddress, peer: Peer, bytes: usize) -> HostAddress {
    table + u64::from(peer) * bytes as u64
}
