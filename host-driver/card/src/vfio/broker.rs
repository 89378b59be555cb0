//! Lets one user's processes share a card. Only their mailbox requests pass through here.
//!
//! The kernel keeps a dead process's pages pinned for as long as they are mapped. So when a line
//! closes, the broker first has the card stop and drain that process's ranks, and then unmaps.

use std::convert::Infallible;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use ferrule_abi::Presence;
use ferrule_abi::mailbox::{Code, Grant, Verdict};
use zerocopy::{FromBytes, IntoBytes};

use super::Address;
use super::container::Container;
use super::function::Function;
use super::line::{self, FAILED, Greeting, Line, Welcome};
use super::space::{ADDRESSES, check_sharing};
use crate::mailbox::Reply;
use crate::{Card, Error, Result};

/// How long a newcomer waits for the place of a process that is on its way out.
const TURNOVER: Duration = Duration::from_secs(3);

/// The owner of a card that several processes use.
pub struct Broker {
    listener: OwnedFd,
    shared: Arc<Shared>,
}

struct Shared {
    function: Arc<Function>,
    state: Mutex<State>,
    departures: Condvar,
}

struct State {
    card: Card,
    /// Which of the ranges of card addresses are in use.
    places: Vec<bool>,
}

impl Broker {
    /// Takes the card at `address` and divides it among `ranks` processes, unless a broker of this
    /// user has it already. They can connect from now on.
    pub fn new(address: Address, ranks: u32) -> Result<Option<Self>> {
        let listener = match line::listen(address) {
            Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => return Ok(None),
            other => other
                .map_err(|cause| Error::system("listen for ranks", cause, "allow Unix sockets"))?,
        };
        let function = Arc::new(Function::own(address)?);
        let card = Card::open(function.clone(), ranks)?;
        let state = Mutex::new(State { card, places: vec![false; ranks.max(1) as usize] });
        Ok(Some(Self {
            listener,
            shared: Arc::new(Shared { function, state, departures: Condvar::new() }),
        }))
    }

    /// For one that outlasts its jobs: fails if their memory would stay pinned meanwhile.
    pub fn check_kernel(&self) -> Result<()> {
        check_sharing(&self.shared.function.container())
    }

