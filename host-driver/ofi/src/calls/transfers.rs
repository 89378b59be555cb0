//! The calls for messages and RMA. Each only says which of its arguments is which.

use ferrule_ofi_abi::*;

use super::{given, list, synchronous};
use crate::endpoint::{Call, Place};
use crate::error::{Errno, Result};
use crate::layer;
use crate::pieces::Pieces;

/// A table of functions that each call one of an endpoint's methods.
macro_rules! table {
    (
        $table:ident { $($other:ident: $value:expr,)* }
        $($name:ident($($argument:tt: $kind:ty),*) => $method:ident($($passed:expr),*);)*
    ) => {{
        $(unsafe extern "C" fn $name(endpoint: Fid, $($argument: $kind),*) -> isize {
            // SAFETY: the contract.
            unsafe {
                super::objects::with_endpoint(endpoint, #[inline(always)] move |it, resources| it.$method(resources, $($passed),*))
            }
        })*
        $table { size: size_of::<$table>(), $($name,)* $($other: $value,)* }
    }};
}
pub(super) use table;

/// # Safety
/// As for `Pieces::new`.
#[inline(always)]
pub unsafe fn one(start: Any, length: usize) -> Result<Pieces> {
    // SAFETY: the caller's promise.
    unsafe { Pieces::new([(start, length)].into_iter()) }
}

/// # Safety
/// As for `list` and `Pieces::new`.
#[inline(always)]
unsafe fn many(pieces: Iov, count: usize) -> Result<Pieces> {
    // SAFETY: the caller's promise.
    unsafe { Pieces::new(list(pieces, count)?.iter().map(|it| (it.iov_base, it.iov_len))) }
}

/// The call, and the local memory, of any of libfabric's message structures.
macro_rules! call_of {
    ($message:ident, $flags:ident) => {{
        let it = given($message)?;
        Call::new(it.addr, it.context).with_flags($flags, it.data)
    }};
}
pub(super) use call_of;

macro_rules! pieces_of {
    ($message:ident) => {
        many((*$message).msg_iov, (*$message).iov_count)?
    };
}

/// # Safety
/// As for `list`.
#[inline(always)]
unsafe fn place_of(message: &fi_msg_rma) -> Result<Place> {
    // SAFETY: the caller's promise.
    match *unsafe { list(message.rma_iov, message.rma_iov_count) }? {
        [fi_rma_iov { addr, len, key }] => Ok(Place { extent: Some(len), ..Place::new(addr, key) }),
        _ => Err(Errno(FI_EINVAL)),
    }
}

pub static MESSAGES: fi_ops_msg = table! {
    fi_ops_msg {}
    recv(start: Any, length: usize, _: Any, from: u64, context: Any)
        => receive(Call::new(from, context), one(start, length)?, None);
    recvv(pieces: Iov, _: Any, count: usize, from: u64, context: Any)
        => receive(Call::new(from, context), many(pieces, count)?, None);
    recvmsg(message: *const fi_msg, flags: u64)
        => receive(call_of!(message, flags), pieces_of!(message), None);
    send(start: Any, length: usize, _: Any, to: u64, context: Any)
        => send(Call::new(to, context), one(start, length)?, None);
    sendv(pieces: Iov, _: Any, count: usize, to: u64, context: Any)
        => send(Call::new(to, context), many(pieces, count)?, None);
    sendmsg(message: *const fi_msg, flags: u64)
        => send(call_of!(message, flags), pieces_of!(message), None);
    inject(start: Any, length: usize, to: u64)
        => send(Call::inject(to), one(start, length)?, None);
    senddata(start: Any, length: usize, _: Any, data: u64, to: u64, context: Any)
        => send(Call::new(to, context).with_data(data), one(start, length)?, None);
    injectdata(start: Any, length: usize, data: u64, to: u64)
        => send(Call::inject(to).with_data(data), one(start, length)?, None);
};

/// The MPI layer's part in a receive depends on the caller's thread, so it comes before the lock.
pub static TAGGED: fi_ops_tagged = {
    unsafe extern "C" fn recv(
        endpoint: Fid,
        start: Any,
        length: usize,
        descriptor: Any,
        from: u64,
        tag: u64,
        ignore: u64,
        context: Any,
    ) -> isize {
        if length == 0
            && ignore == 0
            && synchronous::is_any_starting()
            && synchronous::hold(endpoint, Call::new(from, context), tag)
        {
            return 0;
        }
        // SAFETY: the contract.
        unsafe {
            let Some(claim) = layer::handed_over() else {
                return (PLAIN_TAGGED.recv)(
                    endpoint, start, length, descriptor, from, tag, ignore, context,
                );
            };
            super::objects::with_endpoint(endpoint, move |it, resources| {
                it.receive_handed_over(
                    resources,
                    Call::new(from, context),
                    one(start, length)?,
                    claim,
                )
            })
        }
    }

    unsafe extern "C" fn recvmsg(
        endpoint: Fid,
        message: *const fi_msg_tagged,
        flags: u64,
    ) -> isize {
        // SAFETY: the contract.
        unsafe {
            if let Some(message) = message.as_ref().filter(|_| !flags & (FI_PEEK | FI_CLAIM) == 0) {
                layer::note_claim(message.context.addr());
            }
            (PLAIN_TAGGED.recvmsg)(endpoint, message, flags)
        }
    }

    fi_ops_tagged { recv, recvmsg, ..PLAIN_TAGGED }
};

const PLAIN_TAGGED: fi_ops_tagged = table! {
    fi_ops_tagged {}
    recv(start: Any, length: usize, _: Any, from: u64, tag: u64, ignore: u64, context: Any)
        => receive(Call::new(from, context), one(start, length)?, Some((tag, ignore)));
    recvv(pieces: Iov, _: Any, count: usize, from: u64, tag: u64, ignore: u64, context: Any)
        => receive(Call::new(from, context), many(pieces, count)?, Some((tag, ignore)));
    recvmsg(message: *const fi_msg_tagged, flags: u64) => receive(
        call_of!(message, flags),
        // A peek has no memory, and programs leave those fields unset.
        if flags & (FI_PEEK | FI_DISCARD) == 0 { pieces_of!(message) } else { Pieces::NONE },
        Some(((*message).tag, (*message).ignore))
    );
    send(start: Any, length: usize, _: Any, to: u64, tag: u64, context: Any)
        => send_tagged(Call::new(to, context), one(start, length)?, tag);
    sendv(pieces: Iov, _: Any, count: usize, to: u64, tag: u64, context: Any)
        => send_tagged(Call::new(to, context), many(pieces, count)?, tag);
    sendmsg(message: *const fi_msg_tagged, flags: u64)
        => send_tagged(call_of!(message, flags), pieces_of!(message), (*message).tag);
    inject(start: Any, length: usize, to: u64, tag: u64)
        => send_tagged(Call::inject(to), one(start, length)?, tag);
    senddata(start: Any, length: usize, _: Any, data: u64, to: u64, tag: u64, context: Any)
        => send_tagged(Call::new(to, context).with_data(data), one(start, length)?, tag);
    injectdata(start: Any, length: usize, data: u64, to: u64, tag: u64)
        => send_tagged(Call::inject(to).with_data(data), one(start, length)?, tag);
};

pub static RMA: fi_ops_rma = table! {
    fi_ops_rma {}
    read(start: Any, length: usize, _: Any, from: u64, offset: u64, key: u64, context: Any)
        => read(Call::new(from, context), one(start, length)?, Place::new(offset, key));
    readv(pieces: Iov, _: Any, count: usize, from: u64, offset: u64, key: u64, context: Any)
        => read(Call::new(from, context), many(pieces, count)?, Place::new(offset, key));
    readmsg(message: *const fi_msg_rma, flags: u64)
        => read(call_of!(message, flags), pieces_of!(message), place_of(&*message)?);
    write(start: Any, length: usize, _: Any, to: u64, offset: u64, key: u64, context: Any)
        => write(Call::new(to, context), one(start, length)?, Place::new(offset, key));
    writev(pieces: Iov, _: Any, count: usize, to: u64, offset: u64, key: u64, context: Any)
        => write(Call::new(to, context), many(pieces, count)?, Place::new(offset, key));
    writemsg(message: *const fi_msg_rma, flags: u64)
        => write(call_of!(message, flags), pieces_of!(message), place_of(&*message)?);
    inject(start: Any, length: usize, to: u64, offset: u64, key: u64)
        => write(Call::inject(to), one(start, length)?, Place::new(offset, key));
    writedata(
        start: Any, length: usize, _: Any, data: u64, to: u64, offset: u64, key: u64, context: Any
    ) => write(Call::new(to, context).with_data(data), one(start, length)?, Place::new(offset, key));
    injectdata(start: Any, length: usize, data: u64, to: u64, offset: u64, key: u64)
        => write(Call::inject(to).with_data(data), one(start, length)?, Place::new(offset, key));
};
