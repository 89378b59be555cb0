//! Who has kept whom waiting. A rank waits from the start of its call until the rank that it needs
//! has acted. If that one was itself held up, the blame passes on.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use ferrule_abi::message::EAGER_BYTES;
use ferrule_abi::{AtomicOp, Opcode, Status};
use ferrule_trace::{Act, Header, STRANGER, Step};
use rustc_hash::FxHashMap;

/// Sends with one envelope that are remembered, should their receives leave no step.
const MOST_UNRECEIVED: usize = 1 << 16;

/// When a rank has acted, and the rank and the time of the act that it had waited for.
#[derive(Clone, Copy, Default)]
pub(super) struct Stamp {
    own: (u32, u64),
    cause: (u32, u64),
}

#[derive(Default)]
struct Rank {
    /// The cause of its last wait, and until when that explains its lateness.
    excuse: ((u32, u64), u64),
    last_receive: Stamp,
}

/// The sends with one envelope that are under way. Where clocks differ, receives may be ahead.
#[derive(Default)]
struct Channel {
    sends: VecDeque<Stamp>,
    early_receives: u32,
}

#[derive(Default)]
pub(super) struct Waits {
    ranks: FxHashMap<u32, Rank>,
    aliases: FxHashMap<u32, u32>,
    /// By sender, receiver and tag.
    channels: FxHashMap<(u32, u32, u64), Channel>,
    /// The last write to each window.
    writes: FxHashMap<u64, Stamp>,
    /// By trace, endpoint and ticket: receives, and long sends with their targets.
    messages: FxHashMap<(usize, u32, u64), Option<u32>>,
}

/// What a step shows that its rank has needed.
pub(super) struct Need {
    pub stamp: Option<Stamp>,
    pub received_bytes: u64,
    /// Whether the program may have learnt something by it.
    pub is_news: bool,
}

impl Waits {
    pub fn add(&mut self, trace: usize, step: &Step) -> Option<Need> {
        let (rank, ticket) = (u32::from(step.rank), (trace, step.endpoint, step.ticket));
        let peer = self.aliases.get(&step.peer).copied().unwrap_or(step.peer);
        let need = |stamp, received_bytes, is_news| Some(Need { stamp, received_bytes, is_news });
        match step.act {
            Act::Opened if step.peer != 0 => _ = self.aliases.insert(step.peer, rank),
            Act::Posted => self.post(step, peer, ticket),
            Act::Completed => match self.messages.remove(&ticket)? {
                Some(target) => return need(Some(self.ranks.get(&target)?.last_receive), 0, false),
                None if step.detail == Status::Cancelled as u64 || step.offset != 0 => {}
                None => return need(self.receive((peer, rank, step.key)), step.length, true),
            },
            Act::Found if Header::from(step.detail).opcode == Opcode::Receive as u8 => {
                return need(self.receive((peer, rank, step.key)), step.length, true);
            }
            Act::Found => {
                let sends = &self.channels.get(&(peer, rank, step.key))?.sends;
                return need(sends.front().copied(), 0, true);
            }
            Act::Notified | Act::Saw => return need(self.writes.get(&step.key).copied(), 0, true),
            _ => {}
        }
        None
    }

    fn post(&mut self, step: &Step, peer: u32, ticket: (usize, u32, u64)) {
        let (header, own) = (Header::from(step.detail), (step.rank.into(), step.time_ns));
        let rank = self.ranks.entry(own.0).or_default();
        let stamp = Stamp { own, cause: if own.1 < rank.excuse.1 { rank.excuse.0 } else { own } };
        match Opcode::decode(header.opcode) {
            Some(Opcode::Send) => {
                let is_long = header.is_heard && step.length > EAGER_BYTES;
                self.messages.extend(is_long.then_some((ticket, Some(peer))));
                let channel = self.channels.entry((own.0, peer, step.key)).or_default();
                match channel.early_receives.checked_sub(1) {
                    Some(fewer) => channel.early_receives = fewer,
                    None if channel.sends.len() == MOST_UNRECEIVED => {}
                    None => channel.sends.push_back(stamp),
                }
            }
            Some(Opcode::Receive | Opcode::ReceiveClaimed) => {
                rank.last_receive = stamp;
                self.messages.extend(header.is_heard.then_some((ticket, None)));
            }
            Some(Opcode::FetchAtomic) if header.atomic_op == AtomicOp::Read as u8 => {}
            Some(Opcode::Put | Opcode::Get | Opcode::Atomic | Opcode::FetchAtomic) => {
                self.writes.insert(step.key, stamp);
            }
            _ => {}
        }
    }

    fn receive(&mut self, mut envelope: (u32, u32, u64)) -> Option<Stamp> {
        if envelope.0 >= STRANGER {
            // Most likely it is the one that has sent first.
            let all =
                self.channels.iter().filter(|(it, _)| (it.1, it.2) == (envelope.1, envelope.2));
            let firsts = all.filter_map(|(it, channel)| Some((channel.sends.front()?.own.1, *it)));
            envelope = firsts.min()?.1;
        }
        match self.channels.entry(envelope) {
            Entry::Occupied(it) if it.get().sends.len() == 1 => it.remove().sends.pop_front(),
            entry => {
                let channel = entry.or_default();
                channel.early_receives += u32::from(channel.sends.is_empty());
                channel.sends.pop_front()
            }
        }
    }

    /// Adds to `blames` the time from `since` that `rank` has waited for the act of `stamp`, which it
    /// has seen `now`. Returns the end of that time.
    pub fn blame(
        &mut self,
        rank: u32,
        (since, now): (u64, u64),
        Stamp { own, cause }: Stamp,
        blames: &mut Vec<(u32, u64)>,
    ) -> u64 {
        let (mut from, mut first) = (since, None);
        for (late, time) in [cause, own].into_iter().filter(|it| it.0 != rank) {
            let length = time.min(now).saturating_sub(from);
            match blames.iter_mut().find(|it| it.0 == late) {
                _ if length == 0 => continue,
                Some(blame) => blame.1 += length,
                None => blames.push((late, length)),
            }
            (from, first) = (from + length, first.or(Some((late, time))));
        }
        // A later and shorter wait does not explain what a long one does.
        let (excuse, until) =
            (&mut self.ranks.entry(rank).or_default().excuse, now.saturating_add(from - since));
        if let Some(cause) = first.filter(|_| until > excuse.1) {
            *excuse = (cause, until);
        }
        from
    }
}
