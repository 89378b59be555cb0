//! Makes the NIC's operations for a call that has been checked.

use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::slice;
use std::sync::Arc;

use ferrule_abi::{AtomicOp, Datatype, Descriptor, Flags, INLINE_BYTES, Opcode};
use ferrule_core::gather::deliver;
use smallvec::SmallVec;
use zerocopy::IntoBytes;

use super::layout::Data;
use super::window::{Region, Target, Window};
use crate::nic::{Lane, Peer, Queue, Then};

/// Up to this, what a put or an accumulate sends is copied, so that the program need not wait for
/// the target's answer to have its memory back.
const COPIED_PUT_BYTES: usize = 8 << 10;
const COPIED_OPERAND_BYTES: usize = 256 << 10;
/// A longer operation gains nothing from company.
const HELD_BYTES: usize = 1 << 10;
/// So many pieces or more, of at most so many bytes on average, go as one indexed operation.
const LEAST_SCATTERED: usize = 4;
const SCATTERED_BYTES: usize = 32;
/// An indexed operation has fewer than twice so many entries, which take up to 16 bytes each.
const CHUNK_ENTRIES: usize = 32 << 10;

/// Bytes of a target with no gap.
#[derive(Clone, Copy)]
pub struct Piece {
    pub region: Region,
    pub offset: usize,
    pub length: usize,
}

pub type Pieces = SmallVec<[Piece; 1]>;

impl Piece {
    #[inline]
    pub fn of(region: Region, offset: usize, length: usize) -> Self {
        Self { region, offset, length }
    }

    /// Whether it is whole numbers of this type, where the NIC can update them.
    #[inline]
    pub fn suits(&self, datatype: Datatype) -> bool {
        (self.region.address + self.offset) & (datatype.alignment() - 1) == 0
            && self.length & (datatype.width() - 1) == 0
    }
}

pub struct Action {
    pub opcode: Opcode,
    pub op: AtomicOp,
    pub datatype: Datatype,
    /// For the like calls that may follow.
    pub lane: Option<Lane>,
}

impl Action {
    #[inline]
    pub fn copy(opcode: Opcode) -> Self {
        Self { opcode, op: AtomicOp::Sum, datatype: Datatype::U8, lane: None }
    }

    #[inline]
    fn is_atomic(&self) -> bool {
        matches!(self.opcode, Opcode::Atomic | Opcode::FetchAtomic)
    }

    #[inline]
    pub fn on(&self, piece: Piece, flags: Flags, local: [u64; 2]) -> Descriptor {
        Descriptor {
            opcode: self.opcode as u8,
            flags,
            atomic_op: self.op as u8,
            datatype: self.datatype as u8,
            key: piece.region.key,
            offset: piece.offset as u64,
            length: piece.length as u64,
            local,
            ..Descriptor::default()
        }
    }

    /// A plain access does as well as an atomic that only reads or only writes, if that is sure to
    /// take each element whole.
    fn as_copy(&self) -> Option<Opcode> {
        match (self.opcode, self.op) {
            (Opcode::FetchAtomic, AtomicOp::Read) => Some(Opcode::Get),
            (Opcode::Atomic, AtomicOp::Write) => Some(Opcode::Put),
            _ => None,
        }
    }
}

impl Window {
    /// Applies `action` to `pieces`, with as many bytes from `source` and into `sink`.
    ///
    /// # Safety
    /// Both stay valid until the operations that borrow from the program are complete.
    #[inline]
    pub unsafe fn transfer(
        &self,
        target: &Target,
        action: Action,
        pieces: &[Piece],
        source: Option<Data>,
        sink: Option<Data>,
    ) {
        let gapless = |data: Option<Data>| data.map_or(Some(None), |it| it.gapless().map(Some));
        let (&[piece], Some(from), Some(into)) = (pieces, gapless(source), gapless(sink)) else {
            // SAFETY: the caller's promise.
            return unsafe { self.transfer_long(target, action, pieces, source, sink) };
        };
        if piece.length > if action.is_atomic() { action.datatype.width() } else { INLINE_BYTES } {
            // SAFETY: the caller's promise.
            return unsafe { self.transfer_long(target, action, pieces, source, sink) };
        }
        // SAFETY: the caller's promise.
        unsafe { self.transfer_inline(target, action, piece, from, into) }
    }

