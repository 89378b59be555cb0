//! The windows that a recording uses, and the words of them that ranks wait for.
//!
//! A trace has no values. So each such word gets a notification id, every write to it notifies, and a
//! wait for the word becomes one for the writes that it had had.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use ferrule_abi::{AtomicOp, Datatype, MAX_NOTIFICATIONS, Opcode, Policy};
use ferrule_profile::trace::{Header, Step, Trace};

/// The longest word that a rank waits for.
const WORD_BYTES: u64 = 16;
const PAGE_BYTES: u64 = 4096;

#[derive(Default)]
pub struct Window {
    /// The part that is used.
    used: Option<Range<u64>>,
    pub policy: Policy,
    /// The notification ids that the program uses, and whether it waits for any.
    pub own_ids: u32,
    pub is_notified: bool,
    /// By offset: each awaited word's length, and a number for it.
    words: BTreeMap<u64, (u64, u32)>,
}

impl Window {
    pub fn add(&mut self, range: Range<u64>) {
        let used = self.used.take().unwrap_or(range.clone());
        self.used = Some(used.start.min(range.start)..used.end.max(range.end));
    }

    pub fn watch(&mut self, offset: u64, length: u64) {
        let number = self.words.len() as u32;
        self.words.entry(offset).or_insert((length.min(WORD_BYTES), number));
    }

    /// Adds what operations have found of the same window, under another name of its rank.
    pub fn merge(&mut self, other: Self) {
        other.used.into_iter().for_each(|used| self.add(used));
        self.own_ids = self.own_ids.max(other.own_ids);
    }

    /// The offsets that a replay has memory for. Lines keep their places in pages.
    pub fn extent(&self) -> Range<u64> {
        self.used.as_ref().map_or(0..0, |used| used.start / PAGE_BYTES * PAGE_BYTES..used.end)
    }

    pub fn ids(&self) -> u32 {
        MAX_NOTIFICATIONS.min(self.own_ids + self.words.len() as u32)
    }

    /// Words share ids once those run out.
    fn id(&self, number: u32) -> u16 {
        let first = self.own_ids.min(MAX_NOTIFICATIONS - 1);
        (first + number % (MAX_NOTIFICATIONS - first)) as u16
    }

    pub fn id_of_word(&self, offset: u64) -> Option<u16> {
        self.words.get(&offset).map(|&(_, number)| self.id(number))
    }

    /// The ids of the awaited words that an operation writes.
    pub fn ids_written(&self, access: &Access) -> Vec<u16> {
        if self.words.is_empty() || !access.writes {
            return Vec::new();
        }
        let within = |range: Range<u64>| {
            let near = self.words.range(range.start.saturating_sub(WORD_BYTES)..range.end);
            near.filter(move |&(offset, (length, _))| offset.saturating_add(*length) > range.start)
        };
        let mut ids: Vec<_> =
            access.ranges().flat_map(within).map(|(_, it)| self.id(it.1)).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}

/// What a put, get or atomic touches.
#[derive(Default)]
pub struct Access {
    writes: bool,
    /// The offset and the length of each element, or of the whole.
    pub offsets: Vec<u64>,
    pub length: u64,
}

impl Access {
    /// Makes it that of the posted `step`, whose elements `trace` has next. Returns whether that is a
    /// put, get or atomic.
    pub fn read(&mut self, step: &Step, trace: &mut Trace) -> Result<bool> {
        let header = Header::from(step.detail);
        self.writes = match Opcode::decode(header.opcode) {
            Some(Opcode::Put | Opcode::Atomic) => true,
            Some(Opcode::FetchAtomic) => header.atomic_op != AtomicOp::Read as u8,
            Some(Opcode::Get) => false,
            _ => return Ok(false),
        };
        self.offsets.clear();
        let Some(datatype) = Datatype::decode(header.datatype).filter(|_| header.has_elements)
        else {
            self.offsets.push(step.offset);
            self.length = step.length;
            return Ok(true);
        };
        self.length = datatype.width() as u64;
        while (self.offsets.len() as u64) < step.length / self.length
            && let Some(element) = trace.next_event()?
        {
            self.offsets.push(element.address);
        }
        Ok(true)
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.offsets.iter().map(|&offset| offset..offset.saturating_add(self.length))
    }
}
