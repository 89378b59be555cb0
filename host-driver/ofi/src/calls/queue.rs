//! Completion queues, and what they share with counters.

use std::ffi::c_int;
use std::sync::Arc;

use ferrule_ofi_abi::*;

use super::{Member, Object, closing, describe_bell, given_mut, strerror};
use crate::completions::{self, Entry, Outlet};
use crate::domain::Domain;
use crate::error::{Errno, Result, counted, require, status};
use crate::wait::{self, Bell};

/// A completion queue or a counter, whose headers differ only in what `ops` points to.
pub type Sink = Object<fid_cq, SinkBody>;
const _: () = assert!(size_of::<fid_cq>() == size_of::<fid_cntr>());

#[repr(C)]
pub struct SinkBody {
    pub member: Member,
    /// The sink has it too. This one needs no lock, so any thread may signal.
    bell: Option<Arc<Bell>>,
    format: c_int,
}

pub static BASE: fi_ops = fi_ops { control, ..closing(close) };
static OPS: fi_ops_cq = fi_ops_cq {
    size: size_of::<fi_ops_cq>(),
    read,
    readfrom,
    readerr,
    sread,
    sreadfrom,
    signal,
    strerror,
};

impl SinkBody {
    /// # Safety
    /// `domain` is an open domain.
    pub unsafe fn new(domain: Fid, wait_object: c_int, format: c_int) -> Result<Self> {
        let bell = Bell::for_kind(wait_object)?.map(Arc::new);
        let sink = completions::Sink::new(bell.clone());
        // SAFETY: the caller's promise.
        let member = unsafe { Member::new(domain, |it| Ok(it.resources.sinks.insert(sink))) }?;
        Ok(Self { member, bell, format })
    }

    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut Domain, usize) -> R) -> R {
        let place = self.member.place;
        self.member.domain.with(
            #[inline(always)]
            move |domain| work(domain, place),
        )
    }

    /// Calls `check` until it finds something, as [`Bell::wait`] does.
    pub fn wait<T>(
        &self,
        timeout: c_int,
        mut check: impl FnMut(&mut completions::Sink) -> Option<T>,
    ) -> Result<Option<T>> {
        let mut deputies = Vec::new();
        let outcome = self.bell.as_ref().ok_or(Errno(FI_EINVAL))?.wait(timeout, |sleeps| {
            wait::note_empty_poll();
            self.with(|domain, place| {
                if sleeps {
                    if deputies.is_empty() {
                        deputies.extend(domain.backends(place).cloned());
                        deputies.iter().for_each(|nic| nic.note_sleeper(true));
                    }
                    domain.arm(place)?;
                }
                let found = check(domain.refreshed(place));
                Ok((found, domain.backends(place).any(|nic| nic.was_served())))
            })
        });
        deputies.iter().for_each(|nic| nic.note_sleeper(false));
        outcome
    }

    /// Makes the wait object readable at the next change, unless there has been one already.
    pub fn prepare_sleep(&self) -> Result {
        self.with(|domain, place| {
            domain.arm(place)?;
            let sink = domain.refreshed(place);
            require(sink.is_armed && sink.entries.is_empty(), FI_EAGAIN)?;
            domain.set_alarm(place)
        })
    }

    /// # Safety
    /// As for `Outlet::new`.
    #[inline(always)]
    unsafe fn outlet(&self, to: Any, room: usize) -> Result<Outlet> {
        require(room == 0 || !to.is_null(), FI_EINVAL)?;
        // SAFETY: the caller's promise.
        Ok(unsafe { Outlet::new(to, room, self.format) })
    }
}

pub unsafe extern "C" fn open(
    domain: Fid,
    wanted: *mut fi_cq_attr,
    out: *mut Fid,
    context: Any,
) -> c_int {
    // SAFETY: the contract.
    status(|| unsafe {
        let (wanted, out) = (given_mut(wanted)?, given_mut(out)?);
        require(wanted.flags & !FI_AFFINITY == 0, FI_EBADFLAGS)?;
        require((FI_CQ_FORMAT_UNSPEC..=FI_CQ_FORMAT_TAGGED).contains(&wanted.format), FI_EINVAL)?;
        // A threshold is a hint, which a wait may fall short of.
        require(matches!(wanted.wait_cond, FI_CQ_COND_NONE | FI_CQ_COND_THRESHOLD), FI_EINVAL)?;
        wanted.format = wanted.format.max(FI_CQ_FORMAT_CONTEXT);
        let body = SinkBody::new(domain, wanted.wait_obj, wanted.format)?;
        let fid = fid { fclass: FI_CLASS_CQ, context, ops: &BASE };
        Sink::publish(fid_cq { fid, ops: &OPS }, body, out);
        Ok(())
    })
}

