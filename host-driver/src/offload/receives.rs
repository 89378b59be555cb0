//! Receives that may be dropped, with no message lost, cut or reordered.
//!
//! A cancel may come too late, and the receive's message is then a *stray*. So later receives are
//! held until the cancel's outcome is known, and each looks at the strays before it goes to the NIC.
//! One that is there already, and matches a new stray, is called back for it. The NIC claims a
//! message that is too long for such a receive, which gets a copy of its start once all is here.

use std::{collections::VecDeque, mem::replace, sync::Arc};

use ferrule_abi::{Descriptor, Flags, INLINE_BYTES, Key, Opcode, Status, message::ANY_SOURCE};
use zerocopy::IntoBytes;

use super::{Hub, Record, Reply, Worker};
use crate::{Claimed, Completion as Done, Work, element::pack, memory::Holder, queue::Local};

/// Set in the name that a claim gives a stray. The NIC's own names are far smaller.
const STRAY: u64 = 1 << 63;
const RECEIVE: u8 = Opcode::Receive as u8;
const CLAIMS_LONGER: u8 = Descriptor::CLAIMS_LONGER;

/// What a receive, peek or claim takes, and where it puts that. A stray is one with a `message`.
#[derive(Default)]
pub struct Landing {
    pub wanted: Descriptor,
    /// Its memory, if its completion will not bring that back.
    window: Option<Arc<ferrule_core::Region>>,
    kind: Flags,
    serial: u64,
    /// Whether it is being cancelled, and then whether later receives wait for its end.
    recall: Option<bool>,
    /// While its message is being received whole: the completion that claimed that.
    claim: Option<Box<Done>>,
    /// A copy of its whole message, if it has needed one.
    message: Option<Box<(Done, Vec<u8>)>>,
    has_claimed: bool,
    is_claimed: bool,
    /// Whether no posted receive matches this stray. Later ones look for themselves.
    is_unwanted: bool,
}

#[derive(Default)]
pub struct Receives {
    /// Cancels, and receives of claimed messages, which go before all else.
    pub urgent: VecDeque<Work<'static>>,
    /// Recalls that may leave a stray, and the receives that wait for them.
    pub unsettled: usize,
    pub held: VecDeque<usize>,
    /// In the order received.
    strays: VecDeque<Landing>,
    serial: u64,
    /// Receives from any rank: posted ones, and those that have a caller.
    pub from_any: [usize; 2],
}

impl Receives {
    /// Whether work may go straight to the NIC.
    pub fn is_calm(&self) -> bool {
        self.urgent.len() | self.unsettled | self.held.len() | self.strays.len() == 0
    }
}

impl Landing {
    fn takes(&self, stray: &Self) -> bool {
        let Descriptor { opcode, flags, peer, key, offset: ignored, length, .. } = self.wanted;
        let Some((found, _)) = stray.message.as_deref() else { return false };
        let is_named = opcode == Opcode::ReceiveClaimed as u8 && key.0 == STRAY | stray.serial;
        let is_open = opcode != Opcode::ReceiveClaimed as u8 && !stray.is_claimed;
        let is_alike = self.kind == stray.kind && (key.0 ^ found.tag) & !ignored == 0;
        let matches = is_named || (is_open && is_alike && [ANY_SOURCE, found.rank].contains(&peer));
        // The NIC must refuse a slice that is outside its memory, and alone packs a multi-receive.
        matches && length != u64::MAX && !flags.contains(Flags::MULTI)
    }

    /// Copies the message out of the receive's memory, if its completion says that it has one.
    fn salvage(&mut self, done: Done) -> Option<()> {
        let has_any = matches!(done.status, Status::Success | Status::Truncated);
        let mut bytes = vec![0; has_any.then_some(done.length.min(self.wanted.length))? as usize];
        match done.memory.as_ref().and_then(Holder::region).or(self.window.as_deref()) {
            Some(region) => region.memory.read(self.wanted.local[1] as usize, &mut bytes).ok()?,
            None => bytes = <[u64; 2]>::from(done.value).as_bytes().get(..bytes.len())?.into(),
        }
        self.message = Some((Done { memory: None, ..done }, bytes).into());
        Some(())
    }