    /// Serves each process on a thread of its own, for as long as this process lives.
    pub fn serve(self) -> Result<Infallible> {
        let failed = |cause| Error::system("take a rank's call", cause, "check `ulimit -a`");
        loop {
            let (line, shared) =
                (Line::accept(&self.listener).map_err(failed)?, self.shared.clone());
            if line.process().is_some() {
                thread::Builder::new().spawn(move || shared.attend(&line)).map_err(failed)?;
            }
        }
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn attend(&self, line: &Line) {
        let (card, place) = match self.admit(line) {
            Ok(admitted) => admitted,
            Err(reason) => return drop(line.send(&[FAILED], reason.as_bytes(), &[])),
        };
        let addresses = place.map_or(0..0, |place| self.addresses(place));
        let welcome = Welcome {
            bar_offset: self.function.bar_offset,
            addresses: [addresses.start, addresses.end],
        };
        let mut clients = Vec::new();
        let mut sent =
            line.send(&[Verdict::Done as u8], welcome.as_bytes(), &self.function.descriptors);
        while let Ok((request, _)) = sent.and_then(|()| line.receive()) {
            // An observer has no place, so the card may have been restarted since it came.
            let state = place.is_none().then(|| self.state());
            let card = state.as_ref().map_or(&card, |state| &state.card);
            let reply = pass_on(card, &request, place.is_some(), &mut clients);
            let reply = reply.map_err(|_| card.fault().unwrap_or_default());
            drop(state);
            sent = match reply {
                Ok(Ok(body)) => line.send(&[Verdict::Done as u8], &body, &[]),
                Ok(Err(verdict)) => line.send(&[verdict as u8], &[], &[]),
                Err(fault) => line.send(&[FAILED], fault.as_bytes(), &[]),
            };
        }

        for client in clients {
            card.0.stop(client, Presence::Crashed, TURNOVER);
        }
        if let Some(place) = place {
            // This broker is then one job's, and the kernel unpins the memory as that ends.
            if !self.function.container().clear(addresses) {
                return ferrule_device::process::say(
                    "a rank has ended, and on this kernel no other process of the job can have its \
                     share of the card; use Linux 6.0 or later if one needs it",
                );
            }
            self.state().places[place] = false;
            self.departures.notify_all();
        }
    }

    /// The card, restarted if it has failed, and the caller's place if it is a rank.
    fn admit(&self, line: &Line) -> Result<(Card, Option<usize>), String> {
        let (greeting, _) = line.receive().map_err(|error| error.to_string())?;
        let greeting = Greeting::read_from_bytes(&greeting).ok();
        let greeting = greeting.filter(|it| (it.magic, it.version) == (line::MAGIC, line::VERSION));
        if greeting.ok_or("it is of another release; restart it")?.is_rank == 0 {
            return Ok((self.state().card.clone(), None));
        }

        let card = self.state().card.clone();
        let fault =
            card.describe().err().and_then(|_| card.fault()).or_else(|| card.0.reported_fault());
        // A process from before a fault would go on ringing doorbells that are no longer its own.
        let is_failed = |state: &State| fault.is_some() && Arc::ptr_eq(&state.card.0, &card.0);
        let must_wait = |state: &mut State| match is_failed(state) {
            true => state.places.contains(&true),
            false => !state.places.contains(&false),
        };
        let waited = self.departures.wait_timeout_while(self.state(), TURNOVER, must_wait);
        let (mut state, waited) = waited.unwrap_or_else(PoisonError::into_inner);
        let ranks = state.places.len();
        if let Some(fault) = fault.as_ref().filter(|_| is_failed(&state)) {
            if waited.timed_out() {
                return Err(format!(
                    "the card has failed ({fault}); end the processes that use it"
                ));
            }
            let card = Card::open(self.function.clone(), ranks as u32);
            state.card = card.map_err(|error| error.to_string())?;
            self.departures.notify_all();
        }
        let place = state.places.iter().position(|&is_taken| !is_taken).ok_or(format!(
            "its {ranks} places are taken; wait, or start `ferrule broker` with more --ranks"
        ))?;
        state.places[place] = true;
        Ok((state.card.clone(), Some(place)))
    }

    fn addresses(&self, place: usize) -> Range<u64> {
        let share =
            ((ADDRESSES.end - ADDRESSES.start) / self.state().places.len() as u64) >> 30 << 30;
        let start = ADDRESSES.start + place as u64 * share;
        start..start + share
    }
}

/// Makes a process's request, if it concerns only that process's `clients`.
fn pass_on(card: &Card, request: &[u8], is_rank: bool, clients: &mut Vec<u8>) -> Result<Reply> {
    let [code, client, ref body @ ..] = *request else { return Ok(Err(Verdict::Malformed)) };
    let Some(code) = Code::decode(code) else { return Ok(Err(Verdict::Malformed)) };
    let is_allowed = match code {
        Code::Describe | Code::ReadLog | Code::ReadCounters => true,
        Code::SetNetwork | Code::Open => is_rank,
        Code::Boot | Code::Introduce | Code::Stop => clients.contains(&client),
        _ => false,
    };
    if !is_allowed {
        return Ok(Err(Verdict::InUse));
    }
    let reply = card.0.exchange(code, client, body)?;
    match (code, &reply) {
        (Code::Open, Ok(grant)) => {
            clients
                .extend(Grant::read_from_prefix(grant).map(|(grant, _)| grant.client as u8).ok());
        }
        (Code::Stop, Ok(_)) => clients.retain(|&open| open != client),
        _ => {}
    }
    Ok(reply)
}
