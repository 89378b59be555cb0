//! The receives that wait for a message.
//!
//! Each hashed class keeps its receives in buckets by label, oldest first. A message looks in one
//! bucket for each class in use, and takes the oldest of what it finds.

use ferrule_abi::{Flags, HostAddress};

use super::port::{CLASSES, ones};
use super::records::{Class, Detail, Fifo, Head, Index, Label, NEXT, Operation, kind};
use super::transaction::{Place, Transaction};
use crate::halt::Halt;
use crate::host::Platform;

const UNHASHED: u8 = CLASSES as u8;

/// A posted receive that a search found.
#[derive(Clone, Copy)]
pub struct Posted {
    pub place: Place,
    pub head: Head,
    pub list: Fifo,
}

/// What a search for a receive looks for. It is data, so that a card has the search only once.
#[derive(Clone, Copy)]
pub enum Sought {
    /// One that takes a message with this label.
    Taker(Label),
    /// One with this very label.
    Labelled(Label),
    /// The same, that also has this class and id.
    Named(Label, Class, u64),
}

impl Sought {
    #[inline(always)]
    fn label(self, class: Class) -> Label {
        match self {
            Self::Taker(label) => label.seen_by(class),
            Self::Labelled(label) | Self::Named(label, ..) => label,
        }
    }

    #[inline(always)]
    fn accepts(self, class: Class, head: &Head) -> bool {
        head.label() == self.label(class)
            && !matches!(self, Self::Named(_, own, id) if (own, id) != (class, head.id))
    }
}

impl<P: Platform> Transaction<'_, P> {
    /// Adds a receive, whose label is as its class sees it.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn post(&mut self, receive: &Operation, slot: Option<usize>) -> Result<(), Halt> {
        if slot.is_none() || receive.head.flags.contains(Flags::MULTI) {
            self.store::<Detail>(self.port.second_line(receive.index), receive.detail);
        }
        let Some(slot) = slot else {
            self.write_posted(receive.index, receive.head, UNHASHED);
            self.port.unhashed = self.appended(self.port.unhashed, receive.index);
            return Ok(());
        };
        self.post_hashed(receive.index, receive.head, slot)
    }

    #[inline(always)]
    pub fn post_hashed(&mut self, index: Index, head: Head, slot: usize) -> Result<(), Halt> {
        self.write_posted(index, head, slot as u8);
        self.add_to_bucket(index, head.label(), slot)?;
        self.count_posted(slot);
        Ok(())
    }

    /// The same with a new record, outside the journal. If it halts, nothing has changed.
    #[inline(always)]
    pub fn post_at_once(&mut self, head: Head, slot: usize) -> Result<(), Halt> {
        if !super::Matching::<P>::IS_JOURNALLED {
            let index = self.allocate_operation()?;
            return self.post_hashed(index, head, slot);
        }
        let bucket = self.port.posted_bucket(head.label().hash(slot));
        let (list, index) = (self.load(bucket)?, self.allocate_operation()?);
        self.write_posted(index, head, slot as u8);
        let list = self.appended(list, index);
        self.store(bucket, list);
        self.count_posted(slot);
        Ok(())
    }

    #[inline(always)]
    fn count_posted(&mut self, slot: usize) {
        self.port.classes[slot % CLASSES].posted += 1;
        self.port.posted_classes |= 1 << (slot % CLASSES);
    }

    #[inline(always)]
    fn write_posted(&mut self, index: Index, head: Head, class: u8) {
        self.port.postings += 1;
        self.port.version = self.port.version.wrapping_add(1);
        let order = self.port.postings;
        self.store(self.port.record(index), Head { kind: kind::POSTED, class, order, ..head });
    }

    #[inline(always)]
    fn add_to_bucket(&mut self, index: Index, label: Label, slot: usize) -> Result<(), Halt> {
        let bucket = self.port.posted_bucket(label.hash(slot));
        let list = self.load(bucket)?;
        let list = self.appended(list, index);
        self.store(bucket, list);
        Ok(())
    }

    /// Adds the receives of a bucket anew, once there are more buckets.
    pub fn rehash_posted(&mut self, bucket: u32) -> Result<(), Halt> {
        let Fifo { first: mut index, .. } = self.load(self.port.posted_bucket(bucket))?;
        self.store(self.port.posted_bucket(bucket), Fifo::default());
        while !index.is_none() {
            let head: Head = self.load(self.port.record(index))?;
            self.store(self.port.record(index) + NEXT, Index::NONE);
            self.add_to_bucket(index, head.label(), head.class.into())?;
            index = head.next;
        }
        Ok(())
    }

    /// The oldest receive that takes a message with this label.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn find_receive(&mut self, label: Label) -> Result<Option<Posted>, Halt> {
        let classes = self.port.posted_classes;
        if classes.is_power_of_two() && self.port.unhashed.first.is_none() {
            let slot = classes.trailing_zeros() as usize % CLASSES;
            return self.search_class(slot, Sought::Taker(label));
        }
        self.oldest_receive(Sought::Taker(label))
    }

    #[inline(never)]
    pub fn oldest_receive(&mut self, sought: Sought) -> Result<Option<Posted>, Halt> {
        let list = self.port.unhashed;
        let found = self.search(
            list.first,
            |port, index| (port.record(index), Some(port.second_line(index))),
            |_, head: &Head, ignore| {
                let class = Class { ignore, any_source: head.who.is_anyone() };
                if sought.accepts(class, head) { Ok(()) } else { Err(head.next) }
            },
        )?;
        let mut oldest = found.map(|(place, head)| Posted { place, head, list });
        for slot in ones(self.port.posted_classes) {
            if let Some(found) = self.search_class(slot, sought)?
                && oldest.as_ref().is_none_or(|oldest| found.head.order < oldest.head.order)
            {
                oldest = Some(found);
            }
        }
        Ok(oldest)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn search_class(&mut self, slot: usize, sought: Sought) -> Result<Option<Posted>, Halt> {
        let class = self.port.classes[slot].class;
        let list: Fifo = self.load(self.port.posted_bucket(sought.label(class).hash(slot)))?;
        let found = self.search(
            list.first,
            |port, index| (port.record(index), None),
            |_, head: &Head, _| {
                let is_it = sought.accepts(class, head) && usize::from(head.class) == slot;
                if is_it { Ok(()) } else { Err(head.next) }
            },
        )?;
        Ok(found.map(|(place, head)| Posted { place, head, list }))
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn unpost(&mut self, posted: &Posted) {
        let slot = usize::from(posted.head.class);
        if slot < CLASSES {
            let bucket = self.port.posted_bucket(posted.head.label().hash(slot));
            self.unpost_hashed(posted, slot, bucket);
        } else {
            self.port.unhashed = self.without(posted.list, posted.place, posted.head.next);
        }
    }

    #[inline(always)]
    pub fn unpost_hashed(&mut self, posted: &Posted, slot: usize, bucket: HostAddress) {
        let list = self.without(posted.list, posted.place, posted.head.next);
        self.store(bucket, list);
        let hashed = &mut self.port.classes[slot % CLASSES];
        hashed.posted -= 1;
        self.port.last_class = slot as u8;
        if hashed.posted == 0 {
            self.port.posted_classes &= !(1 << (slot % CLASSES));
        }
    }
}
