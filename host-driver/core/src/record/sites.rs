//! Where in the program a thread is. Unwinding takes microseconds, so each thread remembers the
//! call stacks that it has seen, and only checks that it is in one of them again.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::process::with_trace;
use super::stack::Stack;
use crate::process::Origin;

/// Stacks that a thread remembers at each depth, and depths that it remembers.
const STACKS: usize = 256;
const DEPTHS: usize = 1024;

/// The name of a region, if there is one.
pub(super) type Name = Option<Rc<str>>;

#[derive(Default)]
struct Thread {
    region: Name,
    /// By the address of a variable in `current`.
    known: FxHashMap<usize, Vec<Known>>,
    /// The process whose trace has their sites.
    origin: Origin,
}

struct Known {
    stack: Stack,
    region: Name,
    site: u32,
}

thread_local! {
    static THREAD: RefCell<Thread> = RefCell::default();
}

/// Enters a region, and returns the one around it.
pub(super) fn enter(name: &str) -> Name {
    THREAD.try_with(|thread| thread.borrow_mut().region.replace(name.into())).ok().flatten()
}

pub(super) fn return_to(outer: Name) {
    _ = THREAD.try_with(|thread| thread.borrow_mut().region = outer);
}

/// The caller's site, unless recording has ended. That of a `call` has its name for a region.
#[inline(never)]
pub(super) fn current(call: Option<&str>) -> Option<u32> {
    let marker = 0_u8;
    let depth = std::hint::black_box(&raw const marker).addr();
    // A program's exit handlers run after the thread's variables have gone.
    let found = THREAD.try_with(|thread| thread.borrow_mut().site(depth, call));
    found.unwrap_or_else(|_| Thread::default().site(depth, call))
}

impl Thread {
    #[inline]
    fn site(&mut self, depth: usize, call: Option<&str>) -> Option<u32> {
        if self.origin.is_inherited() {
            (self.known, self.origin) = Default::default();
        }
        // SAFETY: this thread took these stacks at the same depth.
        let is_current = |known: &&Known| unsafe { known.stack.is_current() };
        let region = call.or(self.region.as_deref());
        let known = self.known.get(&depth).into_iter().flatten().rev();
        match known.filter(is_current).find(|known| known.region.as_deref() == region) {
            Some(known) => Some(known.site),
            None => self.unwind(depth, call.map(Rc::from).or(self.region.clone())),
        }
    }

    #[cold]
    fn unwind(&mut self, depth: usize, region: Name) -> Option<u32> {
        let mut stack = Stack::default();
        let site = with_trace(|trace| {
            stack = Stack::above(depth);
            trace.site(region.as_deref().unwrap_or(""), stack.return_addresses())
        })?;
        if stack.can_be_recognised() {
            if self.known.len() == DEPTHS {
                self.known.clear();
            }
            let known = self.known.entry(depth).or_default();
            if known.len() == STACKS {
                known.remove(0);
            }
            known.push(Known { stack, region, site });
        }
        Some(site)
    }
}
