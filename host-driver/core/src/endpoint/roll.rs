//! The operations that a card owes a completion, so that the driver can fail them if it stops.
//!
//! Each has a place in the table, which its completion frees. A device that cannot fail has no roll.

use ferrule_abi::{
    COMPLETION_COUNTERS, Completion, Descriptor, Flags, Opcode, Seal, Status, Tally,
};

use super::Endpoint;
use crate::Result;
use crate::process::is_forked;
use crate::token;

#[derive(Default)]
pub(super) struct Roll {
    posted: u64,
    /// The operations posted for each completion counter.
    counted: [u64; COMPLETION_COUNTERS],
}

fn failure(&Descriptor { opcode, flags, peer, id, length, token, .. }: &Descriptor) -> Completion {
    // A multi-receive gets no more parts.
    let (status, flags) = (Status::DeviceFailed as u8, flags.difference(Flags::MULTI));
    let seal = Seal { opcode, status, flags, ..Seal::default() };
    Completion { id, token, peer, length, seal, ..Completion::default() }
}

/// An awaited one needs no place: its own wait fails.
fn is_unenrolled(descriptor: &Descriptor) -> bool {
    descriptor.token & (token::PLACE | token::AWAITED) == 0
}

impl<T> Endpoint<T> {
    /// Whether it is on a card, or may be a forked child's copy.
    #[inline(always)]
    fn can_fail(&self) -> bool {
        self.roll.is_some() || is_forked()
    }

    pub(super) fn enrol_newest(&mut self) {
        let Some(roll) = &mut self.roll else { return };
        let descriptor = self.rings.newest();
        if descriptor.flags.contains(Flags::COUNT)
            && let Some(counted) = roll.counted.get_mut(usize::from(descriptor.counter))
        {
            *counted += 1;
        }
        if is_unenrolled(descriptor)
            && descriptor.flags & (Flags::SIGNAL | Flags::MULTI) == Flags::SIGNAL
        {
            descriptor.token |= token::BARE | (self.table.insert(None) + 1);
        }
        if descriptor.token & token::PLACE != 0 {
            roll.posted += 1;
            let owed = (roll.posted, failure(descriptor));
            self.table.rare(token::place(descriptor.token & !token::BARE)).owed = Some(owed);
        }
    }

    /// Whether the device has stopped for good. It makes no system call unless it has.
    #[inline(always)]
    pub fn has_failed(&self) -> bool {
        self.can_fail() && self.backend().fault().is_some()
    }

    /// Fails once it has, at no cost where it cannot.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        if self.can_fail() { self.domain.device.check() } else { Ok(()) }
    }

    /// What the NIC has counted on a completion counter.
    pub fn tally(&self, counter: u8) -> Tally {
        self.rings.tally(counter)
    }

    /// The same, but once a card has failed, so has all that had not succeeded.
    pub fn final_tally(&self, counter: u8) -> Tally {
        let roll = self.roll.as_ref().filter(|_| self.has_failed());
        let Tally { succeeded, failed } = self.tally(counter);
        let posted = roll.map_or(0, |roll| roll.counted[usize::from(counter)]);
        // Each part of a multi-receive is counted, so the card can have counted more than was posted.
        Tally { succeeded, failed: failed.max(posted.saturating_sub(succeeded)) }
    }

    /// For a device that has failed: a completion for each operation that it left unfinished. There
    /// are none until the device's own have been taken.
    #[cold]
    pub fn lost_completions(&mut self) -> Vec<Completion> {
        if self.has_completions(1) {
            return Vec::new();
        }
        let unstarted = self.rings.take_back();
        if self.roll.is_none() {
            // A forked child's copy. What had started is the parent's to finish.
            return unstarted.iter().map(failure).collect();
        }
        let mut owed: Vec<_> = self.table.owed().collect();
        owed.sort_unstable_by_key(|&(turn, _)| turn);
        owed.iter().for_each(|(_, completion)| _ = self.settle(completion));
        let unenrolled =
            unstarted.iter().filter(|it| is_unenrolled(it) && it.opcode != Opcode::Cancel as u8);
        owed.into_iter().map(|(_, completion)| completion).chain(unenrolled.map(failure)).collect()
    }
}
