//! An endpoint's descriptors and completions, as the steps that a replay takes again.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::{Completion, Descriptor, Flags, Opcode, Status};
use ferrule_trace::{Act, Event, Header, STRANGER, Step};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Tracer;
use crate::record::process::{now_ns, with_trace};
use crate::record::{Call, calls, sites};
use crate::{Rank, token};

pub(super) struct Stepper {
    number: u32,
    /// Whether its front takes completions before the program needs them, unless they are awaited.
    reaps_early: bool,
    /// By ticket: peeks, claims and multi-receives.
    lookouts: FxHashMap<u64, Header>,
    /// Those that it has heard from, and not met.
    strangers: FxHashSet<Rank>,
}

/// What is to be written of a descriptor, once that has started.
pub(crate) struct Posting {
    step: Option<Step>,
    events: Vec<Event>,
    /// Present if its time would otherwise count as computing.
    entry: Option<Step>,
}

impl Posting {
    /// Whether the NIC must do its part at once, while that is timed.
    pub fn is_timed(&self) -> bool {
        self.entry.is_some()
    }

    pub fn write(self) {
        let site = self.events.first().and_then(|_| sites::current(None));
        with_trace(|trace| {
            self.entry.into_iter().chain(self.step).try_for_each(|step| trace.step(step))?;
            for mut event in self.events {
                let Some(site) = site else { break };
                event.site = site;
                trace.add(event)?;
            }
            let end = |entry| trace.step(Step { act: Act::Left, time_ns: now_ns(), ..entry });
            self.entry.map_or(Ok(()), end)
        });
    }
}

fn ticket(id: u64, token: u32) -> u64 {
    match u32::try_from(token::place(token)) {
        Ok(place) if token & token::BARE == 0 => u64::from(place) << 1 | 1,
        _ => id << 2 | u64::from(token & token::AWAITED != 0) << 1,
    }
}

impl Tracer {
    /// Its endpoint is ready, on a NIC with so many `peers`.
    pub fn open(&mut self, peers: u32, port: Option<u8>) {
        static ENDPOINTS: AtomicU32 = AtomicU32::new(0);
        let number = ENDPOINTS.fetch_add(1, Relaxed);
        let (lookouts, strangers) = Default::default();
        self.stepper = Some(Stepper { number, reaps_early: false, lookouts, strangers });
        let ranks =
            if self.own.is_some() { crate::process::launcher::ranks().unwrap_or(0) } else { peers };
        self.write(Act::Opened, |step| Step {
            peer: self.own.unwrap_or(0),
            offset: std::process::id().into(),
            length: ranks.into(),
            detail: port.map_or(0, |port| u64::from(port) + 1),
            ..step
        });
    }

    /// Names `peer`, which it has just met, if that has been a stranger in its steps.
    pub(super) fn recognise(&mut self, peer: Rank) {
        if self.stepper.as_mut().is_some_and(|it| it.strangers.remove(&peer)) {
            let (key, peer) = ((peer | STRANGER).into(), self.name_of(peer));
            self.write(Act::Met, |step| Step { key, peer, ..step });
        }
    }

    pub fn reap_early(&mut self) {
        self.stepper.iter_mut().for_each(|stepper| stepper.reaps_early = true);
    }

    fn step(&self, act: Act) -> Option<Step> {
        let number = self.stepper.as_ref()?.number;
        Some(Step { time_ns: now_ns(), ..Step::new(act, self.rank as u16, number) })
    }

    pub fn write(&self, act: Act, fill: impl FnOnce(Step) -> Step) {
        self.step(act).and_then(|step| with_trace(|trace| trace.step(fill(step))));
    }

    /// The caller stops computing. A NIC of no job leaves that to MPI's calls to say.
    pub fn begin_wait(&self) -> Option<Box<Call>> {
        self.stepper.as_ref().filter(|_| self.own.is_none()).and_then(|_| Call::nameless(self.rank))
    }