    /// Completes the receive, whose own memory is `memory`, with the message of `stray`.
    fn deliver(&mut self, stray: Self, memory: Option<Holder>) -> Option<Done> {
        let (found, bytes) = &**self.message.insert(stray.message?);
        let (bytes, mut value) = (&bytes[..bytes.len().min(self.wanted.length as usize)], [0; 2]);
        let offset = self.wanted.local[1] as usize;
        match memory.as_ref().and_then(Holder::region).or(self.window.as_deref()) {
            // The slice is inside its memory, and a failure to synchronise has stopped the device.
            Some(region) => _ = (region.synchronize(), region.memory.write(offset, bytes)),
            None => value = pack(&bytes[..bytes.len().min(INLINE_BYTES)]),
        }
        let is_cut = (bytes.len() as u64) < found.length;
        let status = if is_cut { Status::Truncated } else { Status::Success };
        self.serial = stray.serial;
        Some(Done { value: value.into(), status, memory, ..*found })
    }

    /// Work that receives the message which `done` has claimed.
    fn fetch_claimed(&mut self, hub: &Hub, done: Done) -> Work<'static> {
        let claimed = Claimed { message: done.envelope(), record: done.value.0 };
        if let Ok(whole) = hub.domain.buffer(done.length as usize) {
            self.claim = Some(done.into());
            return Work::receive_claimed(claimed, whole);
        }
        // With no memory for all of it, the receive can still have its start.
        let (opcode, key) = (Opcode::ReceiveClaimed as u8, Key(claimed.record));
        let descriptor = Descriptor { opcode, key, peer: done.rank, token: 0, ..self.wanted };
        let memory = done.memory.or(self.window.clone().map(Holder::Shared));
        Work { descriptor, local: memory.map_or(Local::Inline, Local::Registered), more: false }
    }
}

impl Worker {
    pub fn admit_receive(&mut self, key: usize, wanted: &mut Descriptor, local: &Local<'_>) {
        let (record, receives) = (&mut self.records[key], &mut self.receives);
        let is_awaited = record.reply == Reply::Caller;
        if is_awaited && wanted.opcode == RECEIVE {
            // The worker does the counting.
            wanted.flags.remove(Flags::COUNT);
            wanted.counter = CLAIMS_LONGER;
        }
        receives.serial += 1;
        receives.from_any[usize::from(is_awaited)] += usize::from(wanted.peer == ANY_SOURCE);
        let landing = record.landing.insert(Box::default());
        (landing.wanted, landing.serial) = (*wanted, receives.serial);
        landing.kind = wanted.flags & Flags::UNTAGGED;
        if let Local::Registered(Holder::Shared(window)) = local {
            landing.window = Some(window.clone());
        }
    }

    /// The oldest unfinished receive that `is_sought`, and is not being called back.
    fn oldest_receive(&self, is_sought: impl Fn(&Record, &Landing) -> bool) -> Option<usize> {
        let is_live = |it: &Landing| it.recall.is_none() && it.wanted.opcode == RECEIVE;
        let all = self.records.iter().filter_map(|(key, it)| Some((key, it, it.landing.as_ref()?)));
        let sought = all.filter(|(_, record, it)| is_live(it) && is_sought(record, it));
        sought.min_by_key(|(.., landing)| landing.serial).map(|(key, ..)| key)
    }

    pub fn cancel(&mut self, named: &Descriptor) {
        let label = |it: &Descriptor| (it.id, it.peer, it.key.0 & !it.offset, it.offset);
        let is_named = |it: &Landing| label(&it.wanted) == label(named) && it.kind == named.flags;
        let key = self.oldest_receive(|record, it| record.reply != Reply::Caller && is_named(it));
        key.inspect(|&key| self.recall(key, false));
    }

    /// Cancels an operation if it is a receive. If that `unsettles`, later ones wait for its end.
    pub fn recall(&mut self, key: usize, unsettles: bool) {
        // One that never reaches the NIC cannot strand a message.
        let (is_posted, receives) = (self.records[key].is_posted(), &mut self.receives);
        let Some(landing) = &mut self.records[key].landing else { return };
        if landing.recall.is_none() && landing.wanted.opcode == RECEIVE {
            let (opcode, flags) = (Opcode::Cancel as u8, landing.kind);
            let cancel = Descriptor { opcode, flags, token: 0, id: key as u64, ..landing.wanted };
            receives.urgent.extend(is_posted.then(|| Work::inline(cancel, 0, &[])));
            receives.unsettled += usize::from(*landing.recall.insert(unsettles && is_posted));
        }
    }

