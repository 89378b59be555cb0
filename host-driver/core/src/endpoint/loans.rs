//! The process's own memory in descriptors, and its loan to a device that reaches only what is
//! mapped for it.
//!
//! Short operations go through the endpoint's registered buffers. Longer ones are pinned while they
//! last, or for longer if they are often sent from. So are results that land in a window, where a peer
//! may look before the program has polled, and all messages if their senders may be told that they are
//! in place.

use std::collections::BTreeMap;
use std::ptr::{copy_nonoverlapping, with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::{Arc, Once};

use ferrule_abi::message::EAGER_BYTES;
use ferrule_abi::{Access, AtomicOp, Completion, Datatype, Descriptor, Flags, Key, Opcode, Status};
use ferrule_device::HostWork;
use ferrule_device::process::say;
use rustc_hash::FxHashMap;

use super::{Endpoint, entry_bytes};
use crate::memory::{Exposed, pin};
use crate::token;
use crate::{Buffer, Dma, Error, Pin, Plan, Result, Space, Waits, WindowKey};

/// Shorter copies share a size, so that few kinds of buffer are kept.
const LEAST_COPY: usize = 64;

pub(super) enum Loan {
    /// Up to `results` bytes go back to `address`.
    Copied {
        buffer: Buffer,
        address: usize,
        results: usize,
    },
    Frequent(#[expect(dead_code, reason = "only dropped")] Arc<Pin>),
    Pinned(Dma),
}

#[derive(Default)]
pub(super) struct Lender {
    space: Option<Arc<Space>>,
    exposed: FxHashMap<u16, Arc<Exposed>>,
    /// The end of each window, by its start and its slot.
    windows: BTreeMap<(usize, u16), usize>,
    longest_window: usize,
    pins_receives: bool,
}

/// The bytes of local memory that the NIC reads for `descriptor`, and those that it may write.
fn extents(descriptor: &Descriptor) -> (usize, usize) {
    let length = descriptor.length as usize;
    let op = AtomicOp::decode(descriptor.atomic_op);
    let arguments = if op.is_some_and(AtomicOp::compares) { 2 * length } else { length };
    match Opcode::decode(descriptor.opcode) {
        _ if descriptor.flags.contains(Flags::INLINE) => (0, 0),
        Some(opcode) if descriptor.flags.contains(Flags::INDEXED) => {
            let width = Datatype::decode(descriptor.datatype).map_or(1, Datatype::width);
            let entries = length / width * entry_bytes(opcode, op.unwrap_or(AtomicOp::Read), width);
            (entries, if matches!(opcode, Opcode::Get | Opcode::FetchAtomic) { length } else { 0 })
        }
        Some(Opcode::Send | Opcode::Put) => (length, 0),
        Some(Opcode::Atomic) => (arguments, 0),
        Some(Opcode::FetchAtomic) => (arguments, length),
        Some(Opcode::Get | Opcode::Receive | Opcode::ReceiveClaimed) => (0, length),
        _ => (0, 0),
    }
}

/// A program with more receives than it may pin goes on, with the weaker promise.
#[cold]
fn warn_of_copies(cause: &Error) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        say(format_args!(
            "some messages will reach their receives only as those are polled: {cause}"
        ));
    });
}

impl Lender {
    pub fn new(space: &Arc<Space>) -> Self {
        Self { space: Some(Arc::clone(space)), ..Self::default() }
    }

    pub fn lends(&self) -> bool {
        self.space.as_ref().is_some_and(|space| space.pins)
    }

    fn is_exposed(&self, address: usize, length: usize) -> bool {
        let (first, end) =
            (address.saturating_sub(self.longest_window), address.saturating_add(length));
        length != 0 && self.windows.range((first, 0)..(end, 0)).any(|(_, &end)| end > address)
    }
}

/// For an endpoint [`over`](Self::over) the process's addresses.
impl<T> Endpoint<T> {
    /// A descriptor's `local` for the bytes at `address`.
    #[inline(always)]
    pub fn local(&self, address: usize) -> [u64; 2] {
        [self.everything.0, address as u64]
    }

    /// Has the device write each message to the program's own memory, so that one that it has
    /// acknowledged is there whether or not the program polls.
    pub fn receive_in_place(&mut self) {
        self.lender.pins_receives = true;
    }