unsafe extern "C" fn close(sink: Fid) -> c_int {
    // SAFETY: the contract.
    unsafe { Sink::close(sink, |body| body.with(Domain::close_sink)) }
}

unsafe extern "C" fn control(sink: Fid, command: c_int, answer: Any) -> c_int {
    // SAFETY: the contract.
    status(|| unsafe { describe_bell(Sink::body(sink).bell.as_deref(), command, answer) })
}

unsafe extern "C" fn read(queue: Fid, to: Any, room: usize) -> isize {
    // SAFETY: the contract.
    counted(|| unsafe {
        let body = Sink::body(queue);
        let mut outlet = body.outlet(to, room)?;
        let taken = body.with(
            #[inline(always)]
            move |domain, place| domain.read(place, &mut outlet),
        );
        if taken.is_ok() {
            wait::note_activity()
        } else {
            crate::layer::lend_turn();
            wait::note_empty_poll()
        }
        taken
    })
}

/// Without `FI_SOURCE`, no entry has its source.
///
/// # Safety
/// `sources` is null, or has room for `taken`.
unsafe fn without_sources(taken: isize, sources: *mut u64) -> isize {
    for at in (0..taken).filter(|_| !sources.is_null()) {
        // SAFETY: the caller's promise.
        unsafe { sources.offset(at).write(FI_ADDR_NOTAVAIL) };
    }
    taken
}

unsafe extern "C" fn readfrom(queue: Fid, to: Any, room: usize, sources: *mut u64) -> isize {
    // SAFETY: the contract.
    unsafe { without_sources(read(queue, to, room), sources) }
}

unsafe extern "C" fn readerr(queue: Fid, to: *mut fi_cq_err_entry, _: u64) -> isize {
    counted(|| {
        // SAFETY: the contract.
        let (body, to) = unsafe { (Sink::body(queue), given_mut(to)?) };
        let failure = body.with(|domain, place| {
            domain.resources.sinks[place].entries.pop_front_if(|entry| entry.error != 0)
        });
        let Entry { fields, error, status, overflow } = failure.ok_or(Errno(FI_EAGAIN))?;
        let fi_cq_tagged_entry { op_context, flags, len, buf, data, tag } = fields;
        *to = fi_cq_err_entry {
            op_context,
            flags,
            len,
            buf,
            data,
            tag,
            olen: overflow,
            err: error,
            prov_errno: status.into(),
            // A buffer that the program has offered stays its own.
            err_data: if to.err_data_size == 0 { std::ptr::null_mut() } else { to.err_data },
            err_data_size: 0,
        };
        Ok(1)
    })
}

unsafe extern "C" fn sread(queue: Fid, to: Any, room: usize, _: Any, timeout: c_int) -> isize {
    // SAFETY: the contract.
    counted(|| unsafe {
        let body = Sink::body(queue);
        let mut outlet = body.outlet(to, room)?;
        let taken =
            body.wait(timeout, |sink| (!sink.entries.is_empty()).then(|| sink.drain(&mut outlet)));
        wait::note_activity();
        taken?.unwrap_or(Err(Errno(FI_EAGAIN)))
    })
}

unsafe extern "C" fn sreadfrom(
    queue: Fid,
    to: Any,
    room: usize,
    sources: *mut u64,
    condition: Any,
    timeout: c_int,
) -> isize {
    // SAFETY: the contract.
    unsafe { without_sources(sread(queue, to, room, condition, timeout), sources) }
}

unsafe extern "C" fn signal(queue: Fid) -> c_int {
    // SAFETY: the contract.
    let body = unsafe { Sink::body(queue) };
    status(|| body.bell.as_deref().map(Bell::signal).ok_or(Errno(FI_EINVAL)))
}
