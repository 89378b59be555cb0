//! The kinds of change, and what each would save. The weights are rough, and serve only to put the
//! cures in order.

use ferrule_trace::Source;
use serde::Serialize;

use crate::Faults;

/// What a thread pays, in accesses that hit its cache.
const BOUNCE: f64 = 20.0;

const MISS: f64 = 8.0;

/// The bytes that take a NIC as long as one more operation.
const OPERATION_BYTES: f64 = 1024.0;

/// A kind of change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
#[non_exhaustive]
pub enum Cure {
    /// Work on blocks that fit the cache.
    Tile,
    /// Swap two loops, so that the inner one walks along memory.
    Interchange,
    /// Give the threads locks of their own, or hold one for less.
    SplitLock,
    /// Give each thread's data lines of its own.
    Pad,
    /// Give each thread a copy, and combine them at the end.
    Reduce,
    /// Run these threads or ranks close together.
    Place,
    /// Spread the work or the data more evenly.
    Rebalance,
    /// Use a notified put in place of a flag.
    Notify,
    /// Let the NIC cache the window.
    Cache,
    /// Make one call of many small ones.
    Combine,
}

impl From<Cure> for &str {
    fn from(cure: Cure) -> Self {
        match cure {
            Cure::Tile => "tile",
            Cure::Interchange => "interchange",
            Cure::SplitLock => "split-lock",
            Cure::Pad => "pad",
            Cure::Reduce => "reduce",
            Cure::Place => "place",
            Cure::Rebalance => "rebalance",
            Cure::Notify => "notify",
            Cure::Cache => "cache",
            Cure::Combine => "combine",
        }
    }
}

/// The estimated cost of a region or run, in accesses or operations.
pub(crate) fn cost(source: Source, events: u64, bytes: f64, faults: &Faults) -> f64 {
    let extra = if source == Source::Threads {
        let cures = [Cure::Tile, Cure::Pad, Cure::Reduce, Cure::SplitLock, Cure::Rebalance];
        MISS * faults.transfers as f64
            + cures.map(|cure| saving(source, cure, faults)).iter().sum::<f64>()
    } else {
        bytes / OPERATION_BYTES + faults.flag_writes as f64
    };
    events as f64 + extra
}

pub(crate) fn saving(source: Source, cure: Cure, faults: &Faults) -> f64 {
    let (far, streamed) = (faults.far_uses as f64, faults.streamed_uses as f64);
    match cure {
        Cure::Tile if source != Source::Threads => far / 2.0,
        Cure::Tile | Cure::Interchange => MISS * (far - streamed) + streamed,
        Cure::SplitLock => BOUNCE * faults.lock_contention as f64 + faults.serial_accesses as f64,
        Cure::Pad => BOUNCE * faults.false_sharing as f64,
        Cure::Reduce => BOUNCE * faults.contention as f64,
        Cure::Place => MISS * faults.transfers as f64,
        Cure::Rebalance => faults.idle_accesses as f64,
        Cure::Notify => 2.0 * faults.flag_writes as f64,
        Cure::Cache => 0.75 * faults.cacheable_atomics as f64,
        Cure::Combine => 0.0,
    }
}
