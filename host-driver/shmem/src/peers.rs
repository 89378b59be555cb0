//! The job's PEs, and how this one reaches them.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use ferrule_abi::{Descriptor, Flags, Opcode};
use ferrule_core::Device;

use crate::channels::Channels;
use crate::segments::{Segment, Segments};
use crate::{Call, Pe, visits};

pub struct Peers {
    pub me: Pe,
    pub pes: u32,
    pub device: Device,
    pub segments: Segments,
    /// Which of them has the library's own words. The notes are at its start.
    pub own_segment: usize,
    /// The address of the word that counts [sleepers](crate::sleepers).
    pub sleepers: usize,
    pub channels: Channels,
}

impl Peers {
    #[inline(always)]
    pub fn own_segment(&self) -> &Segment {
        self.segments.at(self.own_segment)
    }

    /// Wakes `pe` if it sleeps, for a caller that has just visited it.
    pub fn wake(&self, call: Call, pe: Pe) {
        let segment = self.own_segment();
        let offset = self.sleepers - segment.range.start;
        let Some(window) = segment.window(pe) else { return };
        let (opcode, flags, target) = (Opcode::Get as u8, Flags::INLINE, segment.aim(pe, offset));
        // Pairs with a sleeper's fence: either it sees the visit, or this sees it.
        fence(SeqCst);
        // SAFETY: it names no local memory.
        let count = unsafe {
            visits::visit(window, &Descriptor { opcode, flags, length: 8, ..target }, &[])
        };
        if count.is_some_and(|count| count != 0) {
            self.channels.first().nudge(call, segment.aim(pe, offset));
        }
    }
}
