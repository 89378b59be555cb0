//! A domain's objects other than its endpoints, which are handed them for each call.

use std::collections::BTreeMap;

use ferrule_abi::{Access, Key};
use ferrule_core::WindowKey;
use slab::Slab;

use crate::addresses::AddressVector;
use crate::completions::Sink;

/// What endpoints share.
#[derive(Default)]
pub struct Resources {
    pub sinks: Slab<Sink>,
    pub vectors: Slab<AddressVector>,
    /// By their keys' slots.
    pub windows: BTreeMap<u16, Window>,
}

/// Registered memory. Every endpoint's NIC has it under the same key.
pub struct Window {
    pub key: WindowKey,
    /// Counts the operations that change it.
    pub counter: Option<usize>,
    pub address: usize,
    pub length: usize,
    pub access: Access,
}

impl Resources {
    /// Whether a NIC of the domain would accept this write.
    pub fn admits_write(&self, key: Key, offset: u64, length: u64) -> bool {
        self.windows.get(&key.slot()).is_some_and(|window| {
            window.key.get() == key
                && window.access.contains(Access::WRITE)
                && offset.checked_add(length).is_some_and(|end| end <= window.length as u64)
        })
    }
}
