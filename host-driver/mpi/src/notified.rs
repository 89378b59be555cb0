//! A window of notified RMA, over the program's memory.

use std::iter::once;
use std::slice;
use std::time::{Duration, Instant};

use ferrule_abi::{Descriptor, Flags, INLINE_BYTES, Key, Opcode, Policy};
use ferrule_core::record::Sight;
use zerocopy::IntoBytes;

use crate::nic::driver::{Hosted, Result};
use crate::nic::{Nic, Owner, Peer, Then};

/// The longest put that is copied, so that it need not be waited for.
const COPIED_BYTES: usize = 64 << 10;

/// How long a wait keeps the program's MPI library from running.
const PATIENCE: Duration = Duration::from_millis(1);

/// The NICs of a communicator's ranks.
#[derive(Clone)]
pub struct Group {
    pub nic: &'static Nic,
    pub peers: Vec<&'static Peer>,
}

/// Where an operation goes, and the counter that it adds to.
#[derive(Clone, Copy)]
pub struct Place {
    pub rank: u32,
    pub key: u64,
    pub offset: usize,
    pub id: u16,
}

pub struct Notified {
    group: Group,
    owner: Owner,
    memory: Hosted,
    /// For each id, how many notifications have been taken.
    taken: Vec<u64>,
}

impl Notified {
    /// # Safety
    /// The bytes may be read and written until this is dropped.
    pub unsafe fn open(group: &Group, address: usize, length: usize, ids: usize) -> Result<Self> {
        // SAFETY: the caller's promise.
        let memory =
            unsafe { group.nic.lock().driver.host(Some(address), length, Policy::Transient, ids) }?;
        Ok(Self { group: group.clone(), owner: group.nic.new_owner(), memory, taken: vec![0; ids] })
    }

    pub fn key(&self) -> u64 {
        self.memory.key().0
    }

    /// A put or a get, after which the bytes at `origin` are the program's again.
    ///
    /// # Safety
    /// During the call they allow what the operation does to them.
    pub unsafe fn transfer(
        &mut self,
        opcode: Opcode,
        origin: *mut u8,
        length: usize,
        place: Place,
    ) -> Result {
        let (nic, peer) = (self.group.nic, self.group.peers[place.rank as usize]);
        let mut queue = nic.lock();
        let mut descriptor = Descriptor {
            opcode: opcode as u8,
            flags: Flags::NOTIFY,
            key: Key(place.key),
            offset: place.offset as u64,
            length: length as u64,
            notification: place.id,
            local: queue.driver.local(origin.expose_provenance()),
            ..Descriptor::default()
        };
        if opcode == Opcode::Get || length > COPIED_BYTES {
            // SAFETY: the caller's promise, and the flush outlasts the operation.
            unsafe { queue.post(peer, self.owner, descriptor, Then::Nothing) };
            return nic.flush(queue, self.owner, once(peer)).map_err(|it| it.cause);
        }
        let bytes = match length {
            // C may give null for those.
            0 => &[],
            // SAFETY: the caller's promise.
            _ => unsafe { slice::from_raw_parts(origin, length) },
        };
        let then = if length <= INLINE_BYTES {
            descriptor.flags |= Flags::INLINE;
            descriptor.local.as_mut_bytes()[..length].copy_from_slice(bytes);
            Then::Nothing
        } else {
            let copy = bytes.to_vec();
            descriptor.local = queue.driver.local(copy.as_ptr().expose_provenance());
            Then::keep(copy)
        };
        // SAFETY: the operation has its own copy.
        unsafe { queue.post(peer, self.owner, descriptor, then) };
        queue.poll();
        queue.take_failure(self.owner).map_err(|it| it.cause)
    }

    pub fn flush(&mut self) -> Result {
        let Group { nic, peers } = &self.group;
        nic.flush(nic.lock(), self.owner, peers.iter().copied()).map_err(|it| it.cause)
    }

    /// Takes `count` notifications of the first of `ids` that has them, and returns its place.
    pub fn take(&mut self, ids: &[i32], count: u64, is_patient: bool) -> Result<Option<usize>> {
        let has_come =
            |&id: &i32| self.memory.notifications(id as u16) - self.taken[id as usize] >= count;
        let (Group { nic, peers }, mut deadline) = (&self.group, None);
        let found = nic.wait(nic.lock(), |queue| {
            if let Some(place) = ids.iter().position(has_come) {
                return Some(Ok(Some(place)));
            }
            let Some(deadline) = deadline else {
                deadline = Some(is_patient.then(|| Instant::now() + PATIENCE));
                return None;
            };
            deadline.is_none_or(|it| Instant::now() >= it).then(|| {
                queue.take_failure(self.owner)?;
                let mut awaited = peers.iter().filter(|_| is_patient);
                awaited.try_for_each(|peer| queue.check_alive(peer, self.owner)).map(|()| None)
            })
        });
        let found = found.map_err(|it| it.cause)?;
        if let Some(id) = found.map(|place| ids[place] as usize) {
            self.taken[id] += count;
            Sight::note(|| {
                Some(Sight::Notifications(self.memory.key(), id as u16, self.taken[id]))
            });
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use ferrule_abi::Status;

    use super::*;

    #[test]
    fn transfers_notify_and_a_failed_put_fails_a_later_call() -> Result {
        let (nic, mut memory) = (Nic::open()?, vec![0_u8; COPIED_BYTES + 1]);
        let name = nic.lock().driver.name();
        let group = Group { nic, peers: vec![nic.lock().peer(name)] };
        let address = memory.as_mut_ptr().expose_provenance();
        // SAFETY: the memory is left alone until its window is dropped, and the other has none.
        let (mut target, mut origin) = unsafe {
            (Notified::open(&group, address, memory.len(), 2)?, Notified::open(&group, 0, 0, 0)?)
        };
        let place = Place { rank: 0, key: target.key(), offset: 0, id: 0 };
        let mut transfer = |opcode, bytes: &mut [u8], id| {
            // SAFETY: the borrow is exclusive.
            unsafe {
                origin.transfer(opcode, bytes.as_mut_ptr(), bytes.len(), Place { id, ..place })
            }
        };
        let mut message: Vec<_> = (0..=COPIED_BYTES).map(|place| (place % 251) as u8).collect();
        for length in [0, 8, COPIED_BYTES, COPIED_BYTES + 1] {
            let mut back = vec![0; length];
            transfer(Opcode::Put, &mut message[..length], 0)?;
            transfer(Opcode::Get, &mut back, 1)?;
            assert!(back == message[..length], "{length} bytes");
            assert_eq!(target.take(&[1, 0], 1, true)?, Some(0));
            assert_eq!(target.take(&[1, 0], 1, true)?, Some(1));
            assert_eq!(target.take(&[0], 1, false)?, None);
        }
        drop(target);
        assert!(memory == message);
        let failure = transfer(Opcode::Put, &mut [1], 0).and_then(|()| origin.flush());
        assert_eq!(failure, Err(Status::RemoteKey.to_string()));
        Ok(())
    }
}
