//! The host's side of one context: its two rings, its status block and its doorbells.
//!
//! A descriptor belongs to the NIC from its doorbell until the status block counts it as consumed.
//! A completion belongs to the host from its seal until the `reaped` doorbell.

use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Release};

use ferrule_abi::{
    Arm, Completion, ContextId, ContextLayout, Descriptor, DoorbellPage, Progress, Seal,
    StatusBlock, Tally,
};
use zerocopy::transmute;

use crate::Result;
use crate::memory::dma::{Backend, Dma};

const ENTRY_BYTES: usize = 64;
/// The status block comes first, on lines of its own.
const WORK_OFFSET: usize = size_of::<StatusBlock>().next_multiple_of(128);

pub(crate) struct Rings {
    memory: Dma,
    work: *mut Descriptor,
    completions: *mut Completion,
    work_depth: u32,
    completion_depth: u32,
    /// Inside the backend, which `memory` keeps alive.
    doorbells: NonNull<DoorbellPage>,
    pub context: ContextId,
    /// Descriptors written, and those that the NIC has been told of.
    posted: u32,
    rung: u32,
    /// `posted` may reach this before the status block is looked at again.
    room_until: u32,
    reaped: u32,
    arm_serial: u32,
}

// SAFETY: its pointers lead to memory that it owns or keeps alive, and that no thread is tied to.
unsafe impl Send for Rings {}
// SAFETY: through a shared reference it only loads atomics.
unsafe impl Sync for Rings {}

impl Rings {
    /// Rings for a context that is not in use. Both depths are powers of two within the limit.
    pub fn new(
        backend: &Backend,
        context: ContextId,
        work_depth: u32,
        completion_depth: u32,
    ) -> Result<Self> {
        let completion_offset = WORK_OFFSET + work_depth as usize * ENTRY_BYTES;
        let memory =
            Dma::zeroed(backend, completion_offset + completion_depth as usize * ENTRY_BYTES)?;
        backend.enable_interrupt(context).map_err(|cause| {
            crate::Error::system("make a queue's interrupt", cause, "close other files")
        })?;
        let doorbells = &backend.doorbells()[usize::from(context)];
        doorbells.posted.store(0, Release);
        doorbells.reaped.store(0, Release);
        doorbells.arm.store(0, Release);
        Ok(Self {
            work: memory.start().wrapping_add(WORK_OFFSET).cast(),
            completions: memory.start().wrapping_add(completion_offset).cast(),
            memory,
            work_depth,
            completion_depth,
            doorbells: doorbells.into(),
            context,
            posted: 0,
            rung: 0,
            room_until: work_depth,
            reaped: 0,
            arm_serial: 0,
        })
    }

    pub fn layout(&self, domain: u32) -> ContextLayout {
        let work = self.memory.address() + WORK_OFFSET as u64;
        ContextLayout {
            work,
            completions: work + u64::from(self.work_depth) * ENTRY_BYTES as u64,
            status: self.memory.address(),
            domain,
            context: self.context,
            work_log2: self.work_depth.ilog2() as u8,
            completions_log2: self.completion_depth.ilog2() as u8,
        }
    }

    #[inline(always)]
    pub fn backend(&self) -> &Backend {
        self.memory.backend()
    }

    #[inline(always)]
    fn doorbells(&self) -> &DoorbellPage {
        // SAFETY: the page lives as long as the backend, which `memory` holds.
        unsafe { self.doorbells.as_ref() }
    }

    #[inline(always)]
    pub fn progress(&self) -> Progress {
        transmute!(self.memory.word(offset_of!(StatusBlock, progress)))
    }

    pub fn tally(&self, counter: u8) -> Tally {
        let tally = offset_of!(StatusBlock, tallies) + usize::from(counter) * size_of::<Tally>();
        Tally {
            succeeded: self.memory.word(tally + offset_of!(Tally, succeeded)),
            failed: self.memory.word(tally + offset_of!(Tally, failed)),
        }
    }

    /// The place of the next descriptor in the work queue, if that is free.
    #[inline(always)]
    pub fn vacancy(&mut self) -> Option<usize> {
        if self.posted == self.room_until {
            self.room_until = self.progress().consumed.wrapping_add(self.work_depth);
        }
        (self.posted != self.room_until).then_some((self.posted & (self.work_depth - 1)) as usize)
    }

    /// Writes the next descriptor, for which there is a vacancy.
    #[inline(always)]
    pub fn push(&mut self, descriptor: Descriptor) {
        assert!(self.posted != self.room_until, "no vacancy");
        // SAFETY: the masked index is inside the ring, and the NIC has consumed that entry.
        unsafe { self.work.add((self.posted & (self.work_depth - 1)) as usize).write(descriptor) };
        self.posted = self.posted.wrapping_add(1);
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
        self.doorbells().posted.store(self.posted, Release);
    }

    /// Takes the oldest completion.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Completion> {
        let count = self.reaped.wrapping_add(1);
        let entry =
            self.completions.wrapping_add((self.reaped & (self.completion_depth - 1)) as usize);
        // SAFETY: the masked index is inside the ring, where a seal is an aligned word.
        let seal = unsafe { ferrule_hw_model::racy::word((&raw mut (*entry).seal).cast()) };
        // Acquire: pairs with the NIC's release of the seal.
        let seal: Seal = transmute!(seal.load(Acquire));
        if seal.count != count {
            return None;
        }
        // SAFETY: the seal has made the entry ours, until the doorbell below.
        let completion = unsafe { entry.read() };
        self.reaped = count;
        // Release: pairs with the NIC's acquire before it writes this entry again.
        self.doorbells().reaped.store(count, Release);
        Some(completion)
    }

    /// Asks for one interrupt as soon as the context's events differ from `seen`.
    pub fn arm(&mut self, seen: u32) {
        self.arm_serial = self.arm_serial.wrapping_add(1);
        self.doorbells().arm.store(transmute!(Arm { seen, serial: self.arm_serial }), Release);
    }
}
