//! How NICs on one host that no job has numbered find their rings in each other's segments.
//!
//! A segment has a row of berths, and a berth's number is that of its rings. Either NIC of a pair may
//! take both berths: one compare-and-swap writes a whole [`Ticket`], and a ticket gets the same berth
//! whoever asks.
//!
//! A berth also has a verdict, which says whether its host could attach to its guest. A pair uses its
//! rings if both verdicts accept, and neither sends before it knows. Only the first word on a verdict
//! counts, so a guest that is tired of waiting can give it in its host's place, and the two still agree.
//!
//! A host vacates a berth once its guest will never touch it again. Vacancies are numbered, and are
//! taken in that order only, which is how two who ask for one ticket still arrive at one berth.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use ferrule_abi::{Peer, Presence};
use ferrule_device::process::say;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::neighbour::{Link, Neighbour};
use super::obstacle::Obstacle;
use super::segment::{NAMED_TOKEN_BITS, Segment};
use super::watch::Watch;

/// The latest guests to go keep their berths, so that a host that asks about one learns how it went.
const KEPT_LEAVERS: usize = 16;

/// How far a NIC has come in closing. In the end it touches no other's segment.
const CLOSING: u32 = 1;
const CLOSED: u32 = 2;

/// Any other verdict is an [`Obstacle`].
const PENDING: u8 = 0;
const ACCEPTED: u8 = u8::MAX;

pub type Verdict = Result<(), Obstacle>;

/// Names a NIC on its host in one word: its process, its segment's descriptor, and the end of its
/// token. With no process it names none, and the rest numbers a vacancy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Ticket(u64);

impl Ticket {
    /// Linux has no higher process numbers, nor by default descriptors.
    const PROCESS_BITS: u32 = 22;
    const FD_BITS: u32 = u64::BITS - NAMED_TOKEN_BITS - Self::PROCESS_BITS;

    /// Holds a berth that is shut. No descriptor has such a number.
    const NOBODY: Self = Self(u64::MAX - 1);

    pub fn of(segment: &Segment) -> Self {
        let header = segment.header();
        let [process, fd] = [&header.process, &header.fd].map(|it| it.load(Relaxed) as u64);
        Self((header.token.load(Relaxed) << Self::FD_BITS | fd) << Self::PROCESS_BITS | process)
    }

    pub fn is_none(self) -> bool {
        self.process() == 0
    }

    pub fn process(self) -> i32 {
        (self.0 % (1 << Self::PROCESS_BITS)) as i32
    }

    fn attach(self) -> Result<Neighbour, Obstacle> {
        let rest = self.0 >> Self::PROCESS_BITS;
        let (fd, token) = (rest % (1 << Self::FD_BITS), rest >> Self::FD_BITS);
        Neighbour::open(self.process(), fd as i32, token)
    }

    /// Its berth at `host`, which is the oldest vacancy if it has none yet.
    fn berth_at(self, host: &Neighbour) -> Result<Peer, Obstacle> {
        let (berths, mut chosen) = (host.segment.berths(), None);
        let berth = loop {
            let holders = berths.iter().map(|berth| Self(berth.load(SeqCst))).zip(0..);
            let usable = holders.filter(|&(holder, _)| holder == self || holder.is_none());
            let best = usable.min_by_key(|&(holder, berth)| (holder != self, holder.0, berth));
            let (holder, berth) = best.ok_or(Obstacle::FULL)?;
            let take = || berths[berth].compare_exchange(holder.0, self.0, SeqCst, SeqCst).is_ok();
            // One look may miss an older vacancy that opened behind it. The next sees what became of that.
            if holder == self || (std::mem::replace(&mut chosen, best) == best && take()) {
                break berth;
            }
        };
        // Release: pairs with the host's look at its news.
        host.segment.header().news.fetch_add(1, Release);
        Ok(berth as Peer)
    }
}

/// The verdict on a berth of `host`. If there is none yet, it becomes `proposal`.
fn verdict(host: &Neighbour, berth: Peer, proposal: Option<Verdict>) -> Option<Verdict> {
    let word = &host.segment.header().verdicts[berth as usize];
    if let Some(proposal) = proposal {
        let proposal = proposal.map_or_else(|obstacle| obstacle.0, |()| ACCEPTED);
        let _ = word.compare_exchange(PENDING, proposal, SeqCst, SeqCst);
    }
    match word.load(SeqCst) {
        PENDING => None,
        ACCEPTED => Some(Ok(())),
        obstacle => Some(Err(Obstacle(obstacle))),
    }
}

