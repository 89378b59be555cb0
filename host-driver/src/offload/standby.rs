//! The thread that runs the workers when no caller does. While callers come it looks in once a
//! tick, lest one stall the others by not coming back. Otherwise it sleeps until it is needed.

use std::sync::{Arc, atomic::Ordering::SeqCst};
use std::{task::Wake, task::Waker, thread, time::Duration};

use ferrule_abi::ContextId;
use ferrule_core::Device;

use super::{Hub, turn};

const TICK: Duration = Duration::from_millis(1);

/// Wakes a thread that is parked, or that sleeps until an interrupt of this context.
pub struct Bell(pub thread::Thread, pub Option<(Device, ContextId)>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
        let interrupt = self.1.as_ref().and_then(|(device, id)| device.backend().interrupt_fd(*id));
        // It fails only if the count is full, and then the descriptor is readable already.
        interrupt.inspect(|interrupt| _ = rustix::io::write(interrupt, &1_u64.to_ne_bytes()));
    }
}

/// `context` is the first endpoint's.
pub fn run(hub: &Hub, context: ContextId) {
    let (backend, interrupt) = (hub.device.backend(), Some((hub.device.clone(), context)));
    let bell = Waker::from(Arc::new(Bell(thread::current(), interrupt)));
    while !hub.is_closing.load(SeqCst) {
        let (opened, mut is_busy, mut ticks, mut armed) = (hub.opened(), false, false, None);
        for index in (0..opened).rev() {
            turn(hub.endpoint(index).lock(), |worker| {
                let (dozes, events) = (worker.callers.doze(&bell), worker.queue.core.events());
                is_busy |= worker.pass(hub, true) && dozes;
                ticks |= !dozes || (worker.is_unfinished() && index != 0);
                if dozes && worker.is_unfinished() && index == 0 && !is_busy {
                    worker.queue.core.interrupt_after(events);
                    armed = Some(worker.alarm);
                }
            });
        }
        let tick = (ticks || hub.opened() != opened).then_some(TICK);
        if let Some(alarm) = armed {
            let until = tick.map(|tick| backend.now() + tick).into_iter().chain(alarm).min();
            // After a card's failure, the callers that it has failed may be slow to leave.
            backend.sleep(context, until).unwrap_or_else(|_| thread::park_timeout(TICK));
        } else if !is_busy {
            tick.map_or_else(thread::park, thread::park_timeout);
            backend.progress();
        }
    }
}
