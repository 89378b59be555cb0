//! One rank's steps, read as they are needed and put in the terms of the replay's own NICs.

use std::collections::VecDeque;

use anyhow::{Context, Result};
use ferrule_abi::message::ANY_SOURCE;
use ferrule_abi::{Descriptor, Flags, Key, Opcode};
use ferrule_profile::calls::is_poll;
use ferrule_profile::trace::{Act, Header, Step, Steps, Trace};

use super::notes::{Page, UNMATCHED};
use super::survey::{EndpointId, Job, has_message};
use super::windows::Access;

/// So brief a time between two polls is the loop that makes them, and so part of a wait.
const SPIN_NS: u64 = 1000;

const CHANGED: &str = "a trace has changed during the replay, or names an endpoint that it lacks";

pub type Ticket = (EndpointId, u64);

/// A notification counter: a rank, the recorded key of its window, and an id.
pub type Counter = (u32, u64, u16);

#[derive(Clone, Copy)]
pub struct Post {
    pub port: Option<u8>,
    /// With the recorded key of its window or claim, and no local memory. If it is indexed, its offsets
    /// are the script's `access`.
    pub descriptor: Descriptor,
    pub ticket: Option<Ticket>,
    pub tally: Option<(EndpointId, u8)>,
}

#[derive(Clone, Copy)]
pub enum Goal {
    /// An operation's end, and the recorded name of the message that it claims.
    End(Ticket, u64),
    /// The same for a peek or a claim, which is repeated until it finds its message.
    Message(Post, u64),
    /// The end of all puts, gets and atomics, or of those that use the program's memory.
    Settlement {
        is_local: bool,
    },
    Tally((EndpointId, u8), u64),
    /// Modulo 2^32.
    Count(Counter, u32),
}

#[derive(Clone, Copy)]
pub enum Action {
    Post(Post),
    Await(Goal),
}

pub struct Script<'a> {
    job: &'a Job,
    rank: u32,
    steps: Steps,
    pages: Vec<Page>,
    pub due: VecDeque<Action>,
    pub access: Access,
    /// The steps that have been read, and the computing before them, until those are taken.
    pub steps_read: u64,
    pub computing_ns: u64,
    /// Completions that it has taken while it seemed to compute.
    pub untimed: u64,
    /// The calls that it is in, and since when it has been in none.
    depth: u32,
    since: Option<u64>,
    last_call: Option<(usize, usize)>,
}

impl<'a> Script<'a> {
    pub fn new(job: &'a Job, rank: u32) -> Result<Self> {
        let indices = &job.ranks[rank as usize].traces;
        let traces = indices.iter().map(|&index| Trace::open(&job.paths[index]));
        Ok(Self {
            job,
            rank,
            steps: Steps::new(traces.collect::<Result<_, _>>()?, Some(rank as u16)),
            pages: indices.iter().map(|_| Page::default()).collect(),
            due: VecDeque::new(),
            access: Access::default(),
            steps_read: 0,
            computing_ns: 0,
            untimed: 0,
            depth: 0,
            since: None,
            last_call: None,
        })
    }

    /// What the rank does next, which stays first in `due`.
    pub fn next_action(&mut self) -> Result<Option<Action>> {
        while self.due.is_empty()
            && let Some((own, step)) = self.steps.next_step()?
        {
            self.steps_read += 1;
            self.keep_time(own, &step);
            self.translate(own, &step)?;
        }
        Ok(self.due.front().copied())
    }

    fn keep_time(&mut self, own: usize, step: &Step) {
        let now = step.time_ns;
        let mut gap = self
            .since
            .as_mut()
            .map_or(0, |since| now.saturating_sub(std::mem::replace(since, now)));
        match step.act {
            Act::Entered => {
                let call = step.site().map(|site| (own, site));
                if let Some((_, site)) =
                    std::mem::replace(&mut self.last_call, call).filter(|it| Some(*it) == call)
                    && gap < SPIN_NS
                    && is_poll(&self.steps.traces()[own].sites()[site].region)
                {
                    gap = 0;
                }
                (self.depth, self.since) = (self.depth.saturating_add(1), None);
            }
            Act::Left => {
                self.depth = self.depth.saturating_sub(1);
                self.since = (self.depth == 0).then_some(now);
            }
            Act::Completed if self.depth == 0 && has_message(step) => self.untimed += 1,
            _ => {}
        }
        self.computing_ns = self.computing_ns.saturating_add(gap);
    }

