//! The launcher that started this process, through which its ranks find each other.

use std::sync::atomic::{AtomicBool, Ordering};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::pmi::Pmi;
use super::pmix::Pmix;
use super::store::Store;
use crate::{Error, Rank, Result};

pub(super) fn other_version(rank: Rank) -> Error {
    Error::Invalid(format!("rank {rank} runs another version of Ferrule; build all with one"))
}

/// What started the ranks.
pub struct Launcher<'a> {
    /// This process's.
    pub rank: Rank,
    /// How many there are.
    pub ranks: u32,
    store: Box<dyn Store + 'a>,
    exchanges: u32,
}

impl<'a> Launcher<'a> {
    pub(super) fn over(mut store: Box<dyn Store + 'a>) -> Result<Self> {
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
        self.store.put(&key, &hex::encode(own.as_bytes()))?;
        self.store.fence()?;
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

    /// The same for values of any length, of which it returns only those of the ranks `from`.
    pub fn share(&mut self, own: &[u8], from: &[Rank]) -> Result<Vec<Vec<u8>>> {
        /// A launcher may take lines of only 1,024 characters. A shorter piece is the last.
        const PIECE_BYTES: usize = 384;
        self.exchanges += 1;
        let key = |piece: usize| format!("ferrule-{}.{piece}", self.exchanges);
        for piece in 0..=own.len() / PIECE_BYTES {
            let bytes = &own[piece * PIECE_BYTES..own.len().min((piece + 1) * PIECE_BYTES)];
            // The sign keeps it from being empty.
            self.store.put(&key(piece), &format!("+{}", hex::encode(bytes)))?;
        }
        self.store.fence()?;
        let fetch = |&rank: &Rank| {
            let mut value = Vec::new();
            loop {
                let text = self.store.get(rank, &key(value.len() / PIECE_BYTES))?;
                let piece =
                    hex::decode(text.trim_start_matches('+')).map_err(|_| other_version(rank))?;
                value.extend(&piece);
                if piece.len() < PIECE_BYTES {
                    return Ok(value);
                }
            }
        };
        from.iter().map(fetch).collect()
    }

    /// Takes leave of it.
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
