//! Calls that return when their operation is complete. Other completions are kept for later.

use std::ptr::NonNull;
use std::time::Duration;

use ferrule_abi::message::EAGER_BYTES;
use ferrule_abi::{AtomicOp, Descriptor, Opcode, Status};
use ferrule_core::{Dma, Region, Senders};

use super::reap::is_signalled;
use super::{Completion, Local, Queue, Work, token};
use crate::element::unpack;
use crate::{Element, Remote, Result};

impl Queue {
    /// Writes `bytes` to `to`.
    ///
    /// ```
    /// # let job = ferrule::Job::join()?;
    /// # let (mut queue, window) = (job.domain().queue()?, job.domain().window(16)?);
    /// # let peer = window.remote();
    /// queue.put(peer.at(4), b"hello")?;
    /// let mut bytes = [0; 4];
    /// queue.get(peer.at(5), &mut bytes)?;
    /// assert_eq!(&bytes, b"ello");
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    pub fn put(&mut self, to: Remote, bytes: &[u8]) -> Result<()> {
        if bytes.len() as u64 <= EAGER_BYTES {
            return self.complete(Work::put_bytes(to, bytes));
        }
        self.complete_long(to.descriptor(Opcode::Put), bytes)
    }

    /// Writes one value to `to`.
    #[inline]
    pub fn put_value<T: Element>(&mut self, to: Remote, value: T) -> Result<()> {
        self.run_inline(Work::put_value(to, value)).map(drop)
    }

    /// Fills `into` from `from`.
    pub fn get(&mut self, from: Remote, into: &mut [u8]) -> Result<()> {
        // SAFETY: the borrow is exclusive and lasts through the call.
        unsafe {
            self.with_borrowed(from.descriptor(Opcode::Get), into.into(), true, Self::complete)
        }
    }

    /// Reads one value from `from`.
    #[inline]
    pub fn get_value<T: Element>(&mut self, from: Remote) -> Result<T> {
        self.run_inline(Work::get_value::<T>(from)).map(unpack)
    }

    /// Applies `op` to the element at `to`, and returns its old value.
    ///
    /// ```
    /// # let job = ferrule::Job::join()?;
    /// # let (mut queue, window) = (job.domain().queue()?, job.domain().window(8)?);
    /// # let peer = window.remote();
    /// use ferrule::AtomicOp;
    ///
    /// assert_eq!(queue.fetch(peer.at(0), AtomicOp::Sum, 2.5_f64)?, 0.0);
    /// // An atomic read, whose operand only gives the type.
    /// assert_eq!(queue.fetch(peer.at(0), AtomicOp::Read, 0.0_f64)?, 2.5);
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    #[inline]
    pub fn fetch<T: Element>(&mut self, to: Remote, op: AtomicOp, operand: T) -> Result<T> {
        self.run_inline(Work::fetch(to, op, operand)).map(unpack)
    }

    /// Stores `new` at `to` if `expected` is there, and returns what was there.
    ///
    /// ```
    /// # let job = ferrule::Job::join()?;
    /// # let (mut queue, window) = (job.domain().queue()?, job.domain().window(4)?);
    /// # let peer = window.remote();
    /// assert_eq!(queue.compare_swap(peer.at(0), 0_u32, 1)?, 0, "the lock was free");
    /// assert_eq!(queue.compare_swap(peer.at(0), 0_u32, 2)?, 1, "and now it is not");
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    #[inline]
    pub fn compare_swap<T: Element>(&mut self, to: Remote, expected: T, new: T) -> Result<T> {
        self.run_inline(Work::compare_swap(to, AtomicOp::SwapIfEqual, expected, new)).map(unpack)
    }

    /// Waits until every posted put, get and atomic is complete at its target.
    ///
    /// Failures of unsignalled work are taken from the queue, and the first is returned. Signalled
    /// work keeps its completions.
    ///
    /// ```
    /// # let job = ferrule::Job::join()?;
    /// # let (mut queue, window) = (job.domain().queue()?, job.domain().window(8)?);
    /// # let peer = window.remote();
    /// queue.post(ferrule::Work::put_value(peer.at(800), 1_u64))?;
    /// assert_eq!(queue.flush().unwrap_err().status(), Some(ferrule::Status::RemoteBounds));
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    pub fn flush(&mut self) -> Result<()> {
        self.drain(None)?;
        let mut result = Ok(());
        if !self.ready.iter().all(is_signalled) {
            let (signalled, failures) = self.ready.drain(..).partition(is_signalled);
            self.ready = signalled;
            for failure in failures {
                result = result.and(self.completion(failure).result());
            }
        }
        result
    }

