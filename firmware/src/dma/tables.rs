//! SRAM copies of the tables that live in host memory. Only the NIC writes those, always through
//! to the host, so a copy is never stale and can be dropped at any time.
//!
//! Lines that compete for a slot get it in turn. If it went to whoever asks first in a pass, two
//! streams that wait for a third could keep it from that one for ever.

use ferrule_abi::{HostAddress, Status};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::halt::Halt;
use crate::platform::{Arrival, Dma, Sram};

const LINE_BYTES: usize = 64;

#[derive(Clone, Copy)]
enum State<T> {
    Empty,
    Filling(T),
    /// Stays until pass `kept_until` is over, so that whoever asked for it gets to use it.
    Valid {
        kept_until: u64,
    },
}

struct Line<T> {
    data: [u64; LINE_BYTES / 8],
    start: u64,
    state: State<T>,
    /// Of the lines that were asked for meanwhile, the one that follows `start`, wrapping.
    next: Option<u64>,
}

impl<T> Default for Line<T> {
    fn default() -> Self {
        Self { start: 0, state: State::Empty, next: None, data: [0; _] }
    }
}

impl<T: Copy> Line<T> {
    /// Ends its read, if it has one that has arrived.
    fn land(&mut self, dma: &mut impl Dma<Ticket = T>, pass: u64) -> bool {
        let State::Filling(ticket) = self.state else { return false };
        self.state = match dma.collect(ticket, 0, self.data.as_mut_bytes()) {
            Arrival::Later => return false,
            Arrival::Done => State::Valid { kept_until: pass + 1 },
            Arrival::Fault => State::Empty,
        };
        dma.release(ticket);
        true
    }
}

pub struct Tables<D: Dma, S: Sram> {
    lines: S::Table<Line<D::Ticket>>,
    filling: usize,
    pass: u64,
    contended: bool,
    /// Set when a fill finds the bus busy.
    pub refused: bool,
    /// Whether a fill has started since a read of data last did, and whether fills now wait for one.
    had_turn: bool,
    yields: bool,
}

impl<D: Dma, S: Sram> Tables<D, S> {
    pub fn new(sram: &mut S, lines: usize) -> Self {
        assert!(lines.is_power_of_two());
        Self {
            lines: sram.table(lines),
            filling: 0,
            pass: 0,
            contended: false,
            refused: false,
            had_turn: false,
            yields: false,
        }
    }

    /// The place of `address`: its line's start, that line's slot, and its offset in the line.
    #[inline(always)]
    fn locate(&self, address: HostAddress) -> (u64, usize, usize) {
        let (start, index) =
            (address.0 & !(LINE_BYTES as u64 - 1), address.0 as usize / LINE_BYTES);
        // Of a record's two lines, mostly the first is used. Those must not all take even slots.
        let odd_lap = usize::from(index & self.lines.len() != 0);
        (start, (index ^ odd_lap) & (self.lines.len() - 1), address.0 as usize % LINE_BYTES)
    }

    /// The entry at `address`, if it is here.
    #[inline(always)]
    pub fn resident<T: FromBytes>(&self, address: HostAddress) -> Option<T> {
        let (start, slot, offset) = self.locate(address);
        let line = &self.lines[slot];
        if line.start != start || !matches!(line.state, State::Valid { .. }) {
            return None;
        }
        T::read_from_prefix(&line.data.as_bytes()[offset..]).ok().map(|(entry, _)| entry)
    }

    /// Makes the line of `address` resident.
    pub fn fill(&mut self, dma: &mut D, address: HostAddress) -> Result<(), Halt> {
        let (start, slot, _) = self.locate(address);
        loop {
            let line = &mut self.lines[slot];
            let distance = |other: u64| other.wrapping_sub(line.start);
            if start != line.start && line.next.is_none_or(|next| distance(start) < distance(next))
            {
                line.next = Some(start);
            }
            match line.state {
                State::Valid { .. } if line.start == start => return Ok(()),
                State::Valid { kept_until } if self.pass <= kept_until => {
                    self.contended = true;
                    return Err(Halt::Memory);
                }
                State::Valid { .. } if self.yields => return Err(Halt::Memory),
                State::Valid { .. } | State::Empty if self.filling >= dma.table_reads() => {
                    self.land_any(dma)?;
                }
                State::Valid { .. } | State::Empty => {
                    let next = line.next.unwrap_or(start);
                    let ticket = dma.request(HostAddress(next), LINE_BYTES);
                    self.refused |= ticket.is_none();
                    let ticket = ticket.ok_or(Halt::Memory)?;
                    dma.linger(ticket);
                    line.state = State::Filling(ticket);
                    (line.start, line.next) = (next, None);
                    self.filling += 1;
                    self.had_turn = true;
                }
                State::Filling(_) => {
                    if !line.land(dma, self.pass) {
                        return Err(Halt::Memory);
                    }
                    self.filling -= 1;
                    if line.start == start && matches!(line.state, State::Empty) {
                        return Err(Status::Fault.into());
                    }
                }
            }
        }
    }

    /// Takes back a ticket, since whoever asked for a line may never come for it.
    #[cold]
    fn land_any(&mut self, dma: &mut D) -> Result<(), Halt> {
        let pass = self.pass;
        self.lines.iter_mut().position(|line| line.land(dma, pass)).ok_or(Halt::Memory)?;
        self.filling -= 1;
        // The asker's turn in this pass may be over.
        self.contended = true;
        Ok(())
    }

    #[inline(always)]
    pub fn write<T: IntoBytes + Immutable>(
        &mut self,
        dma: &mut D,
        address: HostAddress,
        entry: &T,
    ) {
        let bytes = entry.as_bytes();
        dma.write(address, bytes);
        let (start, slot, offset) = self.locate(address);
        let line = &mut self.lines[slot];
        // What is written whole is usually read soon.
        let is_spare = match line.state {
            State::Empty => true,
            State::Filling(_) => false,
            State::Valid { kept_until } => self.pass > kept_until,
        };
        if bytes.len() == LINE_BYTES && is_spare {
            (line.start, line.state) = (start, State::Valid { kept_until: 0 });
        }
        if line.start == start {
            line.data.as_mut_bytes()[offset..][..bytes.len()].copy_from_slice(bytes);
            if let State::Filling(ticket) = line.state {
                dma.release(ticket);
                line.state = State::Empty;
                self.filling -= 1;
            }
        }
    }

    /// Takes turns at a busy bus with reads of data and flushes. Streams that evict each
    /// other's lines could otherwise hold every tag, and keep out the read that they all wait for.
    pub fn share_tags(&mut self, data_refused: bool, data_started: bool) {
        self.had_turn &= !data_started;
        let yields = data_refused && self.had_turn;
        self.contended |= core::mem::replace(&mut self.yields, yields) && !yields;
    }

    /// Returns whether some stream only waits for another pass.
    pub fn end_pass(&mut self) -> bool {
        self.pass += 1;
        core::mem::take(&mut self.contended)
    }
}