    /// The same for a piece that fits in a descriptor, and sides with no gap.
    #[inline(always)]
    pub unsafe fn transfer_inline(
        &self,
        target: &Target,
        action: Action,
        piece: Piece,
        from: Option<usize>,
        into: Option<usize>,
    ) {
        let mut local = [0_u64; 2];
        if let Some(from) = from {
            // SAFETY: the caller's promise.
            let bytes =
                unsafe { slice::from_raw_parts(with_exposed_provenance(from), piece.length) };
            match bytes.try_into() {
                Ok(word) => local[0] = u64::from_le_bytes(word),
                Err(_) => local.as_mut_bytes()[..piece.length].copy_from_slice(bytes),
            }
        }
        // SAFETY: the caller's promise.
        unsafe {
            self.post_inline(target, action.on(piece, Flags::INLINE, local), into, action.lane)
        }
    }

    /// # Safety
    /// As for `transfer`, of the element at `old`.
    pub unsafe fn swap_inline(
        &self,
        target: &Target,
        piece: Piece,
        datatype: Datatype,
        [new, expected]: [&[u8]; 2],
        old: usize,
    ) {
        let (opcode, mut local) = (Opcode::FetchAtomic, [0_u64; 2]);
        local.as_mut_bytes()[..piece.length].copy_from_slice(new);
        local.as_mut_bytes()[piece.length..2 * piece.length].copy_from_slice(expected);
        let action = Action { opcode, op: AtomicOp::SwapIfEqual, datatype, lane: None };
        // SAFETY: the caller's promise.
        unsafe { self.post_inline(target, action.on(piece, Flags::INLINE, local), Some(old), None) }
    }

    #[inline(always)]
    unsafe fn post_inline(
        &self,
        &Target { peer, is_shared, .. }: &Target,
        descriptor: Descriptor,
        into: Option<usize>,
        lane: Option<Lane>,
    ) {
        // Threads would have to take turns to gather.
        if is_shared
            && !(lane.is_some() && into.is_none() && peer.streak.extend())
            // SAFETY: it has no local memory.
            && let Some(value) = unsafe { self.nic.visit(peer, &descriptor, &[]) }
        {
            let result = &value.as_bytes()[..descriptor.length as usize];
            // SAFETY: the caller's promise.
            return into.into_iter().for_each(|it| unsafe { deliver(result, it) });
        }
        // SAFETY: the caller's promise.
        unsafe { self.queue_inline(peer, descriptor, into, lane) }
    }

    #[inline(never)]
    unsafe fn queue_inline(
        &self,
        peer: &'static Peer,
        descriptor: Descriptor,
        into: Option<usize>,
        lane: Option<Lane>,
    ) {
        let mut queue = self.nic.lock();
        let is_in_burst = queue.is_in_burst(peer);
        if is_in_burst && descriptor.opcode == Opcode::Atomic as u8 && descriptor.length <= 8 {
            return queue.gather(peer, self.owner, descriptor, lane);
        }
        let then = into.map_or(Then::Nothing, |it| Then::Store(it, descriptor.length as usize));
        // SAFETY: the caller's promise.
        unsafe { queue.post(peer, self.owner, descriptor, then) };
        if into.is_some() {
            queue.note_borrow(peer);
        }
        queue.start(peer, is_in_burst);
    }

