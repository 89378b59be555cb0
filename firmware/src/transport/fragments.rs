//! Long datagrams, which cross a path in fragments.
//!
//! A frame and a datagram each cost the same whatever their length, and a kernel takes a row of
//! equal packets as one. But a lost fragment loses its whole datagram, so a path has long ones only
//! while it loses nothing, and a frame that was lost goes again in pieces that count by themselves.

use core::mem::offset_of;

use ferrule_abi::Counters;
use ferrule_abi::datagram::{
    CHECKED_FROM, FRAGMENT_SIGNATURE, Fragment, Header, LONGEST_BYTES, MOST_FRAGMENTS, fletcher,
};
use zerocopy::{FromBytes, IntoBytes};

use super::pool::{Pool, Slot};
use crate::platform::Sram;

const HEAD: usize = size_of::<Fragment>();

/// The payload of a record on a trusted path. Four fill a datagram on Ethernet.
pub const LONG_PAYLOAD: usize = 15 << 10;

/// After a loss, this many packets must arrive without another before datagrams are long again.
const PROBATION_PACKETS: u16 = 1024;

/// Whether the way to one peer takes long datagrams, or trains.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trust {
    /// Whether both ends reassemble.
    pub is_possible: bool,
    /// Whether both take trains.
    pub has_trains: bool,
    probation: u16,
}

impl Trust {
    #[inline(always)]
    pub fn holds(self) -> bool {
        self.is_possible && self.probation == 0
    }

    #[inline(always)]
    pub fn suits_trains(self) -> bool {
        self.has_trains && self.probation == 0
    }

    pub fn settle(&mut self, landed: u16, lost: u16) {
        self.probation =
            if lost == 0 { self.probation.saturating_sub(landed) } else { PROBATION_PACKETS };
    }
}

/// The longest datagram that leaves in packets of `width`, and the room that those take.
pub fn reach(width: usize) -> (usize, usize) {
    let count = MOST_FRAGMENTS.min(LONGEST_BYTES / width);
    (count * (width - HEAD), count * width)
}

/// The frames that a long datagram has only left space for, and where. That spares them a copy.
pub type Holes = heapless::Vec<(u16, Slot), 8>;

/// Turns the datagram in the first `length` bytes of `room` into packets of `width`, and returns
/// where they end. It works from the end, so that no byte is overwritten before it has moved.
pub fn cut<S: Sram>(
    room: &mut [u8],
    (length, width): (usize, usize),
    holes: &Holes,
    pool: &Pool<S>,
) -> usize {
    let (Header { key, serial, source_incarnation, .. }, _) =
        Header::read_from_prefix(room).unwrap_or_default();
    let (share, mut end) = (width - HEAD, length);
    let count = length.div_ceil(share);
    let mut holes = holes.iter().rev().map(|&(at, slot)| (usize::from(at), pool.frame(slot)));
    let mut hole = holes.next().unwrap_or_default();
    for index in (0..count).rev() {
        let (first, shift) = (index * share, (index + 1) * HEAD);
        let packet = index * width..end + shift;
        while end > first {
            let (at, frame) = hole;
            let start;
            if end > at + frame.len() {
                start = first.max(at + frame.len());
                room.copy_within(start..end, start + shift);
            } else {
                start = first.max(at);
                room[start + shift..end + shift].copy_from_slice(&frame[start - at..end - at]);
                if start == at {
                    hole = holes.next().unwrap_or_default();
                }
            }
            end = start;
        }
        let (signature, length) = (FRAGMENT_SIGNATURE, length as u16);
        let (index, count) = (index as u8, count as u8);
        let fragment = Fragment {
            signature,
            key,
            serial,
            source_incarnation,
            length,
            index,
            count,
            ..Fragment::default()
        };
        let packet = &mut room[packet];
        packet[..HEAD].copy_from_slice(fragment.as_bytes());
        let checksum = fletcher(&packet[CHECKED_FROM..], S::column_sums);
        packet[offset_of!(Fragment, checksum)..CHECKED_FROM].copy_from_slice(checksum.as_bytes());
    }
    length + count * HEAD
}

#[derive(Clone, Copy, Default)]
struct Partial {
    /// What its fragments have in common.
    name: Fragment,
    /// A bit for each that has not come. With none, its buffer is free.
    missing: u64,
    begun: u64,
}

/// Puts long datagrams together, whatever the order of their fragments.
pub struct Reassembly<S: Sram> {
    key: u64,
    partials: S::Table<Partial>,
    bytes: S::Table<u8>,
    /// The one that the last fragment was for.
    latest: usize,
    begun: u64,
}

impl<S: Sram> Reassembly<S> {
    /// One for the endpoint with `key`. Of more than `datagrams` at once, the oldest is lost.
    pub fn new(sram: &mut S, key: u64, datagrams: usize) -> Self {
        let datagrams = datagrams.max(1);
        let (partials, bytes) = (sram.table(datagrams), sram.table(datagrams * LONGEST_BYTES));
        Self { key, partials, bytes, latest: 0, begun: 0 }
    }

    /// The datagram that `packet` completes. One that is no fragment stands for itself.
    #[inline]
    pub fn take<'a>(&'a mut self, packet: &'a [u8], counters: &mut Counters) -> Option<&'a [u8]> {
        let fragment = Fragment::read_from_prefix(packet).ok();
        let Some((fragment, body)) = fragment.filter(|it| it.0.signature == FRAGMENT_SIGNATURE)
        else {
            return Some(packet);
        };
        *if fragment.key != self.key {
            &mut counters.datagrams_unkeyed
        } else if fragment.checksum != fletcher(&packet[CHECKED_FROM..], S::column_sums) {
            &mut counters.datagrams_corrupt
        } else if let Some(offset) = offset(&fragment, body.len()) {
            return self.store(fragment, offset, body);
        } else {
            &mut counters.datagrams_malformed
        } += 1;
        None
    }

    fn store(&mut self, fragment: Fragment, offset: usize, body: &[u8]) -> Option<&[u8]> {
        let name = Fragment { index: 0, checksum: 0, ..fragment };
        let is_it = |it: &Partial| it.missing != 0 && it.name == name;
        if !is_it(&self.partials[self.latest]) {
            self.latest = self.partials.iter().position(is_it).unwrap_or_else(|| self.begin(name));
        }
        let datagram = &mut self.bytes[self.latest * LONGEST_BYTES..][..name.length.into()];
        datagram[offset..][..body.len()].copy_from_slice(body);
        let missing = &mut self.partials[self.latest].missing;
        *missing &= !(1 << fragment.index);
        (*missing == 0).then_some(datagram)
    }

    /// Takes the first free buffer, which is likely to be in a cache, or else the oldest.
    fn begin(&mut self, name: Fragment) -> usize {
        let age = |&at: &usize| (self.partials[at].missing != 0).then_some(self.partials[at].begun);
        let at = (0..self.partials.len()).min_by_key(age).unwrap_or(0);
        self.begun += 1;
        let missing = u64::MAX >> (64 - name.count);
        self.partials[at] = Partial { name, missing, begun: self.begun };
        at
    }
}

/// Where the `bytes` of a fragment belong, if that is inside its datagram.
fn offset(fragment: &Fragment, bytes: usize) -> Option<usize> {
    let [index, count] = [fragment.index, fragment.count].map(usize::from);
    let length = usize::from(fragment.length);
    let offset = if index + 1 == count { length.checked_sub(bytes)? } else { index * bytes };
    (bytes.is_multiple_of(8)
        && index < count
        && count <= MOST_FRAGMENTS
        && offset + bytes <= length
        && length <= LONGEST_BYTES)
        .then_some(offset)
}
