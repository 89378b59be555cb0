//! Completion counters: many operations' outcomes in two numbers.

use std::time::Duration;

use ferrule_abi::Tally;

use super::Queue;
use crate::{Error, Result, limits};

/// One of a queue's completion counters. See [`Work::count`](crate::Work::count).
///
/// ```
/// # let job = ferrule::Job::join()?;
/// # let (mut queue, window) = (job.domain().queue()?, job.domain().window(80)?);
/// # let peer = window.remote();
/// let counter = queue.counter()?;
/// for index in 0..10 {
///     queue.post(ferrule::Work::put_value(peer.element::<u64>(index), 1_u64).count(counter))?;
/// }
/// assert_eq!(queue.wait_count(counter, 10, None)?.succeeded, 10);
/// # Ok::<(), ferrule::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CompletionCounter {
    pub(crate) index: u8,
}

/// What a completion counter has counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Count {
    /// Operations that are complete at their targets.
    pub succeeded: u64,
    /// Operations that failed. Each also has a completion.
    pub failed: u64,
}

impl Count {
    fn of(Tally { succeeded, failed }: Tally) -> Self {
        Self { succeeded, failed }
    }
}

impl Queue {
    /// A new completion counter, at zero, for this queue's work.
    pub fn counter(&mut self) -> Result<CompletionCounter> {
        let index = self.counters;
        Error::check_limit(
            "completion counters",
            usize::from(index) + 1,
            limits::COMPLETION_COUNTERS,
        )?;
        self.counters += 1;
        Ok(CompletionCounter { index })
    }

    /// What `counter` has counted so far. Once a card has failed, so has all that had not succeeded.
    pub fn count(&mut self, counter: CompletionCounter) -> Count {
        self.ring();
        let count = Count::of(self.core.final_tally(counter.index));
        self.core.note_count(counter.index, count.succeeded + count.failed);
        count
    }

    /// Waits until `counter` has counted `total` operations, failed ones included.
    pub fn wait_count(
        &mut self,
        counter: CompletionCounter,
        total: u64,
        timeout: Option<Duration>,
    ) -> Result<Count> {
        self.wait_until(timeout, self.senders(), |queue| {
            queue.set_completions_aside();
            Ok(Some(Count::of(queue.core.tally(counter.index)))
                .filter(|count| count.succeeded + count.failed >= total)
                .inspect(|_| queue.core.note_count(counter.index, total)))
        })
    }
}