    /// Keeps the message of a receive whose caller has gone, if that could be dropped.
    pub fn keep_message(&mut self, mut it: Landing, done: Done) {
        let (strays, is_kept) = (&mut self.receives.strays, it.wanted.counter == CLAIMS_LONGER);
        if is_kept && (it.message.is_some() || it.salvage(done).is_some()) {
            let place = strays.partition_point(|older| older.serial < it.serial);
            strays.insert(place, Landing { window: None, ..it });
        }
        self.offer_strays();
    }

    /// Calls back the oldest receive that the oldest new stray matches.
    fn offer_strays(&mut self) {
        while self.receives.unsettled == 0
            && let Some(place) = self.receives.strays.iter().position(|stray| !stray.is_unwanted)
        {
            let stray = &self.receives.strays[place];
            match self.oldest_receive(|record, it| record.is_posted() && it.takes(stray)) {
                Some(key) => self.recall(key, true),
                None => self.receives.strays[place].is_unwanted = true,
            }
        }
    }

    /// Returns the work's `local`, unless it is a receive, peek or claim that ends here.
    pub fn intercept<'a>(&mut self, hub: &Hub, key: usize, local: Local<'a>) -> Option<Local<'a>> {
        let Some(landing) = &mut self.records[key].landing else { return Some(local) };
        let (strays, opcode) = (&mut self.receives.strays, Opcode::decode(landing.wanted.opcode));
        let void = Done { rank: landing.wanted.peer, status: Status::Cancelled, ..Done::blank() };
        let done = match (strays.iter().position(|stray| landing.takes(stray)), opcode) {
            _ if landing.recall.is_some() => Done { memory: local.into_buffer(), ..void },
            (None, _) | (_, Some(Opcode::Cancel)) => return Some(local),
            (Some(place), Some(Opcode::Peek | Opcode::Claim)) => {
                let (stray, status) = (&mut strays[place], Status::Success);
                stray.is_claimed = opcode == Some(Opcode::Claim);
                let value = (STRAY | stray.serial, 0);
                Done { value, status, memory: None, ..stray.message.as_ref()?.0 }
            }
            (Some(place), _) => landing.deliver(strays.remove(place)?, local.into_buffer())?,
        };
        self.reply(hub, key, done);
        None
    }

    /// Returns the completion for its caller, unless there is more to do first.
    pub fn end_receive(&mut self, hub: &Hub, key: usize, mut done: Done) -> Option<Done> {
        let (record, receives) = (&mut self.records[key], &mut self.receives);
        let (is_awaited, it) = (record.reply == Reply::Caller, record.landing.as_mut()?);
        let has_claimed = done.status == Status::Truncated && it.wanted.counter == CLAIMS_LONGER;
        if has_claimed && it.message.is_none() && !replace(&mut it.has_claimed, true) {
            receives.urgent.push_back(it.fetch_claimed(hub, done).signal(key as u64));
            return None;
        } else if let Some(claim) = it.claim.take() {
            // `done` has brought the whole message.
            let wanted = Descriptor { length: done.length, ..Descriptor::default() };
            let mut whole = Landing { wanted, serial: it.serial, ..Landing::default() };
            done = match (done.status, whole.salvage(done)) {
                (_, Some(())) => it.deliver(whole, claim.memory)?,
                (status, None) => Done { status, ..*claim },
            };
        } else if (done.status, it.recall) == (Status::Cancelled, Some(true))
            && (record.has_caller || !is_awaited)
            && let Some(place) = receives.strays.iter().position(|stray| it.takes(stray))
        {
            done = it.deliver(receives.strays.remove(place)?, done.memory)?;
        }
        receives.from_any[usize::from(is_awaited)] -= usize::from(it.wanted.peer == ANY_SOURCE);
        receives.unsettled -= usize::from(it.recall.replace(false) == Some(true));
        // If it has no caller, its own message may be the oldest stray, and `keep_message` offers.
        record.has_caller.then(|| self.offer_strays());
        Some(done)
    }
}