    pub(super) fn drain(&mut self, timeout: Option<Duration>) -> Result<()> {
        if self.core.is_unflushed {
            // `run` would wait for room with no timeout.
            self.wait_for_vacancy(timeout)?;
            self.run(Work::flush_all(), timeout)?;
            self.core.is_unflushed = false;
        }
        Ok(())
    }

    /// Posts a blocking call's work, and returns its id.
    #[inline(always)]
    pub(super) fn begin_call(&mut self, work: Work<'_>) -> Result<u64> {
        // They count down, away from the ids that programs choose.
        self.last_call = self.last_call.wrapping_sub(1);
        let mut work = work.signal(self.last_call);
        work.descriptor.token = token::AWAITED;
        self.post(work)?;
        Ok(self.last_call)
    }

    /// Runs work on one element. On a shared window it needs neither ring, unless it might overtake.
    #[inline(always)]
    fn run_inline(&mut self, work: Work<'_>) -> Result<[u64; 2]> {
        let is_unflushed = self.core.is_unflushed;
        if let (Some(visitor), Local::Inline, false) = (&self.visitor, &work.local, is_unflushed)
            && work.descriptor.key != self.unvisited
        {
            // SAFETY: it names no memory.
            match unsafe { visitor.visit(&{ work.descriptor }, &[]) } {
                Some(value) => return Ok(value),
                None => self.unvisited = work.descriptor.key,
            }
        }
        self.run(work, None).inspect(|_| self.core.is_unflushed = is_unflushed)
    }

    /// Returns the value that the work brought back.
    #[inline(always)]
    pub(super) fn run(&mut self, work: Work<'_>, timeout: Option<Duration>) -> Result<[u64; 2]> {
        let call = self.begin_call(work)?;
        // On a shared window it is over by now.
        if let Some(entry) = self.core.pop() {
            if (entry.id, entry.token, entry.seal.status)
                == (call, token::AWAITED, Status::Success as u8)
            {
                return Ok(entry.value);
            }
            self.set_aside(entry);
        }
        let completion = self.answer(call, timeout, Senders::None)?;
        completion.result().map(|()| completion.value.into())
    }

    pub(super) fn complete(&mut self, work: Work<'_>) -> Result<()> {
        self.run(work, None).map(drop)
    }

    /// Waits for the completion of blocking call `call`.
    #[inline(never)]
    pub(super) fn answer(
        &mut self,
        call: u64,
        timeout: Option<Duration>,
        senders: Senders,
    ) -> Result<Completion> {
        self.wait_until(timeout, senders, |queue| {
            while queue.answered.as_ref().is_none_or(|completion| completion.id != call) {
                let Some(entry) = queue.core.pop() else { return Ok(None) };
                queue.set_aside(entry);
            }
            Ok(queue.answered.take())
        })
    }

    /// Registers `bytes` for the time that `call` takes over the work on them.
    ///
    /// # Safety
    /// `bytes` are valid throughout, and may be written if `writable`.
    pub(super) unsafe fn with_borrowed<T>(
        &mut self,
        descriptor: Descriptor,
        bytes: NonNull<[u8]>,
        writable: bool,
        call: impl FnOnce(&mut Self, Work<'static>) -> Result<T>,
    ) -> Result<T> {
        // SAFETY: the region takes the bytes back from the NIC as it drops, on every way out.
        let memory = unsafe { Dma::borrowed(self.core.backend(), bytes, writable) }?;
        let region = Region::local(&self.domain.core, memory, writable)?;
        call(self, Work::unheld(descriptor, bytes.len(), [region.key.0, 0]))
    }

    /// Waits until the NIC has read every descriptor, and drops the completions so far.
    pub(crate) fn settle_and_forget_failures(&mut self) -> Result<()> {
        self.wait_until(None, Senders::None, |queue| {
            while queue.has_completion() {
                drop(queue.take_completion());
            }
            Ok(queue.core.is_consumed().then_some(()))
        })
    }
}
