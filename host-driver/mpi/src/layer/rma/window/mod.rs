//! A window that the layer serves.

mod attachments;
pub mod control;
mod epochs;

use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicU64};

use ferrule_abi::{Key, Policy};

use self::attachments::Attachments;
pub use self::attachments::Region;
use self::epochs::{Epochs, Permit};
use super::dialect::Dialect;
use super::error::{Class, Error, Result};
use crate::layer::abi::{Code, Handle, SUCCESS};
use crate::layer::pmpi;
use crate::nic::driver::{Hosted, say};
use crate::nic::{Nic, Owner, Peer};

/// With MPI's numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(i32)]
pub enum Flavor {
    Created = 1,
    Allocated = 2,
    Dynamic = 3,
}

/// One rank's part.
pub struct Target {
    pub rank: usize,
    pub peer: &'static Peer,
    pub unit: isize,
    /// Unless the window is dynamic.
    pub memory: Region,
    /// Whether the NICs of its host work on that directly.
    pub is_shared: bool,
    pub control: Key,
    pub permit: Permit,
    /// How many of its posts have been matched.
    pub posts: AtomicU64,
    /// How many times this rank is counted inside its [gate](super::gate).
    pub entries: AtomicU64,
    /// What it was last seen to have attached, by address.
    pub attached: Mutex<Vec<Region>>,
}

pub struct Window {
    pub shell: Handle,
    /// On Open MPI, where the shell has memory of its own.
    pub shell_base: usize,
    pub dialect: &'static Dialect,
    pub nic: &'static Nic,
    pub owner: Owner,
    pub rank: usize,
    pub targets: Vec<Target>,
    pub group: Handle,
    pub flavor: Flavor,
    pub model: c_int,
    pub policy: Policy,
    /// Whether several threads may be in calls at once.
    pub is_threaded: bool,
    /// Whether it is shared, and on one host.
    pub has_gate: bool,
    /// This rank's vectors that have found another inside a gate.
    pub hindered_vectors: AtomicU32,
    pub memory: Option<Hosted>,
    pub control: Hosted,
    pub epochs: Epochs,
    pub attachments: Mutex<Attachments>,
}

impl Window {
    /// Nothing for `MPI_PROC_NULL`.
    #[inline]
    pub fn target(&self, rank: c_int) -> Result<Option<&Target>> {
        let (target, ranks) = (self.targets.get(rank as usize), self.targets.len());
        require!(
            target.is_some() || rank == self.dialect.no_rank,
            Rank,
            "the window has {ranks} ranks, so none is {rank}; check the target"
        );
        Ok(target)
    }

    /// What a call returns, once the error handler has had its failure.
    #[inline(always)]
    pub fn report(&self, outcome: Result) -> Code {
        outcome.map_or_else(|error| self.raise(*error), |()| SUCCESS)
    }

    #[cold]
    #[inline(never)]
    fn raise(&self, Error { class, cause }: Error) -> Code {
        let (code, mut handler) = (self.dialect.code(class), Handle(0));
        // SAFETY: the shell is a window.
        unsafe {
            let _ = pmpi::Win_get_errhandler(self.shell, &mut handler);
            // The class says enough to a program that handles its own mistakes.
            if class == Class::Other || handler == self.dialect.errors_are_fatal {
                say(format_args!("a one-sided call of rank {} fails: {cause}", self.rank));
            }
            let _ = pmpi::Errhandler_free(&mut handler);
            let _ = pmpi::Win_call_errhandler(self.shell, code);
        }
        code
    }

    /// Makes this rank's memory and the NIC's cache of it agree.
    pub fn synchronize(&self) -> Result {
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        if self.model == self.dialect.unified {
            return Ok(());
        }
        let attachments = self.attachments.lock().unwrap();
        let mut all = self.memory.iter().chain(attachments.memory());
        all.try_for_each(Hosted::synchronize).map_err(|cause| Error::new(Class::Other, cause))
    }
}
