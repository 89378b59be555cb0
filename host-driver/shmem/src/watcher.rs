//! A thread for what cannot wait for the program's next call: starting gathered operations, and
//! ending this PE with its job.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use ferrule::process::{say, spawn};

use crate::Call;
use crate::alarm::{IS_TICKING, WATCHER};
use crate::ending::{GRACE, is_ending, leave, obey_notice};
use crate::peers::Peers;

/// The longest that a gathered operation is held.
const TICK: Duration = Duration::from_millis(1);
/// The time between two looks once nothing has been held for as long.
const REST: Duration = Duration::from_millis(100);

/// The call to blame for what the watcher finds.
const EARLIER: Call = &"an earlier put, get or atomic";

/// A dead PE ends this one only while the library `is_initialized`.
pub fn start(peers: &'static Peers, is_initialized: fn() -> bool) -> std::io::Result<()> {
    let thread = spawn("ferrule-shmem", move || watch(peers, is_initialized))?;
    WATCHER.get_or_init(|| thread.thread().clone());
    Ok(())
}

fn watch(peers: &'static Peers, is_initialized: fn() -> bool) {
    let (mut last_held, mut crashed) = (Instant::now(), None);
    loop {
        let is_ticking = IS_TICKING.load(SeqCst);
        thread::park_timeout(if is_ticking { TICK } else { REST });
        if is_ticking && peers.channels.iter().filter(|it| it.try_release(EARLIER)).count() != 0 {
            last_held = Instant::now();
        } else if is_ticking && last_held.elapsed() > REST {
            IS_TICKING.store(false, SeqCst);
            IS_TICKING.fetch_or(peers.channels.iter().any(|it| it.holds()), SeqCst);
        }
        obey_notice();
        if peers.channels.iter().filter(|it| it.tend(EARLIER)).count() != 0 {
            last_held = Instant::now();
            IS_TICKING.store(true, SeqCst);
        }
        if let Some(pe) = peers.device.last_crashed().filter(|_| is_initialized())
            && crashed.get_or_insert_with(Instant::now).elapsed() > GRACE
            && !is_ending()
        {
            say(format_args!("PE {} ends, since PE {pe} has died; see its output", peers.me));
            leave(1);
        }
    }
}
