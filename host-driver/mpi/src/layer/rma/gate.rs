//! Vector accumulates on shared windows, with no locked instruction for each element.
//!
//! Each rank's part has a *gate*, which is one word. A vector shuts it for one call, which works only
//! while nobody is inside. All other atomics are applied from inside, where many ranks may be. A
//! rank stays there from call to call, so that a single element costs no more than its own atomic.
//!
//! A vector that finds a rank inside cannot wait, since that rank may be computing. It goes inside
//! too, takes its elements one by one, and asks all ranks to leave whenever they synchronize.

use std::iter::once;
use std::ptr::with_exposed_provenance;
use std::slice;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::{AtomicOp, Flags, Opcode};

use super::error::Result;
use super::layout::Data;
use super::transfer::{Action, Piece};
use super::window::control::{COURTESY, GATE};
use super::window::{Target, Window};
use crate::nic::Then;

/// In a gate. The bits below count who is inside, or waits to go there.
const SHUT: u64 = 1 << 32;
/// A rank that is asked leaves so many times. One in so many vectors that find a rank inside asks.
const LEAVINGS: u64 = 1024;
const VECTORS_PER_ASKING: u32 = 16;
/// The most bytes of one visit.
const VISIT_BYTES: usize = 1 << 20;

impl Window {
    /// Comes before every atomic on the memory of `target`.
    #[inline]
    pub fn enter_gate(&self, target: &Target) -> Result {
        match self.has_gate && target.entries.load(Relaxed) == 0 {
            true => self.enter_anew(target),
            false => Ok(()),
        }
    }

    #[inline(never)]
    fn enter_anew(&self, target: &Target) -> Result {
        let ([mut gate], mut polls) = (self.fetch(target, [(GATE, AtomicOp::Sum, [1, 0])])?, 0);
        while gate >= SHUT {
            self.pause_for_holder(&mut polls)?;
            [gate] = self.fetch(target, [(GATE, AtomicOp::Read, [0; 2])])?;
        }
        target.entries.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Leaves if it has been asked to, after all that has been posted. While an epoch goes on, other
    /// threads may be at work inside.
    #[inline]
    pub fn leave_gates<'a>(&self, targets: impl Iterator<Item = &'a Target>, ends_epoch: bool) {
        if self.has_gate
            && self.word(COURTESY).load(Relaxed) != 0
            && (ends_epoch || !self.is_threaded)
        {
            targets.filter(|it| it.entries.load(Relaxed) != 0).for_each(|it| self.leave_gate(it));
        }
    }

    #[inline(never)]
    fn leave_gate(&self, target: &Target) {
        let _ = self.word(COURTESY).fetch_update(Relaxed, Relaxed, |it| it.checked_sub(1));
        self.signal_now(target, GATE, target.entries.swap(0, Relaxed).wrapping_neg());
    }

    /// Fails to if another is inside.
    fn shut_gate(&self, target: &Target) -> Result<bool> {
        let own = if self.is_threaded { 0 } else { target.entries.load(Relaxed) };
        let mut polls = 0;
        loop {
            match self.fetch(target, [(GATE, AtomicOp::SwapIfEqual, [SHUT, own])])? {
                [SHUT] => self.pause_for_holder(&mut polls)?,
                [gate] if gate == own => break,
                _ => return Ok(false),
            }
        }
        if own != 0 {
            target.entries.store(0, Relaxed);
        }
        Ok(true)
    }

    #[cold]
    fn ask_to_leave(&self) {
        if self.hindered_vectors.fetch_add(1, Relaxed).is_multiple_of(VECTORS_PER_ASKING) {
            let mut queue = self.nic.lock();
            for target in &self.targets {
                let descriptor = Self::atomic(target, COURTESY, AtomicOp::Write, [LEAVINGS, 0]);
                // SAFETY: it has no local memory.
                unsafe { queue.post(target.peer, self.owner, descriptor, Then::Nothing) };
            }
            queue.poll();
        }
    }

    /// # Safety
    /// As for `transfer`.
    #[inline(never)]
    pub unsafe fn update_vector(
        &self,
        target: &Target,
        action: Action,
        pieces: &[Piece],
        source: Option<Data>,
        sink: Option<Data>,
    ) -> Result {
        if self.nic.may_visit(target.peer, self.owner) {
            if self.shut_gate(target)? {
                // SAFETY: the caller's promise.
                let updated = unsafe { self.update_alone(target, action, pieces, source, sink) };
                self.signal_now(target, GATE, SHUT.wrapping_neg());
                return updated;
            }
            self.ask_to_leave();
        }
        self.enter_gate(target)?;
        // SAFETY: the caller's promise.
        unsafe { self.transfer(target, action, pieces, source, sink) };
        self.leave_gates(once(target), false);
        Ok(())
    }

    /// Behind a shut gate, where a get fetches and a put replaces.
    unsafe fn update_alone(
        &self,
        target: &Target,
        action: Action,
        pieces: &[Piece],
        source: Option<Data>,
        sink: Option<Data>,
    ) -> Result {
        // SAFETY: the caller's promise, and each copy lasts until its operations are over.
        unsafe {
            if let Some(sink) = sink {
                let bytes = pieces.iter().map(|it| it.length).sum();
                let mut copy = sink.gapless().is_none().then(|| vec![0_u8; bytes]);
                let own = copy.as_mut().map(|it| it.as_mut_ptr().expose_provenance());
                let address = own.or(sink.gapless()).unwrap_or_default();
                self.apply_now(target, &Action::copy(Opcode::Get), pieces, address)?;
                copy.inspect(|it| sink.unpack(it));
            }
            let Some(source) = source else { return Ok(()) };
            let action = match action.op {
                AtomicOp::Write => Action::copy(Opcode::Put),
                _ => Action { opcode: Opcode::Atomic, ..action },
            };
            let copy = source.gapless().is_none().then(|| source.packed());
            let own = copy.as_ref().map(|it| it.as_ptr().expose_provenance());
            self.apply_now(target, &action, pieces, own.or(source.gapless()).unwrap_or_default())
        }
    }

    /// Applies `action` with the bytes from `address` on, and waits for that.
    unsafe fn apply_now(
        &self,
        target: &Target,
        action: &Action,
        pieces: &[Piece],
        mut address: usize,
    ) -> Result {
        for piece in pieces {
            for at in (0..piece.length).step_by(VISIT_BYTES) {
                let length = VISIT_BYTES.min(piece.length - at);
                let part = Piece::of(piece.region, piece.offset + at, length);
                let descriptor = action.on(part, Flags::empty(), self.nic.local(address));
                // SAFETY: the caller's promise, the gate is shut, and the flush outlasts the operation.
                unsafe {
                    let operands = match action.opcode {
                        Opcode::Atomic => {
                            slice::from_raw_parts(with_exposed_provenance(address), length)
                        }
                        _ => &[],
                    };
                    if self.nic.visit(target.peer, &descriptor, operands).is_none() {
                        let mut queue = self.nic.lock();
                        queue.post(target.peer, self.owner, descriptor, Then::Nothing);
                        self.nic.flush(queue, self.owner, once(target.peer))?;
                    }
                }
                address += length;
            }
        }
        Ok(())
    }
}