    /// Makes `length` bytes at `address` the window `key`, with `ids` notification counters.
    ///
    /// # Safety
    /// What peers touch of them stays valid for that until `revoke`, or until this is dropped.
    /// The key is used for no other bytes, and outlives their window.
    pub unsafe fn expose(
        &mut self,
        key: &WindowKey,
        address: usize,
        length: usize,
        access: Access,
        ids: usize,
    ) -> Result<()> {
        let notifying = (ids, self.context());
        let Lender { space, exposed, windows, longest_window, .. } = &mut self.lender;
        let space = space.as_ref().expect("it is over the process's addresses");
        // SAFETY: the caller's promise.
        let window = unsafe { space.expose(key.get(), address, length, access, notifying) }?;
        if space.pins {
            windows.insert((window.span.start, key.get().slot()), window.span.end);
            *longest_window = window.span.len().max(*longest_window);
        }
        exposed.insert(key.get().slot(), window);
        Ok(())
    }

    /// How many notifications a window that it has exposed has had with `id`, which that has.
    pub fn notifications(&self, key: &WindowKey, id: usize) -> u64 {
        let window = self.lender.exposed.get(&key.get().slot());
        window.and_then(|it| it.counters.as_ref()).map_or(0, |counters| counters.word(8 * id))
    }

    /// Ends all access to a window, once each endpoint that has exposed it has done this.
    pub fn revoke(&mut self, key: &WindowKey) {
        if let Some(window) = self.lender.exposed.remove(&key.get().slot()) {
            self.lender.windows.remove(&(window.span.start, key.get().slot()));
        }
    }

    /// Turns the process's address in the newest descriptor into memory that the device reaches.
    /// After a failure it has no key, so the NIC fails it in its turn.
    ///
    /// # Safety
    /// As for [`post`](Self::post).
    pub(super) unsafe fn lend_newest(&mut self) -> Result<()> {
        if !self.lender.lends() {
            return Ok(());
        }
        let descriptor = self.rings.newest();
        let (read, written) = extents(descriptor);
        let (length, [everything, address]) = (read.max(written), descriptor.local);
        if length == 0 {
            return Ok(());
        }
        descriptor.local = [Key::NONE.0, 0];
        let (backend, address) = (self.domain.device.backend(), address as usize);
        // SAFETY: the caller's promise.
        let source = unsafe { std::slice::from_raw_parts(with_exposed_provenance(address), read) };
        let is_short = length as u64 <= EAGER_BYTES && !descriptor.flags.contains(Flags::MULTI);
        let is_copied = is_short && !self.lender.is_exposed(address, written);
        let is_receive = descriptor.opcode == Opcode::Receive as u8;
        let in_place = (is_copied && is_receive && self.lender.pins_receives).then(|| {
            // SAFETY: the caller's promise, and the loan ends with the operation.
            unsafe { pin(backend, address, length, true) }.inspect_err(warn_of_copies).ok()
        });
        let loan = if let Some(pages) = in_place.flatten() {
            descriptor.local = [everything, pages.address().0];
            Loan::Pinned(pages)
        } else if is_copied {
            let mut buffer = self.staging.buffer(length.max(LEAST_COPY))?;
            buffer[..read].copy_from_slice(source);
            backend.charge(HostWork::Copy(read));
            descriptor.local = buffer.local();
            Loan::Copied { buffer, address, results: written }
        } else if written == 0
            && let Plan::Direct(pin, _) = self.eager.plan(&self.domain, source, Waits::Anyway)
        {
            descriptor.local = [pin.region.key.0, 0];
            Loan::Frequent(pin)
        } else {
            // SAFETY: the caller's promise, and the loan ends with the operation.
            let pages = unsafe { pin(backend, address, length, written != 0) }?;
            descriptor.local = [everything, pages.address().0];
            Loan::Pinned(pages)
        };
        self.table.rare(token::place(descriptor.token)).loan = Some(loan);
        Ok(())
    }

    /// Gives the program its results, and its memory back.
    pub(super) fn end_loan(&mut self, loan: Loan, completion: &Completion) {
        let backend = self.rings.backend();
        match loan {
            Loan::Copied { buffer, address, results } => {
                let status = Status::decode(completion.seal.status);
                if matches!(status, Some(Status::Success | Status::Truncated)) {
                    let bytes = &buffer[..results.min(completion.length as usize)];
                    let to = with_exposed_provenance_mut(address);
                    // SAFETY: the promise made to `post`, whose operation the program awaits.
                    unsafe { copy_nonoverlapping(bytes.as_ptr(), to, bytes.len()) };
                    backend.charge(HostWork::Copy(bytes.len()));
                }
                self.staging.recycle(buffer);
            }
            Loan::Pinned(pages) => backend.charge(HostWork::Deregister(pages.length())),
            Loan::Frequent(_) => {}
        }
    }
}
