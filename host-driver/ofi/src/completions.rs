//! Completion queues and counters. A queue grows as needed, so it never overruns.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::Arc;

use ferrule_ofi_abi::*;

use crate::error::{Errno, Result};
use crate::open_mpi;
use crate::wait::Bell;

/// An entry of a completion queue, in the longest format.
#[derive(Clone, Copy)]
pub struct Entry {
    pub fields: fi_cq_tagged_entry,
    /// Zero, or the error number, the NIC's status, and the bytes that did not fit.
    pub error: c_int,
    pub status: u8,
    pub overflow: usize,
}

impl Entry {
    #[inline(always)]
    pub fn new(op_context: usize, flags: u64) -> Self {
        let fields = fi_cq_tagged_entry { op_context, flags, len: 0, buf: 0, data: 0, tag: 0 };
        Self { fields, error: 0, status: 0, overflow: 0 }
    }
}

/// The room for entries that a program's call has brought.
pub struct Outlet {
    start: Any,
    format: c_int,
    room: usize,
    taken: usize,
}

impl Outlet {
    /// # Safety
    /// `start` has room for `room` entries of `format` for as long as this lives.
    #[inline(always)]
    pub unsafe fn new(start: Any, room: usize, format: c_int) -> Self {
        Self { start, format, room, taken: 0 }
    }

    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.taken < self.room
    }

    /// Adds an entry, for which there is room.
    #[inline(always)]
    pub fn put(&mut self, fields: fi_cq_tagged_entry) {
        match self.format {
            FI_CQ_FORMAT_TAGGED => self.put_as::<fi_cq_tagged_entry>(fields),
            FI_CQ_FORMAT_DATA => self.put_as::<fi_cq_data_entry>(fields),
            FI_CQ_FORMAT_MSG => self.put_as::<fi_cq_msg_entry>(fields),
            _ => self.put_as::<fi_cq_entry>(fields),
        }
    }

    #[inline(always)]
    fn put_as<Format>(&mut self, fields: fi_cq_tagged_entry) {
        assert!(self.has_room(), "no room");
        let to = self.start.cast::<Format>().wrapping_add(self.taken);
        // SAFETY: the promise made to `new`, and each format is the start of the longest.
        unsafe { to.copy_from_nonoverlapping((&raw const fields).cast(), 1) };
        self.taken += 1;
    }
}

/// Where the outcomes of operations go.
pub struct Sink {
    /// A completion queue's.
    pub entries: VecDeque<Entry>,
    /// A counter's.
    pub successes: u64,
    pub failures: u64,
    /// The endpoints that are bound to it.
    pub endpoints: Vec<usize>,
    pub bell: Option<Arc<Bell>>,
    /// Whether the next change rings the bell.
    pub is_armed: bool,
}

impl Sink {
    pub fn new(bell: Option<Arc<Bell>>) -> Self {
        let (entries, endpoints) = Default::default();
        Self { entries, successes: 0, failures: 0, endpoints, bell, is_armed: false }
    }

    #[inline(always)]
    pub fn push(&mut self, entry: Entry) {
        self.entries.push_back(entry);
        self.changed();
    }

    /// Moves entries to `outlet`, as far as the first failure, and returns how many that has.
    #[inline(always)]
    pub fn drain(&mut self, outlet: &mut Outlet) -> Result<usize> {
        while outlet.has_room()
            && let Some(entry) = self.entries.pop_front_if(|it| it.error == 0)
        {
            outlet.put(entry.fields);
        }
        match self.entries.front() {
            _ if outlet.taken != 0 => Ok(outlet.taken),
            None => Err(Errno(FI_EAGAIN)),
            Some(first) if first.error != 0 => Err(self.announce_failure()),
            Some(_) => Ok(0),
        }
    }

    /// What a read returns when the first entry is a failure.
    #[cold]
    fn announce_failure(&mut self) -> Errno {
        let would_crash = |it: &mut Entry| it.fields.op_context == 0 && open_mpi::is_loaded();
        Errno(self.entries.pop_front_if(would_crash).map_or(FI_EAVAIL, |it| it.error))
    }

    #[inline(always)]
    pub fn count(&mut self, has_failed: bool) {
        let count = if has_failed { &mut self.failures } else { &mut self.successes };
        *count = count.wrapping_add(1);
        self.changed();
    }

    pub fn add(&mut self, successes: u64) {
        self.successes = self.successes.wrapping_add(successes);
        self.changed();
    }

    #[inline(always)]
    pub fn changed(&mut self) {
        if self.is_armed {
            self.is_armed = false;
            self.bell.iter().for_each(|bell| bell.ring());
        }
    }
}
