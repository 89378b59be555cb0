//! Puts, gets and atomics. Each visits a shared window at once, is gathered, or is posted.
//!
//! Every function here is unsafe for the same reason: its context is alive, and its local memory is
//! valid until it returns, or until a quiet if it does not block.

use std::ptr::{slice_from_raw_parts, with_exposed_provenance};

use ferrule_abi::{AtomicOp, Datatype, Descriptor, Flags, INLINE_BYTES, Opcode};
use zerocopy::IntoBytes;

use crate::batch::deliver;
use crate::channel::{Pending, Ticket};
use crate::context::{Caller, Handle};
use crate::{Call, die};

/// A blocking put of up to this many bytes is copied. A longer one waits for its target.
const COPIED_BYTES: usize = 16 << 10;

pub const SIGNAL_SET: i32 = 0;
pub const SIGNAL_ADD: i32 = 1;

/// What is done to one element. It fits a register.
#[derive(Clone, Copy)]
#[repr(C, align(4))]
pub struct Action {
    opcode: Opcode,
    op: AtomicOp,
    datatype: Datatype,
    width: u8,
}

impl Action {
    /// Two's complement adds alike for both signs, and a float is only ever moved.
    #[inline(always)]
    pub const fn new(opcode: Opcode, op: AtomicOp, width: usize) -> Self {
        let datatype = match width {
            1 => Datatype::U8,
            2 => Datatype::U16,
            4 => Datatype::U32,
            _ => Datatype::U64,
        };
        Self { opcode, op, datatype, width: width as u8 }
    }

    #[inline(always)]
    pub const fn put(width: usize) -> Self {
        Self::new(Opcode::Put, AtomicOp::Write, width)
    }

    #[inline(always)]
    pub const fn get(width: usize) -> Self {
        Self::new(Opcode::Get, AtomicOp::Read, width)
    }
}

/// Whether `length` bytes at `address` are one aligned element.
#[inline(always)]
fn is_element(address: usize, length: usize) -> bool {
    length.is_power_of_two() && length <= 8 && address & (length - 1) == 0
}

impl Caller {
    #[inline(always)]
    fn element(self, action: Action, address: usize, local: [u64; 2], pe: i32) -> Descriptor {
        let Action { opcode, op, datatype, width } = action;
        let target = self.aim(address, width.into(), pe);
        if address & (usize::from(width) - 1) != 0
            && matches!(opcode, Opcode::Atomic | Opcode::FetchAtomic)
        {
            misaligned(self.call, address, width);
        }
        let (opcode, atomic_op, datatype) = (opcode as u8, op as u8, datatype as u8);
        Descriptor { opcode, flags: Flags::INLINE, atomic_op, datatype, local, ..target }
    }

    #[inline(always)]
    unsafe fn visit(self, descriptor: &Descriptor) -> Option<u64> {
        let is_near = self.world.is_near[descriptor.peer as usize];
        // SAFETY: the module's rule.
        if is_near { unsafe { self.context.channel.visit(descriptor) } } else { None }
    }

    #[inline(never)]
    unsafe fn start(self, descriptor: &Descriptor, record: Option<Pending>) {
        let mut turn = self.context.channel.turn(self.call);
        // SAFETY: the module's rule.
        unsafe { turn.start(*descriptor, record) };
        turn.ring();
    }

    #[inline(always)]
    unsafe fn complete(self, descriptor: &Descriptor) -> u64 {
        self.context.channel.fence(self.call);
        // SAFETY: the module's rule.
        unsafe { self.visit(descriptor).unwrap_or_else(|| self.complete_by_queue(descriptor)) }
    }

    #[inline(never)]
    unsafe fn complete_by_queue(self, descriptor: &Descriptor) -> u64 {
        let (channel, ticket) = (self.context.channel, Ticket::default());
        let mut turn = channel.turn(self.call);
        // SAFETY: the module's rule.
        unsafe { turn.start_awaited(*descriptor, &ticket) };
        channel.redeem(turn, &ticket)
    }

