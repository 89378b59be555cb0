//! From entries of the completion ring to completions.

use ferrule_abi::{Flags, Status};

use super::{Completion, Held, Queue, token};
use crate::element::pack;
use crate::memory::Holder;

impl Queue {
    /// Empties the completion ring, whose being full would stop the NIC's work on this queue.
    #[inline(always)]
    pub(super) fn set_completions_aside(&mut self) {
        while let Some(entry) = self.rings.pop() {
            self.set_aside(entry);
        }
    }

    #[inline(never)]
    pub(super) fn set_aside(&mut self, entry: ferrule_abi::Completion) {
        if let Some(completion) = self.for_program(entry) {
            self.ready.push_back(completion);
        }
    }

    /// The next entry of the completion ring that is for the program.
    #[inline(always)]
    pub(super) fn reap(&mut self) -> Option<Completion> {
        loop {
            let entry = self.rings.pop()?;
            if let Some(completion) = self.for_program(entry) {
                return Some(completion);
            }
        }
    }

    #[inline(always)]
    fn for_program(&mut self, entry: ferrule_abi::Completion) -> Option<Completion> {
        let ferrule_abi::Completion {
            id,
            token,
            peer: rank,
            length,
            mut value,
            tag,
            immediate,
            seal,
        } = entry;
        let (mut memory, mut is_last) = (None, true);
        if let Some(place) = ((token & token::PLACE) as usize).checked_sub(1) {
            if seal.flags.contains(Flags::MULTI) {
                is_last = self.count_part(place, value[1]);
            }
            match if is_last { self.held.try_remove(place) } else { None } {
                Some(Held::Program(holder)) => memory = Some(holder),
                Some(held) => (memory, value) = self.release(held, value),
                None => {}
            }
        }
        let status = Status::decode(seal.status).unwrap_or(Status::BadDescriptor);
        let signalled = seal.flags.contains(Flags::SIGNAL) && token & token::SILENT == 0;
        let completion = Completion {
            id,
            length,
            value,
            tag,
            immediate,
            rank,
            status,
            signalled,
            is_last,
            memory,
        };
        if token & token::BLOCKING != 0 {
            // An earlier call may have given up before its answer came.
            if id == self.last_call {
                self.answered = Some(completion);
            }
            return None;
        }
        if signalled && is_last {
            self.expected = self.expected.saturating_sub(1);
            self.any_source_receives -= u64::from(token & token::ANY_SOURCE != 0);
        }
        (signalled || status != Status::Success).then_some(completion)
    }

    /// Counts a multi-receive's completion, which may say how many there are in `total`. Returns
    /// whether all have come: one for a long message may come after that of a later one.
    #[inline(never)]
    fn count_part(&mut self, place: usize, total: u64) -> bool {
        let Some(Held::Many(many)) = self.held.get_mut(place) else { return true };
        let (_, seen, all) = &mut **many;
        (*seen, *all) = (*seen + 1, total.max(*all));
        seen == all
    }

    /// Lets go of what an operation held. Returns what goes back to the program, and its value.
    #[inline(never)]
    fn release(&mut self, held: Held, mut value: [u64; 2]) -> (Option<Holder>, [u64; 2]) {
        match held {
            Held::Program(holder) => return (Some(holder), value),
            Held::Many(many) => return (Some(many.0), value),
            Held::Staged(buffer) => self.staging.recycle(buffer),
            Held::Arguments(buffer) => {
                value = pack(&buffer[..size_of_val(&value)]);
                self.staging.recycle(buffer);
            }
        }
        (None, value)
    }
}
