//! The end of an endpoint: it waits while its work advances, and leaves its last sends to the device.

use std::time::Duration;

use ferrule_abi::message::{Activity, Pressure};
use ferrule_abi::{Completion, Descriptor, Flags, Opcode, Status};
use ferrule_device::process::say;

use super::waiting::HELD_BACK_PATIENCE;
use super::{Endpoint, Senders};
use crate::token;
use crate::{Device, Error, Result};

/// How long work may stand still before a queue that is dropped says so. If its target may be
/// waiting for this very thread, it is then abandoned.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);
/// The same for sends, which then go on without it.
pub(crate) const PATIENCE_FOR_SENDS: Duration = Duration::from_secs(1);
const LOOKS_EVERY: Duration = Duration::from_millis(250);

/// The id of the flush that an endpoint ends with, which is awaited.
const LAST_FLUSH: u64 = 0;

/// Whether some unfinished sends are short ones, which their program may take to be over: the
/// provider's injects get no completion.
pub(crate) fn has_short_sends(activity: &Activity) -> bool {
    activity.moves & Activity::SHORT_SENDS != 0
}

/// Repeats a `wait` that times out, until `moves` has stayed the same for `patience`.
fn while_advancing<T>(
    subject: &mut T,
    patience: Duration,
    moves: impl Fn(&T) -> u32,
    wait: impl Fn(&mut T, Duration) -> Result<()>,
) -> Result<()> {
    let (mut seen, mut still) = (None, Duration::ZERO);
    loop {
        match wait(subject, LOOKS_EVERY) {
            Err(Error::TimedOut) if still < patience => {}
            outcome => return outcome,
        }
        let now = Some(moves(subject));
        still = if now == seen { still + LOOKS_EVERY } else { Duration::ZERO };
        seen = now;
    }
}

/// The same for work on `device` that nobody else will wait for. A target in another process may
/// only be stopped, and the NIC reports its death, so it is waited for as long as it lives.
pub fn outwait<T>(
    (device, subject): (&Device, &mut T),
    moves: impl Fn(&T) -> u32,
    wait: impl Fn(&mut T, Duration) -> Result<()>,
) -> Result<()> {
    match while_advancing(subject, PATIENCE, &moves, &wait) {
        Err(Error::TimedOut) if device.is_patient() => {
            announce_standstill();
            while_advancing(subject, Duration::MAX, moves, wait)
        }
        outcome => outcome,
    }
}

pub(crate) fn announce_standstill() {
    say(format_args!(
        "this rank is done, and stays until its last operations are: they have stood still for \
         {PATIENCE:?}, so their target is stopped or makes no progress"
    ));
}

/// Says what a queue has lost that nobody can be told of any more.
pub fn report_loss(outcome: Result<()>) {
    match outcome {
        Ok(()) => {}
        Err(Error::TimedOut) => say(format_args!(
            "a queue has ended, and abandoned work that stood still; its target makes no progress, \
             so flush the queue first to wait for longer"
        )),
        Err(error) => say(format_args!(
            "a dropped queue has lost work, which `close` or `flush` would have returned: {error}"
        )),
    }
}

/// An endpoint on its way out.
struct Closing<'a, T> {
    endpoint: &'a mut Endpoint<T>,
    /// The first failure that nobody has heard of.
    failure: Option<Error>,
    /// Whether its last flush has been posted, and has not come back.
    is_flushing: bool,
    /// Whether its unfinished sends go on without it.
    keeps_sends: bool,
}

/// The error, if this is the failure of a put, get, atomic or send that no call waits for.
fn unheard_failure(completion: &Completion) -> Option<Error> {
    let status = Status::decode(completion.seal.status).filter(|&it| it != Status::Success)?;
    let opcode = Opcode::decode(completion.seal.opcode)?;
    let is_work = opcode == Opcode::Send || !opcode.is_for_messages();
    (is_work && completion.token & token::AWAITED == 0)
        .then(|| Error::operation(completion.peer, status))
}

