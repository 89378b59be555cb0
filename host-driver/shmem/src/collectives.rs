//! Collectives that move data. They are made of tagged messages, so a member's memory is written only
//! once it has called, and a dead member ends the wait. On one host the shortest are `notes`.
//!
//! Unsafe functions here need their pointers to lead to as many bytes as the specification asks.

use std::ptr::{copy, slice_from_raw_parts_mut};

use ferrule_abi::{Descriptor, INLINE_BYTES, Key, Opcode};
use zerocopy::IntoBytes;

use crate::Call;
use crate::channel::{Ticket, disagree};
use crate::members::{Members, no_such_pe};
use crate::notes::{NOTE_BYTES, Note, Notes};
use crate::peers::Peers;

/// The most members that one sends to at a time.
const FAN: usize = 32;

/// A member, and the bytes that go to it or come from it.
pub type Part = (u32, *mut [u8]);

pub fn part(member: u32, start: *const u8, length: usize) -> Part {
    (member, slice_from_raw_parts_mut(start.cast_mut(), length))
}

/// The members of a team or an active set, during one call.
pub struct Group {
    pub peers: &'static Peers,
    pub notes: Option<&'static Notes>,
    pub call: Call,
    pub members: Members,
    pub me: u32,
    pub tag: u64,
}

impl Group {
    pub fn size(&self) -> u32 {
        self.members.size
    }

    /// The member that is `distance` after this one, round the ring.
    pub fn after(&self, distance: u32) -> u32 {
        (self.me + distance) % self.size()
    }

    pub fn before(&self, distance: u32) -> u32 {
        self.after(self.size() - distance)
    }

    /// 1, 2, 4 and so on, below its size.
    pub fn doublings(&self) -> impl DoubleEndedIterator<Item = u32> + use<> {
        (0..self.size().next_power_of_two().ilog2()).map(|shift| 1 << shift)
    }

    /// Sends and receives, and returns when all those bytes are free again.
    pub unsafe fn trade(&self, sends: &[Part], receives: &[Part]) {
        let (channel, ticket) = (self.peers.channels.first(), Ticket::default());
        self.peers.channels.iter().for_each(|channel| channel.fence(self.call));
        let message = |opcode: Opcode, &(member, bytes): &Part| Descriptor {
            opcode: opcode as u8,
            peer: self.members.get(member as i32).expect("it is a member"),
            key: Key(self.tag),
            length: bytes.len() as u64,
            local: channel.local(bytes.expose_provenance()),
            ..Descriptor::default()
        };
        let mut turn = channel.turn(self.call);
        // SAFETY: the module's rule, and the ticket is redeemed.
        unsafe {
            for part @ (_, bytes) in sends {
                let mut send = message(Opcode::Send, part);
                if bytes.len() > INLINE_BYTES {
                    turn.start_awaited(send, &ticket);
                } else {
                    copy(bytes.cast(), send.local.as_mut_bytes().as_mut_ptr(), bytes.len());
                    turn.send_inline(send);
                }
            }
            // Each doorbell then has one descriptor, and the sends travel meanwhile.
            if !sends.is_empty() && !receives.is_empty() {
                turn.ring();
            }
            receives
                .iter()
                .for_each(|part| turn.start_awaited(message(Opcode::Receive, part), &ticket));
        }
        channel.redeem(turn, &ticket);
    }

    /// The same for a step of a collective that no member leaves before all have entered it.
    #[inline]
    pub unsafe fn step(&self, send: Option<Part>, receive: Option<Part>) {
        // SAFETY: the module's rule.
        unsafe {
            if !self.trade_notes(send, receive) {
                self.trade(send.as_slice(), receive.as_slice());
            }
        }
    }

    /// If the job has notes, compares the parts' lengths in those. Returns whether their bytes have
    /// fitted too; longer ones are not touched.
    #[inline]
    pub unsafe fn trade_notes(&self, send: Option<Part>, receive: Option<Part>) -> bool {
        let Some(notes) = self.notes else { return false };
        self.peers.channels.iter().for_each(|channel| channel.fence(self.call));
        let pe = |member: u32| self.members.get(member as i32).expect("it is a member");
        let is_long = |(_, bytes): &Part| bytes.len() > NOTE_BYTES;
        // SAFETY: the module's rule, and a note has room for what is not long.
        unsafe {
            if let Some(part @ (member, bytes)) = send {
                let mut note = Note { tag: self.tag, length: bytes.len() as u64, bytes: [0; _] };
                if !is_long(&part) {
                    copy(bytes.cast(), note.bytes.as_mut_ptr(), bytes.len());
                }
                notes.send((self.peers, self.call), pe(member), &note);
            }
            if let Some(part @ (member, bytes)) = receive {
                let note = notes.receive((self.peers, self.call), pe(member), self.tag);
                if note.length != bytes.len() as u64 {
                    disagree(self.call, pe(member), note.length, bytes.len() as u64);
                } else if !is_long(&part) {
                    copy(note.bytes.as_ptr(), bytes.cast(), bytes.len());
                }
            }
        }
        !send.or(receive).is_some_and(|part| is_long(&part))
    }

