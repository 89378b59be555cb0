//! Finds a window by its shell. That takes no lock, unless an older window has its slot.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use super::window::Window;
use crate::layer::abi::Handle;

static ALL: Mutex<BTreeMap<Handle, Box<Window>>> = Mutex::new(BTreeMap::new());
/// A shell and its window, or zero. They change only with `ALL`.
static SLOTS: [(AtomicUsize, AtomicPtr<Window>); 256] =
    [const { (AtomicUsize::new(0), AtomicPtr::new(null_mut())) }; 256];
/// The dialect's, once a window has been served.
static MASK: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The window whose shell this thread is freeing. Others may have its handle again already.
    static LEAVING: Cell<*const Window> = const { Cell::new(std::ptr::null()) };
}

/// Lets this thread alone find `window`, which has been removed, during `call`.
pub fn while_leaving<T>(window: &Window, call: impl FnOnce() -> T) -> T {
    let outer = LEAVING.replace(window);
    let outcome = call();
    LEAVING.set(outer);
    outcome
}

/// Gives `look` the window that this thread is freeing.
fn leaving<T>(look: impl FnOnce(&Window) -> Option<T>) -> Option<T> {
    // SAFETY: `while_leaving` borrows it for as long as it is there.
    unsafe { LEAVING.get().as_ref() }.and_then(look)
}

#[inline(always)]
pub fn spread(handle: Handle) -> usize {
    ((handle.0 as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize
}

/// # Safety
/// The window is not freed during `'a`.
#[inline(always)]
pub unsafe fn find<'a>(shell: Handle) -> Option<&'a Window> {
    let shell = Handle(shell.0 & MASK.load(Relaxed));
    let (known, window) = &SLOTS[spread(shell)];
    let window = if known.load(Acquire) == shell.0 { window.load(Relaxed) } else { search(shell) };
    // SAFETY: the caller's promise.
    unsafe { window.as_ref() }
}

#[cold]
fn search(shell: Handle) -> *mut Window {
    let own = |it: &Window| (it.shell == shell).then_some(std::ptr::from_ref(it).cast_mut());
    ALL.lock()
        .unwrap()
        .get(&shell)
        .and_then(|it| own(it))
        .or_else(|| leaving(own))
        .unwrap_or(null_mut())
}

/// The base of the window whose shell has this one.
pub fn true_base(shell_base: usize) -> Option<usize> {
    let base = |it: &Window| (it.shell_base == shell_base).then(|| it.base());
    ALL.lock().unwrap().values().find_map(|it| base(it)).or_else(|| leaving(base))
}

pub fn insert(window: Window) {
    let (mut all, shell) = (ALL.lock().unwrap(), window.shell);
    MASK.store(window.dialect.mask, Relaxed);
    let (window, (known, slot)) =
        (all.entry(shell).or_insert(window.into()), &SLOTS[spread(shell)]);
    if known.load(Relaxed) == 0 {
        slot.store(&raw mut **window, Relaxed);
        known.store(shell.0, Release);
    }
}

pub fn remove(shell: Handle) -> Option<Box<Window>> {
    let (mut all, (known, slot)) = (ALL.lock().unwrap(), &SLOTS[spread(shell)]);
    if known.load(Relaxed) == shell.0 {
        known.store(0, Relaxed);
        slot.store(null_mut(), Relaxed);
    }
    all.remove(&shell)
}
