//! Gives each of an MPI's synchronous sends an answer of its own.
//!
//! An MPI posts an empty receive for the answer, and then sends with one more bit in the tag, for
//! which the receiving MPI answers. Both tags have only the envelope, so the answer to a later send
//! that is received first would complete an earlier one.
//!
//! While the layer says that a thread starts such a send, that receive is held until the send shows
//! that the two belong together. The send then loses its bit, and carries a *ticket* beside its
//! remote CQ data. The provider that receives it answers, with a tag that has only that ticket.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use ferrule_ofi_abi::*;

use super::objects::with_endpoint;
use crate::endpoint::{Call, Endpoint, TICKET_BITS, answer_tag};
use crate::error::Result;
use crate::pieces::Pieces;
use crate::resources::Resources;

#[derive(Clone, Copy)]
enum Stage {
    Over,
    Begun,
    /// The receive for the answer, with its tag.
    Held(Fid, Call, u64),
    /// Its send has come, and will again if it finds no room.
    Paired(Pair),
}

#[derive(Clone, Copy)]
struct Pair {
    /// Until it is posted.
    receive: Option<Call>,
    address: u64,
    /// The send's, with and without its bit.
    tag: u64,
    plain_tag: u64,
    ticket: u32,
}

impl Pair {
    /// Each tag has one of the two highest bits in which they differ. Lower ones may name the source.
    fn of(receive: Call, answer: u64, address: u64, tag: u64) -> Option<Self> {
        static DRAWN: AtomicU32 = AtomicU32::new(0);
        let first = 1 << (tag ^ answer).checked_ilog2()?;
        let second = (tag ^ answer ^ first).checked_ilog2().filter(|&it| it >= TICKET_BITS)?;
        let bits = first | 1 << second;
        let belongs = address == receive.address && (tag & bits).is_power_of_two();
        belongs.then(|| {
            let ticket = DRAWN.fetch_add(1, Relaxed) % ((1 << TICKET_BITS) - 1) + 1;
            Self { receive: Some(receive), address, tag, plain_tag: tag & !bits, ticket }
        })
    }
}

thread_local!(static STAGE: Cell<Stage> = const { Cell::new(Stage::Over) });

/// The threads that are starting one. It spares other calls the look at their thread.
static STARTING: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
pub fn is_any_starting() -> bool {
    STARTING.load(Relaxed) != 0
}

pub extern "C" fn begin() {
    STARTING.fetch_add(1, Relaxed);
    STAGE.set(Stage::Begun);
}

/// A receive that no send has taken is posted as it came.
pub extern "C" fn end() {
    STARTING.fetch_sub(1, Relaxed);
    if let Stage::Held(endpoint, call, tag) = STAGE.replace(Stage::Over) {
        let post = |it: &mut Endpoint, resources: &mut Resources| {
            it.receive(resources, call, Pieces::NONE, Some((tag, 0)))
        };
        // SAFETY: the MPI has given the endpoint during the call that this thread is ending.
        while unsafe { with_endpoint(endpoint, post) } == -FI_EAGAIN as isize {}
    }
}

/// Says whether this empty receive is held.
#[cold]
pub fn hold(endpoint: Fid, call: Call, tag: u64) -> bool {
    let is_awaited = matches!(STAGE.get(), Stage::Begun);
    if is_awaited {
        STAGE.set(Stage::Held(endpoint, call, tag));
    }
    is_awaited
}

impl Endpoint {
    #[inline(always)]
    pub fn send_tagged(
        &mut self,
        resources: &mut Resources,
        call: Call,
        from: Pieces,
        tag: u64,
    ) -> Result {
        match is_any_starting() {
            true => self.send_with_ticket(resources, Call { ..call }, from.moved(), tag),
            false => self.send(resources, call, from, Some(tag)),
        }
    }

    /// Unless the send is not the one that this thread's receive is for.
    #[cold]
    #[inline(never)]
    fn send_with_ticket(
        &mut self,
        resources: &mut Resources,
        call: Call,
        from: Pieces,
        tag: u64,
    ) -> Result {
        let pair = match STAGE.get() {
            Stage::Held(_, receive, answer) => Pair::of(receive, answer, call.address, tag),
            Stage::Paired(it) => Some(it).filter(|_| (it.address, it.tag) == (call.address, tag)),
            Stage::Over | Stage::Begun => None,
        };
        let Some(pair @ Pair { receive, plain_tag, ticket, .. }) = pair else {
            return self.send(resources, call, from, Some(tag));
        };
        STAGE.set(Stage::Paired(pair));
        if let Some(receive) = receive {
            self.receive(resources, receive, Pieces::NONE, Some((answer_tag(ticket), 0)))?;
            STAGE.set(Stage::Paired(Pair { receive: None, ..pair }));
        }
        self.send(resources, Call { ticket, ..call }, from, Some(plain_tag))?;
        STAGE.set(Stage::Over);
        Ok(())
    }
}
