//! The endpoints on one software NIC.
//!
//! A NIC has a thread, a segment and a socket, and takes a place at each of its peers. A runtime may
//! open hundreds of endpoints that only start RMA, so those ride on another's NIC, each with a queue
//! and a port. Their waits then serve that NIC's peers too.

use std::collections::BTreeSet;
use std::io;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ferrule_core::{Device, Space};
use ferrule_soft::{Name, OpenNic};

use crate::{Rank, Result};

/// Each takes one of the NIC's ports, and one of the regions that the driver keeps for itself.
const RIDERS: u8 = 14;

struct Shared {
    space: Arc<Space>,
    open: OpenNic,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    /// The ports of its riders.
    ports: BTreeSet<u8>,
    /// Each number of a peer, with the port of each endpoint that uses it.
    holds: BTreeSet<(Rank, u8)>,
}

/// One endpoint's part of a NIC.
pub(super) struct Seat {
    shared: Arc<Shared>,
    pub port: u8,
}

impl Seat {
    /// The first on a new NIC.
    pub fn new(open: OpenNic) -> Result<Self> {
        let space = Space::new(&Device::open_of_no_job(open.nic.clone())?)?;
        Ok(Self { shared: Arc::new(Shared { space, open, books: Mutex::default() }), port: 0 })
    }

    /// Another on the same NIC, unless that has no room.
    pub fn beside(&self) -> Option<Self> {
        let mut books = self.books();
        let port = (1..=RIDERS).find(|&port| books.ports.insert(port))?;
        Some(Self { shared: Arc::clone(&self.shared), port })
    }

    pub fn space(&self) -> Arc<Space> {
        Arc::clone(&self.shared.space)
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.shared.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// As the NIC's, for this endpoint.
    pub fn meet(&self, name: &Name) -> io::Result<Rank> {
        let mut books = self.books();
        self.shared.open.meet(name).inspect(|&peer| _ = books.holds.insert((peer, self.port)))
    }

    /// The NIC gets the number back once no endpoint uses it.
    pub fn release(&self, peer: Rank) {
        let holds = &mut self.books().holds;
        holds.remove(&(peer, self.port));
        if holds.range((peer, 0)..=(peer, u8::MAX)).next().is_none() {
            self.shared.open.release(peer);
        }
    }
}

impl Deref for Seat {
    type Target = OpenNic;

    fn deref(&self) -> &OpenNic {
        &self.shared.open
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if Arc::strong_count(&self.shared) > 1 {
            let holds = self.books().holds.clone();
            holds.iter().filter(|it| it.1 == self.port).for_each(|&(peer, _)| self.release(peer));
            self.books().ports.remove(&self.port);
        }
    }
}
