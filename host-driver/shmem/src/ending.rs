//! How a job ends early. The PE that ends it puts a *notice* in a word of every other.

use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use ferrule::Result;
use ferrule::process::{is_forked, say};
use ferrule_abi::{Descriptor, Flags, Opcode};
use ferrule_core::{Backend, Endpoint, Shape, Space, token};

use crate::segments::{Segment, own_word};
use crate::{Call, Pe};

/// How long notices get to arrive.
pub const GRACE: Duration = Duration::from_secs(1);
/// The time between two looks for one that is expected.
const LOOK: Duration = Duration::from_millis(1);

/// In the notice's word, over an exit status.
const NOTICE: u64 = 1 << 32;

pub struct Notices {
    pub me: Pe,
    pub pes: u32,
    pub backend: Backend,
    /// The segment of the word, and its address here.
    pub segment: &'static Segment,
    pub address: usize,
    pub herald: Mutex<Endpoint<()>>,
}

static NOTICES: OnceLock<Notices> = OnceLock::new();
/// The status that this PE is ending the job with.
static ENDING: OnceLock<i32> = OnceLock::new();

/// A queue for notices alone. At the end the device may have none left, and the caller may be in the
/// middle of any channel.
pub fn open_herald(space: &Arc<Space>) -> Result<Endpoint<()>> {
    let shape = Shape { depth: 64, completion_depth: None, spin: None, port: None };
    Endpoint::over(space, shape, None)
}

impl Notices {
    /// From now on, an end here is the whole job's.
    pub fn enable(self) {
        NOTICES.get_or_init(|| self);
    }

    /// Puts `word` at every other PE, as far as that can be done in time.
    fn send(&self, word: u64) {
        let offset = self.address - self.segment.range.start;
        let others = (0..self.pes).filter(|&pe| pe != self.me);
        let places = others.map(|pe| self.segment.aim(pe, offset));
        let Ok(mut endpoint) = self.herald.lock() else { return };
        let (mut places, start) = (places.peekable(), Instant::now());
        while (places.peek().is_some() || endpoint.table.count() != 0) && start.elapsed() < GRACE {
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
            thread::yield_now();
        }
    }
}

pub fn is_ending() -> bool {
    ENDING.get().is_some()
}

pub fn obey_notice() {
    let notice = NOTICES.get().map_or(0, |it| own_word(it.address).load(Relaxed));
    if notice != 0 && !is_ending() {
        leave(notice as i32);
    }
}

/// The program is in the middle of anything, so its exit handlers cannot run.
pub fn leave(status: i32) -> ! {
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
    while let Some(notices) = NOTICES.get().filter(|_| start.elapsed() < GRACE) {
        obey_notice();
        notices.backend.progress();
        thread::sleep(LOOK);
    }
}

/// Makes every PE exit with `status`.
pub fn end_job(status: i32) -> ! {
    if ENDING.set(status).is_err() {
        // An exit handler has called again, or another thread is at it.
        thread::sleep(2 * GRACE);
        leave(*ENDING.wait());
    }
    if let Some(notices) = NOTICES.get().filter(|_| !is_forked()) {
        notices.send(NOTICE | u64::from(status as u32));
    }
    std::process::exit(status)
}

/// Ends the job, with a line that names the call, this PE and the cause.
#[cold]
#[inline(never)]
pub fn die(call: Call, cause: impl Display) -> ! {
    let who = NOTICES.get().map_or(String::new(), |it| format!(" on PE {}", it.me));
    say(format_args!("{call}{who}: {cause}"));
    end_job(1)
}
