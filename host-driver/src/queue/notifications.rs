//! Waiting for notifications. Each id is a counter: a wait takes what it asked for, and the surplus
//! stays for the next.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use ferrule_core::Senders;

use super::Queue;
use crate::memory::Listener;
use crate::{Rank, Result, Window, WindowOptions};

impl<'a> WindowOptions<'a> {
    /// Gives it notification ids `0..count`, which `queue` waits for.
    pub fn notifications(self, count: usize, queue: &'a Queue) -> Self {
        let (context, serial) = (queue.context(), queue.serial());
        self.notifying(count, Listener { device: queue.domain().device(), context, serial })
    }
}

impl Queue {
    /// Takes `count` of the window's notifications with this `id`, if that many have come.
    pub fn test_notified(&mut self, window: &Window, id: u16, count: u64) -> Result<bool> {
        window.check_notifies(self.serial, &[id])?;
        self.ring();
        Ok(window.take_notifications(id, count)? || self.core.check().map(|()| false)?)
    }

    /// Waits for `count` of the window's notifications with this `id`, and takes them.
    ///
    /// Any rank might be the sender, so each crash ends one wait with [`RankLost`](crate::Error::RankLost),
    /// and so does being the last rank left.
    ///
    /// ```
    /// # let ranks = ferrule::soft::run(3, |mut job| {
    /// // On each of three ranks:
    /// use ferrule::{WindowOptions, Work};
    ///
    /// let mut queue = job.domain().queue()?;
    /// let inbox = job.domain().window_with(4, WindowOptions::new().notifications(1, &queue))?;
    /// let next = job.exchange(&inbox)?[(job.rank() as usize + 1) % 3];
    /// queue.post(Work::put_value(next.at(0), job.rank()).notify(0))?;
    ///
    /// queue.wait_notified(&inbox, 0, 1, None)?;
    /// assert_eq!(inbox.load::<u32>(0)?, (job.rank() + 2) % 3);
    /// queue.flush()?;
    /// # job.barrier()
    /// # })?;
    /// # ranks.into_iter().collect::<ferrule::Result<()>>()?;
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    #[inline]
    pub fn wait_notified(
        &mut self,
        window: &Window,
        id: u16,
        count: u64,
        timeout: Option<Duration>,
    ) -> Result<()> {
        window.check_notifies(self.serial, &[id])?;
        self.wait_for_peers(Senders::Anyone, timeout, || {
            Ok(window.take_notifications(id, count)?.then_some(()))
        })
    }

    /// Waits for one notification with any of `ids`, takes it, and returns its id. Earlier ids in
    /// the list go first.
    pub fn wait_any_notified(
        &mut self,
        window: &Window,
        ids: &[u16],
        timeout: Option<Duration>,
    ) -> Result<u16> {
        window.check_notifies(self.serial, ids)?;
        self.wait_for_peers(Senders::Anyone, timeout, || {
            let taken = |&id: &u16| {
                window.take_notifications(id, 1).map(|got| got.then_some(id)).transpose()
            };
            ids.iter().find_map(taken).transpose()
        })
    }

    /// Waits for one notification that only `sender` sends, in a job that no crash may go unnoticed in.
    pub(crate) fn wait_notified_by(
        &mut self,
        sender: Rank,
        window: &Window,
        id: u16,
    ) -> Result<()> {
        self.core.recall_crashes();
        self.wait_for_peers(Senders::Only(sender), None, || {
            Ok(window.take_notifications(id, 1)?.then_some(()))
        })
    }

    #[inline(always)]
    fn wait_for_peers<T>(
        &mut self,
        senders: Senders,
        timeout: Option<Duration>,
        check: impl Fn() -> Result<Option<T>>,
    ) -> Result<T> {
        self.wait_until(timeout, senders, |queue| {
            queue.set_completions_aside();
            check()
        })
    }

    /// A descriptor for `epoll`, which becomes readable after [`arm`](Self::arm). A model has none.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.core.fd()
    }

    /// Makes [`fd`](Self::fd) readable at the queue's next completion, count or notification.
    ///
    /// Arm, look once more for what you are waiting for, and only then block. Each arming gives one
    /// interrupt, however much happens. A card's failure gives one too, and the next arming fails.
    pub fn arm(&mut self) -> Result<()> {
        self.core.arm()
    }
}
