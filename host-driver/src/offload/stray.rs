//! Messages that the NIC matched with a receive whose caller had gone. Each is kept for the next
//! receive that matches it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::message::ANY_SOURCE;
use ferrule_abi::{Descriptor, Flags, INLINE_BYTES, Status};
use zerocopy::IntoBytes;

use crate::element::pack;
use crate::memory::Holder;
use crate::queue::Local;
use crate::{Completion, Message, Work};
use ferrule_core::Region;

/// What a receive takes, and where it puts that.
pub struct Landing {
    pub descriptor: Descriptor,
    /// Its memory, if its completion will not bring that back.
    window: Option<Arc<Region>>,
    /// The place of its message in the order of receiving.
    pub serial: AtomicU64,
}

pub struct Stray {
    pub message: Message,
    is_untagged: bool,
    /// As much as its first receive had room for.
    bytes: Vec<u8>,
    pub serial: u64,
    /// Whether no posted receive matches it. Later ones look for themselves.
    pub is_unwanted: bool,
}

impl Landing {
    pub fn of(work: &Work<'_>) -> Self {
        let window = match &work.local {
            Local::Registered(Holder::Shared(region)) => Some(Arc::clone(region)),
            _ => None,
        };
        Self { descriptor: work.descriptor, window, serial: AtomicU64::new(0) }
    }

    pub fn is_from_any(&self) -> bool {
        self.descriptor.peer == ANY_SOURCE
    }

    /// The message in its `completion`, if there is one.
    pub fn salvage(&self, completion: Completion) -> Option<Stray> {
        let Completion { rank: source, tag, immediate, length, value, memory, status, .. } =
            completion;
        if !matches!(status, Status::Success | Status::Truncated) {
            return None;
        }
        let mut bytes = vec![0; length.min(self.descriptor.length) as usize];
        match memory.as_ref().and_then(Holder::region).or(self.window.as_deref()) {
            Some(region) => {
                region.memory.read(self.descriptor.local[1] as usize, &mut bytes).ok()?
            }
            None => bytes = <[u64; 2]>::from(value).as_bytes().get(..bytes.len())?.into(),
        }
        Some(Stray {
            message: Message::new(source, tag, immediate, length),
            is_untagged: self.descriptor.flags.contains(Flags::UNTAGGED),
            bytes,
            serial: self.serial.load(Relaxed),
            is_unwanted: false,
        })
    }

    /// Completes the receive, whose own memory is `memory`, with `stray`.
    pub fn deliver(&self, stray: Stray, mut memory: Option<Holder>) -> Completion {
        let Descriptor { length: room, local: [_, offset], .. } = self.descriptor;
        let bytes = &stray.bytes[..stray.bytes.len().min(room as usize)];
        let mut value = [0; 2];
        match (&mut memory, &self.window) {
            (Some(Holder::Buffer(buffer)), _) => {
                let start = (offset - buffer.0.local()[1]) as usize;
                buffer[start..][..bytes.len()].copy_from_slice(bytes);
            }
            // The slice is inside the window, and a failure to synchronise has stopped the device.
            (_, Some(window)) => {
                let _ = (window.synchronize(), window.memory.write(offset as usize, bytes));
            }
            _ => value = pack(&bytes[..bytes.len().min(INLINE_BYTES)]),
        }
        self.serial.store(stray.serial, Relaxed);
        let is_whole = bytes.len() as u64 == stray.message.length;
        let status = if is_whole { Status::Success } else { Status::Truncated };
        Completion { value: value.into(), status, memory, ..stray.describe() }
    }
}

impl Stray {
    /// Whether a receive, peek or claim with this descriptor takes it.
    pub fn matches(&self, wanted: &Descriptor) -> bool {
        (wanted.peer == ANY_SOURCE || wanted.peer == self.message.source)
            && wanted.flags.contains(Flags::UNTAGGED) == self.is_untagged
            && (wanted.key.0 ^ self.message.tag) & !wanted.offset == 0
            && can_take_a_stray(wanted)
    }

    pub fn describe(&self) -> Completion {
        let Message { source: rank, tag, immediate, length, .. } = self.message;
        Completion { rank, tag, immediate, length, ..Completion::blank() }
    }
}

/// The NIC must refuse a slice that is outside its memory, and alone packs a multi-receive.
pub fn can_take_a_stray(receive: &Descriptor) -> bool {
    receive.length != u64::MAX && !receive.flags.contains(Flags::MULTI)
}