    #[inline(never)]
    unsafe fn transfer_long(
        &self,
        target: &Target,
        mut action: Action,
        pieces: &[Piece],
        source: Option<Data>,
        sink: Option<Data>,
    ) {
        let (bytes, peer) = (pieces.iter().map(|it| it.length).sum::<usize>(), target.peer);
        if bytes == 0 {
            return;
        }
        // A copy into shared memory may write a byte twice, and so undo another rank's atomic.
        let is_safe = |it: &Opcode| *it == Opcode::Get || !target.is_shared;
        if let Some(opcode) =
            action.as_copy().filter(|it| action.datatype.width() == 1 && is_safe(it))
        {
            action = Action::copy(opcode);
        }
        if let (true, false, &[piece]) = (target.is_shared, action.is_atomic(), pieces)
            && let Some(address) = source.or(sink).and_then(Data::gapless)
            && let descriptor = action.on(piece, Flags::empty(), self.nic.local(address))
            // SAFETY: the caller's promise.
            && unsafe { self.nic.visit(peer, &descriptor, &[]) }.is_some()
        {
            return;
        }
        let mut queue = self.nic.lock();
        let Some(number) = queue.meet(peer, self.owner) else { return };
        let is_direct =
            queue.driver.shares_memory(number) && (target.is_shared || target.rank == self.rank);
        let may_wait = bytes <= HELD_BYTES && queue.is_in_burst(peer);
        let is_indexed =
            queue.is_software && choose_indexing(&mut action, pieces, bytes, is_direct);
        let copied_bytes = match action.opcode {
            Opcode::Put if is_direct => 0,
            Opcode::Put => COPIED_PUT_BYTES,
            Opcode::Get => 0,
            Opcode::Atomic => COPIED_OPERAND_BYTES,
            // Results replace the operands.
            _ => usize::MAX,
        };
        let lent =
            source.or(sink).and_then(Data::gapless).filter(|_| bytes > copied_bytes && !is_indexed);
        // SAFETY: the caller's promise, and the last operation keeps the copy that all of them use.
        unsafe {
            if let Some(address) = lent {
                self.post_pieces(&mut queue, target, &action, pieces, address, Then::Nothing);
            } else if is_indexed {
                self.post_indexed(&mut queue, target, &action, pieces, source, sink);
            } else {
                let mut copy = source.map_or_else(|| vec![0; bytes], |it| it.packed());
                let address = copy.as_mut_ptr().expose_provenance();
                self.post_pieces(
                    &mut queue,
                    target,
                    &action,
                    pieces,
                    address,
                    finish(copy, bytes, sink),
                );
            }
        }
        if lent.or(sink.map(|it| it.address)).is_some() {
            queue.note_borrow(peer);
        }
        queue.start(peer, may_wait);
    }

    /// Indexed operations, in chunks, so that the queue's limit on copies holds for their entries.
    unsafe fn post_indexed(
        &self,
        queue: &mut Queue,
        target: &Target,
        action: &Action,
        pieces: &[Piece],
        source: Option<Data>,
        sink: Option<Data>,
    ) {
        let bytes = pieces.iter().map(|it| it.length).sum::<usize>();
        let most = CHUNK_ENTRIES * action.datatype.width();
        // SAFETY: the caller's promise. Each operation keeps its entries, and the last, which
        // completes last, keeps the results of all.
        unsafe {
            let packed;
            let operands = match source.map(|it| (it, it.gapless())) {
                Some((_, Some(at))) => {
                    Some(slice::from_raw_parts(with_exposed_provenance(at), bytes))
                }
                Some((source, None)) => {
                    packed = source.packed();
                    Some(&packed[..])
                }
                None => None,
            };
            let prepare = |queue: &mut Queue, pieces: &[Piece], at: usize, length: usize| {
                let mut entries =
                    entries(action, pieces, length, operands.map(|it| &it[at..at + length]));
                let local = queue.driver.local(entries.as_mut_ptr().expose_provenance());
                (action.on(Piece::of(pieces[0].region, 0, length), Flags::INDEXED, local), entries)
            };
            if bytes <= most {
                let (descriptor, entries) = prepare(queue, pieces, 0, bytes);
                return queue.post(
                    target.peer,
                    self.owner,
                    descriptor,
                    finish(entries, bytes, sink),
                );
            }
            let mut results = vec![0_u8; sink.map_or(0, |_| bytes)];
            let start = sink.map(|_| results.as_mut_ptr().expose_provenance());
            let mut ending = Some(finish(results, bytes, sink));
            let (mut chunk, mut done, mut length) = (Vec::new(), 0, 0);
            for piece in pieces {
                for at in (0..piece.length).step_by(most) {
                    let part = most.min(piece.length - at);
                    chunk.push(Piece::of(piece.region, piece.offset + at, part));
                    length += part;
                    let is_last = done + length == bytes;
                    if length < most && !is_last {
                        continue;
                    }
                    let (descriptor, entries) = prepare(queue, &chunk, done, length);
                    let (kept, ending) = (size_of_val(&entries[..]), ending.take_if(|_| is_last));
                    let collect = move || {
                        if let Some(start) = start {
                            with_exposed_provenance_mut::<u8>(start + done)
                                .copy_from_nonoverlapping(entries.as_bytes().as_ptr(), length);
                        }
                        drop(entries);
                        if let Some(Then::Call(unpack, _)) = ending {
                            unpack();
                        }
                    };
                    let kept = kept + if is_last && start.is_some() { bytes } else { 0 };
                    queue.post(
                        target.peer,
                        self.owner,
                        descriptor,
                        Then::Call(Box::new(collect), kept),
                    );
                    chunk.clear();
                    (done, length) = (done + length, 0);
                }
            }
        }
    }

