//! Sends that have outlived their queues. The NIC sends them from copies, which the device keeps.

use std::time::Duration;

use ferrule_abi::message::{Activity, Orphan, Orphanage};
use ferrule_abi::{CommandCode, ContextId, Status};
use ferrule_device::process::say;
use zerocopy::transmute;

use super::Admin;
use crate::dma::Dma;
use crate::wait::Wait;
use crate::{Error, Result};

const WORD: usize = size_of::<Orphan>();

/// How long a closing device waits before it says what for.
pub(crate) const SILENCE: Duration = Duration::from_secs(10);

/// The sends of one queue.
pub(crate) struct Orphans {
    memory: Dma,
    /// Those before this one are over.
    oldest: usize,
    /// The first that has failed, and how many have.
    lost: Option<(Orphan, usize)>,
}

impl Orphans {
    /// The oldest that is not over.
    fn pending(&mut self) -> Option<Orphan> {
        loop {
            let orphan: Orphan = transmute!(self.memory.word(self.oldest * WORD));
            if orphan.state != Orphan::OVER {
                return (orphan.state == Orphan::PENDING).then_some(orphan);
            }
            if orphan.status != Status::Success as u8 {
                self.lost.get_or_insert((orphan, 0)).1 += 1;
            }
            self.oldest += 1;
        }
    }

    fn report(&mut self) {
        let unfinished = self.pending();
        if let Some((Orphan { peer, .. }, count)) = self.lost.or(unfinished.map(|it| (it, 1))) {
            let (all, others) = (count == 1 && unfinished.is_none(), " and others");
            say(format_args!(
                "a dropped queue's send to rank {peer}{} was lost, since one of the two ranks went \
                 before it was received; receive every message, or wait for a send's completion",
                if all { "" } else { others }
            ));
        }
    }
}

impl Admin {
    pub fn activity(&mut self, context: ContextId) -> Result<Activity> {
        self.ask(CommandCode::ReadActivity, context).map(|value| transmute!(value))
    }

    /// The NIC touches none of the context's memory afterwards, whatever the result.
    pub fn destroy_context(&mut self, context: ContextId, keeps_sends: bool) -> Result<()> {
        self.pending_orphan();
        let activity = if keeps_sends { self.activity(context).ok() } else { None };
        let memory =
            activity.filter(|it| it.sends != 0).map(|Activity { sends, send_bytes, .. }| {
                let bytes = (send_bytes as usize).saturating_add((sends as usize + 1) * WORD);
                crate::dma::check_size(bytes)?;
                Dma::zeroed(self.rings.backend(), bytes)
            });
        let mut orphanage = Orphanage { context, ..Orphanage::default() };
        if let Some(Ok(memory)) = &memory {
            (orphanage.memory, orphanage.bytes) = (memory.address(), memory.length() as u64);
        }
        // What a device that has failed has lost, its queue knows.
        let _ = self.run(CommandCode::DestroyContext, orphanage);
        self.contexts.remove(context.into());
        let orphans = memory.transpose()?.map(|memory| Orphans { memory, oldest: 0, lost: None });
        self.orphans.extend(orphans);
        Ok(())
    }

    /// Frees the orphans of each queue whose last is over, and returns one that is not.
    pub fn pending_orphan(&mut self) -> Option<Orphan> {
        self.orphans.extract_if(.., |it| it.pending().is_none()).for_each(|mut it| it.report());
        self.orphans.iter_mut().find_map(Orphans::pending)
    }

    /// For a device whose program is done with it. Each of its `ranks` then counts it as gone, so
    /// that none waits for it while it waits for them.
    pub fn bid_farewell(&mut self, ranks: u32) -> Result<()> {
        if std::mem::replace(&mut self.has_bid_farewell, true) {
            return Ok(());
        }
        (0..ranks).try_for_each(|rank| self.run(CommandCode::Farewell, rank))
    }

    /// Waits until each orphan has been received, or its receiver has left or closed too.
    pub fn await_orphans(&mut self, timeout: Option<Duration>) -> Result<()> {
        let mut wait = Wait::new(timeout, None);
        while self.pending_orphan().is_some() {
            wait.pause(&mut self.rings, None)?;
        }
        Ok(())
    }

    /// Does both, and says so if that takes long.
    pub fn outwait_orphans(&mut self, ranks: u32) {
        if self.pending_orphan().is_none() {
            return;
        }
        let waited = self.bid_farewell(ranks).and_then(|()| self.await_orphans(Some(SILENCE)));
        if let (Err(Error::TimedOut), Some(Orphan { peer, .. })) = (waited, self.pending_orphan()) {
            say(format_args!(
                "this rank is done, and stays until rank {peer} receives its last message or leaves"
            ));
            // What a failure leaves unfinished is reported as the device stops.
            let _ = self.await_orphans(None);
        }
    }

    /// For a device that has stopped.
    pub fn abandon_orphans(&mut self) {
        self.orphans.drain(..).for_each(|mut orphans| orphans.report());
    }
}
