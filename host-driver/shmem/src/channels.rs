//! Which channel each context gets.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use ferrule::Result;
use ferrule_core::{Port, Space};

use crate::channel::Channel;

/// Further contexts share these. Each costs every poll a look.
const MOST_CHANNELS: usize = 32;

/// The process's channels, which last as long as it does. The first has the port for collectives.
pub struct Channels {
    space: Arc<Space>,
    first: &'static Channel,
    others: [OnceLock<Option<&'static Channel>>; MOST_CHANNELS - 1],
    tried: AtomicUsize,
}

impl Channels {
    pub fn new(space: Arc<Space>) -> Result<Self> {
        let first = Channel::open(&space, Some(Port::default()))?;
        Ok(Self { space, first, others: std::array::from_fn(|_| OnceLock::new()), tried: 0.into() })
    }

    pub fn first(&self) -> &'static Channel {
        self.first
    }

    pub fn iter(&self) -> impl Iterator<Item = &'static Channel> {
        let others = self.others.iter().take(self.tried.load(Relaxed));
        std::iter::once(self.first).chain(others.filter_map(|it| *it.get()?))
    }

    /// One that no context has, if the device has another queue, and else the least used.
    pub fn choose(&self) -> &'static Channel {
        let least = self.iter().min_by_key(|it| it.contexts.load(Relaxed)).unwrap_or(self.first);
        let open = || {
            let next = self.others.get(self.tried.fetch_add(1, Relaxed))?;
            *next.get_or_init(|| Channel::open(&self.space, None).ok())
        };
        (least.contexts.load(Relaxed) != 0).then(open).flatten().unwrap_or(least)
    }
}
