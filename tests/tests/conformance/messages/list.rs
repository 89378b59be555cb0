//! The oracle for matching: two plain lists, searched from the front.

use ferrule::{Match, Rank, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sent {
    /// Also its immediate data, and the seed of its payload.
    pub id: u64,
    pub source: Rank,
    pub tag: Option<u64>,
    pub length: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    pub source: Option<Rank>,
    pub tag: Option<u64>,
    pub ignore: u64,
}

impl Wanted {
    fn accepts(&self, message: &Sent) -> bool {
        self.source.is_none_or(|source| source == message.source)
            && match (self.tag, message.tag) {
                (Some(wanted), Some(tag)) => (wanted ^ tag) & !self.ignore == 0,
                (wanted, tag) => wanted == tag,
            }
    }

    pub fn to_match(self) -> Match {
        let untagged = self.source.map_or(Match::any_rank(), Match::rank);
        self.tag.map_or(untagged, |tag| untagged.tag_ignoring(tag, self.ignore))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Receive {
    pub id: u64,
    pub wanted: Wanted,
    pub room: usize,
    pub used: usize,
    /// For a multi-receive: the room below which it is used up.
    pub least: Option<usize>,
}

/// A completion that a receive is owed.
#[derive(Clone, Copy, Debug)]
pub struct Due {
    pub receive: u64,
    pub status: Status,
    pub message: Option<Sent>,
    pub offset: usize,
    pub stored: usize,
}

#[derive(Default)]
pub struct Lists {
    pub posted: Vec<Receive>,
    pub unexpected: Vec<Sent>,
    pub due: Vec<Due>,
}

impl Lists {
    pub fn arrive(&mut self, message: Sent) {
        match self.posted.iter().position(|receive| receive.wanted.accepts(&message)) {
            Some(at) => {
                let receive = self.posted.remove(at);
                if let Some(rest) = self.deliver(receive, message) {
                    self.posted.insert(at, rest);
                }
            }
            None => self.unexpected.push(message),
        }
    }

    pub fn post(&mut self, mut receive: Receive) {
        while let Some(message) = self.claim(receive.wanted) {
            let Some(rest) = self.deliver(receive, message) else { return };
            receive = rest;
        }
        self.posted.push(receive);
    }

    pub fn peek(&self, wanted: Wanted) -> Option<Sent> {
        self.unexpected.iter().copied().find(|message| wanted.accepts(message))
    }

    pub fn claim(&mut self, wanted: Wanted) -> Option<Sent> {
        let at = self.unexpected.iter().position(|message| wanted.accepts(message))?;
        Some(self.unexpected.remove(at))
    }

    pub fn cancel(&mut self, id: u64) {
        if let Some(at) = self.posted.iter().position(|receive| receive.id == id) {
            self.posted.remove(at);
            self.fail(id, Status::Cancelled);
        }
    }

    pub fn fail(&mut self, receive: u64, status: Status) {
        self.due.push(Due { receive, status, message: None, offset: 0, stored: 0 });
    }

    /// Returns what is left of a multi-receive.
    pub fn deliver(&mut self, receive: Receive, message: Sent) -> Option<Receive> {
        let stored = message.length.min(receive.room);
        let status = if stored < message.length { Status::Truncated } else { Status::Success };
        let (offset, message) = (receive.used, Some(message));
        self.due.push(Due { receive: receive.id, status, message, offset, stored });
        let rest = Receive { room: receive.room - stored, used: offset + stored, ..receive };
        (rest.room >= receive.least?.max(1)).then_some(rest)
    }
}
