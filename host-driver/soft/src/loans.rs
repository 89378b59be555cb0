//! Lends private memory to neighbours, and reads theirs through the kernel, which checks every address.
//!
//! Nothing holds lent memory still. Its owner counts each recall of a region or a context before its
//! host gets the memory back, and a ticket has those counts. So what was read is good if they are
//! the same afterwards, and a reader that dies or is stopped holds nobody up.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use ferrule_abi::wire::Loan;
use ferrule_abi::{ContextId, HostAddress, Key};
use ferrule_device::racy;

use super::neighbour::Neighbour;
use super::segment::CONTEXTS;

/// Longer than a poll that moves a frame.
const POLL_TIME: Duration = Duration::from_micros(3);

/// On some CPUs the kernel copies at a tenth of its speed to a place in a page that is so little past
/// the source's, as that of `malloc`'s next buffer is.
const SLOW_SKEWS: Range<u64> = 1..32;
const PAGE: usize = 4096;
const DETOUR_BYTES: usize = 96 << 10;

impl Neighbour {
    fn ticket(&self, context: u8, slot: u16) -> u64 {
        let recalls = &self.segment.header().context_recalls[usize::from(context)];
        let recalls =
            recalls.load(SeqCst).wrapping_add(self.segment.listing(slot).recalls.load(SeqCst));
        u64::from(recalls) << 32 | u64::from(context) << 16 | u64::from(slot)
    }

    pub fn lend(&self, context: ContextId, key: Key, address: HostAddress) -> Loan {
        const { assert!(CONTEXTS == 1 << u8::BITS) };
        Loan { address, ticket: self.ticket(context as u8, key.slot()) }
    }

    pub fn recall_region(&self, key: Key) {
        self.segment.listing(key.slot()).recalls.fetch_add(1, SeqCst);
    }

    pub fn recall_context(&self, context: ContextId) {
        self.segment.header().context_recalls[usize::from(context) % CONTEXTS].fetch_add(1, SeqCst);
    }

    /// Copies from the start of one of its loans. Returns whether all of that was there, and lent.
    ///
    /// # Safety
    /// `length` bytes at `to` may be written.
    pub unsafe fn read_loan(&self, loan: Loan, to: HostAddress, length: usize) -> io::Result<bool> {
        let stands = || self.ticket((loan.ticket >> 16) as u8, loan.ticket as u16) == loan.ticket;
        let is_slow = SLOW_SKEWS.contains(&(to.0.wrapping_sub(loan.address.0) % PAGE as u64));
        let read = if is_slow { Self::read_by_detour } else { Self::read };
        // SAFETY: the caller's promise.
        Ok(stands() && unsafe { read(self, to, loan.address, length) }? && stands())
    }

    /// As [`read`](Self::read), through a buffer that starts half a page from the source's place.
    unsafe fn read_by_detour(
        &self,
        to: HostAddress,
        from: HostAddress,
        length: usize,
    ) -> io::Result<bool> {
        let mut buffer = Vec::<u8>::with_capacity(PAGE + DETOUR_BYTES);
        let skip =
            (from.0 as usize).wrapping_add(PAGE / 2).wrapping_sub(buffer.as_ptr().addr()) % PAGE;
        let detour = buffer.as_mut_ptr().wrapping_add(skip);
        for done in (0..length).step_by(DETOUR_BYTES) {
            let (bytes, source) =
                (DETOUR_BYTES.min(length - done), from.0.wrapping_add(done as u64));
            // SAFETY: the buffer has room for `bytes`, which a read that succeeds has filled. The
            // caller vouches for `to`.
            unsafe {
                if !self.read(
                    HostAddress(detour.expose_provenance() as u64),
                    HostAddress(source),
                    bytes,
                )? {
                    return Ok(false);
                }
                let to = std::ptr::with_exposed_provenance_mut(to.0 as usize + done);
                racy::write(to, std::slice::from_raw_parts(detour, bytes));
            }
        }
        Ok(true)
    }

    /// Shows that this NIC polls.
    #[inline(always)]
    pub fn beat(&self) {
        let pulse = &self.segment.header().pulse.0;
        pulse.store(pulse.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// Whether it is polling right now, and so would push a payload at once.
    pub fn is_polling(&self) -> bool {
        let pulse = &self.segment.header().pulse.0;
        let (first, start) = (pulse.load(Relaxed), Instant::now());
        while pulse.load(Relaxed) == first {
            if start.elapsed() > POLL_TIME {
                return false;
            }
        }
        true
    }

    /// Whether the kernel lets us read its process's memory. It checks that before any address.
    pub fn is_readable(&self) -> bool {
        // SAFETY: nothing is at address zero, so nothing is written.
        !self.process.has_ended() && unsafe { self.read(HostAddress(0), HostAddress(0), 1) }.is_ok()
    }

    /// Copies `from` in its process to `to` in ours, and returns whether all of it was there. An
    /// error, such as a ptrace or seccomp rule, concerns more than this buffer.
    ///
    /// # Safety
    /// `length` bytes at `to` may be written.
    unsafe fn read(&self, to: HostAddress, from: HostAddress, length: usize) -> io::Result<bool> {
        let [local, remote] = [to, from].map(|address| libc::iovec {
            iov_base: std::ptr::with_exposed_provenance_mut(address.0 as usize),
            iov_len: length,
        });
        // SAFETY: the kernel writes only to `local`, which the caller vouches for.
        let read = unsafe { libc::process_vm_readv(self.process.number, &local, 1, &remote, 1, 0) };
        fence(SeqCst);
        match io::Error::last_os_error() {
            error if read < 0 && error.raw_os_error() != Some(libc::EFAULT) => Err(error),
            // One that has ended may have passed its number on.
            _ => Ok(read as usize == length && !self.process.has_ended()),
        }
    }
}