    fn translate(&mut self, own: usize, step: &Step) -> Result<()> {
        let endpoint = (self.job.ranks[self.rank as usize].traces[own], step.endpoint);
        let goal = match step.act {
            Act::Posted => return self.post(own, endpoint, step),
            Act::Completed if has_message(step) => Goal::End((endpoint, step.ticket), step.offset),
            Act::Found => {
                // Its own tag and source pick the same message, whatever else has come.
                let mut post = self.describe(endpoint, &Step { offset: 0, ..*step })?;
                post.descriptor.flags &= Flags::UNTAGGED;
                self.due.push_back(Action::Post(post));
                match Opcode::decode(post.descriptor.opcode) {
                    Some(Opcode::Receive) => Goal::End((endpoint, step.ticket), 0),
                    opcode => Goal::Message(
                        post,
                        if opcode == Some(Opcode::Claim) { step.offset } else { 0 },
                    ),
                }
            }
            Act::Settled => Goal::Settlement { is_local: step.detail != 0 },
            Act::Counted => Goal::Tally((endpoint, step.detail as u8), step.length),
            Act::Notified => {
                Goal::Count((self.rank, step.key, step.detail as u16), step.length as u32)
            }
            Act::Saw => {
                let Some((rank, id)) = self.job.word(step) else { return Ok(()) };
                let writes =
                    if step.detail == 0 { self.note(own, endpoint)? } else { step.detail as u32 };
                Goal::Count((rank, step.key, id), writes)
            }
            _ => return Ok(()),
        };
        self.due.push_back(Action::Await(goal));
        Ok(())
    }

    /// That of the step that has just been read.
    fn note(&mut self, own: usize, (trace, _): EndpointId) -> Result<u32> {
        self.job.notes.get((trace, self.steps.traces()[own].offset()), &mut self.pages[own])
    }

    fn post(&mut self, own: usize, endpoint: EndpointId, step: &Step) -> Result<()> {
        let is_receive = Header::from(step.detail).opcode == Opcode::Receive as u8;
        let peer = match if is_receive { self.note(own, endpoint)? } else { 0 } {
            0 => step.peer,
            UNMATCHED => return Ok(()),
            sender => sender - 1,
        };
        let mut post = self.describe(endpoint, &Step { peer, ..*step })?;
        let mut ids = Vec::new();
        if self.access.read(step, &mut self.steps.traces()[own])? {
            let target = self.job.ranks.get(post.descriptor.peer as usize);
            let window = target.and_then(|it| it.windows.get(&step.key)).context(CHANGED)?;
            ids = window.ids_written(&self.access);
            if !(window.is_notified && post.descriptor.flags.contains(Flags::NOTIFY))
                && let Some(id) = ids.pop()
            {
                post.descriptor.flags |= Flags::NOTIFY;
                post.descriptor.notification = id;
            }
        }
        self.due.push_back(Action::Post(post));
        // An operation has one notification, so each further word gets a put of no bytes.
        self.due.extend(ids.into_iter().map(|notification| {
            let Descriptor { peer, key, .. } = post.descriptor;
            let (opcode, flags, offset) =
                (Opcode::Put as u8, Flags::INLINE | Flags::NOTIFY, self.access.offsets[0]);
            let descriptor = Descriptor {
                opcode,
                flags,
                peer,
                key,
                offset,
                notification,
                ..Descriptor::default()
            };
            Action::Post(Post { descriptor, ticket: None, tally: None, ..post })
        }));
        Ok(())
    }

    fn describe(&self, endpoint: EndpointId, step: &Step) -> Result<Post> {
        let Header {
            opcode,
            flags,
            atomic_op,
            datatype,
            notification,
            counter,
            is_heard,
            has_elements,
        } = step.detail.into();
        // A stranger that was never met stays any rank.
        let peer = self.job.met.get(&(endpoint, step.peer)).copied().unwrap_or(step.peer);
        let (flags, target) = (Flags::from_bits_retain(flags), self.job.find(peer));
        let (is_counted, is_part) = (flags.contains(Flags::COUNT), flags.contains(Flags::MULTI));
        let mut descriptor = Descriptor {
            opcode,
            flags: flags - Flags::COUNT - Flags::MULTI,
            peer: target.map_or(ANY_SOURCE, |it| it.0),
            key: Key(step.key),
            offset: step.offset,
            // A receive may have far more room than any message needs.
            length: step.length.min(self.job.longest),
            ..Descriptor::default()
        };
        if !is_part {
            (descriptor.atomic_op, descriptor.datatype) = (atomic_op, datatype);
            descriptor.notification = notification;
            descriptor.counter = if is_counted { 0 } else { counter };
        }
        descriptor.flags.set(Flags::INDEXED, has_elements);
        if opcode == Opcode::Send as u8
            && let Some((_, Some(port))) = target
        {
            descriptor.notification = port.into();
        } else if opcode == Opcode::FlushAll as u8 {
            descriptor.peer = 0;
        }
        Ok(Post {
            port: *self.job.ports.get(&endpoint).context(CHANGED)?,
            descriptor,
            ticket: is_heard.then_some((endpoint, step.ticket)),
            tally: is_counted.then_some((endpoint, counter)),
        })
    }
}
