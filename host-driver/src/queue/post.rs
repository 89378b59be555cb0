//! From work to descriptors.

use ferrule_abi::{Descriptor, Flags, MAX_SEGMENTS, Segment};
use zerocopy::IntoBytes;

use super::staging::SLOT_BYTES;
use super::work::Local;
use super::{Held, Queue, Refused, Work, token};
use crate::memory::{Piece, Pieces};
use crate::{Error, Result};

/// Held-back work starts when there is this much of it.
const BATCH: u32 = 128;

#[allow(clippy::result_large_err, reason = "a refusal hands the work back, and posting is inlined")]
impl Queue {
    /// Posts `work`, and waits for room if the work queue is full. Completions that come meanwhile
    /// are kept for [`poll`](Self::poll) and [`wait`](Self::wait).
    #[inline(always)]
    pub fn post<'a>(&mut self, work: Work<'a>) -> Result<(), Refused<'a>> {
        match self.rings.vacancy().map_or_else(|| self.wait_for_vacancy(), Ok) {
            Ok(slot) => self.post_in(slot, work),
            Err(error) => Err(Refused { work, error }),
        }
    }

    /// Posts `work`, or hands it back with [`Error::QueueFull`].
    #[inline(always)]
    pub fn try_post<'a>(&mut self, work: Work<'a>) -> Result<(), Refused<'a>> {
        if self.rings.vacancy().is_none() {
            self.ring();
        }
        match self.rings.vacancy() {
            Some(slot) => self.post_in(slot, work),
            None => Err(Refused { work, error: Error::QueueFull }),
        }
    }

    #[inline(never)]
    fn wait_for_vacancy(&mut self) -> Result<usize> {
        self.wait_until(None, |queue| {
            queue.set_completions_aside();
            Ok(queue.rings.vacancy())
        })
    }

    #[inline(always)]
    fn post_in<'a>(&mut self, slot: usize, work: Work<'a>) -> Result<(), Refused<'a>> {
        let Work { descriptor, local, more } = work;
        if let Local::Inline = local {
            self.rings.push(descriptor);
        } else {
            self.post_with_memory(slot, Work { descriptor, local, more })?;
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
    fn post_with_memory<'a>(&mut self, slot: usize, work: Work<'a>) -> Result<(), Refused<'a>> {
        let mut descriptor = work.descriptor;
        let staged = match self.describe(slot, &work.local, &mut descriptor) {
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
