//! Which channel each context gets.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use ferrule::Result;
use ferrule_abi::{Descriptor, Flags, Opcode};
use ferrule_core::{Endpoint, Port, Shape, Space, token};

use crate::channel::Channel;

/// Further contexts share these. Each costs every poll a look.
const MOST_CHANNELS: usize = 32;

/// The process's channels, which last as long as it does. The first has the port for collectives.
pub struct Channels {
    space: Arc<Space>,
    first: &'static Channel,
    others: [OnceLock<Option<&'static Channel>>; MOST_CHANNELS - 1],
    tried: AtomicUsize,
    /// For the job's end, when the device may have no queue left.
    herald: Mutex<Endpoint<()>>,
    visiting_domain: Option<u32>,
}

impl Channels {
    pub fn new(space: Arc<Space>) -> Result<Self> {
        let first = Channel::open(&space, Some(Port::default()))?;
        let shape = Shape { depth: 64, completion_depth: None, spin: None, port: None };
        let herald = Endpoint::over(&space, shape, None)?;
        Ok(Self {
            visiting_domain: herald.visitor().map(|visitor| visitor.domain()),
            space,
            first,
            others: std::array::from_fn(|_| OnceLock::new()),
            tried: 0.into(),
            herald: herald.into(),
        })
    }

    /// The domain of local memory, unless every operation needs a queue, as for a trace.
    pub fn visiting_domain(&self) -> Option<u32> {
        self.visiting_domain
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

    /// Puts `word` at each of `places`, as far as that can be done in `time`. Whichever channel the
    /// caller is in the middle of, it uses none.
    pub fn last_words(&self, places: impl Iterator<Item = Descriptor>, word: u64, time: Duration) {
        let Ok(mut endpoint) = self.herald.lock() else { return };
        let (mut places, start) = (places.peekable(), Instant::now());
        while (places.peek().is_some() || endpoint.table.count() != 0) && start.elapsed() < time {
            while let Some(place) = places.next_if(|_| endpoint.vacancy().is_some()) {
                let (opcode, flags, local) = (Opcode::Put as u8, Flags::INLINE, [word, 0]);
                // SAFETY: it names no memory.
                unsafe {
                    endpoint.post(
                        Descriptor { opcode, flags, length: 8, local, ..place },
                        Some(()),
                        false,
                    )
                };
            }
            endpoint.ring();
            while let Some(completion) = endpoint.pop() {
                endpoint.table.remove(token::place(completion.token));
            }
            std::thread::yield_now();
        }
    }
}
