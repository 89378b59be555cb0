//! Collectives for any number of ranks, each in about log2(ranks) rounds.

use std::time::Duration;

use zerocopy::IntoBytes;

use super::Job;
use super::channels::CHUNK_BYTES;
use crate::{Element, Error, Rank, RemoteWindow, Result, Window};

impl Job {
    /// Returns once every rank has called it. It does not flush the program's queues.
    pub fn barrier(&mut self) -> Result<()> {
        self.channels.rounds().try_for_each(|round| self.channels.meet(round))?;
        self.channels.finish()
    }

    /// Gives every rank the key to every rank's `window`, by rank. It is a barrier too, so what a
    /// rank stores in its window beforehand is there for every peer.
    ///
    /// ```
    /// # let ranks = ferrule::soft::run(3, |mut job| {
    /// // On each of three ranks:
    /// let window = job.domain().window(4)?;
    /// window.store(0, 10 * job.rank())?;
    /// let windows = job.exchange(&window)?;
    /// assert_eq!(job.domain().queue()?.get_value::<u32>(windows[2].at(0))?, 20);
    /// # job.barrier()
    /// # })?;
    /// # ranks.into_iter().collect::<ferrule::Result<()>>()?;
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    pub fn exchange(&mut self, window: &Window) -> Result<Vec<RemoteWindow>> {
        let own = window.remote();
        let all = self.all_gather(&[own.key(), own.length()])?;
        let window = |(rank, parts): (Rank, &[u64])| RemoteWindow::exact(rank, parts[0], parts[1]);
        Ok((0..).zip(all.chunks(2)).map(window).collect())
    }

    /// Every rank's `values`, one rank after another. All give as many.
    ///
    /// ```
    /// # let ranks = ferrule::soft::run(3, |mut job| {
    /// // On each of three ranks:
    /// assert_eq!(job.all_gather(&[job.rank(), 7])?, [0, 7, 1, 7, 2, 7]);
    /// # job.barrier()
    /// # })?;
    /// # ranks.into_iter().collect::<ferrule::Result<()>>()?;
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    pub fn all_gather<T: Element>(&mut self, values: &[T]) -> Result<Vec<T>> {
        let (rank, ranks, each) =
            (self.rank() as usize, self.ranks() as usize, size_of_val(values));
        // Bruck's algorithm. Block `i` is that of the rank `i + 1` after us, so ours is the last.
        let mut all = vec![T::default(); values.len() * ranks];
        all[values.len() * (ranks - 1)..].copy_from_slice(values);
        for round in self.channels.rounds() {
            let known = 1 << round;
            let bytes = each * (ranks - known).min(known);
            let (missing, have) = all.as_mut_bytes().split_at_mut(each * (ranks - known));
            let (sent, received) = (have.len() - bytes, missing.len() - bytes);
            for chunk in chunks(bytes) {
                self.channels.send(round, &have[sent..][chunk.clone()], each)?;
                self.channels.receive(round, &mut missing[received..][chunk], each)?;
            }
        }
        all.rotate_right(values.len() * (rank + 1));
        self.channels.finish().map(|()| all)
    }

    /// Every rank's `values`, by rank, where each gives as many as it likes. That takes a broadcast
    /// from each rank that has any.
    ///
    /// ```
    /// # let ranks = ferrule::soft::run(3, |mut job| {
    /// // On each of three ranks:
    /// let own = vec![job.rank(); job.rank() as usize];
    /// assert_eq!(job.all_gather_uneven(&own)?, [vec![], vec![1], vec![2, 2]]);
    /// # job.barrier()
    /// # })?;
    /// # ranks.into_iter().collect::<ferrule::Result<()>>()?;
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    pub fn all_gather_uneven<T: Element>(&mut self, values: &[T]) -> Result<Vec<Vec<T>>> {
        let counts = self.all_gather(&[values.len() as u64, size_of::<T>() as u64])?;
        if counts.chunks(2).any(|count| count[1] != size_of::<T>() as u64) {
            return Err(Error::Invalid(
                "the ranks gather elements of different sizes; give one type on every rank".into(),
            ));
        }
        let gather = |(root, count): (Rank, &[u64])| {
            let is_own = root == self.rank();
            let mut part =
                if is_own { values.to_vec() } else { vec![T::default(); count[0] as usize] };
            if !part.is_empty() {
                self.broadcast(root, &mut part)?;
            }
            Ok(part)
        };
        (0..).zip(counts.chunks(2)).map(gather).collect()
    }