    /// Trades with every other member, a few at a time.
    pub unsafe fn trade_with_all(&self, send: impl Fn(u32) -> Part, receive: impl Fn(u32) -> Part) {
        for first in (1..self.size()).step_by(FAN) {
            let distances = first..self.size().min(first + FAN as u32);
            let sends: Vec<_> = distances.clone().map(|it| send(self.after(it))).collect();
            let receives: Vec<_> = distances.map(|it| receive(self.before(it))).collect();
            // SAFETY: the module's rule.
            unsafe { self.trade(&sends, &receives) };
        }
    }

    pub fn sync(&self) {
        let nothing = |member| Some(part(member, std::ptr::dangling(), 0));
        for distance in self.doublings() {
            // SAFETY: there are no bytes.
            unsafe { self.step(nothing(self.after(distance)), nothing(self.before(distance))) };
        }
    }

    /// Down a binomial tree. The root's own `to` is written only if it `copies`.
    pub unsafe fn broadcast(
        &self,
        to: *mut u8,
        from: *const u8,
        length: usize,
        root: i32,
        copies: bool,
    ) {
        if self.members.get(root).is_none() {
            no_such_pe(self.call, root, self.size());
        }
        let place = (self.me + self.size() - root as u32) % self.size();
        let parent = if place == 0 { u32::MAX } else { 1 << place.trailing_zeros() };
        let children = self.doublings().rev().filter(|&it| it < parent && place + it < self.size());
        let data = if place == 0 { from } else { to.cast_const() };
        let sends: Vec<_> = children.map(|it| part(self.after(it), data, length)).collect();
        // SAFETY: the module's rule.
        unsafe {
            if place != 0 {
                self.trade(&[], &[part(self.before(parent), to, length)]);
            }
            self.trade(&sends, &[]);
            if place == 0 && copies && length != 0 {
                copy(from, to, length);
            }
        }
    }

    /// Joins every member's bytes, given their `length`s. What each has doubles with every round.
    unsafe fn all_gather(&self, to: *mut u8, from: *const u8, length: &dyn Fn(u32) -> usize) {
        let mut ends = vec![0];
        ends.extend(
            (0..self.size()).scan(0, |end, it| Some((*end += length(self.after(it)), *end).1)),
        );
        let mut all = vec![0_u8; ends[self.size() as usize]];
        if all.is_empty() {
            return;
        }
        let start = all.as_mut_ptr();
        // SAFETY: the module's rule, and `ends` are within `all`.
        unsafe {
            if ends[1] != 0 {
                copy(from, start, ends[1]);
            }
            for distance in self.doublings() {
                let (have, more) =
                    (distance as usize, distance.min(self.size() - distance) as usize);
                let receive = part(
                    self.after(distance),
                    start.add(ends[have]),
                    ends[have + more] - ends[have],
                );
                self.trade(&[part(self.before(distance), start, ends[more])], &[receive]);
            }
            all.rotate_left(ends[(self.size() - self.me) as usize]);
            copy(all.as_ptr(), to, all.len());
        }
    }

    pub fn all_gather_words<const N: usize>(&self, own: [u64; N]) -> Vec<u64> {
        let mut all = vec![0; N * self.size() as usize];
        // SAFETY: they are that long.
        unsafe { self.all_gather(all.as_mut_ptr().cast(), own.as_ptr().cast(), &|_| 8 * N) };
        all
    }

    pub unsafe fn collect_evenly(&self, to: *mut u8, from: *const u8, length: usize) {
        // SAFETY: the module's rule.
        unsafe { self.all_gather(to, from, &|_| length) };
    }

    pub unsafe fn collect(&self, to: *mut u8, from: *const u8, length: usize) {
        let lengths = self.all_gather_words([length as u64]);
        // SAFETY: the module's rule.
        unsafe { self.all_gather(to, from, &|member| lengths[member as usize] as usize) };
    }

    /// `length` bytes for each member.
    pub unsafe fn all_to_all(&self, to: *mut u8, from: *const u8, length: usize) {
        let block = |start: *const u8, member: u32| {
            part(member, start.wrapping_add(member as usize * length), length)
        };
        // SAFETY: the module's rule.
        unsafe {
            if length != 0 {
                copy(block(from, self.me).1.cast::<u8>(), block(to, self.me).1.cast(), length);
                self.trade_with_all(|member| block(from, member), |member| block(to, member));
            }
        }
    }

    /// `count` elements of `width` for each member, which are these many elements apart at each end.
    pub unsafe fn all_to_all_strided(
        &self,
        (to, to_step): (*mut u8, isize),
        (from, from_step): (*const u8, isize),
        count: usize,
        width: usize,
    ) {
        let (mut sent, step) = (vec![0_u8; count * width * self.size() as usize], width as isize);
        let mut received = sent.clone();
        // SAFETY: the module's rule.
        unsafe {
            for (index, element) in (0..).zip(sent.chunks_exact_mut(width)) {
                copy(from.offset(index * from_step * step), element.as_mut_ptr(), width);
            }
            self.all_to_all(received.as_mut_ptr(), sent.as_ptr(), count * width);
            for (index, element) in (0..).zip(received.chunks_exact(width)) {
                copy(element.as_ptr(), to.offset(index * to_step * step), width);
            }
        }
    }
}