    /// `elements` gives an event for each element, if that of the whole is an indexed operation.
    pub fn posting(
        &mut self,
        descriptor: &Descriptor,
        elements: impl FnOnce(Event) -> Option<Vec<Event>>,
    ) -> Posting {
        let whole = self.event(descriptor, descriptor.token & token::AWAITED != 0);
        let time_ns = whole.map_or_else(now_ns, |it| it.time_ns);
        let is_timed = whole.is_some() && self.stepper.is_some() && self.own.is_none();
        let entry = (is_timed && !calls::is_inside())
            .then(|| calls::step_at(Act::Entered, self.rank, time_ns));
        let elements = whole.and_then(elements);
        let step = self.posted(descriptor, elements.is_some()).map(|it| Step { time_ns, ..it });
        Posting { step, events: elements.unwrap_or_else(|| whole.into_iter().collect()), entry }
    }

    fn posted(&mut self, descriptor: &Descriptor, has_elements: bool) -> Option<Step> {
        let &Descriptor { opcode, flags, atomic_op, datatype, notification, counter, .. } =
            descriptor;
        let (peer, kind) = (self.name_of(descriptor.peer), Opcode::decode(opcode)?);
        let stepper = self.stepper.as_mut()?;
        let is_heard = flags.contains(Flags::SIGNAL) && stepper.hears(descriptor.token);
        let header = Header {
            opcode,
            flags: flags.bits(),
            atomic_op,
            datatype,
            notification,
            counter,
            is_heard,
            has_elements,
        };
        let ticket = if is_heard { ticket(descriptor.id, descriptor.token) } else { 0 };
        if matches!(kind, Opcode::Peek | Opcode::Claim) || flags.contains(Flags::MULTI) {
            stepper.lookouts.extend(is_heard.then_some((ticket, header)));
            return None;
        }
        // A send has the program's data there.
        let offset = if kind == Opcode::Send { 0 } else { descriptor.offset };
        let (key, length, detail) = (descriptor.key.0, descriptor.length, header.into());
        let step = Step::new(Act::Posted, self.rank as u16, stepper.number);
        (kind != Opcode::Cancel).then_some(Step {
            peer,
            key,
            offset,
            length,
            detail,
            ticket,
            ..step
        })
    }

    /// The front is taking `completion`, which is its operation's last unless that `goes_on`.
    pub fn completed(&mut self, completion: &Completion, goes_on: bool) {
        let &Completion { id, token, peer, tag, length, value, seal, .. } = completion;
        let Some(stepper) = self.stepper.as_mut().filter(|it| it.hears(token)) else { return };
        let (ticket, status) = (ticket(id, token), Status::decode(seal.status));
        let lookout = match goes_on {
            true => stepper.lookouts.get(&ticket).copied(),
            false => stepper.lookouts.remove(&ticket),
        };
        let is_multi = seal.flags.contains(Flags::MULTI);
        let names_claim = !is_multi && (lookout.is_some() || status == Some(Status::Truncated));
        let has_found = matches!(status, Some(Status::Success | Status::Truncated))
            && (is_multi || value[0] != 0);
        let (act, detail) = match lookout {
            Some(_) if !has_found => return,
            Some(header) => (Act::Found, header.into()),
            None => (Act::Completed, seal.status.into()),
        };
        let is_stranger = self.own.is_some() && peer < STRANGER && !self.peers.contains_key(&peer);
        stepper.strangers.extend(is_stranger.then_some(peer));
        let peer = if is_stranger { peer | STRANGER } else { self.name_of(peer) };
        let offset = if names_claim { value[0] } else { 0 };
        self.write(act, |step| Step { peer, key: tag, offset, length, detail, ticket, ..step });
    }
}

impl Stepper {
    fn hears(&self, token: u32) -> bool {
        !self.reaps_early || token & token::AWAITED != 0
    }
}