    /// Copies the `values` of rank `root` over everyone else's. All give as many.
    ///
    /// ```
    /// # let ranks = ferrule::soft::run(3, |mut job| {
    /// // On each of three ranks:
    /// let mut values = [job.rank(); 2];
    /// job.broadcast(1, &mut values)?;
    /// assert_eq!(values, [1, 1]);
    /// # job.barrier()
    /// # })?;
    /// # ranks.into_iter().collect::<ferrule::Result<()>>()?;
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    pub fn broadcast<T: Element>(&mut self, root: Rank, values: &mut [T]) -> Result<()> {
        let ranks = self.ranks();
        if root >= ranks {
            return Err(Error::Invalid(format!(
                "a job of {ranks} ranks has no rank {root} to broadcast from"
            )));
        }
        // A binomial tree: we hear in the round of our place's highest bit, and pass on after it.
        let place = (self.rank() + ranks - root) % ranks;
        let (heard_in, bytes) = (place.checked_ilog2(), values.as_mut_bytes());
        let total = bytes.len();
        let (mut rest, mut loans) = (bytes, Vec::new());
        let passed_on = chunks(total).try_for_each(|range| {
            let chunk;
            (chunk, rest) = std::mem::take(&mut rest).split_at_mut(range.len());
            if let Some(round) = heard_in {
                self.channels.receive(round, chunk, total)?;
            }
            let chunk = &*chunk;
            for round in self.channels.rounds() {
                if Some(round) > heard_in && place + (1 << round) < ranks {
                    // SAFETY: the loans are ended below, on every way out.
                    loans.extend(unsafe { self.channels.lend(round, chunk, total) }?);
                }
            }
            Ok(())
        });
        // After a failure, nothing says that the NIC will ever finish.
        let timeout = passed_on.is_err().then_some(Duration::ZERO);
        let read = self.channels.queue.end_loans(&loans, timeout);
        passed_on.and(read)?;
        self.channels.finish()
    }

    /// Replaces each of `values` with the `combine` of that value on all ranks, in rank order.
    /// `combine` must be associative. Every rank gets the very same result.
    ///
    /// ```
    /// # let ranks = ferrule::soft::run(3, |mut job| {
    /// // On each of three ranks:
    /// let mut values = [f64::from(job.rank()), 0.5];
    /// job.all_reduce(&mut values, |left, right| left + right)?;
    /// assert_eq!(values, [3.0, 1.5]);
    /// # job.barrier()
    /// # })?;
    /// # ranks.into_iter().collect::<ferrule::Result<()>>()?;
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    pub fn all_reduce<T: Element>(
        &mut self,
        values: &mut [T],
        combine: impl Fn(T, T) -> T,
    ) -> Result<()> {
        // A binomial tree towards the last rank, since channels lead to higher ranks.
        let (ranks, total) = (self.ranks(), size_of_val(values));
        let place = ranks - 1 - self.rank();
        let mut theirs = vec![T::default(); values.len().min(CHUNK_BYTES / size_of::<T>())];
        for chunk in chunks(total) {
            let ours = &mut values[chunk.start / size_of::<T>()..chunk.end / size_of::<T>()];
            let theirs = &mut theirs[..ours.len()];
            for round in self.channels.rounds() {
                if place & (1 << round) != 0 {
                    self.channels.send(round, ours.as_bytes(), total)?;
                    break;
                }
                if place + (1 << round) < ranks {
                    self.channels.receive(round, theirs.as_mut_bytes(), total)?;
                    ours.iter_mut()
                        .zip(&*theirs)
                        .for_each(|(ours, &lower)| *ours = combine(lower, *ours));
                }
            }
        }
        self.broadcast(ranks - 1, values)
    }

    /// [`all_reduce`](Self::all_reduce) for one value, whose result it returns.
    ///
    /// ```
    /// # let ranks = ferrule::soft::run(3, |mut job| {
    /// // On each of three ranks:
    /// assert_eq!(job.all_reduce_value(job.rank(), u32::max)?, 2);
    /// # job.barrier()
    /// # })?;
    /// # ranks.into_iter().collect::<ferrule::Result<()>>()?;
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    pub fn all_reduce_value<T: Element>(
        &mut self,
        value: T,
        combine: impl Fn(T, T) -> T,
    ) -> Result<T> {
        let mut values = [value];
        self.all_reduce(&mut values, combine).map(|()| values[0])
    }
}

/// Cuts `bytes` into slot-sized ranges. No bytes are one empty range, so sizes are always compared.
fn chunks(bytes: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    (0..bytes.max(1)).step_by(CHUNK_BYTES).map(move |start| start..bytes.min(start + CHUNK_BYTES))
}
