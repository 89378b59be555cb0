//! One NIC's host interface, with all the delay and reordering that PCIe allows.
//!
//! Writes, read requests and interrupts leave in order on one wire. A read then dawdles before it
//! samples host memory, so later writes and reads may pass it, but it never passes a write.

mod doorbells;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ops::Range;

use ferrule_abi::{Arm, ContextId, DoorbellPage, HostAddress, Peer};
use ferrule_firmware::platform::{Arrival, Bus, Dma, Effort};

use self::doorbells::Doorbells;
use super::config::Config;
use super::event::{Appointment, Event, PcieEvent, Ticket};
use super::iommu::Iommu;
use super::time::{Clock, Picoseconds, Stalls, Wire, from_ns};

/// What has crossed one NIC's host interface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// DMA reads, those that only flush included.
    pub reads: u64,
    /// The bytes that they asked for.
    pub bytes_read: u64,
    /// DMA writes.
    pub writes: u64,
    /// The bytes that they carried.
    pub bytes_written: u64,
    /// Reads and writes outside every mapping. Each is a bug in the driver or the firmware.
    pub faults: u64,
}

#[derive(Default)]
struct Read {
    from: HostAddress,
    bytes: Vec<u8>,
    /// When it is back and how it went, once it has been sampled.
    outcome: Option<(Picoseconds, Arrival)>,
    /// The slot is free once neither the firmware nor the bus holds it.
    wanted: bool,
    holds_tag: bool,
}

struct PostedWrite {
    lands: Picoseconds,
    to: HostAddress,
    bytes: Vec<u8>,
    is_polled: bool,
}

/// The configuration, in the units that are used here.
struct Timing {
    one_way: Picoseconds,
    read_jitter: Picoseconds,
    interrupt: Picoseconds,
    packet_bytes: usize,
    packet_overhead: usize,
    descriptor: Picoseconds,
    request: Picoseconds,
    element: Picoseconds,
    retirement: Picoseconds,
    matching: Picoseconds,
    read: Picoseconds,
    write: Picoseconds,
}

impl Timing {
    fn new(Config { host, pcie, firmware, .. }: &Config) -> Self {
        Self {
            one_way: from_ns(pcie.read_latency_ns / 2.0),
            read_jitter: from_ns(pcie.read_jitter_ns),
            interrupt: from_ns(host.interrupt_ns),
            packet_bytes: pcie.packet_bytes as usize,
            packet_overhead: pcie.packet_overhead_bytes as usize,
            descriptor: from_ns(firmware.descriptor_ns),
            request: from_ns(firmware.request_ns),
            element: from_ns(firmware.element_ns),
            retirement: from_ns(firmware.retirement_ns),
            matching: from_ns(firmware.match_ns),
            read: from_ns(firmware.read_ns),
            write: from_ns(firmware.write_ns),
        }
    }

    /// The bytes that `payload` takes on the wire.
    fn packed(&self, payload: usize) -> usize {
        payload + payload.div_ceil(self.packet_bytes).max(1) * self.packet_overhead
    }
}

pub struct Pcie {
    pub iommu: Iommu,
    pub traffic: Traffic,
    pub outbox: Vec<Appointment>,
    /// Whether a word that the driver polls has changed since this was last cleared. Waking it for
    /// other writes would cost a switch of threads each time, and it would find nothing.
    pub landed: bool,
    /// Once the NIC has stopped: where it still reaches. All other DMA is lost.
    pub confined_to: Option<[Range<HostAddress>; 2]>,

    rank: Peer,
    clock: Clock,
    timing: Timing,
    jitter: fastrand::Rng,
    stalls: Stalls,
    to_host: Wire,
    from_host: Wire,
    /// When the last packet that was sent gets to the host.
    last_delivery: Picoseconds,
    doorbells: Doorbells,
    writes: VecDeque<PostedWrite>,
    spare_buffers: Vec<Vec<u8>>,
    reads: Vec<Read>,
    free_reads: Vec<Ticket>,
    free_tags: u32,
    checks_writes: bool,
}

