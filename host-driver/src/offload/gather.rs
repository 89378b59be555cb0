//! Like operations on single words of a window go to the NIC as one indexed operation.
//!
//! That would stop at its first bad element, so only words that are known to be good are gathered.

use ferrule_abi::{AtomicOp, Datatype, Descriptor, Opcode, Status};
use ferrule_core::entry_bytes;
use ferrule_core::gather::indexed;

use super::{BLANK, Hub, Line, Record, Reply, Worker};
use crate::{Buffer, Completion, memory::Holder, queue::Local};

/// Fewer than this are quicker one by one.
const FEWEST: usize = 4;
const WORD: usize = 8;

fn kind(it: &Descriptor) -> impl Eq {
    (it.peer, it.key, it.opcode, it.atomic_op, it.datatype)
}

impl Worker {
    /// Must come before any doorbell, and before other work takes its place in the order.
    #[inline(always)]
    pub fn end_gathering(&mut self, hub: &Hub) {
        (!self.gathered.is_empty()).then(|| self.enqueue_gathered(hub));
    }

    fn enqueue_gathered(&mut self, hub: &Hub) {
        let mut all = std::mem::take(&mut self.gathered);
        all.sort_by_key(|it| it.peer);
        for run in all.chunk_by(|one, next| kind(one) == kind(next)) {
            if run.len() < FEWEST || self.enqueue_run(hub, run).is_none() {
                run.iter().for_each(|it| self.enqueue(hub, it.id as usize, *it, Local::Inline));
            }
        }
        all.clear();
        self.gathered = all;
    }

    /// Its buffer has the entries, and ends with their records' keys.
    fn enqueue_run(&mut self, hub: &Hub, run: &[Descriptor]) -> Option<()> {
        let (leader, opcode) = (run[0], Opcode::decode(run[0].opcode)?);
        let is_atomic = opcode == Opcode::FetchAtomic;
        let op = if is_atomic { AtomicOp::decode(leader.atomic_op)? } else { AtomicOp::Write };
        let stride = entry_bytes(opcode, op, WORD) / WORD;
        let mut buffer = self.queue.core.staging.buffer(4 * WORD * run.len()).ok()?;
        let words = buffer.as_chunks_mut::<WORD>().0;
        for (index, &Descriptor { offset, local: [operand, compare], id, .. }) in
            run.iter().enumerate()
        {
            // What this kind does not need is written over by the next.
            words[index * stride..][..3]
                .copy_from_slice(&[offset, operand, compare].map(u64::to_le_bytes));
            words[words.len() - 1 - index] = id.to_le_bytes();
        }
        let datatype = if is_atomic { leader.datatype } else { Datatype::U64 as u8 };
        let leader = Descriptor { datatype, length: WORD as u64, ..leader };
        let whole = indexed(&leader, run.len(), buffer.local());
        let (id, line) = (run.len() as u64, Line::of(&whole));
        let key = self.records.insert(Record { id, line, reply: Reply::Gathered, ..BLANK });
        self.unfinished += 1;
        self.enqueue(hub, key, whole, Local::Registered(Holder::Buffer(Buffer(buffer))));
        Some(())
    }

    /// Answers each operation of a run. If that has failed, its value says how many came first.
    pub fn scatter(&mut self, hub: &Hub, key: usize, done: Completion) {
        let (count, Completion { rank, status, value, .. }) = (self.records.remove(key).id, &done);
        let (rank, failure) = (*rank, *status);
        self.unfinished -= 1;
        let succeeded = if failure == Status::Success { count } else { value.0 };
        let buffer = done.into_buffer().expect("a completion returns its buffer");
        let words = buffer.as_chunks::<WORD>().0.iter().map(|&word| u64::from_le_bytes(word));
        for (index, (result, key)) in (0..count).zip(words.clone().zip(words.rev())) {
            let status = if index < succeeded { Status::Success } else { failure };
            let done = Completion { rank, status, value: (result, 0), ..Completion::blank() };
            self.settle(hub, key as usize, done);
        }
        self.queue.core.staging.recycle(buffer.0);
    }
}
