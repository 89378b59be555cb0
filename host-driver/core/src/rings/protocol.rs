//! Who owns each entry of a context's rings, and the orderings that hand it over.
//!
//! A descriptor belongs to the NIC from its doorbell until the status block counts it as consumed.
//! A completion belongs to the host from its seal until the `reaped` doorbell.
//!
//! The loom test compiles this file too, so it uses nothing else of the crate.

use std::sync::atomic::Ordering::{self, Acquire, Release};

use ferrule_abi::{Arm, Completion, Descriptor, Progress, Seal};
use zerocopy::transmute;

/// What a host and its NIC share of one context.
pub trait Shared {
    fn load_progress(&self, order: Ordering) -> u64;
    fn store_posted(&self, count: u32, order: Ordering);
    fn store_reaped(&self, count: u32, order: Ordering);
    fn store_arm(&self, word: u64, order: Ordering);
    /// # Safety
    /// The entry is inside the work queue, and the host's.
    unsafe fn write_descriptor(&self, index: usize, descriptor: Descriptor);
    /// # Safety
    /// The entry is inside the completion queue.
    unsafe fn load_seal(&self, index: usize, order: Ordering) -> u64;
    /// # Safety
    /// The entry is inside the completion queue, and the host's.
    unsafe fn read_completion(&self, index: usize) -> Completion;
    /// # Safety
    /// The same.
    unsafe fn read_token(&self, index: usize) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { self.read_completion(index) }.token
    }
}

pub struct Protocol<S> {
    shared: S,
    /// One less than each ring's depth.
    work_mask: u32,
    completion_mask: u32,
    /// Descriptors written, and those that the NIC has been told of.
    posted: u32,
    rung: u32,
    /// `posted` may reach this before the status block is looked at again.
    room_until: u32,
    reaped: u32,
    arm_serial: u32,
}

impl<S: Shared> Protocol<S> {
    /// # Safety
    /// The rings are unused and have these depths, which are powers of two.
    pub unsafe fn new(shared: S, work_depth: u32, completion_depth: u32) -> Self {
        Self {
            shared,
            work_mask: work_depth - 1,
            completion_mask: completion_depth - 1,
            posted: 0,
            rung: 0,
            room_until: work_depth,
            reaped: 0,
            arm_serial: 0,
        }
    }

    #[inline(always)]
    pub fn shared(&self) -> &S {
        &self.shared
    }

    /// The depths of the work queue and of the completion queue.
    #[inline(always)]
    pub fn depths(&self) -> (u32, u32) {
        (self.work_mask + 1, self.completion_mask + 1)
    }

    #[inline(always)]
    pub fn progress(&self) -> Progress {
        // Acquire: pairs with the NIC's release, after it has read what it counts as consumed.
        transmute!(self.shared.load_progress(Acquire))
    }

    /// The place of the next descriptor in the work queue, if that is free.
    #[inline(always)]
    pub fn vacancy(&mut self) -> Option<usize> {
        if self.posted == self.room_until {
            self.room_until = self.progress().consumed.wrapping_add(self.work_mask + 1);
        }
        (self.posted != self.room_until).then_some((self.posted & self.work_mask) as usize)
    }

    /// Writes the next descriptor, for which there is a vacancy.
    #[inline(always)]
    pub fn push(&mut self, descriptor: Descriptor) {
        assert!(self.posted != self.room_until, "no vacancy");
        let index = (self.posted & self.work_mask) as usize;
        // SAFETY: the masked index is inside the ring, and the NIC has consumed that entry.
        unsafe { self.shared.write_descriptor(index, descriptor) };
        self.posted = self.posted.wrapping_add(1);
    }

    /// Descriptors written so far.
    #[inline(always)]
    pub fn posted(&self) -> u32 {
        self.posted
    }

    /// Descriptors that the NIC has not been told of.
    #[inline(always)]
    pub fn unrung(&self) -> u32 {
        self.posted.wrapping_sub(self.rung)
    }

    /// Whether the NIC has finished reading every descriptor.
    pub fn is_consumed(&self) -> bool {
        self.progress().consumed == self.posted
    }

    #[inline(always)]
    pub fn ring(&mut self) {
        self.rung = self.posted;
        // Release: pairs with the NIC's acquire, which then sees the descriptors.
        self.shared.store_posted(self.posted, Release);
    }

    /// Whether at least `count` completions wait, which is from one to the depth.
    #[inline(always)]
    pub fn has_completions(&self, count: u32) -> bool {
        self.seal(count).is_some()
    }

    #[inline(always)]
    fn seal(&self, count: u32) -> Option<Seal> {
        let index = (self.reaped.wrapping_add(count - 1) & self.completion_mask) as usize;
        // Acquire: pairs with the NIC's release of the seal.
        // SAFETY: the masked index is inside the ring.
        let seal: Seal = transmute!(unsafe { self.shared.load_seal(index, Acquire) });
        Some(seal).filter(|seal| seal.count == self.reaped.wrapping_add(count))
    }

    /// The seal of the oldest completion.
    #[inline(always)]
    pub fn next_seal(&self) -> Option<Seal> {
        self.seal(1)
    }

    /// The oldest completion, which stays where it is.
    #[inline(always)]
    pub fn peek(&self) -> Option<Completion> {
        // SAFETY: it has its seal.
        self.next_seal().map(|_| unsafe { self.oldest() })
    }

    /// # Safety
    /// It has its seal, which makes the entry ours until the doorbell in `take`.
    #[inline(always)]
    unsafe fn oldest(&self) -> Completion {
        // SAFETY: the caller's promise.
        unsafe { self.shared.read_completion((self.reaped & self.completion_mask) as usize) }
    }

    /// The token of the oldest completion.
    #[inline(always)]
    pub fn next_token(&self) -> Option<u32> {
        let index = (self.reaped & self.completion_mask) as usize;
        // SAFETY: it has its seal.
        self.has_completions(1).then(|| unsafe { self.shared.read_token(index) })
    }

    /// Takes the oldest completion.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Completion> {
        // SAFETY: it has its seal.
        self.next_seal().map(|_| unsafe { self.take() })
    }

    /// # Safety
    /// As for `oldest`.
    #[inline(always)]
    pub unsafe fn take(&mut self) -> Completion {
        // SAFETY: the caller's promise.
        let (completion, count) = (unsafe { self.oldest() }, self.reaped.wrapping_add(1));
        self.reaped = count;
        // Release: pairs with the NIC's acquire before it writes this entry again.
        self.shared.store_reaped(count, Release);
        completion
    }

    /// Asks for one interrupt as soon as the context's events differ from `seen`.
    pub fn arm(&mut self, seen: u32) {
        self.arm_serial = self.arm_serial.wrapping_add(1);
        self.shared.store_arm(transmute!(Arm { seen, serial: self.arm_serial }), Release);
    }
}
