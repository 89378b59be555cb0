//! Puts, gets and atomics. Each visits a shared window at once, is gathered, or is posted.
//!
//! Every function here is unsafe for the same reason: its context is alive, and its local memory is
//! valid until it returns, or until a quiet if it does not block.

use std::ptr::{slice_from_raw_parts, with_exposed_provenance};

use ferrule_abi::{AtomicOp, Datatype, Descriptor, Flags, INLINE_BYTES, Opcode};
use ferrule_core::gather::deliver;
use zerocopy::IntoBytes;

use crate::caller::Caller;
use crate::channel::{Pending, Ticket, copy};
use crate::context::Handle;
use crate::segments::Segment;
use crate::{Call, die, visits};

/// A blocking put of up to this many bytes is copied. A longer one waits for its target.
const COPIED_BYTES: usize = 16 << 10;

pub const SIGNAL_SET: i32 = 0;
pub const SIGNAL_ADD: i32 = 1;

/// What is done to one element: its opcode, its operation, its type and its width. It is a constant
/// of each call, so that the firmware's decoding is done as this is compiled.
pub type Action = u32;

/// Two's complement adds alike for both signs, and a float is only ever moved.
pub const fn action(opcode: Opcode, op: AtomicOp, width: usize) -> Action {
    let datatype = match width {
        1 => Datatype::U8,
        2 => Datatype::U16,
        4 => Datatype::U32,
        _ => Datatype::U64,
    };
    Action::from_le_bytes([opcode as u8, op as u8, datatype as u8, width as u8])
}

pub const fn putting(width: usize) -> Action {
    action(Opcode::Put, AtomicOp::Write, width)
}

pub const fn getting(width: usize) -> Action {
    action(Opcode::Get, AtomicOp::Read, width)
}

/// Calls `$function` with the action that `$kind` is on an element of `$width`.
macro_rules! by_width {
    ($width:expr, $function:ident::<$kind:ident>$arguments:tt) => {
        match $width {
            8 => $function::<{ $kind(8) }>$arguments,
            4 => $function::<{ $kind(4) }>$arguments,
            2 => $function::<{ $kind(2) }>$arguments,
            _ => $function::<{ $kind(1) }>$arguments,
        }
    };
}

