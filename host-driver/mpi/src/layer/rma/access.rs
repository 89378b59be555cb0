//! Puts, gets and accumulates: checks a call whole, and only then has any of it done.

use std::ffi::c_int;
use std::slice;

use ferrule_abi::{AtomicOp, Datatype, Opcode};

use super::elements::{self, Element, Family};
use super::error::Result;
use super::layout::{Data, Layout, Run};
use super::transfer::{Action, Piece, Pieces, is_scattered};
use super::window::{Flavor, Region, Target, Window};
use crate::layer::abi::{Buffer, Handle};
use crate::nic::Lane;

/// An address, a count and a datatype of the origin.
#[derive(Clone, Copy)]
pub struct Side(pub Buffer, pub i64, pub Handle);

/// A rank, a displacement, a count and a datatype.
#[derive(Clone, Copy)]
pub struct Remote(pub c_int, pub isize, pub i64, pub Handle);

impl Window {
    #[inline]
    unsafe fn data<'a>(&self, Side(address, count, datatype): Side) -> Result<Data<'a>> {
        // SAFETY: the caller passes a datatype.
        let layout = unsafe { Layout::of(self.dialect, datatype) }?;
        let bytes = isize::try_from(count).ok().and_then(|it| it.checked_mul(layout.size as isize));
        require!(count >= 0 && bytes.is_some(), Count, "a count is {count}; check it");
        Ok(Data { address: address.expose_provenance(), count: count as usize, layout })
    }

