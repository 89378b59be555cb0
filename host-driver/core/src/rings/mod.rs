//! The host's side of one context: its two rings, its status block and its doorbells.

mod protocol;

use std::mem::offset_of;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{self, Release};

use ferrule_abi::message::Pressure;
use ferrule_abi::{
    Completion, ContextId, ContextLayout, Descriptor, DoorbellPage, Flags, Progress, StatusBlock,
    Tally,
};
use ferrule_device::barrier::{before_telling_device, heard_from_device};
use ferrule_device::racy;
use zerocopy::IntoBytes;

use self::protocol::{Protocol, Shared};
use crate::Result;
use crate::dma::{Backend, Dma};

const ENTRY_BYTES: usize = 64;
/// The status block comes first, on lines of its own.
const WORK_OFFSET: usize = size_of::<StatusBlock>().next_multiple_of(128);

pub(crate) struct Rings {
    protocol: Protocol<Mapped>,
    pub context: ContextId,
}

/// A context's memory and registers.
pub(crate) struct Mapped {
    memory: Dma,
    work: *mut Descriptor,
    completions: *mut Completion,
    /// Inside the backend, which `memory` keeps alive.
    doorbells: NonNull<DoorbellPage>,
    device: NonNull<dyn ferrule_device::Backend>,
}

// SAFETY: its pointers lead to memory that it owns or keeps alive, and that no thread is tied to.
unsafe impl Send for Mapped {}
// SAFETY: through a shared reference, safe code only uses atomics.
unsafe impl Sync for Mapped {}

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
        let doorbells = backend.doorbell(context);
        doorbells.posted.store(0, Release);
        doorbells.reaped.store(0, Release);
        doorbells.arm.store(0, Release);
        let mapped = Mapped {
            work: memory.start().wrapping_add(WORK_OFFSET).cast(),
            completions: memory.start().wrapping_add(completion_offset).cast(),
            memory,
            doorbells: doorbells.into(),
            device: (&**backend).into(),
        };
        // SAFETY: the rings are new, and have these depths.
        let protocol = unsafe { Protocol::new(mapped, work_depth, completion_depth) };
        Ok(Self { protocol, context })
    }

    pub fn layout(&self, domain: u32) -> ContextLayout {
        let (work_depth, completion_depth) = self.protocol.depths();
        let work = self.memory().address() + WORK_OFFSET as u64;
        ContextLayout {
            work,
            completions: work + u64::from(work_depth) * ENTRY_BYTES as u64,
            status: self.memory().address(),
            domain,
            context: self.context,
            work_log2: work_depth.ilog2() as u8,
            completions_log2: completion_depth.ilog2() as u8,
        }
    }

    #[inline(always)]
    fn memory(&self) -> &Dma {
        &self.protocol.shared().memory
    }

    #[inline(always)]
    pub fn backend(&self) -> &Backend {
        self.memory().backend()
    }

    /// Rings for the descriptors that the NIC has not been told of, or else only lets it work.
    #[inline(always)]
    pub fn ring_or_progress(&mut self) {
        // SAFETY: the memory keeps the backend alive.
        let device = unsafe { self.protocol.shared().device.as_ref() };
        if self.unrung() == 0 {
            // Not the doorbell, which on a card is a write across the bus.
            return device.progress();
        }
        self.ring();
        // SAFETY: the entry is inside the ring, where only this host writes, and not meanwhile.
        device.ring(self.context, unsafe { &*self.work_entry(self.posted().wrapping_sub(1)) });
    }

    #[inline(always)]
    pub fn pressure(&self) -> Pressure {
        Pressure::from_bits_retain(self.memory().word(offset_of!(StatusBlock, pressure)))
    }

    #[inline(always)]
    fn work_entry(&self, count: u32) -> *mut Descriptor {
        self.protocol.shared().work.wrapping_add((count & (self.depths().0 - 1)) as usize)
    }

    /// The descriptor that has just been pushed, before its doorbell.
    pub fn newest(&mut self) -> &mut Descriptor {
        assert!(self.unrung() != 0, "the NIC has it");
        // SAFETY: the entry is inside the ring, and the host's until its doorbell.
        unsafe { &mut *self.work_entry(self.posted().wrapping_sub(1)) }
    }

    /// Takes `flags` out of the oldest completion, which is there.
    pub fn clear_oldest(&mut self, flags: Flags) {
        let mut seal = self.next_seal().expect("a completion waits");
        seal.flags.remove(flags);
        let index = (seal.count.wrapping_sub(1) & (self.depths().1 - 1)) as usize;
        // SAFETY: the entry is inside the ring, and the host's until it is taken.
        let word =
            unsafe { racy::word((&raw mut (*self.shared().completions.add(index)).seal).cast()) };
        word.store(zerocopy::transmute!(seal), Ordering::Relaxed);
    }

    /// Consumes the waiting descriptors in place of a NIC that has stopped, and returns them.
    pub fn take_back(&mut self) -> Vec<Descriptor> {
        assert!(self.backend().fault().is_some(), "the NIC has them");
        let (Progress { consumed, events }, posted) = (self.progress(), self.posted());
        let waiting = posted.wrapping_sub(consumed).min(self.depths().0);
        let entries = (1..=waiting).rev().map(|back| self.work_entry(posted.wrapping_sub(back)));
        // SAFETY: the entries are inside the ring, which the NIC no longer touches.
        let descriptors = entries.map(|entry| unsafe { entry.read() }).collect();
        let progress = Progress { consumed: posted, events };
        let _ = self.memory().write(offset_of!(StatusBlock, progress), progress.as_bytes());
        descriptors
    }

    pub fn tally(&self, counter: u8) -> Tally {
        let tally = offset_of!(StatusBlock, tallies) + usize::from(counter) * size_of::<Tally>();
        Tally {
            succeeded: self.memory().word(tally + offset_of!(Tally, succeeded)),
            failed: self.memory().word(tally + offset_of!(Tally, failed)),
        }
    }
}

