//! What pinning and waiting cost on one queue, as measured on its device's clock.

use std::time::Duration;

use ferrule_device::HostWork;

use super::watch;
use crate::Device;

/// Direct posts that are judged together.
const TRIALS: u8 = 4;
/// Posts that are copied after a lost trial. Each further loss doubles them, this many times.
const PAUSE: u32 = 1024;
const DOUBLINGS: u8 = 10;

/// What is known of buffers between two powers of two.
#[derive(Clone, Copy, Default)]
struct Class {
    registration: Option<Duration>,
    /// What the current trial's posts took, and would have taken with a copy.
    direct: Duration,
    copied: Duration,
    trials: u8,
    losses: u8,
    pause: u32,
}

pub(crate) struct Costs {
    /// A registration that the queue made for itself, which stands in until a class has its own.
    first: Duration,
    classes: Vec<Class>,
    mapping_check: Option<Duration>,
}

impl Costs {
    /// Starts from what one registration took.
    pub fn new(first: Duration) -> Self {
        Self { first, classes: Vec::new(), mapping_check: None }
    }

    fn class(&mut self, bytes: usize) -> &mut Class {
        let index = bytes.ilog2() as usize;
        if self.classes.len() <= index {
            self.classes.resize(index + 1, Class::default());
        }
        &mut self.classes[index]
    }

    pub fn registration(&mut self, bytes: usize) -> Duration {
        let first = self.first;
        self.class(bytes).registration.unwrap_or(first)
    }

    pub fn registered(&mut self, bytes: usize, time: Duration) {
        self.class(bytes).registration = Some(time);
    }

    /// What each direct send pays to know that its pin is good.
    pub fn mapping_check(&mut self, device: &Device) -> Duration {
        let time_one = |_| {
            let start = device.backend().now();
            device.backend().charge(HostWork::MappingCheck);
            watch::is_settled();
            device.backend().now() - start
        };
        *self.mapping_check.get_or_insert_with(|| {
            let samples = if device.backend().pins_pages() { TRIALS } else { 0 };
            (0..samples).map(time_one).min().unwrap_or_default()
        })
    }

    /// Whether a post of this size had better not wait for the NIC. It is tried again later.
    pub fn waiting_loses(&mut self, bytes: usize) -> bool {
        let class = self.class(bytes);
        class.pause.checked_sub(1).map(|rest| class.pause = rest).is_some()
    }

    pub fn waited(&mut self, bytes: usize, direct: Duration, copied: Duration) {
        let class = self.class(bytes);
        (class.direct, class.copied) = (class.direct + direct, class.copied + copied);
        class.trials += 1;
        // A trial that can no longer be won ends at once.
        let is_lost = class.direct > class.copied + copied * u32::from(TRIALS - class.trials);
        if is_lost || class.trials == TRIALS {
            let (pause, losses) = if is_lost {
                (PAUSE << class.losses, DOUBLINGS.min(class.losses + 1))
            } else {
                (0, 0)
            };
            *class = Class { registration: class.registration, pause, losses, ..Class::default() };
        }
    }
}
