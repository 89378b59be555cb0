//! A thread for what cannot wait for the program's next call: starting gathered operations, and
//! ending this PE with its job.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use ferrule::process::{is_forked, say, spawn};

use crate::Call;
use crate::world::{self, World};

/// The longest that a gathered operation is held.
const TICK: Duration = Duration::from_millis(1);
/// The time between two looks once nothing has been held for as long.
const REST: Duration = Duration::from_millis(100);
/// How long notices of the job's end get to arrive.
const GRACE: Duration = Duration::from_secs(1);

/// In the notice's word, over an exit status.
const NOTICE: u64 = 1 << 32;

/// The call to blame for what the watcher finds.
pub const EARLIER: Call = &"an earlier put, get or atomic";

static THREAD: OnceLock<Thread> = OnceLock::new();
static IS_TICKING: AtomicBool = AtomicBool::new(false);
/// The status that this PE is ending the job with.
static ENDING: OnceLock<i32> = OnceLock::new();

pub fn start(world: &'static World) -> std::io::Result<()> {
    let thread = spawn("ferrule-shmem", move || watch(world))?;
    THREAD.get_or_init(|| thread.thread().clone());
    Ok(())
}

/// Says that an operation is being held.
#[inline]
pub fn rouse() {
    if !IS_TICKING.load(SeqCst) && !IS_TICKING.swap(true, SeqCst) {
        THREAD.get().into_iter().for_each(Thread::unpark);
    }
}

pub fn is_ending() -> bool {
    ENDING.get().is_some()
}

fn watch(world: &'static World) {
    let (mut last_held, mut crashed) = (Instant::now(), None);
    loop {
        let is_ticking = IS_TICKING.load(SeqCst);
        thread::park_timeout(if is_ticking { TICK } else { REST });
        if is_ticking && world.channels.iter().filter(|it| it.try_release()).count() != 0 {
            last_held = Instant::now();
        } else if is_ticking && last_held.elapsed() > REST {
            IS_TICKING.store(false, SeqCst);
            IS_TICKING.fetch_or(world.channels.iter().any(|it| it.holds()), SeqCst);
        }
        obey_notice(world);
        if world.channels.iter().filter(|it| it.tend(EARLIER)).count() != 0 {
            last_held = Instant::now();
            IS_TICKING.store(true, SeqCst);
        }
        if let Some(pe) = world.device.last_crashed().filter(|_| world::is_initialized())
            && crashed.get_or_insert_with(Instant::now).elapsed() > GRACE
            && !is_ending()
        {
            say(format_args!("PE {} ends, since PE {pe} has died; see its output", world.me));
            leave(1);
        }
    }
}

fn obey_notice(world: &World) {
    let notice = world::own_word(world.notice);
    if notice.load(Relaxed) != 0 && !is_ending() {
        leave(notice.load(Relaxed) as i32);
    }
}

/// The program is in the middle of anything, so its exit handlers cannot run.
fn leave(status: i32) -> ! {
    // SAFETY: none of these takes memory of ours. The alarm ends a flush that waits for a stream's lock.
    unsafe {
        libc::signal(libc::SIGALRM, libc::SIG_DFL);
        libc::alarm(5);
        libc::fflush(std::ptr::null_mut());
        libc::_exit(status)
    }
}

/// For a wait that has lost a peer, which may have left because the job is ending.
pub fn await_notice() {
    let start = Instant::now();
    while let Some(world) = world::try_get().filter(|_| start.elapsed() < GRACE) {
        obey_notice(world);
        world.device.backend().progress();
        thread::sleep(TICK);
    }
}

/// Makes every PE exit with `status`.
pub fn end_job(status: i32) -> ! {
    if ENDING.set(status).is_err() {
        // An exit handler has called again, or another thread is at it.
        thread::sleep(2 * GRACE);
        leave(*ENDING.wait());
    }
    if let Some(world) = world::try_get().filter(|_| !is_forked()) {
        let (segment, offset) = world.segments.find(world.notice, 8).expect("it is a segment");
        let places = (0..world.pes).filter(|&pe| pe != world.me).map(|pe| segment.aim(pe, offset));
        world.channels.last_words(places, NOTICE | u64::from(status as u32), GRACE);
    }
    std::process::exit(status)
}
