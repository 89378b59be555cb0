//! Short sends that pass the work queue by. The firmware writes one straight from the program's
//! memory to a neighbour's lane, so an inject needs no copy, and no send a record.

use ferrule_abi::{Descriptor, Flags, INLINE_BYTES};
use ferrule_ofi_abi::*;

use super::Endpoint;
use super::posting::Draft;
use crate::completions::Entry;
use crate::pieces::Pieces;
use crate::resources::Resources;
use crate::{limits, wait};

/// The NIC may store a longer payload past the caches.
const LONGEST: usize = (8 << 10) - 1;

impl Endpoint {
    /// Whether the work queue may hold something that a send must not overtake. Receives are no such.
    #[inline(always)]
    pub(super) fn has_unread(&mut self) -> bool {
        self.may_have_unread = self.may_have_unread && !self.nic.is_consumed();
        self.may_have_unread
    }

    /// Returns whether the send is over. If not, nothing has changed.
    #[inline(always)]
    pub(super) fn send_beside(
        &mut self,
        resources: &mut Resources,
        draft: &Draft,
        from: &Pieces,
    ) -> bool {
        let &Pieces::One(piece) = from else { return false };
        let (length, is_heard) = (from.length(), self.is_heard(draft.entry_flags));
        let longest = if draft.flags & FI_INJECT == 0 { LONGEST } else { limits::INJECT_BYTES };
        if draft.descriptor.peer >= ferrule::limits::SOFT_RANKS
            || self.has_unread()
            || length > longest
            || draft.flags & FI_MORE != 0
            || (is_heard && !self.pace.is_lone())
        {
            return false;
        }
        let mut descriptor = Descriptor { length: length as u64, ..draft.descriptor };
        if length <= INLINE_BYTES {
            (descriptor.flags, descriptor.local) =
                (descriptor.flags | Flags::INLINE, Pieces::One(piece).inline());
        }
        if !self.visitor.as_ref().is_some_and(|it| it.send(&descriptor, piece.bytes())) {
            return false;
        }
        self.pace.wake();
        wait::note_activity();
        if is_heard {
            let mut entry = Entry::new(draft.context, draft.entry_flags);
            entry.fields.len = length;
            self.report(resources, entry);
        }
        true
    }
}
