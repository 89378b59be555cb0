//! Accumulates that the atomic unit cannot take whole. They go in parts, or under the target's lock.

use std::ffi::c_int;
use std::iter::once;
use std::ptr::with_exposed_provenance;

use ferrule_abi::{AtomicOp, Opcode};

use super::elements::{self, Element};
use super::error::Result;
use super::layout::{Data, Layout};
use super::passed;
use super::transfer::{Action, Piece};
use super::window::control::{ACCUMULATE_LOCK, WRITER};
use super::window::{Target, Window};
use crate::layer::abi::Handle;
use crate::layer::pmpi;

/// Up to this, the get of an accumulate that needs the lock travels with the request for that.
const RIDING_BYTES: usize = 4 << 10;

impl Window {
    /// For a call whose elements are not all treated alike, or need the lock. Each goes the way that
    /// it would go alone, or it would not be atomic. Those beyond the operands are only read.
    #[cold]
    pub unsafe fn update_in_parts(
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
    pub unsafe fn update_under_lock(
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
