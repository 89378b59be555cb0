//! The launcher that started this process, through which its ranks find each other.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::pmi::Pmi;
use super::pmix::Pmix;
use crate::{Error, Rank, Result};

/// A launcher's store of keys and values.
pub(super) trait Store {
    /// This rank, and how many there are.
    fn place(&mut self) -> Result<(Rank, u32)>;
    /// Stores this rank's value, and waits until every rank has stored its own.
    fn publish(&mut self, key: &str, value: &str) -> Result<()>;
    fn get(&mut self, rank: Rank, key: &str) -> Result<String>;
    fn finish(&mut self) -> Result<()>;
}

pub(super) fn failure(cause: io::Error) -> Error {
    Error::system("meet the other ranks", cause, "a rank or the launcher has ended; see its output")
}

/// Whether an MPI in this process shares the launcher.
pub(super) fn has_mpi() -> bool {
    // SAFETY: the symbol is only looked for.
    !unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"PMPI_Init".as_ptr()) }.is_null()
}

pub(super) fn other_version(rank: Rank) -> Error {
    Error::Invalid(format!("rank {rank} runs another version of Ferrule; build all with one"))
}

pub(super) struct Launcher<'a> {
    pub rank: Rank,
    pub ranks: u32,
    store: Box<dyn Store + 'a>,
    exchanges: u32,
}

impl<'a> Launcher<'a> {
    pub fn over(mut store: Box<dyn Store + 'a>) -> Result<Self> {
        let (rank, ranks) = store.place()?;
        Ok(Self { rank, ranks, store, exchanges: 0 })
    }

    /// The launcher that started this process, if one did.
    pub fn find() -> Result<Option<Self>> {
        static JOINED: AtomicBool = AtomicBool::new(false);
        let is_set = |name| std::env::var_os(name).is_some();
        if !is_set("PMI_FD") && !is_set("PMIX_RANK") {
            return refuse_silent_launcher().map(|()| None);
        }
        if JOINED.swap(true, Ordering::Relaxed) {
            return Err(Error::Invalid(
                "a process joins its job once; keep the first `Job`".into(),
            ));
        }
        let store: Box<dyn Store> =
            if is_set("PMI_FD") { Box::new(Pmi::open()?) } else { Box::new(Pmix::open()?) };
        Self::over(store).map(Some)
    }

    /// Every rank's value, by rank. No rank returns before all have called it.
    pub fn all_gather<T: FromBytes + IntoBytes + Immutable>(&mut self, own: &T) -> Result<Vec<T>> {
        self.exchanges += 1;
        let key = format!("ferrule-{}", self.exchanges);
        self.store.publish(&key, &hex::encode(own.as_bytes()))?;
        (0..self.ranks)
            .map(|rank| {
                let mut value = T::new_zeroed();
                let text = self.store.get(rank, &key)?;
                hex::decode_to_slice(text, value.as_mut_bytes())
                    .map(|()| value)
                    .map_err(|_| other_version(rank))
            })
            .collect()
    }

    pub fn finish(mut self) -> Result<()> {
        self.store.finish()
    }
}

/// Several processes that each ran as a job of one would give a wrong answer without a word.
fn refuse_silent_launcher() -> Result<()> {
    let tasks = std::env::var("SLURM_STEP_NUM_TASKS").ok().and_then(|text| text.parse().ok());
    let cure = if tasks.is_some_and(|tasks: u32| tasks > 1) {
        "use `srun --mpi=pmix` or `srun --mpi=pmi2`"
    } else if std::env::var_os("PMI_PORT").is_some() {
        "leave out `-pmi-port`"
    } else {
        return Ok(());
    };
    Err(Error::Invalid(format!("the launcher gave no way to find the other ranks; {cure}")))
}
