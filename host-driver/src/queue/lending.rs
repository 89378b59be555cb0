//! Sends and puts straight from borrowed bytes that are used often.
//!
//! No call returns while the NIC may still read what was lent to it. Where it will not finish in
//! time, the work is moved to a copy and goes on, just as if it had been copied at the start.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ferrule_abi::{Descriptor, Opcode};
use ferrule_core::{Pin, Plan, SLOT_BYTES, Senders, Timing, Waits};

use super::work::Local;
use super::{Held, Queue, Work, token};
use crate::{EagerStats, Result};

/// A post waits this long for the NIC, and this many times what copying would have taken. The
/// receiver may be waiting for this very rank.
const PATIENCE: (Duration, u32) = (Duration::from_micros(100), 16);

/// Bytes that the NIC may be reading.
pub(crate) struct Loan<'a> {
    bytes: &'a [u8],
    pin: Arc<Pin>,
    copying: Timing,
}

impl Queue {
    /// Sets how many bytes of frequently used buffers it keeps pinned, in place of
    /// [`limits::PINNED_BYTES`](crate::limits::PINNED_BYTES). With zero it always copies.
    ///
    /// Sends and puts of over 512 borrowed bytes go straight from a pinned buffer in these calls:
    ///
    /// - [`send`](Self::send), [`put`](Self::put) and [`Job::broadcast`](crate::Job::broadcast),
    ///   which wait for the NIC anyway;
    /// - [`post_all`](Self::post_all), up to 64 KiB;
    /// - [`post`](Self::post) and the other collectives, up to 64 KiB, while that is quicker than a
    ///   copy.
    pub fn set_pinned_limit(&mut self, bytes: usize) {
        self.core.eager.set_limit(bytes);
    }

    /// What it has copied, and what it has sent straight from the program's buffers.
    pub fn eager_stats(&self) -> EagerStats {
        self.core.eager.stats()
    }

    /// Posts each of `works` up to the first refusal, for a program that will wait next anyway.
    ///
    /// [`post`](Self::post) sends straight from a borrowed buffer only where waiting for the NIC is
    /// quicker than a copy. This does so wherever that saves a copy, and waits once for all.
    pub fn post_all<const N: usize>(&mut self, works: [Work<'_>; N]) -> Result<()> {
        let mut loans = Vec::new();
        let posted = works.into_iter().try_for_each(|work| {
            // SAFETY: the loans are ended below, on every way out.
            unsafe { self.lend(work) }.map(|loan| loans.extend(loan))
        });
        let _ = self.end_loans(&loans, Some(patience(&loans)));
        posted
    }

    /// Posts `work` for a caller that will wait for the NIC anyway.
    ///
    /// # Safety
    /// The loan goes to [`end_loans`](Self::end_loans) before its bytes change or go.
    pub(crate) unsafe fn lend<'a>(&mut self, work: Work<'a>) -> Result<Option<Loan<'a>>> {
        match work.local {
            Local::Borrowed(bytes) if is_worth_counting(bytes) => {
                self.copy_or_lend(work.descriptor, bytes, Waits::Anyway)
            }
            _ => Ok(self.post(work).map(|()| None)?),
        }
    }

    /// Posts work on `bytes`, and returns when they are free again.
    #[inline(never)]
    pub(super) fn post_counted(&mut self, descriptor: Descriptor, bytes: &[u8]) -> Result<()> {
        if descriptor.token & token::AWAITED != 0 {
            let loan = self.copy_or_lend(descriptor, bytes, Waits::Anyway)?;
            return self.end_loans(loan.as_slice(), None);
        }
        let Some(loan) = self.copy_or_lend(descriptor, bytes, Waits::OnlyIfDirect)? else {
            return Ok(());
        };
        let loans = [loan];
        // The work is posted whatever ends the wait, and a lasting trouble ends the next one too.
        let _ = self.end_loans(&loans, Some(patience(&loans)));
        let took = self.core.backend().now() - self.lent_at;
        self.core.eager.waited(bytes.len(), took, loans[0].copying.post);
        Ok(())
    }

    fn copy_or_lend<'a>(
        &mut self,
        descriptor: Descriptor,
        bytes: &'a [u8],
        waits: Waits,
    ) -> Result<Option<Loan<'a>>> {
        if self.core.vacancy().is_none() {
            self.wait_for_vacancy(None)?;
        }
        // Held-back work is always copied.
        let copied = || Work { descriptor, local: Local::Borrowed(bytes), more: true };
        match self.core.eager.plan(&self.domain.core, bytes, waits) {
            Plan::Copy => {
                self.post(copied())?;
                self.ring();
            }
            Plan::TimeCopy => {
                let start = self.core.backend().now();
                self.post(copied())?;
                let copy = self.core.backend().now() - start;
                self.ring();
                let post = self.core.backend().now() - start;
                self.core.eager.timed(bytes, Timing { copy, post });
            }
            Plan::Direct(pin, copying) => {
                if waits == Waits::OnlyIfDirect {
                    self.lent_at = self.core.backend().now();
                }
                // A put has been read once its descriptor is consumed, a message only at its end.
                let is_message = descriptor.opcode == Opcode::Send as u8;
                pin.messages.fetch_add(is_message.into(), Relaxed);
                let direct = Descriptor { local: [pin.region.key.0, 0], ..descriptor };
                let hold = if is_message { Held::LentMessage } else { Held::Lent };
                self.push(direct, Some(hold(Arc::clone(&pin))), false);
                return Ok(Some(Loan { bytes, pin, copying }));
            }
        }
        Ok(None)
    }

    /// The NIC does not read the loans' bytes afterwards, whatever the result.
    pub(crate) fn end_loans(&mut self, loans: &[Loan], timeout: Option<Duration>) -> Result<()> {
        if loans.is_empty() {
            return Ok(());
        }
        let read = self.wait_until(timeout, Senders::None, |queue| {
            queue.set_completions_aside();
            let are_sent = loans.iter().all(|loan| loan.pin.messages.load(Relaxed) == 0);
            Ok((are_sent && queue.core.is_consumed()).then_some(()))
        });
        if read.is_err() {
            for Loan { bytes, pin, .. } in loans {
                self.core.eager.recall(pin, bytes);
            }
        }
        read
    }

    /// Completes a put or send of more bytes than are ever copied.
    pub(super) fn complete_long(&mut self, descriptor: Descriptor, bytes: &[u8]) -> Result<()> {
        let Plan::Direct(pin, _) = self.core.eager.plan(&self.domain.core, bytes, Waits::Anyway)
        else {
            // SAFETY: the borrow lasts through the call, and the work only reads.
            return unsafe { self.with_borrowed(descriptor, bytes.into(), false, Self::complete) };
        };
        self.complete(Work::unheld(descriptor, bytes.len(), [pin.region.key.0, 0])).inspect_err(
            |_| {
                // A failure has stopped the device, which then reads nothing either.
                let _ = pin.region.revoke();
                self.core.eager.forget(&pin);
            },
        )
    }
}

/// Shorter ones take less to copy than to look up, and a longer message waits for its receive.
#[inline(always)]
pub(super) fn is_worth_counting(bytes: &[u8]) -> bool {
    (SLOT_BYTES + 1..=ferrule_abi::message::EAGER_BYTES as usize).contains(&bytes.len())
}

fn patience(loans: &[Loan]) -> Duration {
    PATIENCE.0 + PATIENCE.1 * loans.iter().map(|loan| loan.copying.post).sum::<Duration>()
}