/// A descriptor, and the segment that it is aimed at.
type Aimed = (Descriptor, &'static Segment);

/// Whether `length` bytes at `address` are one aligned element.
#[inline(always)]
fn is_element(address: usize, length: usize) -> bool {
    length.is_power_of_two() && length <= 8 && address & (length - 1) == 0
}

impl Caller {
    #[inline(always)]
    fn element(self, action: Action, address: usize, local: [u64; 2], pe: i32) -> Aimed {
        let [opcode, atomic_op, datatype, width] = action.to_le_bytes();
        let (target, segment) = self.aim(address, width.into(), pe);
        let is_atomic = opcode == Opcode::Atomic as u8 || opcode == Opcode::FetchAtomic as u8;
        if is_atomic && address & (usize::from(width) - 1) != 0 {
            misaligned(self.call, address, width);
        }
        (Descriptor { opcode, flags: Flags::INLINE, atomic_op, datatype, local, ..target }, segment)
    }

    /// Applies an operation at once, if its window is mapped here and it would overtake nothing.
    #[inline(always)]
    unsafe fn visit(self, (descriptor, segment): &Aimed) -> Option<u64> {
        let window = segment.window(descriptor.peer)?;
        if self.context.channel.awaits(descriptor.peer) {
            return None;
        }
        // SAFETY: the module's rule.
        unsafe { visits::visit(window, descriptor, &[]) }
    }

    #[inline(always)]
    unsafe fn start(self, descriptor: Descriptor, record: Option<Pending>) {
        // SAFETY: the module's rule.
        unsafe { self.context.channel.start(self.call, descriptor, record) }
    }

    #[inline(always)]
    unsafe fn complete(self, aimed: &Aimed) -> u64 {
        self.context.channel.fence(self.call);
        // SAFETY: the module's rule.
        unsafe {
            match self.visit(aimed) {
                Some(value) => value,
                None => self.context.channel.complete(self.call, copy(&aimed.0)),
            }
        }
    }

    /// A put of the program's bytes, with the record that it needs unless it is waited for.
    unsafe fn describe_put(
        self,
        (to, from, length): Transfer,
        pe: i32,
        blocks: bool,
    ) -> (Aimed, Option<Pending>) {
        let (target, segment) = self.aim(to, length, pe);
        let mut put = Descriptor { opcode: Opcode::Put as u8, ..target };
        if length <= INLINE_BYTES {
            // SAFETY: the module's rule.
            put.local.as_mut_bytes()[..length].copy_from_slice(unsafe { bytes(from, length) });
            return ((Descriptor { flags: Flags::INLINE, ..put }, segment), None);
        }
        put.local = self.context.channel.local(from);
        ((put, segment), (!blocks).then_some(Pending::Lent))
    }

    /// Posts that put, and `then` with the same doorbell.
    unsafe fn start_put(
        self,
        (mut put, mut record): (Descriptor, Option<Pending>),
        then: Option<Descriptor>,
    ) {
        let (channel, ticket) = (self.context.channel, Ticket::default());
        let is_borrowed = record.is_none() && !put.flags.contains(Flags::INLINE);
        let is_awaited = is_borrowed && put.length as usize > COPIED_BYTES;
        // SAFETY: the module's rule, and a copy is its record's.
        unsafe {
            if is_awaited {
                channel.fence(self.call);
            } else if is_borrowed {
                let copy: Box<[u8]> = bytes(put.local[1] as usize, put.length as usize).into();
                (put.local, record) =
                    (channel.local(copy.as_ptr().expose_provenance()), Some(Pending::Copy(copy)));
            }
            let mut turn = channel.turn(self.call);
            if is_awaited {
                turn.start_awaited(put, &ticket)
            } else {
                turn.start(put, record)
            }
            then.into_iter().for_each(|then| turn.start(then, None));
            channel.redeem(turn, &ticket);
        }
    }
}

#[cold]
fn misaligned(call: Call, address: usize, width: u8) -> ! {
    die(
        call,
        format_args!(
            "{address:#x} is misaligned; an atomic's target must be a multiple of {width}"
        ),
    )
}

unsafe fn bytes<'a>(address: usize, length: usize) -> &'a [u8] {
    // A pointer to no bytes may be null.
    let start = with_exposed_provenance(if length == 0 { 1 } else { address });
    // SAFETY: the module's rule.
    unsafe { &*slice_from_raw_parts(start, length) }
}

/// To which address, from which, and how many bytes.
pub type Transfer = (usize, usize, usize);

/// An operation on one element that does not block. Its result goes to `sink`, unless that is zero.
#[inline(never)]
pub unsafe fn post<const ACTION: Action>(
    call: Call,
    handle: Handle,
    (address, sink): (usize, usize),
    operand: u64,
    pe: i32,
) {
    // SAFETY: the module's rule.
    unsafe { post_inline(Caller::new(call, handle), ACTION, (address, sink), [operand, 0], pe) }
}

/// The same with no result.
#[inline(never)]
pub unsafe fn update<const ACTION: Action>(
    call: Call,
    handle: Handle,
    address: usize,
    operand: u64,
    pe: i32,
) {
    // SAFETY: the module's rule.
    unsafe { post_inline(Caller::new(call, handle), ACTION, (address, 0), [operand, 0], pe) }
}

#[inline(always)]
unsafe fn post_inline(
    caller: Caller,
    action: Action,
    (address, sink): (usize, usize),
    local: [u64; 2],
    pe: i32,
) {
    let (aimed, channel) = (caller.element(action, address, local, pe), caller.context.channel);
    let (descriptor, width) = (aimed.0, aimed.0.length as usize);
    let compares = descriptor.atomic_op == AtomicOp::SwapIfEqual as u8;
    if channel.streak.is_loop(|| channel.now()) && is_element(address, width) && !compares {
        return channel.gather(caller.call, &descriptor, sink);
    }
    // SAFETY: the module's rule.
    unsafe {
        match caller.visit(&aimed) {
            Some(value) if sink != 0 => deliver(&value.as_bytes()[..width], sink),
            Some(_) => {}
            None => caller.start(copy(&descriptor), (sink != 0).then_some(Pending::Sink(sink))),
        }
    }
    channel.streak.add_lone(|| channel.now());
}

/// An operation on one element that returns its old value.
#[inline(never)]
pub unsafe fn fetch<const ACTION: Action>(
    call: Call,
    handle: Handle,
    address: usize,
    operand: u64,
    pe: i32,
) -> u64 {
    // SAFETY: the module's rule.
    unsafe {
        let caller = Caller::new(call, handle);
        caller.complete(&caller.element(ACTION, address, [operand, 0], pe))
    }
}

/// It blocks unless it has a `sink`.
#[inline(never)]
pub unsafe fn compare_swap<const WIDTH: usize>(
    call: Call,
    handle: Handle,
    (address, sink): (usize, usize),
    [expected, new]: [u64; 2],
    pe: i32,
) -> u64 {
    let action = action(Opcode::FetchAtomic, AtomicOp::SwapIfEqual, WIDTH);
    let local = if WIDTH == 8 { [new, expected] } else { [expected << 32 | new, 0] };
    // SAFETY: the module's rule.
    unsafe {
        let caller = Caller::new(call, handle);
        if sink == 0 {
            return caller.complete(&caller.element(action, address, local, pe));
        }
        post_inline(caller, action, (address, sink), local, pe);
    }
    0
}

#[inline(never)]
pub unsafe fn put(
    call: Call,
    handle: Handle,
    transfer @ (to, from, length): Transfer,
    pe: i32,
    blocks: bool,
) {
    // SAFETY: the module's rule.
    unsafe {
        if is_element(to, length) {
            let mut value = 0_u64;
            deliver(bytes(from, length), (&raw mut value).expose_provenance());
            by_width!(length, update::<putting>(call, handle, to, value, pe));
        } else if length != 0 {
            put_bytes(Caller::new(call, handle), transfer, pe, blocks);
        }
    }
}

#[inline(never)]
unsafe fn put_bytes(caller: Caller, transfer: Transfer, pe: i32, blocks: bool) {
    // SAFETY: the module's rule.
    unsafe {
        let (put, record) = caller.describe_put(transfer, pe, blocks);
        if caller.visit(&put).is_none() {
            caller.start_put((put.0, record), None);
        }
    }
}

#[inline(always)]
pub unsafe fn get(call: Call, handle: Handle, (to, from, length): Transfer, pe: i32, blocks: bool) {
    // SAFETY: the module's rule.
    unsafe {
        if is_element(from, length) && !blocks {
            by_width!(length, post::<getting>(call, handle, (from, to), 0, pe));
        } else if is_element(from, length) {
            let value = by_width!(length, fetch::<getting>(call, handle, from, 0, pe));
            deliver(&value.as_bytes()[..length], to);
        } else if length != 0 {
            get_bytes(call, handle, (to, from, length), pe, blocks);
        }
    }
}

#[inline(never)]
unsafe fn get_bytes(
    call: Call,
    handle: Handle,
    (to, from, length): Transfer,
    pe: i32,
    blocks: bool,
) {
    // SAFETY: the module's rule.
    unsafe {
        let caller = Caller::new(call, handle);
        let ((target, segment), local) =
            (caller.aim(from, length, pe), caller.context.channel.local(to));
        let get = (Descriptor { opcode: Opcode::Get as u8, local, ..target }, segment);
        if blocks {
            caller.complete(&get);
        } else if caller.visit(&get).is_none() {
            caller.start(get.0, Some(Pending::Lent));
        }
    }
}

/// The put and the signal's atomic share a doorbell and a frame, and the NIC applies them in order.
/// The atomic notifies, and so wakes a target that sleeps. On a shared window both are visits,
/// and a notification follows only for a target that sleeps.
pub unsafe fn put_signal(
    call: Call,
    handle: Handle,
    transfer: Transfer,
    (address, signal, op): (usize, u64, i32),
    pe: i32,
    blocks: bool,
) {
    let op = match op {
        SIGNAL_SET => AtomicOp::Write,
        SIGNAL_ADD => AtomicOp::Sum,
        _ => die(call, format_args!("{op} is neither SHMEM_SIGNAL_SET nor SHMEM_SIGNAL_ADD")),
    };
    // SAFETY: the module's rule.
    unsafe {
        let caller = Caller::new(call, handle);
        caller.context.channel.fence(call);
        let signal = caller.element(action(Opcode::Atomic, op, 8), address, [signal, 0], pe);
        let notifying = Descriptor { flags: Flags::INLINE | Flags::NOTIFY, ..signal.0 };
        let put = (transfer.2 != 0).then(|| caller.describe_put(transfer, pe, blocks));
        match put.filter(|put| caller.visit(&put.0).is_none()) {
            Some((put, record)) => caller.start_put((put.0, record), Some(notifying)),
            None if caller.visit(&signal).is_none() => caller.start(notifying, None),
            None => caller.world.peers.wake(call, notifying.peer),
        }
    }
}

/// `count` blocks of `length` bytes, whose starts are these many bytes apart at each end.
pub unsafe fn strided(
    call: Call,
    handle: Handle,
    is_put: bool,
    (to, from, length): Transfer,
    (to_step, from_step, count): (isize, isize, usize),
    pe: i32,
) {
    // SAFETY: the module's rule. A get ends with a quiet.
    unsafe {
        let channel = Caller::new(call, handle).context.channel;
        let is_whole = to_step == from_step && usize::try_from(to_step) == Ok(length);
        let (length, count) =
            if is_whole { (length.saturating_mul(count), 1) } else { (length, count) };
        if count > 2 {
            channel.streak.expect();
        }
        for index in 0..count as isize {
            let at =
                |start: usize, step: isize| start.wrapping_add_signed(step.wrapping_mul(index));
            let block = (at(to, to_step), at(from, from_step), length);
            if is_put {
                put(call, handle, block, pe, true)
            } else {
                get(call, handle, block, pe, false)
            }
        }
        if is_put { channel.fence(call) } else { channel.quiet(call) }
    }
}
