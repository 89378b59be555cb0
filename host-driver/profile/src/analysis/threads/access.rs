//! What one load or store adds to the counts: its rival, its reuse, and the bytes that it gets from others.

use ferrule_trace::{Event, Kind};

use super::cache::FarUse;
use super::locks::Locks;
use super::memory::Memory;
use super::order::Order;
use super::past::{Access, Rival};
use super::{Section, Sharer, Thread, Threads};
use crate::analysis::evidence::{Evidence, Fault, Side};
use crate::analysis::tally::{Tallies, Tally};

/// The object of one in this many far uses is looked up. A prime keeps out of step with loops.
const FAR_SAMPLE: u64 = 61;

impl Threads {
    #[inline]
    pub(super) fn access(&mut self, event: &Event, spot: u32, tallies: &mut Tallies) {
        let &Event { kind, actor, site, length, .. } = event;
        let (reads, writes) = (matches!(kind, Kind::Load | Kind::Update), kind != Kind::Load);
        let Self { settings, first, ref order, ref locks, ref memory, .. } = *self;
        let shift = settings.line_bytes.trailing_zeros();
        let thread = &mut self.threads[actor as usize];
        let (tally, evidence) = (&mut tallies.by_spot[spot as usize], &mut tallies.evidence);
        tally.events += 1;
        for (line, bytes) in settings.lines(event.address, length) {
            let sharers = self.lines.get_mut(line);
            let own = sharers.binary_search_by_key(&actor, |sharer| sharer.thread);
            let own = own.unwrap_or_else(|place| {
                let mut all = std::mem::take(sharers).into_vec();
                all.reserve_exact(1);
                all.insert(place, Sharer { thread: actor, ..Sharer::default() });
                *sharers = all.into_boxed_slice();
                place
            });
            let (sharers, start, guard) = (&mut **sharers, line << shift, thread.guard);
            let access = Access { start, bytes, writes, locks: kind == Kind::Lock, guard, spot };

            let rival = find_rival(sharers, own, &access, order, locks);
            sharers[own].past.add(&access, order.now(actor), rival.is_some());
            if let Some((other, rival)) = rival {
                *rival.fault.count(&mut tally.faults) += 1;
                let flag = 1 << rival.fault as u8;
                let is_new_line = sharers.iter().all(|sharer| sharer.faults & flag == 0);
                sharers[own].faults |= flag;
                let threads = [first + actor, first + other];
                let fight = describe(&access, &rival, threads, is_new_line, memory, evidence);
                if rival.fault == Fault::LockContention && !event.awaited {
                    let (lock, accesses_before) = (event.address, thread.accesses);
                    thread.section.get_or_insert(Section { lock, spot, fight, accesses_before });
                }
            }

            let (place, lines) =
                ((line, bytes.trailing_zeros() as u8), settings.cache_bytes >> shift);
            let far = thread.cache.access(&mut sharers[own].fetch, place, site, lines);
            // A long copy has no loop to change.
            if let Some(far) = far.filter(|_| length <= 64) {
                thread.count_far_use(far, spot, tally, evidence);
                if tally.faults.far_uses % FAR_SAMPLE == 1 {
                    evidence.add_miss(spot, memory.find(event.address).and_then(|it| it.0));
                }
            }

            if reads && read(sharers, own, bytes, first, tally) {
                thread.use_line(&mut sharers[own], tally);
            }
            if writes && !access.locks {
                write(sharers, own, bytes);
            }
        }
    }
}

/// Pairs an access with at most one of another thread's, and says whose.
#[inline]
fn find_rival(
    sharers: &mut [Sharer],
    own: usize,
    access: &Access,
    order: &Order,
    locks: &Locks,
) -> Option<(u32, Rival)> {
    if sharers.len() == 1 {
        return None;
    }
    let thread = sharers[own].thread;
    let repeats = access.writes && sharers[own].past.has_written(access.bytes);
    sharers.iter_mut().filter(|other| other.thread != thread).find_map(|other| {
        let known = order.known(thread, other.thread);
        Some((other.thread, other.past.take_rival(access, repeats, known, locks)?))
    })
}

/// Counts a pair for its objects, and returns the index of its fight.
#[inline]
fn describe(
    access: &Access,
    rival: &Rival,
    threads: [u32; 2],
    is_new_line: bool,
    memory: &Memory,
    evidence: &mut Evidence,
) -> usize {
    let side = |thread, spot, writes: bool, bytes: u64| {
        let first = bytes.trailing_zeros();
        let found = memory.find(access.start + u64::from(first));
        let (object, offset) = found.unwrap_or((None, first.into()));
        let length = (bytes >> first).trailing_ones().into();
        (Side { reads: !writes, thread, spot, object }, (offset, length))
    };
    let is_false = rival.fault == Fault::FalseSharing;
    let own = side(threads[0], access.spot, access.writes, access.bytes);
    let bytes = if is_false { rival.bytes & !access.bytes } else { access.bytes };
    let other = side(threads[1], rival.spot, rival.writes, bytes);
    evidence.add_pair((rival.fault, [own.0, other.0]), [own.1, other.1], is_new_line)
}

/// Counts the bytes that other threads wrote, and says whether there were any.
#[inline]
fn read(sharers: &mut [Sharer], own: usize, bytes: u64, first: u32, tally: &mut Tally) -> bool {
    let Sharer { thread, owned, seen, .. } = sharers[own];
    let (wanted, mut foreign) = (bytes & !owned, 0);
    for writer in sharers.iter().filter(|writer| writer.owned & wanted != 0) {
        let bytes = writer.owned & wanted;
        let [new, again] = [bytes & !seen, bytes & seen].map(|mask| mask.count_ones().into());
        tally.count(first + writer.thread, first + thread, new, again);
        foreign |= bytes;
    }
    sharers[own].seen |= foreign;
    foreign != 0
}

#[inline]
fn write(sharers: &mut [Sharer], own: usize, bytes: u64) {
    for (place, sharer) in sharers.iter_mut().enumerate() {
        sharer.owned &= !bytes;
        sharer.seen &= !bytes;
        sharer.is_fresh &= place == own;
    }
    sharers[own].owned |= bytes;
}

impl Thread {
    #[inline]
    fn use_line(&mut self, own: &mut Sharer, tally: &mut Tally) {
        tally.distances.add(own.handle.map(|handle| self.timeline.touch(handle)));
        own.handle.get_or_insert_with(|| self.timeline.add());
        tally.faults.transfers += u64::from(!std::mem::replace(&mut own.is_fresh, true));
    }

    #[inline]
    fn count_far_use(
        &mut self,
        far: FarUse,
        spot: u32,
        tally: &mut Tally,
        evidence: &mut Evidence,
    ) {
        tally.faults.far_uses += 1;
        tally.faults.streamed_uses += u64::from(far == FarUse::Streamed);
        tally.faults.crosswise_uses += u64::from(far == FarUse::Crosswise);
        if let Some(last) = self.last_far_spot.replace(spot).filter(|&last| last != spot) {
            evidence.add_turn(last, spot);
        }
    }
}