impl<T> Closing<'_, T> {
    fn moves(&self) -> u32 {
        self.endpoint.moves()
    }

    fn reap(&mut self) {
        while let Some(completion) = self.endpoint.pop() {
            self.is_flushing &= (completion.id, completion.token) != (LAST_FLUSH, token::AWAITED);
            self.failure = self.failure.take().or_else(|| unheard_failure(&completion));
        }
    }

    fn wait(&mut self, timeout: Duration, is_over: impl Fn(&mut Self) -> bool) -> Result<()> {
        Endpoint::wait_until(
            self,
            |it| it.endpoint,
            (Some(timeout), Senders::None),
            |it| {
                it.reap();
                Ok(is_over(it).then_some(()))
            },
        )
    }

    fn flush(&mut self, timeout: Duration) -> Result<()> {
        if self.endpoint.is_unflushed {
            self.wait(timeout, |it| it.endpoint.vacancy().is_some())?;
            let flush = Descriptor {
                opcode: Opcode::FlushAll as u8,
                flags: Flags::SIGNAL,
                id: LAST_FLUSH,
                token: token::AWAITED,
                ..Descriptor::default()
            };
            self.endpoint.rings.push(flush);
            let event = self.endpoint.tracer.as_ref().and_then(|it| it.event(&flush, true));
            event.into_iter().for_each(crate::record::add);
            (self.endpoint.is_unflushed, self.is_flushing) = (false, true);
        }
        self.wait(timeout, |it| !it.is_flushing)
    }

    fn await_sends(&mut self, timeout: Duration) -> Result<()> {
        // The NIC counts a descriptor as consumed only after it has updated the pressure.
        self.wait(timeout, |it| {
            it.endpoint.is_consumed() && !it.endpoint.pressure().contains(Pressure::SENDING)
        })
    }

    fn await_short_sends(&mut self, timeout: Duration) -> Result<()> {
        let (device, context) = (self.endpoint.domain.device.clone(), self.endpoint.context());
        let has_none = || !device.admin().activity(context).is_ok_and(|it| has_short_sends(&it));
        match self.await_sends(timeout) {
            Err(Error::TimedOut) if has_none() => Ok(()),
            outcome => outcome,
        }
    }

    fn finish(&mut self, is_dropped: bool) -> Result<()> {
        if let Some(port) = &mut self.endpoint.port {
            port.patience = Some(Duration::MAX);
        }
        let device = self.endpoint.domain.device.clone();
        match is_dropped {
            true => outwait((&device, self), Self::moves, Self::flush)?,
            false => while_advancing(self, Duration::MAX, Self::moves, Self::flush)?,
        }
        // A muted endpoint's long sends end with it, as libfabric says. Its short ones never do.
        if !self.keeps_sends {
            match while_advancing(self, HELD_BACK_PATIENCE, Self::moves, Self::await_short_sends) {
                Err(Error::TimedOut) => self.keeps_sends = true,
                outcome => outcome?,
            }
        }
        match while_advancing(self, PATIENCE_FOR_SENDS, Self::moves, Self::await_sends) {
            Err(Error::TimedOut) => Ok(()),
            outcome => outcome,
        }
    }
}

impl<T> Endpoint<T> {
    /// Changes whenever its work advances.
    pub(super) fn moves(&self) -> u32 {
        self.domain.device.moves(self.context())
    }

    /// Finishes its work and destroys its context. Unless it is muted, it returns the first failure
    /// among the completions that its front has `taken` but not passed on, and the later ones.
    pub fn close(
        &mut self,
        is_dropped: bool,
        taken: impl Iterator<Item = Completion>,
    ) -> Result<()> {
        if std::mem::replace(&mut self.has_ended, true) || self.domain.device.is_inherited() {
            return Ok(());
        }
        let failure = taken.filter_map(|completion| unheard_failure(&completion)).next();
        let keeps_sends = !self.is_muted;
        let mut closing = Closing { endpoint: self, failure, is_flushing: false, keeps_sends };
        let finished = match is_dropped && std::thread::panicking() {
            false => closing.finish(is_dropped),
            true if closing.endpoint.is_consumed() => Ok(()),
            true => Err(Error::Invalid("its thread has panicked".into())),
        };
        let this = &*closing.endpoint;
        let mut admin = this.domain.device.admin();
        // A failure has stopped the device, so the endpoint's memory may go all the same.
        let adopted =
            admin.destroy_context(this.context(), this.port.is_some() && closing.keeps_sends);
        this.release_port(&mut admin);
        drop(admin);
        closing.reap();
        closing.failure.filter(|_| !self.is_muted).map_or(finished, Err).and(adopted)
    }
}

impl<T> Drop for Endpoint<T> {
    fn drop(&mut self) {
        report_loss(self.close(true, std::iter::empty()));
    }
}