    /// A put of the program's bytes, with the record that it needs unless it is waited for.
    unsafe fn describe_put(
        self,
        (to, from, length): Transfer,
        pe: i32,
        blocks: bool,
    ) -> (Descriptor, Option<Pending>) {
        let mut put = Descriptor { opcode: Opcode::Put as u8, ..self.aim(to, length, pe) };
        if length <= INLINE_BYTES {
            // SAFETY: the module's rule.
            put.local.as_mut_bytes()[..length].copy_from_slice(unsafe { bytes(from, length) });
            return (Descriptor { flags: Flags::INLINE, ..put }, None);
        }
        put.local = self.context.channel.local(from);
        (put, (!blocks).then_some(Pending::Lent))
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
pub unsafe fn post(
    call: Call,
    handle: Handle,
    action: Action,
    (address, sink): (usize, usize),
    operand: u64,
    pe: i32,
) {
    // SAFETY: the module's rule.
    unsafe { post_inline(Caller::new(call, handle), action, (address, sink), [operand, 0], pe) }
}

/// The same with no result, whose arguments all fit registers.
pub unsafe fn update(
    call: Call,
    handle: Handle,
    action: Action,
    address: usize,
    operand: u64,
    pe: i32,
) {
    // SAFETY: the module's rule.
    unsafe { post_inline(Caller::new(call, handle), action, (address, 0), [operand, 0], pe) }
}

#[inline(always)]
unsafe fn post_inline(
    caller: Caller,
    action: Action,
    (address, sink): (usize, usize),
    local: [u64; 2],
    pe: i32,
) {
    let (descriptor, channel) =
        (caller.element(action, address, local, pe), caller.context.channel);
    if channel.is_in_streak() && is_element(address, action.width.into()) && !action.op.compares() {
        return channel.gather(caller.call, &descriptor, sink);
    }
    // SAFETY: the module's rule.
    unsafe {
        match caller.visit(&{ descriptor }) {
            Some(value) if sink != 0 => deliver(&value.as_bytes()[..action.width.into()], sink),
            Some(_) => {}
            None => caller.start(&{ descriptor }, (sink != 0).then_some(Pending::Sink(sink))),
        }
    }
}

/// An operation on one element that returns its old value.
pub unsafe fn fetch(
    call: Call,
    handle: Handle,
    action: Action,
    address: usize,
    operand: u64,
    pe: i32,
) -> u64 {
    // SAFETY: the module's rule.
    unsafe {
        let caller = Caller::new(call, handle);
        caller.complete(&caller.element(action, address, [operand, 0], pe))
    }
}

/// It blocks unless it has a `sink`.
pub unsafe fn compare_swap(
    call: Call,
    handle: Handle,
    width: usize,
    (address, sink): (usize, usize),
    [expected, new]: [u64; 2],
    pe: i32,
) -> u64 {
    let action = Action::new(Opcode::FetchAtomic, AtomicOp::SwapIfEqual, width);
    let local = if width == 8 { [new, expected] } else { [expected << 32 | new, 0] };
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
            update(call, handle, Action::put(length), to, value, pe);
        } else if length != 0 {
            let caller = Caller::new(call, handle);
            let put = caller.describe_put(transfer, pe, blocks);
            if caller.visit(&put.0).is_none() {
                caller.start_put(put, None);
            }
        }
    }
}

pub unsafe fn get(call: Call, handle: Handle, (to, from, length): Transfer, pe: i32, blocks: bool) {
    // SAFETY: the module's rule.
    unsafe {
        if is_element(from, length) && !blocks {
            post_inline(Caller::new(call, handle), Action::get(length), (from, to), [0; 2], pe);
        } else if is_element(from, length) {
            deliver(
                &fetch(call, handle, Action::get(length), from, 0, pe).as_bytes()[..length],
                to,
            );
        } else if length != 0 {
            get_bytes(Caller::new(call, handle), (to, from, length), pe, blocks);
        }
    }
}

#[inline(never)]
unsafe fn get_bytes(caller: Caller, (to, from, length): Transfer, pe: i32, blocks: bool) {
    let local = caller.context.channel.local(to);
    let get = Descriptor { opcode: Opcode::Get as u8, local, ..caller.aim(from, length, pe) };
    // SAFETY: the module's rule.
    unsafe {
        if blocks {
            caller.complete(&get);
        } else if caller.visit(&get).is_none() {
            caller.start(&get, Some(Pending::Lent));
        }
    }
}

/// The put and the signal's atomic share a doorbell and a frame, and the NIC applies them in order.
/// The atomic notifies, and so wakes a target that sleeps. On a shared window both are visits.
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
        let signal = caller.element(Action::new(Opcode::Atomic, op, 8), address, [signal, 0], pe);
        let notifying = Descriptor { flags: Flags::INLINE | Flags::NOTIFY, ..signal };
        let put = (transfer.2 != 0).then(|| caller.describe_put(transfer, pe, blocks));
        match put.filter(|put| caller.visit(&put.0).is_none()) {
            Some(put) => caller.start_put(put, Some(notifying)),
            None if caller.visit(&signal).is_none() => caller.start(&notifying, None),
            None => {}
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
            channel.expect_streak();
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
