//! Puts, gets and accumulates: checks a call whole, and only then has any of it done.

use std::ffi::c_int;
use std::iter::once;
use std::ptr::with_exposed_provenance;
use std::slice;

use ferrule_abi::{AtomicOp, Datatype, Opcode};

use super::attachments::Region;
use super::control::{ACCUMULATE_LOCK, WRITER};
use super::elements::{self, Element, Family};
use super::error::Result;
use super::layout::{Data, Layout, Run};
use super::passed;
use super::transfer::{Action, Piece, Pieces, is_scattered};
use super::window::{Flavor, Target, Window};
use crate::layer::abi::{Buffer, Handle};
use crate::layer::pmpi;
use crate::nic::Lane;

/// Up to this, the get of an accumulate that needs the lock travels with the request for that.
const RIDING_BYTES: usize = 4 << 10;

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

    /// For a call whose elements are not all treated alike, or need the lock. Each goes the way that
    /// it would go alone, or it would not be atomic. Those beyond the operands are only read.
    #[cold]
    unsafe fn update_in_parts(
        &self,
        target: &Target,
        pieces: &[Piece],
        element: Element,
        op: Handle,
        operands: Option<Data>,
        results: Option<Data>,
    ) -> Result {
        let operation = elements::operation(self.dialect, op)?;
        let number = element.number.filter(|_| operation.is_some());
        // SAFETY: the caller's promise for both sides, and a flush outlasts each operation.
        unsafe {
            let layout = Layout::of(self.dialect, self.dialect.byte)?;
            let data = |it: &mut [u8]| Data {
                address: it.as_mut_ptr().expose_provenance(),
                count: it.len(),
                layout,
            };
            let operands =
                operands.filter(|it| it.bytes() != 0).map_or(Vec::new(), |it| it.packed());
            let parts = split(pieces, element.size, operands.len());
            let mut fetched =
                vec![0_u8; results.map_or(0, |_| parts.iter().map(|it| it.1.length).sum())];
            for (writes, way) in [(true, number), (false, number)]
                .into_iter()
                .filter(|it| it.1.is_some())
                .chain([(true, None), (false, None)])
            {
                let (places, own): (Vec<usize>, Vec<Piece>) = parts
                    .iter()
                    .copied()
                    .filter(|(at, piece)| {
                        (*at < operands.len()) == writes
                            && number.filter(|&it| piece.suits(it)) == way
                    })
                    .unzip();
                if own.is_empty() {
                    continue;
                }
                let spans = places.iter().zip(&own).map(|(&at, piece)| at..at + piece.length);
                let mut given = Vec::new();
                if writes {
                    spans.clone().for_each(|span| given.extend_from_slice(&operands[span]));
                }
                let mut old =
                    vec![0_u8; results.map_or(0, |_| own.iter().map(|it| it.length).sum())];
                let sink = results.map(|_| data(&mut old));
                if let (Some(datatype), Some(operation)) = (way, operation) {
                    let opcode = if sink.is_some() { Opcode::FetchAtomic } else { Opcode::Atomic };
                    let op = if writes { operation } else { AtomicOp::Read };
                    let action = Action { opcode, op, datatype, lane: None };
                    self.transfer(target, action, &own, writes.then(|| data(&mut given)), sink);
                    self.nic.flush(self.nic.lock(), self.owner, once(target.peer))?;
                } else {
                    self.update_under_lock(target, &own, sink, |values| match operation {
                        _ if !writes => Ok(None),
                        Some(AtomicOp::Write) => Ok(Some(given)),
                        _ => self.reduce(element, op, &given, values).map(Some),
                    })?;
                }
                let mut rest = &old[..];
                for span in spans.filter(|_| results.is_some()) {
                    let (first, later) = rest.split_at(span.len());
                    fetched[span].copy_from_slice(first);
                    rest = later;
                }
            }
            results.into_iter().for_each(|results| results.unpack(&fetched));
        }
        Ok(())
    }

    /// For elements that the atomic unit cannot take. All that is done to those comes here, so a
    /// lock makes it atomic. `change` gets their packed values, and may give new ones.
    #[cold]
    unsafe fn update_under_lock(
        &self,
        target: &Target,
        pieces: &[Piece],
        results: Option<Data>,
        change: impl FnOnce(&[u8]) -> Result<Option<Vec<u8>>>,
    ) -> Result {
        passed::count(passed::Count::LockedAccumulates);
        let mut old = vec![0_u8; pieces.iter().map(|it| it.length).sum()];
        // SAFETY: the caller's promise for the results, and a wait outlasts each use of a list.
        unsafe {
            let layout = Layout::of(self.dialect, self.dialect.byte)?;
            let data = |it: &mut [u8]| {
                Some(Data { address: it.as_mut_ptr().expose_provenance(), count: it.len(), layout })
            };
            let sink = data(&mut old);
            let get = || self.transfer(target, Action::copy(Opcode::Get), pieces, None, sink);
            // A short get costs less than a round trip, even if the lock turns out to be taken.
            if old.len() <= RIDING_BYTES {
                self.acquire(target, ACCUMULATE_LOCK, WRITER, Some(&get))?;
            } else {
                self.acquire(target, ACCUMULATE_LOCK, WRITER, None)?;
                get();
            }
            let fetched = self.nic.flush(self.nic.lock(), self.owner, once(target.peer));
            let mut new = fetched.map_err(Box::from).and_then(|()| change(&old));
            if let Ok(Some(new)) = &mut new {
                self.transfer(target, Action::copy(Opcode::Put), pieces, data(new), None);
            }
            let mut queue = self.nic.lock();
            self.release(&mut queue, target, ACCUMULATE_LOCK, WRITER);
            queue.poll();
            drop(queue);
            self.take_back(once(target))?;
            new.map(|_| results.into_iter().for_each(|results| results.unpack(&old)))
        }
    }

    /// The MPI's own arithmetic, on packed elements.
    unsafe fn reduce(
        &self,
        element: Element,
        op: Handle,
        operands: &[u8],
        values: &[u8],
    ) -> Result<Vec<u8>> {
        // SAFETY: each list has room for so many elements, and is aligned for any.
        unsafe {
            let (layout, count) =
                (Layout::of(self.dialect, element.handle)?, values.len() / element.size);
            require!(
                c_int::try_from(count).is_ok(),
                Count,
                "{count} such elements are too many; split them"
            );
            let mut room =
                [(); 2].map(|()| vec![0_u128; (count * layout.extent as usize).div_ceil(16)]);
            let [from, into] = room.each_mut().map(|it| Data {
                address: it.as_mut_ptr().expose_provenance(),
                count,
                layout,
            });
            from.unpack(operands);
            into.unpack(values);
            let [a, b] =
                [from, into].map(|it| with_exposed_provenance::<u8>(it.address).cast_mut().cast());
            pmpi::Reduce_local(a, b, count as c_int, element.handle, op)?;
            Ok(into.packed())
        }
    }
}

/// Cuts `pieces` into whole elements of `size` and fragments of one, none of which lies across byte
/// `border`. Gives each with its place among the packed bytes.
fn split(pieces: &[Piece], size: usize, border: usize) -> Vec<(usize, Piece)> {
    let (mut parts, mut at) = (Vec::new(), 0_usize);
    for piece in pieces {
        let (start, end) = (at, at + piece.length);
        while at < end {
            let limit = if at < border { end.min(border) } else { end };
            let stop = match at.is_multiple_of(size) && limit - at >= size {
                true => limit - limit % size,
                false => limit.min((at + 1).next_multiple_of(size)),
            };
            parts.push((at, Piece::of(piece.region, piece.offset + (at - start), stop - at)));
            at = stop;
        }
    }
    parts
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

impl Piece {
    /// Whether it is whole numbers of this type, where the NIC can update them.
    #[inline]
    fn suits(&self, datatype: Datatype) -> bool {
        (self.region.address + self.offset) & (datatype.alignment() - 1) == 0
            && self.length & (datatype.width() - 1) == 0
    }
}
