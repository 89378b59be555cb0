//! One client's doorbells and interrupts, and its way to host memory through the DMA engine.

use core::num::NonZeroU32;
use core::sync::atomic::{AtomicU8, Ordering, compiler_fence};

use ferrule_abi::card::{dma, doorbell, map, register};
use ferrule_abi::{Arm, ContextId, Descriptor, HostAddress};
use ferrule_firmware::card::Share;
use ferrule_firmware::platform::{Arrival, Bus, Dma};
use ferrule_image::registers::{command, load, store};

use crate::{copy, sizes};

/// For each ticket, the client that had it last. No other can hold it.
static HOLDERS: [AtomicU8; dma::TICKETS as usize] = [const { AtomicU8::new(0) }; _];

/// The address of a read's first byte.
#[derive(Clone, Copy)]
pub struct Ticket(NonZeroU32);

impl Ticket {
    #[inline(always)]
    fn number(self) -> u32 {
        self.0.get() / map::BUFFER_BYTES % dma::TICKETS
    }

    #[inline(always)]
    fn state(self) -> u32 {
        load(register::READ_STATES + 4 * self.number())
    }
}

pub struct Engine {
    first_context: u32,
    table_reads: usize,
    client: u8,
    /// Where a read of no bytes goes, since an IOMMU checks that too.
    mapped: HostAddress,
    /// The read that `drain` waits for, and whether it has come.
    last: Option<Ticket>,
    is_drained: bool,
    is_prompt: bool,
}

impl Engine {
    pub fn new(share: Share, mapped: HostAddress) -> Self {
        let first_context = u32::from(share.first_context);
        let first = register::DOORBELLS + first_context * doorbell::BYTES;
        (0..u32::from(share.contexts) * doorbell::BYTES / 4)
            .for_each(|word| store(first + 4 * word, 0));
        let table_reads = sizes::table_reads(share.clients);
        let (is_drained, is_prompt) = (false, true);
        Self {
            first_context,
            table_reads,
            client: share.client,
            mapped,
            last: None,
            is_drained,
            is_prompt,
        }
    }

    /// As [`Board::drain`](ferrule_firmware::card::Board::drain).
    pub fn drain(&mut self) -> bool {
        if !self.is_drained && self.last.is_none() {
            let is_own = |&it: &u32| HOLDERS[it as usize].load(Ordering::Relaxed) == self.client;
            for number in (0..dma::TICKETS).filter(is_own) {
                store(register::RELEASE, map::READ_BUFFERS + number * map::BUFFER_BYTES);
            }
            self.last = self.request(HostAddress(0), 0);
        }
        if let Some(ticket) = self.last.take_if(|ticket| ticket.state() != dma::LATER) {
            self.release(ticket);
            self.is_drained = true;
        }
        self.is_drained
    }

    #[inline(always)]
    fn doorbell(&self, context: ContextId, offset: u32) -> u32 {
        let context = self.first_context + u32::from(context);
        load(register::DOORBELLS + context * doorbell::BYTES + offset)
    }
}

#[inline(always)]
fn aim(HostAddress(address): HostAddress) {
    store(register::HOST_LOW, address as u32);
    store(register::HOST_HIGH, (address >> 32) as u32);
}

impl Bus for Engine {
    #[inline(always)]
    fn posted(&self, context: ContextId) -> u32 {
        self.doorbell(context, doorbell::POSTED)
    }

    #[inline(always)]
    fn reaped(&self, context: ContextId) -> u32 {
        self.doorbell(context, doorbell::REAPED)
    }

    #[inline(always)]
    fn arm(&self, context: ContextId) -> Arm {
        let serial = self.doorbell(context, doorbell::ARM_SERIAL);
        Arm { seen: self.doorbell(context, doorbell::ARM_SEEN), serial }
    }

    fn interrupt(&mut self, context: ContextId) {
        store(register::INTERRUPT, self.first_context + u32::from(context));
    }
}

impl Dma for Engine {
    type Ticket = Ticket;

    const LONGEST_READ: usize = dma::MAX_READ as usize / 256 * 256;
    const LINGERS: bool = true;
    const LENDS: bool = true;

    fn table_reads(&self) -> usize {
        self.table_reads
    }

    #[inline]
    fn request(&mut self, from: HostAddress, length: usize) -> Option<Ticket> {
        aim(if length == 0 { self.mapped } else { from });
        store(register::READ, length as u32);
        let ticket = Ticket(NonZeroU32::new(load(register::READ))?);
        HOLDERS[ticket.number() as usize].store(self.client, Ordering::Relaxed);
        Some(ticket)
    }

    #[inline(always)]
    fn collect(&mut self, ticket: Ticket, skip: usize, into: &mut [u8]) -> Arrival {
        match ticket.state() {
            dma::LATER => Arrival::Later,
            dma::DONE => {
                compiler_fence(Ordering::Acquire);
                let from = (ticket.0.get() as usize + skip) as *const u8;
                // SAFETY: the firmware asks only for bytes of the read, which has filled them.
                unsafe { copy::inline(into, from) };
                compiler_fence(Ordering::Release);
                Arrival::Done
            }
            _ => Arrival::Fault,
        }
    }

    #[inline(always)]
    fn linger(&mut self, ticket: Ticket) {
        if ticket.state() == dma::LATER {
            core::hint::cold_path();
            store(register::LINGER, ticket.0.get());
            self.is_prompt = ticket.state() != dma::LATER;
        }
    }

    #[inline(always)]
    fn is_prompt(&self) -> bool {
        self.is_prompt
    }

    #[inline(always)]
    fn with_descriptors<R>(
        ticket: Ticket,
        skip: usize,
        count: u32,
        work: impl FnOnce(&[Descriptor]) -> Option<R>,
    ) -> Option<R> {
        let first = Some((ticket.0.get() as usize + skip) as *const Descriptor);
        let first = first.filter(|first| first.is_aligned())?;
        // SAFETY: the read has filled them and stays held, and any bytes are a descriptor.
        let result = work(unsafe { core::slice::from_raw_parts(first, count as usize) });
        compiler_fence(Ordering::Release);
        result
    }

    #[inline]
    fn release(&mut self, ticket: Ticket) {
        store(register::RELEASE, ticket.0.get());
    }

    #[inline(always)]
    fn write(&mut self, to: HostAddress, bytes: &[u8]) {
        aim(to);
        command::<{ register::WRITE }>(bytes);
    }
}