impl Pcie {
    pub fn new(config: &Config, rank: Peer, clock: Clock, random: &mut fastrand::Rng) -> Self {
        Self {
            iommu: Iommu::default(),
            traffic: Traffic::default(),
            outbox: Vec::new(),
            landed: false,
            confined_to: None,
            checks_writes: config.firmware.checks_writes,
            rank,
            clock,
            timing: Timing::new(config),
            jitter: random.fork(),
            stalls: Stalls::new(config.stalling, random.fork()),
            to_host: Wire::new(config.pcie.to_host_gbyte_per_s),
            from_host: Wire::new(config.pcie.from_host_gbyte_per_s),
            last_delivery: 0,
            doorbells: Doorbells::new(config.firmware.contexts),
            writes: VecDeque::new(),
            spare_buffers: Vec::new(),
            reads: Vec::new(),
            free_reads: Vec::new(),
            free_tags: config.pcie.reads_in_flight,
        }
    }

    /// Sends the NIC whatever the host has stored in `pages` since the last call.
    pub fn snoop(&mut self, now: Picoseconds, pages: &[DoorbellPage]) {
        let arrival = || now + self.timing.one_way + self.stalls.delay();
        if let Some(time) = self.doorbells.snoop(pages, arrival) {
            self.schedule(time, Event::Pcie(PcieEvent::Ring));
        }
    }

    /// Returns whether the firmware could notice.
    pub fn handle(&mut self, now: Picoseconds, event: PcieEvent) -> bool {
        match event {
            PcieEvent::Land => self.land_writes(now),
            PcieEvent::Sample(ticket) => {
                let length = self.read(ticket).bytes.len();
                let back =
                    self.from_host.carry(now, self.timing.packed(length)) + self.timing.one_way;
                self.sample(ticket, back);
                self.schedule(back, Event::Pcie(PcieEvent::Arrive(ticket)));
            }
            PcieEvent::Arrive(ticket) => {
                self.free_tags += 1;
                self.read(ticket).holds_tag = false;
                self.recycle(ticket);
            }
            PcieEvent::Ring => self.doorbells.deliver(now),
        }
        matches!(event, PcieEvent::Arrive(_) | PcieEvent::Ring)
    }

    fn schedule(&mut self, time: Picoseconds, event: Event) {
        self.outbox.push(Appointment { time, rank: self.rank, event });
    }

    /// Sends `payload` bytes to the host, behind all that went before, and says when they arrive.
    fn send(&mut self, payload: usize) -> Picoseconds {
        let sent = self.to_host.carry(self.clock.now(), self.timing.packed(payload));
        let delivery = sent + self.timing.one_way + self.stalls.delay();
        self.last_delivery = self.last_delivery.max(delivery);
        self.last_delivery
    }

    fn reaches(&self, address: HostAddress) -> bool {
        self.confined_to.as_ref().is_none_or(|all| all.iter().any(|range| range.contains(&address)))
    }

    fn land_writes(&mut self, until: Picoseconds) {
        while let Some(write) = self.writes.pop_front_if(|write| write.lands <= until) {
            if !self.reaches(write.to) {
                continue;
            }
            match self.iommu.write(write.to, &write.bytes) {
                Ok(()) => self.landed |= write.is_polled,
                Err(_) => self.traffic.faults += 1,
            }
            self.spare_buffers.push(write.bytes);
        }
    }

    fn read(&mut self, ticket: Ticket) -> &mut Read {
        &mut self.reads[ticket.0 as usize]
    }

    fn sample(&mut self, ticket: Ticket, back: Picoseconds) {
        let is_reached = self.reaches(self.reads[ticket.0 as usize].from);
        let read = &mut self.reads[ticket.0 as usize];
        if read.wanted && is_reached {
            let faulted = self.iommu.read(read.from, &mut read.bytes).is_err();
            self.traffic.faults += u64::from(faulted);
            read.outcome = Some((back, if faulted { Arrival::Fault } else { Arrival::Done }));
        }
    }