    /// One operation for each piece, on the bytes from `address` on. The last has `then`.
    unsafe fn post_pieces(
        &self,
        queue: &mut Queue,
        target: &Target,
        action: &Action,
        pieces: &[Piece],
        mut address: usize,
        then: Then,
    ) {
        let thens = (1..pieces.len()).map(|_| Then::Nothing).chain([then]);
        for (&piece, then) in pieces.iter().zip(thens) {
            let descriptor = action.on(piece, Flags::empty(), queue.driver.local(address));
            // SAFETY: the caller's promise.
            unsafe { queue.post(target.peer, self.owner, descriptor, then) };
            address += piece.length;
        }
    }
}

pub fn is_scattered(pieces: &[Piece], bytes: usize) -> bool {
    pieces.len() >= LEAST_SCATTERED && bytes <= SCATTERED_BYTES * pieces.len()
}

/// Whether an indexed operation is the better, for which it then adapts `action`.
fn choose_indexing(action: &mut Action, pieces: &[Piece], bytes: usize, is_direct: bool) -> bool {
    // A vector of atomics always goes to the target, whose program may be computing.
    let spares_target =
        is_direct && action.is_atomic() && action.datatype.alignment() == action.datatype.width();
    if !(is_scattered(pieces, bytes) || spares_target)
        || pieces.iter().any(|it| it.region.key != pieces[0].region.key)
    {
        return false;
    }
    if action.is_atomic() {
        let is_whole = action.datatype.alignment() == action.datatype.width();
        action.opcode = action.as_copy().filter(|_| is_whole).unwrap_or(action.opcode);
        return action.datatype.width() <= 8;
    }
    let divides = |unit: &Datatype| pieces.iter().all(|it| it.length.is_multiple_of(unit.width()));
    let unit = [Datatype::U64, Datatype::U32].into_iter().find(divides);
    unit.map(|unit| action.datatype = unit).is_some()
}

/// For each element its offset, and unless the operation is a get, its operand.
fn entries(action: &Action, pieces: &[Piece], bytes: usize, operands: Option<&[u8]>) -> Vec<u64> {
    let (width, words) = (action.datatype.width(), 1 + usize::from(action.opcode != Opcode::Get));
    let mut entries = vec![0; bytes / width * words];
    let mut rest = &mut entries[..];
    for piece in pieces {
        let (own, later) = rest.split_at_mut(piece.length / width * words);
        for (index, entry) in own.chunks_exact_mut(words).enumerate() {
            entry[0] = (piece.offset + index * width) as u64;
        }
        rest = later;
    }
    let Some(operands) = operands else { return entries };
    for (entry, operand) in entries.chunks_exact_mut(2).zip(operands.chunks_exact(width)) {
        match operand.try_into() {
            Ok(word) => entry[1] = u64::from_le_bytes(word),
            Err(_) => entry[1].as_mut_bytes()[..width].copy_from_slice(operand),
        }
    }
    entries
}

/// Keeps an operation's memory, and gives `sink` the `bytes` of results at its start.
unsafe fn finish<T>(memory: Vec<T>, bytes: usize, sink: Option<Data>) -> Then
where
    T: IntoBytes + zerocopy::Immutable + Send + 'static,
{
    let Some(Data { address, count, layout }) = sink else { return Then::keep(memory) };
    // The program may free its datatype meanwhile.
    let (layout, kept) = (Arc::clone(layout), size_of_val(&memory[..]));
    // SAFETY: the caller passes memory that can be written until then.
    let unpack = move || unsafe {
        Data { address, count, layout: &layout }.unpack(&memory.as_bytes()[..bytes])
    };
    Then::Call(Box::new(unpack), kept)
}