struct Guest {
    link: Link,
    /// Whether this NIC's host uses its number.
    is_held: bool,
    /// Whether it had ended before it could be attached to.
    had_ended: bool,
}

impl Guest {
    /// Whether it will never touch its berth again. Of one that was refused, there is no telling.
    fn has_finished(&self) -> bool {
        let nic = &self.link.nic;
        self.had_ended
            || nic.segment.header().closed.load(SeqCst) == CLOSED
            || nic.process.has_ended()
    }
}

/// The NICs that have a berth here, as far as this one has noticed.
pub struct Berths {
    own: Arc<Neighbour>,
    watch: Arc<Watch>,
    /// By berth. The first is this NIC.
    guests: Vec<Guest>,
    /// For vacant berths, and for guests that cannot be reached.
    stand_in: Link,
    /// In the order in which they are taken.
    vacancies: VecDeque<Peer>,
    vacated: u64,
    /// The guests that are gone, in that order.
    leavers: VecDeque<Peer>,
    /// Those that we could not invite. We may be using UDP with them, so they stay refused.
    refused: HashMap<Ticket, Obstacle>,
}

impl Berths {
    /// For the NIC that `link` joins to itself.
    pub fn new(link: Link, watch: Arc<Watch>) -> io::Result<Self> {
        let own = Arc::clone(&link.nic);
        Ticket::of(&own.segment).berth_at(&own)?;
        Ok(Self {
            guests: vec![Guest { link, is_held: true, had_ended: false }],
            stand_in: Link::stand_in()?,
            vacancies: (1..own.segment.berths().len() as Peer).collect(),
            vacated: 0,
            leavers: VecDeque::new(),
            refused: HashMap::new(),
            own,
            watch,
        })
    }

    /// The berth of `ticket`, which [`next_guest`](Self::next_guest) has named or will name.
    pub fn invite(&mut self, ticket: Ticket) -> Result<Peer, Obstacle> {
        self.invite_through(ticket, Ticket::attach)
    }

    fn invite_through(
        &mut self,
        ticket: Ticket,
        attach: impl FnOnce(Ticket) -> Result<Neighbour, Obstacle>,
    ) -> Result<Peer, Obstacle> {
        let berths = self.own.segment.berths();
        let find = || berths.iter().position(|berth| berth.load(SeqCst) == ticket.0);
        if let Some(berth) = find() {
            return Ok(berth as Peer);
        }
        if let Some(&obstacle) = self.refused.get(&ticket) {
            return Err(obstacle);
        }
        let invited = attach(ticket).and_then(|nic| {
            let berth = ticket.berth_at(&self.own)?;
            // If this fails, so does `reach`.
            let _ = self.moor_at(&nic, berth);
            nic.wake();
            Ok(berth)
        });
        // Meanwhile it may have taken a berth, left messages and gone.
        invited.or_else(|obstacle| {
            if obstacle != Obstacle::GONE {
                self.refused.insert(ticket, obstacle);
            }
            find().map(|berth| berth as Peer).ok_or(obstacle)
        })
    }

    /// Whether the rings of `berth` are used, once its guest has said or `last_word` does.
    pub fn agreement(&self, berth: Peer, last_word: Option<Verdict>) -> Option<Verdict> {
        let Link { nic, place, .. } = &self.guests.get(berth as usize)?.link;
        let presence = &self.own.segment.header().presences[berth as usize];
        let is_gone = presence.load(SeqCst) != Presence::Present as u8;
        match verdict(&self.own, berth, None)? {
            Ok(()) => {}
            Err(Obstacle::GONE) => return Some(Ok(())),
            refusal => return Some(refusal),
        }
        let theirs = verdict(nic, *place, last_word).or(is_gone.then_some(Ok(())))?;
        Some(theirs.inspect_err(|_| self.own.tell_departure(berth, Presence::Left)))
    }

