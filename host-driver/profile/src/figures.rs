//! What an analysis counts. These types are also the JSON.

use ferrule_trace::Source;
use serde::{Serialize, Serializer};

use crate::{Object, Place};

pub(crate) fn source_name<S: Serializer>(source: &Source, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(if *source == Source::Threads { "threads" } else { "nic" })
}

/// A source line, or all that ran under one name.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Region {
    /// The name that the program gave it, or its place in words.
    pub name: String,
    /// Whether the program named it.
    pub named: bool,
    /// Its line, or the most costly of its lines.
    #[serde(flatten)]
    pub place: Place,
    /// Its part of the run's estimated cost, from 0 to 1.
    pub share: f64,
    /// Its figures.
    #[serde(flatten)]
    pub metrics: Metrics,
    /// Each of its lines, the most costly first.
    #[serde(skip)]
    pub(crate) lines: Vec<(Place, Faults)>,
}

/// The figures of a region or a run.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Metrics {
    /// Accesses, or operations.
    pub events: u64,
    /// Bytes that a thread read for the first time since another wrote them, or that a rank sent or
    /// accessed remotely for the first time.
    pub communication_bytes: u64,
    /// Bytes of the later reads or accesses.
    pub reuse_bytes: u64,
    /// Reuse over communication, if there is any communication.
    pub reuse_ratio: Option<f64>,
    /// The communication that the mean actor takes part in, over that of the busiest.
    pub evenness: Option<f64>,
    /// The cells of the communication matrix that are not zero, in order.
    pub pairs: Vec<Pair>,
    /// The threads that fight for lines, in order.
    pub conflicts: Vec<Conflict>,
    /// The communication reuse distances.
    pub distances: Histogram,
    /// The smallest power of two of bytes that holds all but 1% of those distances.
    pub working_set_bytes: Option<u64>,
    /// What suggestions rest on.
    #[serde(flatten)]
    pub faults: Faults,
}

/// One cell of a communication matrix.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Pair {
    /// The thread or rank that the data came from.
    pub from: u32,
    /// The one that it went to.
    pub to: u32,
    /// As in [`Metrics`].
    pub communication_bytes: u64,
    /// As in [`Metrics`].
    pub reuse_bytes: u64,
    /// As in [`Metrics`].
    pub reuse_ratio: Option<f64>,
}

/// Two threads that fight for lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Conflict {
    /// The lower and the higher.
    pub threads: [u32; 2],
    /// Their false sharing, contention and lock contention.
    pub count: u64,
}

/// Reuse distances, in lines.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Histogram {
    /// Uses of a line that have no use before them.
    pub first_uses: u64,
    /// Bucket 0 counts distance 0, and bucket k those from 2^(k-1) to 2^k - 1.
    pub buckets: Vec<u64>,
}

impl Histogram {
    #[inline]
    pub(crate) fn add(&mut self, distance: Option<u64>) {
        let Some(distance) = distance else { return self.first_uses += 1 };
        self.add_to((u64::BITS - distance.leading_zeros()) as usize, 1);
    }

    #[inline]
    fn add_to(&mut self, bucket: usize, count: u64) {
        if bucket >= self.buckets.len() {
            self.buckets.resize(bucket + 1, 0);
        }
        self.buckets[bucket] += count;
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.first_uses += other.first_uses;
        other.buckets.iter().enumerate().for_each(|(bucket, &count)| self.add_to(bucket, count));
    }

    pub(crate) fn working_set_lines(&self) -> Option<u64> {
        let all: u64 = self.buckets.iter().sum();
        let mut beyond = all;
        let is_enough = |&count: &u64| {
            beyond -= count;
            beyond <= all / 100
        };
        self.buckets.iter().position(is_enough).map(|bucket| 1 << bucket)
    }
}

/// Counts of what costs time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Faults {
    /// A thread's uses of a line that is new to it, or that another has written since its last use.
    pub transfers: u64,
    /// A thread's accesses to a line that keeps leaving its cache, or a NIC's atomics at a distance
    /// beyond its cache.
    pub far_uses: u64,
    /// Those of a thread's far uses that follow one of the next line, as a prefetcher would guess.
    pub streamed_uses: u64,
    /// Those that come back to a line for its next element, as a walk down columns does.
    pub crosswise_uses: u64,
    /// Pairs of accesses to different bytes of a line, with a write, that may run at the same time.
    pub false_sharing: u64,
    /// Such pairs of writes to the same bytes.
    pub contention: u64,
    /// Such pairs of takings of one lock.
    pub lock_contention: u64,
    /// The accesses under the later taking of each such pair.
    pub serial_accesses: u64,
    /// The accesses that threads could have made while they waited for the busiest.
    pub idle_accesses: u64,
    /// Operations that raise a flag after a put.
    pub flag_writes: u64,
    /// Atomics on a transient window that the NIC's cache would hit if it could keep lines.
    pub cacheable_atomics: u64,
}

impl Faults {
    pub(crate) fn conflicts(&self) -> u64 {
        self.false_sharing + self.contention + self.lock_contention
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.transfers += other.transfers;
        self.far_uses += other.far_uses;
        self.streamed_uses += other.streamed_uses;
        self.crosswise_uses += other.crosswise_uses;
        self.lock_contention += other.lock_contention;
        self.serial_accesses += other.serial_accesses;
        self.false_sharing += other.false_sharing;
        self.contention += other.contention;
        self.idle_accesses += other.idle_accesses;
        self.flag_writes += other.flag_writes;
        self.cacheable_atomics += other.cacheable_atomics;
    }
}

/// One side of a fight for a line.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Party {
    /// Who.
    pub thread: u32,
    /// Whether it writes.
    pub writes: bool,
    /// Its object, which may be a neighbour of the other side's.
    pub object: Option<Object>,
    /// Its first byte in that object, or in the line if the object is unknown.
    pub offset: u64,
    /// How many bytes.
    pub bytes: u64,
    /// Where in the program.
    #[serde(flatten)]
    pub place: Place,
}
