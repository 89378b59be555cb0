//! The [raw](crate::raw) endpoints of a process on one modelled fabric.
//!
//! Its time passes only in their calls. So an endpoint runs the fabric to a standstill before it
//! sleeps, and whoever then gives the fabric something to do wakes it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use ferrule_core::{Device, Endpoint, random_word};
use ferrule_hw_model::model::{Config, Fabric};
use rustix::event::{EventfdFlags, eventfd};

use crate::process::{Kept, PerProcess};
use crate::{Error, Rank, Result, variables};

/// The endpoints that one fabric can ever have.
const RANKS: u32 = 256;

/// It lasts while one of its endpoints is open.
struct World {
    fabric: Fabric,
    /// Tells it from other processes' fabrics, and from earlier ones.
    id: u64,
    opened: AtomicU32,
    sleepers: Mutex<Vec<Arc<Kept>>>,
}

/// One endpoint's NIC in the fabric.
pub(crate) struct ModelledNic {
    world: Arc<World>,
    bell: Arc<Kept>,
}

impl World {
    fn current() -> Result<Arc<Self>> {
        static CURRENT: PerProcess<Mutex<Weak<World>>> = PerProcess::new();
        let mut current = CURRENT.get().lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(world) = current.upgrade() {
            return Ok(world);
        }
        let config = variables::CONFIG.get();
        let fabric =
            Fabric::new(&config.map(Config::load).transpose()?.unwrap_or_default(), RANKS)?;
        let id = random_word()?;
        let world = Arc::new(Self { fabric, id, opened: 0.into(), sleepers: Mutex::default() });
        *current = Arc::downgrade(&world);
        Ok(world)
    }

    fn sleepers(&self) -> MutexGuard<'_, Vec<Arc<Kept>>> {
        self.sleepers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ModelledNic {
    pub fn open() -> Result<(Self, Device)> {
        let world = World::current()?;
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        let bell = Kept::open(|| eventfd(0, flags)).map_err(|cause| {
            Error::system("make a queue's interrupt", cause.into(), "close other files")
        })?;
        let rank = world.opened.fetch_add(1, Relaxed);
        Error::check_limit("endpoints on one modelled fabric", rank as usize + 1, RANKS as usize)?;
        let device = Device::open_of_no_job(world.fabric.backend(rank))?;
        Ok((Self { world, bell: Arc::new(bell) }, device))
    }

    pub fn fabric(&self) -> u64 {
        self.world.id
    }

    pub fn meet(&self, fabric: u64, rank: Rank) -> Result<Rank> {
        if fabric == self.world.id && rank < RANKS {
            return Ok(rank);
        }
        let cause = io::Error::other("it is on another modelled fabric");
        let cure = "a model joins the endpoints of one process; unset FERRULE_DEVICE";
        Err(Error::system("reach a peer", cause, cure))
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    /// Runs the fabric until `queue` has a completion, or until only a later call can bring one.
    pub fn arm<T>(&self, queue: &mut Endpoint<T>) -> Result<()> {
        let mut sleepers = self.world.sleepers();
        // It fails only if it was silent.
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        if !sleepers.iter().any(|bell| Arc::ptr_eq(bell, &self.bell)) {
            sleepers.push(Arc::clone(&self.bell));
        }
        drop(sleepers);
        loop {
            queue.arm()?;
            if queue.has_completions(1) || queue.backend().sleep(queue.context(), None).is_err() {
                return Ok(());
            }
        }
    }

    /// Says that the fabric may have something to do.
    pub fn wake_sleepers(&self) {
        for bell in self.world.sleepers().drain(..) {
            // It fails only when the count is full, and then it is readable anyway.
            let _ = rustix::io::write(bell, &1_u64.to_ne_bytes());
        }
    }
}

/// Its peers have yet to hear that it has gone.
impl Drop for ModelledNic {
    fn drop(&mut self) {
        self.wake_sleepers();
    }
}