    /// The next berth to be taken, if it has been, and the link to its guest.
    pub fn next_guest(&mut self) -> Option<(Peer, Link)> {
        let berth = *self.vacancies.front()?;
        let ticket = Ticket(self.own.segment.berths()[berth as usize].load(SeqCst));
        if ticket.is_none() {
            return None;
        }
        let reached = self.reach(ticket, berth);
        let proposal = reached.as_ref().map(drop).map_err(|&obstacle| obstacle);
        let link = match (reached, verdict(&self.own, berth, Some(proposal))?) {
            (Ok(link), Ok(())) => link,
            (_, Ok(()) | Err(Obstacle::GONE)) => self.stand_in_for(berth, Presence::Crashed),
            // Nobody will use its number.
            (_, Err(_)) => self.stand_in_for(berth, Presence::Left),
        };
        let had_ended = proposal == Err(Obstacle::GONE);
        let guest = Guest { link: link.clone(), is_held: false, had_ended };
        super::put(&mut self.guests, berth as usize, guest);
        self.vacancies.pop_front();
        // Its frames may have come before we looked at its rings, and woken nobody.
        self.own.wake();
        Some((berth, link))
    }

    /// What the guest has sent is in our rings all the same. Our answers go to a NIC that never runs.
    fn stand_in_for(&self, berth: Peer, presence: Presence) -> Link {
        self.own.tell_departure(berth, presence);
        let inbound = self.own.segment.rings(berth).unwrap_or_else(|cause| {
            say(format_args!("a peer's last messages may be lost: {}", Obstacle::from(cause)));
            self.stand_in.inbound.clone()
        });
        Link { inbound, ..self.stand_in.clone() }
    }

    fn reach(&self, ticket: Ticket, berth: Peer) -> Result<Link, Obstacle> {
        if let Some(&obstacle) = self.refused.get(&ticket) {
            return Err(obstacle);
        }
        let mut nic = ticket.attach()?;
        let place = self.moor_at(&nic, berth)?;
        let (inbound, outbound) = (self.own.segment.rings(berth)?, nic.segment.rings(place)?);
        // Most NICs of no job have no shared windows, so a visitor opens it again to map one.
        nic.segment.close_file();
        self.watch.add(berth, &nic.process)?;
        Ok(Link { nic: nic.into(), place, inbound, outbound })
    }

    /// Says whether the host uses the number `peer`, if that is a guest's.
    pub fn hold(&mut self, peer: Peer, is_held: bool) {
        self.guests.get_mut(peer as usize).into_iter().for_each(|guest| guest.is_held = is_held);
    }

    /// The firmware has been told that this guest is gone.
    pub fn note_departure(&mut self, berth: Peer) {
        self.leavers.push_back(berth);
        self.watch.has_leavers.store(self.surplus() != 0, Relaxed);
    }

    fn surplus(&self) -> usize {
        self.leavers.len().saturating_sub(KEPT_LEAVERS.min(self.own.segment.berths().len() / 4))
    }

    /// The berths that neither their guests nor the host will use again.
    pub fn leavers(&self) -> Vec<Peer> {
        let is_unused = |&berth: &Peer| {
            let guest = &self.guests[berth as usize];
            !guest.is_held && guest.has_finished()
        };
        self.leavers.iter().take(self.surplus()).copied().filter(is_unused).collect()
    }

    /// Frees one of the `leavers`, and returns the link that takes its place for now.
    pub fn vacate(&mut self, berth: Peer) -> Link {
        self.leavers.retain(|&other| other != berth);
        self.watch.has_leavers.store(self.surplus() != 0, Relaxed);
        let link = &mut self.guests[berth as usize].link;
        self.watch.remove(&std::mem::replace(link, self.stand_in.clone()).nic.process);
        let (segment, at) = (&self.own.segment, berth as usize);
        segment.header().presences[at].store(Presence::Present as u8, SeqCst);
        segment.header().verdicts[at].store(PENDING, SeqCst);
        // An old frame must never pass for a new guest's, so without this the berth stays shut.
        let holder = if segment.clear_rings(berth) {
            self.vacancies.push_back(berth);
            self.vacated += 1;
            self.vacated << Ticket::PROCESS_BITS
        } else {
            Ticket::NOBODY.0
        };
        segment.berths()[at].store(holder, SeqCst);
        self.stand_in.clone()
    }

    /// Our berth at the NIC that has `berth` here.
    fn moor_at(&self, nic: &Neighbour, berth: Peer) -> Result<Peer, Obstacle> {
        let place = Ticket::of(&self.own.segment).berth_at(nic)?;
        // Pairs with `leave`: either it sees our berth, or we see that it has closed.
        if nic.segment.header().closed.load(SeqCst) != 0 {
            self.own.tell_departure(berth, Presence::Left);
        }
        Ok(place)
    }

