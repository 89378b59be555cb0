//! From work to descriptors.

use std::time::Duration;

use ferrule_abi::{Descriptor, Flags, MAX_SEGMENTS, Opcode, Segment};
use ferrule_core::{SLOT_BYTES, Senders};
use ferrule_device::HostWork;
use zerocopy::IntoBytes;

use super::lending::is_worth_counting;
use super::work::Local;
use super::{Held, Queue, Refused, Work, token};
use crate::memory::{Holder, Piece};
use crate::{Device, Error, Result};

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
        self.core.vacancy().map_or_else(|| self.make_room(when_full), Ok)
    }

    #[inline(never)]
    fn make_room(&mut self, when_full: WhenFull) -> Result<usize> {
        match when_full {
            WhenFull::Wait => self.wait_for_vacancy(None),
            WhenFull::Refuse => {
                self.ring();
                self.core
                    .vacancy()
                    .ok_or_else(|| self.core.check().err().unwrap_or(Error::QueueFull))
            }
        }
    }

    pub(super) fn wait_for_vacancy(&mut self, timeout: Option<Duration>) -> Result<usize> {
        self.wait_until(timeout, Senders::None, |queue| {
            queue.set_completions_aside();
            Ok(queue.core.vacancy())
        })
    }

    #[inline(always)]
    fn submit<'a>(&mut self, work: Work<'a>, when_full: WhenFull) -> Result<(), Refused<'a>> {
        // Taken apart, and never passed on whole, so that inline work stays in registers.
        let Work { descriptor, local, more } = work;
        match local {
            Local::Inline => {
                if self.core.vacancy().is_none()
                    && let Err(error) = self.make_room(when_full)
                {
                    return Err(Refused {
                        work: Work { descriptor, local: Local::Inline, more },
                        error,
                    });
                }
                self.push(descriptor, None, more);
            }
            Local::Registered(holder) if self.owns(&holder) && self.core.vacancy().is_some() => {
                self.push(descriptor, Some(holder.into()), more);
            }
            Local::Borrowed(bytes)
                if matches!(when_full, WhenFull::Wait) && !more && is_worth_counting(bytes) =>
            {
                return self.post_counted(descriptor, bytes).map_err(|error| Refused {
                    work: Work { descriptor, local: Local::Borrowed(bytes), more },
                    error,
                });
            }
            local => self.post_slowly(Work { descriptor, local, more }, when_full)?,
        }
        Ok(())
    }

    /// For a descriptor that there is room for, and that names no memory but what is `held`, its own
    /// slot, or a region that its caller revokes.
    #[inline(always)]
    pub(super) fn push(&mut self, mut descriptor: Descriptor, held: Option<Held>, more: bool) {
        let is_signalled = descriptor.flags.contains(Flags::SIGNAL);
        if is_signalled && descriptor.token & token::AWAITED == 0 {
            self.expected += 1;
            self.any_source_receives += u64::from(descriptor.token & token::ANY_SOURCE != 0);
        }
        // Only a completion says when the memory is free, and nobody else may be taking those.
        let is_silent = held.is_some() && !is_signalled;
        descriptor.token |= if is_silent { token::SILENT } else { 0 };
        let starts = !more || self.core.unrung() + 1 >= self.batch;
        // SAFETY: the table keeps what is held, and a slot is free only once its entry is.
        unsafe { self.core.post(descriptor, held, starts) };
        if is_silent {
            self.set_completions_aside();
        }
    }

    /// Whether this is one piece of the device's own memory.
    #[inline(always)]
    fn owns(&self, holder: &Holder) -> bool {
        holder.region().is_some_and(|region| region.device.is(&self.domain.core.device))
    }

    #[inline(never)]
    fn post_slowly<'a>(&mut self, work: Work<'a>, when_full: WhenFull) -> Result<(), Refused<'a>> {
        let mut descriptor = work.descriptor;
        let staged = match self
            .vacancy(when_full)
            .and_then(|slot| work.check(self.domain.device()).map(|()| slot))
            .and_then(|slot| self.describe(slot, &work.local, &mut descriptor))
        {
            Ok(staged) => staged,
            Err(error) => return Err(Refused { work, error }),
        };
        let held =
            if let Local::Registered(holder) = work.local { Some(holder.into()) } else { staged };
        self.push(descriptor, held, work.more);
        Ok(())
    }

    /// Points `descriptor` at the local data, and returns the copy that was made of it, if any.
    fn describe(
        &mut self,
        slot: usize,
        local: &Local<'_>,
        descriptor: &mut Descriptor,
    ) -> Result<Option<Held>> {
        // A send may still need its data after its entry of the work queue is free.
        let is_message = Opcode::decode(descriptor.opcode).is_some_and(Opcode::is_for_messages);
        let arguments;
        let (bytes, hold): (&[u8], fn(_) -> _) = match local {
            Local::Inline => return Ok(None),
            Local::Registered(Holder::List(pieces)) => {
                return self.describe_list(slot, pieces, descriptor).map(|()| None);
            }
            Local::Registered(_) => return Ok(None),
            Local::Borrowed(bytes) if bytes.len() <= SLOT_BYTES && !is_message => {
                self.core.backend().charge(HostWork::Copy(bytes.len()));
                return self.core.staging.fill_slot(slot, bytes, descriptor).map(|()| None);
            }
            Local::Borrowed(bytes) => (bytes, Held::Staged),
            Local::Wide(compare) => {
                arguments = [descriptor.local, *compare];
                (arguments.as_bytes(), Held::Arguments)
            }
        };
        let mut buffer = self.core.staging.buffer(bytes.len())?;
        buffer[..bytes.len()].copy_from_slice(bytes);
        self.core.backend().charge(HostWork::Copy(bytes.len()));
        descriptor.local = buffer.local();
        Ok(Some(hold(buffer)))
    }

    fn describe_list(
        &self,
        slot: usize,
        pieces: &[Piece],
        descriptor: &mut Descriptor,
    ) -> Result<()> {
        let mut list = [Segment::default(); MAX_SEGMENTS];
        for (entry, piece) in list.iter_mut().zip(pieces) {
            *entry = piece.segment;
        }
        descriptor.segments = pieces.len() as u8;
        self.core.staging.fill_slot(slot, list[..pieces.len()].as_bytes(), descriptor)
    }
}

impl Work<'_> {
    /// Whether a queue of `device` can take its memory.
    #[inline]
    pub(crate) fn check(&self, device: &Device) -> Result<()> {
        let check_owned = |holder: &Holder| {
            if holder.region().is_some_and(|region| region.device.is(&device.0)) {
                return Ok(());
            }
            Err(Error::Invalid(
                "the memory belongs to another device; make it from the queue's domain".into(),
            ))
        };
        match &self.local {
            Local::Registered(Holder::List(pieces)) => {
                let opcode = Opcode::decode(self.descriptor.opcode);
                if opcode.is_some_and(Opcode::is_for_messages) && !pieces.is_empty() {
                    return Err(Error::Invalid(
                        "a message is one piece of memory; copy its parts together".into(),
                    ));
                }
                Error::check_limit("pieces in one operation", pieces.len(), MAX_SEGMENTS)?;
                pieces.iter().try_for_each(|piece| check_owned(&piece.holder))
            }
            Local::Registered(holder) => check_owned(holder),
            _ => Ok(()),
        }
    }
}