impl Deref for Rings {
    type Target = Protocol<Mapped>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.protocol
    }
}

impl DerefMut for Rings {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.protocol
    }
}

impl Mapped {
    #[inline(always)]
    fn doorbells(&self) -> &DoorbellPage {
        // SAFETY: the page lives as long as the backend, which `memory` holds.
        unsafe { self.doorbells.as_ref() }
    }
}

impl Shared for Mapped {
    #[inline(always)]
    fn load_progress(&self, order: Ordering) -> u64 {
        let progress = self.memory.start().wrapping_add(offset_of!(StatusBlock, progress));
        // SAFETY: the page-aligned memory starts with the status block.
        heard_from_device(unsafe { racy::word(progress) }.load(order))
    }

    #[inline(always)]
    fn store_posted(&self, count: u32, order: Ordering) {
        before_telling_device();
        self.doorbells().posted.store(count, order);
    }

    #[inline(always)]
    fn store_reaped(&self, count: u32, order: Ordering) {
        before_telling_device();
        self.doorbells().reaped.store(count, order);
    }

    #[inline(always)]
    fn store_arm(&self, word: u64, order: Ordering) {
        before_telling_device();
        self.doorbells().arm.store(word, order);
    }

    #[inline(always)]
    unsafe fn write_descriptor(&self, index: usize, descriptor: Descriptor) {
        // SAFETY: the caller's promise.
        unsafe { self.work.add(index).write(descriptor) };
    }

    #[inline(always)]
    unsafe fn load_seal(&self, index: usize, order: Ordering) -> u64 {
        // SAFETY: the index is inside the ring, where a seal is an aligned word.
        let seal = unsafe { racy::word((&raw mut (*self.completions.add(index)).seal).cast()) };
        heard_from_device(seal.load(order))
    }

    #[inline(always)]
    unsafe fn read_token(&self, index: usize) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { (&raw const (*self.completions.add(index)).token).read_volatile() }
    }

    #[inline(always)]
    unsafe fn read_completion(&self, index: usize) -> Completion {
        // Word by word, as it was written: a wider load would wait for those stores to drain.
        // SAFETY: the caller's promise.
        let word =
            |at| unsafe { self.completions.add(index).cast::<u64>().add(at).read_volatile() };
        zerocopy::transmute!(std::array::from_fn::<u64, 8, _>(word))
    }
}