    /// Tells every NIC that has a berth here, or that takes one later, that this one is gone.
    pub fn leave(&mut self, presence: Presence) {
        self.own.segment.header().closed.store(CLOSING, SeqCst);
        while self.next_guest().is_some() {}
        for Guest { link, .. } in &self.guests {
            link.nic.tell_departure(link.place, presence);
        }
        self.own.segment.header().closed.store(CLOSED, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open() -> (Berths, Ticket) {
        let own = Arc::new(Neighbour::create(0, 3).unwrap());
        let (watch, ticket) = (Watch::new(Arc::clone(&own), None), Ticket::of(&own.segment));
        let link = Link::new(&own, 0, Arc::clone(&own), 0).unwrap();
        (Berths::new(link, watch.unwrap().into()).unwrap(), ticket)
    }

    /// What `berths` knows of its link to `ticket`, after it has looked at its guests.
    fn meet(berths: &mut Berths, ticket: Ticket, last_word: Option<Verdict>) -> Option<Verdict> {
        let berth = berths.invite(ticket);
        while berths.next_guest().is_some() {}
        berth.map_or_else(|obstacle| Some(Err(obstacle)), |it| berths.agreement(it, last_word))
    }

    #[test]
    fn one_that_comes_and_goes_while_it_is_invited_keeps_its_berth() {
        let [(mut host, at_host), (mut guest, at_guest)] = [open(), open()];
        let berth = host.invite_through(at_guest, |ticket| {
            assert_eq!(meet(&mut guest, at_host, Some(Ok(()))), Some(Ok(())));
            guest.leave(Presence::Left);
            drop(guest);
            ticket.attach()
        });
        assert_eq!(berth, Ok(1));
        assert_eq!(meet(&mut host, at_guest, None), Some(Ok(())));
        assert_eq!(host.own.segment.header().presences[1].load(SeqCst), Presence::Left as u8);
    }

    #[test]
    fn a_berth_is_free_once_its_guest_has_finished_and_its_host_lets_go() {
        let (mut host, at_host) = open();
        let arrive = |host: &mut Berths| {
            let (mut guest, ticket) = open();
            let outcome = meet(&mut guest, at_host, Some(Ok(())));
            while host.next_guest().is_some() {}
            outcome.unwrap().map(|()| (host.invite(ticket).unwrap(), guest))
        };
        let [(1, mut first), (2, mut second)] = [(); 2].map(|()| arrive(&mut host).unwrap()) else {
            panic!("berths are taken in order")
        };
        assert_eq!(arrive(&mut host).err(), Some(Obstacle::FULL));

        host.hold(1, true);
        [2, 1].into_iter().for_each(|berth| host.note_departure(berth));
        assert_eq!(host.leavers(), [], "they may still write");
        [&mut first, &mut second].into_iter().for_each(|guest| guest.leave(Presence::Left));
        assert_eq!(host.leavers(), [2]);
        host.hold(1, false);
        host.leavers().into_iter().for_each(|berth| drop(host.vacate(berth)));

        let next = [(); 2].map(|()| arrive(&mut host).unwrap());
        assert_eq!(next.each_ref().map(|(berth, _)| *berth), [2, 1]);
        assert_eq!(host.own.segment.header().presences[1].load(SeqCst), Presence::Present as u8);
    }

    #[test]
    fn a_pair_waits_for_both_verdicts() {
        let [(mut a, at_a), (mut b, at_b)] = [open(), open()];
        assert_eq!(meet(&mut a, at_b, None), None);
        assert_eq!([meet(&mut b, at_a, None), meet(&mut a, at_b, None)], [Some(Ok(())); 2]);
    }

    #[test]
    fn a_failure_in_one_direction_holds_for_both_and_for_good() {
        let [(mut a, at_a), (mut b, at_b)] = [open(), open()];
        assert_eq!(a.invite_through(at_b, |_| Err(Obstacle::DENIED)), Err(Obstacle::DENIED));
        assert_eq!(meet(&mut b, at_a, None), None);
        let refusal = Some(Err(Obstacle::DENIED));
        assert_eq!([meet(&mut a, at_b, None), meet(&mut b, at_a, None)], [refusal; 2]);
    }

    #[test]
    fn one_that_answers_too_late_learns_so() {
        let [(mut a, at_a), (mut b, at_b)] = [open(), open()];
        let silence = Some(Err(Obstacle::SILENT));
        assert_eq!([meet(&mut a, at_b, silence), meet(&mut b, at_a, None)], [silence; 2]);
    }
}
