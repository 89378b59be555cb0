//! Reductions and scans. Every member gets the same bits, since each pair is combined in the members' order.
//!
//! Unsafe functions here need their pointers to lead to `count` of the kernel's elements.

use std::ptr::copy;

use crate::arithmetic::Kernel;
use crate::collectives::{Group, part};

/// Above this many bytes, each member reduces a slice for all.
const SLICED_BYTES: usize = 64 << 10;

/// Memory that is aligned for any element.
struct Scratch(Vec<u128>);

impl Scratch {
    fn new(length: usize) -> Self {
        Self(vec![0; length.div_ceil(16)])
    }

    fn start(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }
}

impl Group {
    /// `to` may be `from`.
    pub unsafe fn reduce(&self, to: *mut u8, from: *const u8, count: usize, kernel: Kernel) {
        let length = count * kernel.width;
        // SAFETY: the module's rule.
        unsafe {
            match length {
                0 => {}
                SLICED_BYTES.. if self.size() > 1 => self.reduce_slices(to, from, count, kernel),
                _ => {
                    let (mut short, mut long) =
                        ([0_u128; 4], Scratch::new(if length > 64 { length } else { 0 }));
                    copy(from, to, length);
                    self.reduce_by_doubling(
                        to,
                        if length > 64 { long.start() } else { short.as_mut_ptr().cast() },
                        count,
                        kernel,
                    );
                }
            }
        }
    }

    /// To whom this member sends in each step, and from whom it receives. The members beyond a power
    /// of two hand their part to another, and get the result from it.
    fn doubling_steps(&self) -> impl Iterator<Item = (Option<u32>, Option<u32>)> {
        let (me, core) = (self.me, 1 << self.size().ilog2());
        let partner = Some(me ^ core).filter(|&it| it < self.size());
        let (first, last) = ((None, partner), (partner, None));
        let (first, last) = if me < core { (first, last) } else { (last, first) };
        let peers =
            self.doublings().filter(move |&it| it < core && me < core).map(move |it| Some(me ^ it));
        partner
            .map(|_| first)
            .into_iter()
            .chain(peers.map(|it| (it, it)))
            .chain(partner.map(|_| last))
    }

    unsafe fn reduce_by_doubling(
        &self,
        own: *mut u8,
        other: *mut u8,
        count: usize,
        kernel: Kernel,
    ) {
        let (length, is_beyond) = (count * kernel.width, self.me >> self.size().ilog2() != 0);
        for (to, from) in self.doubling_steps() {
            // SAFETY: the module's rule.
            unsafe {
                self.step(
                    to.map(|it| part(it, own, length)),
                    from.map(|it| part(it, other, length)),
                );
                match from {
                    None => {}
                    Some(_) if is_beyond => copy(other, own, length),
                    Some(peer) if peer < self.me => {
                        kernel.combine(other, own, count);
                        copy(other, own, length);
                    }
                    Some(_) => kernel.combine(own, other, count),
                }
            }
        }
    }

    unsafe fn reduce_slices(&self, to: *mut u8, from: *const u8, count: usize, kernel: Kernel) {
        let bound = |member: u32| count * member as usize / self.size() as usize * kernel.width;
        let slice = |start: *const u8, member| {
            part(member, start.wrapping_add(bound(member)), bound(member + 1) - bound(member))
        };
        let (length, own) = (slice(from, self.me).1.len(), slice(from, self.me).1.cast::<u8>());
        let mut scratch = Scratch::new(length * self.size() as usize);
        let all = scratch.start();
        // SAFETY: the module's rule, and the scratch has a slice for each member.
        unsafe {
            // A member that has given a shorter length waits for these.
            let whole = |member: u32| part(member, from, count * kernel.width);
            for (to, from) in self.doubling_steps() {
                self.trade_notes(to.map(whole), from.map(whole));
            }
            let of = |member: u32| all.add(member as usize * length);
            copy(own, of(self.me), length);
            self.trade_with_all(
                |member| slice(from, member),
                |member| part(member, of(member), length),
            );
            (1..self.size())
                .for_each(|member| kernel.combine(all, of(member), length / kernel.width));
            copy(all, slice(to, self.me).1.cast(), length);
            self.trade_with_all(|member| part(member, all, length), |member| slice(to, member));
        }
    }

    /// The sum over the earlier members, and this one if it `is_inclusive`. That over none is zero.
    pub unsafe fn scan(
        &self,
        to: *mut u8,
        from: *const u8,
        count: usize,
        kernel: Kernel,
        is_inclusive: bool,
    ) {
        let length = count * kernel.width;
        if length == 0 {
            return;
        }
        let mut scratch = [Scratch::new(length), Scratch::new(length)];
        let [mut own, mut other] = scratch.each_mut().map(Scratch::start);
        // SAFETY: the module's rule.
        unsafe {
            let pass_on = |distance: u32, own: *mut u8, other: *mut u8| {
                let send = Some(self.me + distance)
                    .filter(|&it| it < self.size())
                    .map(|it| part(it, own, length));
                let receive = self.me.checked_sub(distance).map(|it| part(it, other, length));
                self.trade(send.as_slice(), receive.as_slice());
                receive.is_some()
            };
            copy(from, own, length);
            for distance in self.doublings() {
                if pass_on(distance, own, other) {
                    kernel.combine(other, own, count);
                    (own, other) = (other, own);
                }
            }
            if is_inclusive {
                copy(own, to, length);
            } else if !pass_on(1, own, to) {
                to.write_bytes(0, length);
            }
        }
    }
}
