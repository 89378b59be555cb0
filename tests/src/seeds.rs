//! Seeds for random tests: a quick set, or the ones that `FERRULE_SEEDS` names.

use std::cell::Cell;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};

use fastrand::Rng;
use ferrule::Result;

thread_local! {
    static CURRENT: Cell<Option<u64>> = const { Cell::new(None) };
}

/// The seed that this thread is running.
pub(crate) fn current() -> Option<u64> {
    CURRENT.get()
}

/// Runs `case` with the seeds `0..quick`, or with those of `FERRULE_SEEDS=FIRST..END`.
///
/// # Panics
/// If the case fails, with the setting that repeats that.
pub fn for_each_seed(quick: u64, case: impl Fn(&mut Rng) -> Result<()>) {
    let seeds = std::env::var("FERRULE_SEEDS").map_or(0..quick, |text| {
        parse(&text).unwrap_or_else(|| panic!("FERRULE_SEEDS is `{text}`; write it as `0..1000`"))
    });
    for seed in seeds {
        CURRENT.set(Some(seed));
        let run = || case(&mut Rng::with_seed(seed)).unwrap_or_else(|error| panic!("{error}"));
        let outcome = panic::catch_unwind(AssertUnwindSafe(run));
        assert!(outcome.is_ok(), "repeat this with FERRULE_SEEDS={seed}..{}", seed + 1);
    }
    CURRENT.set(None);
}

fn parse(text: &str) -> Option<Range<u64>> {
    let (first, end) = text.split_once("..")?;
    Some(first.trim().parse().ok()?..end.trim().parse().ok()?).filter(|seeds| !seeds.is_empty())
}
