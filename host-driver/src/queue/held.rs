//! What operations in flight keep alive.

use std::sync::Arc;

use ferrule_core::{Pin, Record, Region};

use crate::Buffer;
use crate::memory::Holder;

/// Every kind is one pointer, so that it travels in two registers.
pub(crate) enum Held {
    /// The program's own memory.
    Buffer(Buffer),
    Shared(Arc<Region>),
    List(Box<Holder>),
    /// A copy of its data.
    Staged(ferrule_core::Buffer),
    /// The arguments of a scalar atomic, which its old value replaces.
    Arguments(ferrule_core::Buffer),
    /// The pin of a put's borrowed bytes, and that of a message's.
    Lent(Arc<Pin>),
    LentMessage(Arc<Pin>),
}

impl From<Holder> for Held {
    #[inline(always)]
    fn from(holder: Holder) -> Self {
        match holder {
            Holder::Buffer(buffer) => Self::Buffer(buffer),
            Holder::Shared(region) => Self::Shared(region),
            list => Self::List(Box::new(list)),
        }
    }
}

impl Record for Held {
    fn region(&self) -> Option<&Region> {
        match self {
            Self::Buffer(buffer) => Some(buffer.0.region()),
            Self::Shared(region) => Some(region),
            _ => None,
        }
    }
}