    fn recycle(&mut self, ticket: Ticket) {
        let read = self.read(ticket);
        if !read.wanted && !read.holds_tag {
            self.free_reads.push(ticket);
        }
    }
}

impl Bus for Pcie {
    fn posted(&self, context: ContextId) -> u32 {
        self.doorbells.at_nic(context).posted
    }

    fn reaped(&self, context: ContextId) -> u32 {
        self.doorbells.at_nic(context).reaped
    }

    fn arm(&self, context: ContextId) -> Arm {
        zerocopy::transmute!(self.doorbells.at_nic(context).arm)
    }

    fn interrupt(&mut self, context: ContextId) {
        let time = self.send(size_of::<u32>()) + self.timing.interrupt;
        self.schedule(time, Event::Interrupt(context));
    }

    fn spend(&mut self, effort: Effort) {
        let cost = match effort {
            Effort::Descriptor => self.timing.descriptor,
            Effort::Request => self.timing.request,
            Effort::Element => self.timing.element,
            Effort::Match => self.timing.matching,
            Effort::Retirement => self.timing.retirement,
        };
        self.clock.set(self.clock.now() + cost);
    }
}

impl Dma for Pcie {
    type Ticket = Ticket;

    fn checks_writes(&self) -> bool {
        self.checks_writes
    }

    fn request(&mut self, from: HostAddress, length: usize) -> Option<Ticket> {
        if self.free_tags == 0 {
            return None;
        }
        if self.stalls.one_in(4) {
            let time = self.clock.now() + self.stalls.delay();
            self.schedule(time, Event::Wake);
            return None;
        }
        self.clock.set(self.clock.now() + self.timing.read);
        self.traffic.reads += 1;
        self.traffic.bytes_read += length as u64;
        let ticket = self.free_reads.pop().unwrap_or_else(|| {
            self.reads.push(Read::default());
            Ticket(self.reads.len() as u32 - 1)
        });
        let at_once = self.stalls.one_in(3);
        let read = self.read(ticket);
        read.bytes.resize(length, 0);
        (read.from, read.outcome, read.wanted, read.holds_tag) = (from, None, true, !at_once);
        if at_once {
            self.land_writes(Picoseconds::MAX);
            self.sample(ticket, 0);
        } else {
            self.free_tags -= 1;
            self.iommu.prefetch(from);
            let dawdle = self.jitter.u64(..=self.timing.read_jitter) + self.stalls.delay();
            let time = self.send(0) + dawdle;
            self.schedule(time, Event::Pcie(PcieEvent::Sample(ticket)));
        }
        Some(ticket)
    }

    fn collect(&mut self, ticket: Ticket, skip: usize, into: &mut [u8]) -> Arrival {
        let now = self.clock.now();
        let read = self.read(ticket);
        let Some((_, arrival)) = read.outcome.filter(|&(back, _)| back <= now) else {
            return Arrival::Later;
        };
        if arrival == Arrival::Done {
            into.copy_from_slice(&read.bytes[skip..][..into.len()]);
        }
        arrival
    }

    fn release(&mut self, ticket: Ticket) {
        let was_wanted = std::mem::take(&mut self.read(ticket).wanted);
        assert!(was_wanted, "the firmware released a DMA read twice");
        self.recycle(ticket);
    }

    fn write(&mut self, to: HostAddress, bytes: &[u8]) {
        self.clock.set(self.clock.now() + self.timing.write);
        self.traffic.writes += 1;
        self.traffic.bytes_written += bytes.len() as u64;
        let mut buffer = self.spare_buffers.pop().unwrap_or_default();
        bytes.clone_into(&mut buffer);
        let lands = self.send(bytes.len());
        self.writes.push_back(PostedWrite { lands, to, bytes: buffer, is_polled: false });
        self.schedule(lands, Event::Pcie(PcieEvent::Land));
    }

    fn publish(&mut self, to: HostAddress, word: u64) {
        self.write(to, &word.to_ne_bytes());
        if let Some(write) = self.writes.back_mut() {
            write.is_polled = true;
        }
    }
}
