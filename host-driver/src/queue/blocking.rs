//! Calls that return when their operation is complete. Other completions are kept for later.

use std::ptr::NonNull;
use std::time::Duration;

use ferrule_abi::{AtomicOp, Opcode};

use super::staging::SLOT_BYTES;
use super::work::Local;
use super::{Completion, Queue, Work, token};
use crate::memory::Region;
use crate::memory::dma::Dma;
use crate::{Element, Remote, Result};

impl Queue {
    /// Writes `bytes` to `to`.
    pub fn put(&mut self, to: Remote, bytes: &[u8]) -> Result<()> {
        if bytes.len() <= SLOT_BYTES {
            return self.run(Work::put_bytes(to, bytes), None)?.result();
        }
        // SAFETY: the borrow lasts through the call, and a put only reads.
        unsafe { self.run_on_borrowed(Opcode::Put, to, bytes.into()) }
    }

    /// Fills `into` from `from`.
    pub fn get(&mut self, from: Remote, into: &mut [u8]) -> Result<()> {
        // SAFETY: the borrow is exclusive and lasts through the call.
        unsafe { self.run_on_borrowed(Opcode::Get, from, into.into()) }
    }

    /// Reads one value from `from`.
    #[inline]
    pub fn get_value<T: Element>(&mut self, from: Remote) -> Result<T> {
        self.run(Work::get_value::<T>(from), None)?.value()
    }

    /// Applies `op` to the element at `to`, and returns its old value.
    #[inline]
    pub fn fetch<T: Element>(&mut self, to: Remote, op: AtomicOp, operand: T) -> Result<T> {
        self.run(Work::fetch(to, op, operand), None)?.value()
    }

    /// Stores `new` at `to` if `expected` is there, and returns what was there.
    #[inline]
    pub fn compare_swap<T: Element>(&mut self, to: Remote, expected: T, new: T) -> Result<T> {
        self.run(Work::compare_swap(to, AtomicOp::SwapIfEqual, expected, new), None)?.value()
    }

    /// Waits until every posted operation is complete at its target.
    ///
    /// Failures of unsignalled work are taken from the queue, and the first is returned. Signalled
    /// work keeps its completions.
    pub fn flush(&mut self) -> Result<()> {
        self.drain(None)?;
        let failure = self.ready.iter().find(|completion| !completion.signalled);
        let result = failure.map_or(Ok(()), Completion::result);
        if result.is_err() {
            self.ready.retain(|completion| completion.signalled);
        }
        result
    }

    pub(super) fn drain(&mut self, timeout: Option<Duration>) -> Result<()> {
        if self.unflushed {
            // `run` would wait for room with no timeout.
            self.wait_until(timeout, |queue| {
                queue.set_completions_aside();
                Ok(queue.rings.vacancy())
            })?;
            self.run(Work::flush_all(), timeout)?.result()?;
            self.unflushed = false;
        }
        Ok(())
    }

    #[inline(always)]
    fn run(&mut self, work: Work<'_>, timeout: Option<Duration>) -> Result<Completion> {
        self.blocking_calls += 1;
        let mut work = work.signal(self.blocking_calls);
        work.descriptor.token = token::BLOCKING;
        self.answer = None;
        self.post(work)?;
        self.wait_until(timeout, |queue| {
            queue.set_completions_aside();
            Ok(queue.answer.take())
        })
    }

    /// # Safety
    /// `bytes` are valid throughout the call, and writable for a get.
    unsafe fn run_on_borrowed(
        &mut self,
        opcode: Opcode,
        target: Remote,
        bytes: NonNull<[u8]>,
    ) -> Result<()> {
        // SAFETY: the region takes the bytes back from the NIC as it drops, on every way out.
        let memory = unsafe { Dma::borrowed(self.rings.backend(), bytes) };
        let region = Region::local(&self.domain, memory, opcode == Opcode::Get)?;
        let mut work = Work::new(opcode, target, bytes.len() as u64, Local::Inline);
        work.descriptor.local = [region.key.0, 0];
        self.run(work, None)?.result()
    }

    /// Waits until the NIC has read every descriptor, and drops the completions so far.
    pub(crate) fn settle_and_forget_failures(&mut self) -> Result<()> {
        self.wait_until(None, |queue| {
            while queue.next_completion().is_some() {}
            Ok(queue.rings.is_consumed().then_some(()))
        })
    }
}