    /// The target, unless it is none, and its data at address zero.
    #[inline]
    unsafe fn remote<'a>(&self, remote: Remote) -> Result<(Option<&Target>, Data<'a>)> {
        let Remote(rank, _, count, datatype) = remote;
        // SAFETY: the caller passes a datatype.
        Ok((self.target(rank)?, unsafe { self.data(Side(std::ptr::null_mut(), count, datatype)) }?))
    }

    /// Where the first `bytes` of `shape` are, at a displacement of `target`. Checks the epoch too.
    #[inline]
    fn locate(&self, target: &Target, place: isize, shape: Data, bytes: usize) -> Result<Pieces> {
        let is_dynamic = self.flavor == Flavor::Dynamic;
        require!(
            place >= 0 || is_dynamic,
            Displacement,
            "the displacement is {place}; give at least 0"
        );
        self.admit(target)?;
        let mut pieces = Pieces::new();
        if bytes == 0 {
            return Ok(pieces);
        }
        let start = place as i128 * target.unit as i128;
        let [low, high] = shape.layout.bounds(shape.count).map(|it| start + it);
        let room = if is_dynamic { isize::MAX as usize } else { target.memory.length };
        require!(
            low >= 0 && high <= room as i128,
            Range,
            "bytes {low} to {high} are outside the window of rank {}, which has {}; \
             check the displacement and the count",
            target.rank,
            target.memory.length
        );
        if let Some(run) = shape.layout.single_run(shape.count).filter(|_| !is_dynamic) {
            pieces.push(Piece::of(
                target.memory,
                (start as usize).wrapping_add_signed(run.offset),
                bytes,
            ));
            return Ok(pieces);
        }
        let (mut left, mut region) = (bytes, Region::default());
        for Run { offset, length } in shape.layout.runs(shape.count) {
            let mut at = (start as usize).wrapping_add_signed(offset);
            let end = at + length.min(left);
            left -= end - at;
            if !is_dynamic && at != end {
                pieces.push(Piece::of(target.memory, at, end - at));
            }
            while is_dynamic && at != end {
                if at < region.address || end > region.address + region.length {
                    let rank = target.rank;
                    let Some(found) = self.attachment(target, at, end)? else {
                        refuse!(Range, "rank {rank} has nothing attached at {at:#x}; attach it")
                    };
                    region = found;
                }
                let length = end.min(region.address + region.length) - at;
                pieces.push(Piece::of(region, at - region.address, length));
                at += length;
            }
        }
        Ok(pieces)
    }

    /// The target and the number of a call whose `sides` each have one of the same, if that is
    /// aligned in a window that is not dynamic. Any other call takes the general way, as do mistakes.
    #[inline(always)]
    fn single<const N: usize>(
        &self,
        sides: [Side; N],
        Remote(rank, place, count, datatype): Remote,
    ) -> Option<(&Target, Piece, Element, Datatype)> {
        let datatype = self.dialect.clean(datatype);
        let is_like = |it: &Side| it.1 == 1 && self.dialect.clean(it.2) == datatype;
        let target =
            self.targets.get(rank as usize).filter(|_| count == 1 && sides.iter().all(is_like))?;
        let element = Layout::recent(datatype)?.element?;
        let (number, offset) =
            (element.number?, usize::try_from(place.checked_mul(target.unit)?).ok()?);
        let piece = Piece::of(target.memory, offset, element.size);
        (offset + element.size <= target.memory.length && piece.suits(number))
            .then_some((target, piece, element, number))
    }

    /// For the like accumulates that may follow one.
    #[inline(always)]
    fn lane(&self, target: &Target, region: Region, element: Element, op: Handle) -> Option<Lane> {
        (region.address & (element.size - 1) == 0 && !self.is_threaded).then(|| Lane {
            names: [self.shell.0, op.0, element.handle.0],
            mask: self.dialect.mask,
            rank: target.rank as c_int,
            unit: target.unit as usize,
            width: element.size,
            start: if self.flavor == Flavor::Dynamic { region.address } else { 0 },
            last: region.length - element.size,
        })
    }

    pub unsafe fn put(&self, from: Side, to: Remote) -> Result {
        // SAFETY: the call's contract.
        unsafe {
            if let Some((target, piece, ..)) = self.single([from], to) {
                let (put, from) = (Action::copy(Opcode::Put), Some(from.0.expose_provenance()));
                return self
                    .admit(target)
                    .map(|()| self.transfer_inline(target, put, piece, from, None));
            }
            let (from, (Some(target), shape)) = (self.data(from)?, self.remote(to)?) else {
                return Ok(());
            };
            let pieces = self.locate(target, to.1, shape, fitting(from, shape)?)?;
            self.transfer(target, Action::copy(Opcode::Put), &pieces, Some(from), None);
        }
        Ok(())
    }

    pub unsafe fn get(&self, into: Side, from: Remote) -> Result {
        // SAFETY: the call's contract.
        unsafe {
            if let Some((target, piece, ..)) = self.single([into], from) {
                let (get, into) = (Action::copy(Opcode::Get), Some(into.0.expose_provenance()));
                return self
                    .admit(target)
                    .map(|()| self.transfer_inline(target, get, piece, None, into));
            }
            let (into, (Some(target), shape)) = (self.data(into)?, self.remote(from)?) else {
                return Ok(());
            };
            let pieces = self.locate(target, from.1, shape, fitting(shape, into)?)?;
            self.transfer(target, Action::copy(Opcode::Get), &pieces, None, Some(into));
        }
        Ok(())
    }

    /// An accumulate, which may fetch.
    #[inline(never)]
    pub unsafe fn update(&self, from: Side, into: Option<Side>, at: Remote, op: Handle) -> Result {
        if let Some((target, piece, element, datatype)) =
            self.single([from, into.unwrap_or(from)], at)
            && let Some(operation) = elements::operation(self.dialect, op)?
            && operation != AtomicOp::Read
            && element.family.accepts(Some(operation))
        {
            self.admit(target)?;
            self.enter_gate(target)?;
            let (opcode, lane) = match into {
                Some(_) => (Opcode::FetchAtomic, None),
                None => (Opcode::Atomic, self.lane(target, piece.region, element, op)),
            };
            let [from, into] =
                [Some(from), into].map(|side| side.map(|it| it.0.expose_provenance()));
            let action = Action { opcode, op: operation, datatype, lane };
            // SAFETY: the call's contract.
            unsafe { self.transfer_inline(target, action, piece, from, into) };
            return Ok(());
        }
        // SAFETY: the call's contract.
        unsafe { self.update_any(from, into, at, op) }
    }

    #[inline(never)]
    unsafe fn update_any(&self, from: Side, into: Option<Side>, at: Remote, op: Handle) -> Result {
        let operation = elements::operation(self.dialect, op)?;
        let only_reads = operation == Some(AtomicOp::Read);
        // SAFETY: the call's contract, by which an operation that only reads has no operands.
        unsafe {
            let operands = (!only_reads).then(|| self.data(from)).transpose()?;
            let results = into.map(|into| self.data(into)).transpose()?;
            let (Some(target), shape) = self.remote(at)? else { return Ok(()) };
            let bytes = fitting(operands.unwrap_or(shape), shape)?;
            results.map(|results| fitting(shape, results)).transpose()?;
            // All of the target is fetched, however few the operands.
            let reached = if results.is_some() { shape.bytes() } else { bytes };
            let pieces = self.locate(target, at.1, shape, reached)?;
            if reached == 0 || only_reads && results.is_none() {
                return Ok(());
            }
            let Some(element) = shape.layout.element.filter(|it| bytes.is_multiple_of(it.size))
            else {
                refuse!(Type, "an accumulate needs elements of one datatype; use such")
            };
            let is_alike = |side: Data| {
                side.bytes() == 0 || side.layout.element.is_some_and(|it| it.is_like(element))
            };
            require!(
                operands.is_none_or(is_alike) && results.is_none_or(is_alike),
                Type,
                "an accumulate needs the same elements on every side; match the datatypes"
            );
            let is_defined = element.family.accepts(operation);
            require!(is_defined, Op, "the operation is not defined on the datatype; use another");
            let number = element
                .number
                .filter(|&it| bytes == reached && pieces.iter().all(|piece| piece.suits(it)));
            let (Some(operation), Some(datatype)) = (operation, number) else {
                self.enter_gate(target)?;
                return self.update_in_parts(target, &pieces, element, op, operands, results);
            };
            let opcode = if results.is_some() { Opcode::FetchAtomic } else { Opcode::Atomic };
            let mut action = Action { opcode, op: operation, datatype, lane: None };
            // A byte is never seen half written.
            if self.has_gate && !(only_reads && element.size == 1) {
                if bytes > element.size && !is_scattered(&pieces, bytes) {
                    return self.update_vector(target, action, &pieces, operands, results);
                }
                self.enter_gate(target)?;
            }
            if let [piece] = pieces[..]
                && self.dialect.clean(at.3) == element.handle
            {
                action.lane = self.lane(target, piece.region, element, op);
            }
            self.transfer(target, action, &pieces, operands, results);
        }
        Ok(())
    }

    pub unsafe fn swap(&self, new: Buffer, expected: Buffer, old: Buffer, at: Remote) -> Result {
        // SAFETY: the call's contract, by which each buffer has one of the datatype.
        unsafe {
            let (target, shape) = self.remote(at)?;
            let element = shape.layout.element.filter(|it| it.handle == self.dialect.clean(at.3));
            // Open MPI compares the bits of any number.
            let is_allowed = element.is_some_and(|it| match it.family {
                Family::Signed | Family::Unsigned | Family::Unknown => true,
                family => self.dialect.is_open_mpi && family != Family::Pair,
            });
            require!(is_allowed, Type, "a compare-and-swap needs a predefined integer; use one");
            let (Some(target), size) = (target, shape.bytes()) else { return Ok(()) };
            let pieces = self.locate(target, at.1, shape, size)?;
            self.enter_gate(target)?;
            let bytes = |start: Buffer| slice::from_raw_parts(start.cast::<u8>(), size);
            let old = Data { address: old.expose_provenance(), ..shape };
            let bits = Family::Unsigned
                .number(size)
                .filter(|_| element.is_some_and(|it| it.number.is_some()));
            match (bits, &pieces[..]) {
                (Some(datatype), &[piece]) if piece.suits(datatype) => {
                    self.swap_inline(
                        target,
                        piece,
                        datatype,
                        [bytes(new), bytes(expected)],
                        old.address,
                    );
                    Ok(())
                }
                _ => self.update_under_lock(target, &pieces, Some(old), |value| {
                    Ok((value == bytes(expected)).then(|| bytes(new).to_vec()))
                }),
            }
        }
    }
}

/// The bytes of `source`, if `sink` has room for them.
#[inline]
fn fitting(source: Data, sink: Data) -> Result<usize> {
    let (bytes, room) = (source.bytes(), sink.bytes());
    require!(
        bytes <= room,
        Type,
        "{bytes} bytes do not fit in {room}; match the counts and datatypes"
    );
    Ok(bytes)
}
