//! From work to descriptors.

use std::time::Duration;

use ferrule_abi::{Descriptor, Flags, MAX_SEGMENTS, Segment};
use zerocopy::IntoBytes;

use super::staging::SLOT_BYTES;
use super::work::Local;
use super::{Held, Queue, Refused, Work, token};
use crate::memory::{Piece, Pieces};
use crate::{Error, Result};

/// Held-back work starts when there is this much of it.
const BATCH: u32 = 128;

#[derive(Clone, Copy)]
enum WhenFull {
    Wait,
    Refuse,
}

#[allow(clippy::result_large_err, reason = "a refusal hands the work back, and posting is inlined")]
impl Queue {
    /// Posts `work`, and waits for room if the work queue is full. Completions that come meanwhile
    /// are kept for [`poll`](Self::poll) and [`wait`](Self::wait).
    #[inline(always)]
    pub fn post<'a>(&mut self, work: Work<'a>) -> Result<(), Refused<'a>> {
        self.submit(work, WhenFull::Wait)
    }

    /// Posts `work`, or hands it back with [`Error::QueueFull`].
    #[inline(always)]
    pub fn try_post<'a>(&mut self, work: Work<'a>) -> Result<(), Refused<'a>> {
        self.submit(work, WhenFull::Refuse)
    }

    #[inline(always)]
    fn vacancy(&mut self, when_full: WhenFull) -> Result<usize> {
        self.rings.vacancy().map_or_else(|| self.make_room(when_full), Ok)
    }

    #[inline(never)]
    fn make_room(&mut self, when_full: WhenFull) -> Result<usize> {
        match when_full {
            WhenFull::Wait => self.wait_for_vacancy(None),
            WhenFull::Refuse => {
                self.ring();
                self.rings.vacancy().ok_or(Error::QueueFull)
            }
        }
    }

    pub(super) fn wait_for_vacancy(&mut self, timeout: Option<Duration>) -> Result<usize> {
        self.wait_until(timeout, |queue| {
            queue.set_completions_aside();
            Ok(queue.rings.vacancy())
        })
    }

    #[inline(always)]
    fn submit<'a>(&mut self, work: Work<'a>, when_full: WhenFull) -> Result<(), Refused<'a>> {
        // Taken apart, and never passed on whole, so that inline work stays in registers.
        let Work { descriptor, local, more } = work;
        if let Local::Inline = local {
            if let Err(error) = self.vacancy(when_full) {
                return Err(Refused {
                    work: Work { descriptor, local: Local::Inline, more },
                    error,
                });
            }
            self.rings.push(descriptor);
        } else {
            self.post_with_memory(Work { descriptor, local, more }, when_full)?;
        }
        let is_expected = descriptor.flags.contains(Flags::SIGNAL) && descriptor.token == 0;
        self.expected += u64::from(is_expected);
        self.unflushed = true;
        if !more || self.rings.unrung() >= BATCH {
            self.ring();
        }
        Ok(())
    }

    #[inline(never)]
    fn post_with_memory<'a>(
        &mut self,
        work: Work<'a>,
        when_full: WhenFull,
    ) -> Result<(), Refused<'a>> {
        let mut descriptor = work.descriptor;
        let staged = match self
            .vacancy(when_full)
            .and_then(|slot| self.describe(slot, &work.local, &mut descriptor))
        {
            Ok(staged) => staged,
            Err(error) => return Err(Refused { work, error }),
        };
        let held = match work.local {
            Local::Registered(pieces) => Some(Held::Pieces(pieces)),
            _ => staged,
        };
        if let Some(held) = held {
            // Only a completion says when the memory is free.
            let silent = if descriptor.flags.contains(Flags::SIGNAL) { 0 } else { token::SILENT };
            descriptor.token |= silent | (self.held.insert(held) as u32 + 1);
            descriptor.flags |= Flags::SIGNAL;
        }
        self.rings.push(descriptor);
        if descriptor.token & token::SILENT != 0 {
            // Nobody else may be taking those completions.
            self.set_completions_aside();
        }
        Ok(())
    }

    /// Points `descriptor` at the local data, and returns the copy that was made of it, if any.
    fn describe(
        &mut self,
        slot: usize,
        local: &Local<'_>,
        descriptor: &mut Descriptor,
    ) -> Result<Option<Held>> {
        let (bytes, hold): (&[u8], fn(_) -> _) = match local {
            Local::Inline => return Ok(None),
            Local::Registered(pieces) => {
                return self.describe_pieces(slot, pieces, descriptor).map(|()| None);
            }
            Local::Borrowed(bytes) if bytes.len() <= SLOT_BYTES => {
                return self.staging.fill_slot(slot, bytes, descriptor).map(|()| None);
            }
            Local::Borrowed(bytes) => (bytes, Held::Staged),
            Local::Wide(arguments) => (arguments, Held::Arguments),
        };
        let buffer = self.staging.fill_buffer(&self.domain, bytes)?;
        descriptor.local = [buffer.0.key.0, 0];
        Ok(Some(hold(buffer)))
    }

    fn describe_pieces(
        &self,
        slot: usize,
        pieces: &Pieces,
        descriptor: &mut Descriptor,
    ) -> Result<()> {
        let pieces = pieces.as_slice();
        if !pieces.iter().all(|piece| piece.holder.region().device.is(self.domain.device())) {
            return Err(Error::Invalid(
                "the memory belongs to another device; make it from the queue's domain".into(),
            ));
        }
        if let [Piece { segment, .. }] = pieces {
            descriptor.local = [segment.key.0, segment.offset];
            return Ok(());
        }
        Error::check_limit("pieces in one operation", pieces.len(), MAX_SEGMENTS)?;
        let mut list = [Segment::default(); MAX_SEGMENTS];
        list.iter_mut().zip(pieces).for_each(|(entry, piece)| *entry = piece.segment);
        descriptor.segments = pieces.len() as u8;
        self.staging.fill_slot(slot, list[..pieces.len()].as_bytes(), descriptor)
    }
}
