//! The queues of a device that is still open when its process exits.
//!
//! They cannot be dropped, since other threads may be using them. So the device asks its NIC how far
//! their work has come.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ferrule_abi::message::Activity;
use ferrule_abi::{CommandCode, Completion, ContextId};

use crate::Error;
use crate::admin::{Admin, SILENCE};
use crate::dma::Dma;
use crate::endpoint::{
    PATIENCE, PATIENCE_FOR_SENDS, announce_standstill, has_short_sends, report_loss,
};
use crate::process::say;
use crate::wait::Wait;

const LOOKS_EVERY: Duration = Duration::from_millis(1);
const LONGEST_NAP: Duration = Duration::from_millis(100);
/// Work that stands still for this long may be waiting for room in its completion queue.
const UNPOLLED: Duration = Duration::from_millis(10);

impl Admin {
    fn queues(&self) -> Vec<ContextId> {
        self.contexts.iter().skip(1).map(|(context, _)| context as ContextId).collect()
    }

    /// Waits for the started work of every queue, as their drops would.
    pub fn outwait_queues(&mut self, is_patient: bool) {
        let is_busy = |activity: &Activity| activity.moves & Activity::BUSY != 0;
        for context in self.queues() {
            if !self.outwait(context, UNPOLLED, |it| is_busy(it) || it.sends != 0) {
                self.discard_completions(context);
            }
            let mut is_over = self.outwait(context, PATIENCE, is_busy);
            if !is_over && is_patient {
                announce_standstill();
                is_over = self.outwait(context, Duration::MAX, is_busy);
            }
            if !is_over {
                report_loss(Err(Error::TimedOut));
            }
            self.outwait(context, PATIENCE_FOR_SENDS, |it| it.sends != 0);
        }
    }

    /// Whether a queue has an unfinished short send, or an orphan has any.
    pub fn owes_sends(&mut self) -> bool {
        self.queues().into_iter().any(|it| self.activity(it).is_ok_and(|it| has_short_sends(&it)))
            || self.pending_orphan().is_some()
    }

    /// Long ones are left to fail at their receivers: nobody has been told that they are complete, and
    /// their buffers may have gone with `main`.
    pub fn outwait_short_sends(&mut self) {
        for context in self.queues() {
            if !self.outwait(context, SILENCE, has_short_sends) {
                say(
                    "this process is done, and stays until its last messages are received, or their \
                     receivers leave",
                );
                self.outwait(context, Duration::MAX, has_short_sends);
            }
        }
    }

    /// If this fails, the work stands still and the exit says so.
    fn discard_completions(&mut self, context: ContextId) {
        if let Ok(sink) = Dma::zeroed(self.rings.backend(), size_of::<Completion>()) {
            let _ = self.run(CommandCode::DiscardCompletions, [context.into(), sink.address().0]);
            // The NIC uses it until the process ends.
            std::mem::forget(sink);
        }
    }

    /// Returns false if what `is_left` has stood still for `patience`.
    fn outwait(
        &mut self,
        context: ContextId,
        patience: Duration,
        is_left: impl Fn(&Activity) -> bool,
    ) -> bool {
        let backend = self.rings.backend().clone();
        let posted = || backend.doorbell(context).posted.load(Relaxed);
        let (at_exit, mut last_move) = (posted(), None);
        while let Some(Activity { moves, .. }) = self.activity(context).ok().filter(&is_left) {
            // Another thread's stream of work might never end.
            if posted() != at_exit {
                break;
            }
            last_move.take_if(|&mut (seen, _)| seen != moves);
            let now = backend.now();
            let still = now - last_move.get_or_insert((moves, now)).1;
            if still >= patience {
                return false;
            }
            // Each wait begins by polling, so a long standstill must not cost a core.
            let mut wait = Wait::new(Some((still / 8).clamp(LOOKS_EVERY, LONGEST_NAP)), None);
            while wait.pause(&mut self.rings, None).is_ok() {}
        }
        true
    }

    /// Takes over the sends that have no receives yet. Their queues may not be dropped afterwards.
    pub fn adopt_sends(&mut self) {
        for context in self.queues() {
            if self.activity(context).is_ok_and(|it| it.sends != 0)
                && let Err(error) = self.destroy_context(context, true)
            {
                say(format_args!("this process exits, and has lost its last sends: {error}"));
            }
        }
    }
}
