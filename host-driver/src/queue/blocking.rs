//! Calls that return when their operation is complete. Other completions are kept for later.

use std::ptr::NonNull;
use std::time::Duration;

use ferrule_abi::{AtomicOp, Opcode, Status};

use super::staging::SLOT_BYTES;
use super::work::Local;
use super::{Completion, Queue, Work, token};
use crate::element::unpack;
use crate::memory::Region;
use crate::memory::dma::Dma;
use crate::wait::Wait;
use crate::{Element, Remote, Result};

impl Queue {
    /// Writes `bytes` to `to`.
    pub fn put(&mut self, to: Remote, bytes: &[u8]) -> Result<()> {
        if bytes.len() <= SLOT_BYTES {
            return self.run(Work::put_bytes(to, bytes), None).map(drop);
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
        self.run(Work::get_value::<T>(from), None).map(unpack)
    }

    /// Applies `op` to the element at `to`, and returns its old value.
    #[inline]
    pub fn fetch<T: Element>(&mut self, to: Remote, op: AtomicOp, operand: T) -> Result<T> {
        self.run(Work::fetch(to, op, operand), None).map(unpack)
    }

    /// Stores `new` at `to` if `expected` is there, and returns what was there.
    #[inline]
    pub fn compare_swap<T: Element>(&mut self, to: Remote, expected: T, new: T) -> Result<T> {
        self.run(Work::compare_swap(to, AtomicOp::SwapIfEqual, expected, new), None).map(unpack)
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
            self.wait_for_vacancy(timeout)?;
            self.run(Work::flush_all(), timeout)?;
            self.unflushed = false;
        }
        Ok(())
    }

    /// Returns the value that the work brought back.
    #[inline(always)]
    fn run(&mut self, work: Work<'_>, timeout: Option<Duration>) -> Result<[u64; 2]> {
        self.blocking_calls += 1;
        let call = self.blocking_calls;
        let mut work = work.signal(call);
        work.descriptor.token = token::BLOCKING;
        self.post(work)?;
        let mut wait = Wait::new(timeout, self.spin);
        loop {
            let Some(entry) = self.rings.pop() else {
                wait.pause(&mut self.rings)?;
                continue;
            };
            if (entry.id, entry.token, entry.seal.status)
                == (call, token::BLOCKING, Status::Success as u8)
            {
                return Ok(entry.value);
            }
            if let Some(answer) = self.answer_or_set_aside(entry, call) {
                return answer;
            }
        }
    }

    #[inline(never)]
    fn answer_or_set_aside(
        &mut self,
        entry: ferrule_abi::Completion,
        call: u64,
    ) -> Option<Result<[u64; 2]>> {
        let completion = self.interpret(entry);
        if entry.token & token::BLOCKING != 0 && entry.id == call {
            return Some(completion.result().map(|()| completion.value));
        }
        if self.is_for_program(entry.token, &completion) {
            self.ready.push_back(completion);
        }
        None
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
        self.run(work, None).map(drop)
    }

    /// Waits until the NIC has read every descriptor, and drops the completions so far.
    pub(crate) fn settle_and_forget_failures(&mut self) -> Result<()> {
        self.wait_until(None, |queue| {
            while queue.next_completion().is_some() {}
            Ok(queue.rings.is_consumed().then_some(()))
        })
    }
}
