//! What only the image has, between two cards: trains under loss, and misses that overlap.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use ferrule::{AtomicOp, Device, Match, Policy, Queue, Result, To, WindowOptions, Work, entry};
use ferrule_abi::datagram::Header;
use ferrule_tests::{Guard, contents};
use zerocopy::{FromBytes, IntoBytes};

use crate::Cabled;

const WORDS: usize = 12_000;
/// Where in a frame its datagram starts.
const DATAGRAM: usize = 42;
/// A card's frames are safe until it has sent so many leads. The next is lost, and then 5% of all.
const SAFE_LEADS: usize = 15;
const LOSS_PERCENT: u8 = 5;

struct Lossy {
    cabled: Cabled,
    /// How many each card has sent.
    leads: Arc<[AtomicUsize; 2]>,
}

impl Lossy {
    fn new() -> Result<Self> {
        let leads = Arc::new([0; 2].map(AtomicUsize::new));
        let (sent, rngs) = (Arc::clone(&leads), [0, 1].map(Rng::with_seed).map(Mutex::new));
        let cabled = Cabled::new(false, move |own, frame| {
            let header = frame.get(DATAGRAM..).and_then(|it| Header::read_from_prefix(it).ok());
            let is_lead = header.is_some_and(|(header, _)| header.window == [0; 4]);
            match sent[own].fetch_add(is_lead.into(), Relaxed) {
                ..SAFE_LEADS => true,
                SAFE_LEADS => !is_lead,
                _ => rngs[own].lock().unwrap().u8(..100) >= LOSS_PERCENT,
            }
        })?;
        Ok(Self { cabled, leads })
    }

    /// A new job, whose paths have lost nothing.
    fn job(&self) -> Result<(Vec<Device>, [Queue; 2])> {
        self.leads.iter().for_each(|leads| leads.store(0, Relaxed));
        self.cabled.job()
    }
}

fn complete(queue: &mut Queue, work: Work<'_>) -> Result<Vec<u8>> {
    queue.post(work.signal(0))?;
    let completion = queue.wait()?;
    completion.result()?;
    Ok(completion.into_buffer().map_or(Vec::new(), |buffer| buffer.to_vec()))
}

#[test]
#[ignore = "needs QEMU"]
fn long_operations_survive_a_loss_that_begins_among_their_trains() -> Result<()> {
    let (_guard, cards, mut rng) = (Guard::start(), Lossy::new()?, Rng::with_seed(1));
    for is_message in [false, true] {
        let (devices, [mut queue, mut receiver]) = cards.job()?;
        let words: Vec<_> = (0..WORDS).map(|_| rng.u64(..)).collect();
        let (window, bytes) = (devices[1].domain().window(8 * WORDS)?, words.as_bytes());
        let (start, domain) = (window.remote().at(0), queue.domain().clone());
        queue.get_value::<u64>(start)?;
        let source = domain.register(bytes.to_vec())?;
        if is_message {
            let room = receiver.domain().buffer(bytes.len())?;
            receiver.post(Work::receive(Match::any_rank(), room))?;
            complete(&mut queue, Work::send(To::rank(1), source))?;
            assert!(receiver.wait()?.into_buffer().unwrap()[..] == *bytes);
            window.write(0, bytes)?;
        } else {
            complete(&mut queue, Work::put(start, source))?;
            assert!(contents(&window) == bytes);
        }
        assert!(cards.leads[0].load(Relaxed) > SAFE_LEADS, "no train has met a loss");
        assert!(devices[0].counters()?.frames_resent > 0);
    }

    // The reader goes on asking for long answers, which its peer must now cut.
    let (devices, [mut queue, _receiver]) = cards.job()?;
    let words: Vec<_> = (0..WORDS).map(|_| rng.u64(..)).collect();
    let window = devices[1].domain().window(8 * WORDS)?;
    window.write(0, words.as_bytes())?;
    let start = window.remote().at(0);
    queue.get_value::<u64>(start)?;
    for _ in 0..2 {
        let room = queue.domain().buffer(8 * WORDS)?;
        assert!(complete(&mut queue, Work::get(start, room))? == words.as_bytes());
    }
    assert!(cards.leads[1].load(Relaxed) > SAFE_LEADS, "no train has met a loss");
    Ok(())
}

#[test]
#[ignore = "needs QEMU"]
fn overlapping_misses_add_as_plain_memory_does() -> Result<()> {
    let (_guard, cards, mut rng) =
        (Guard::start(), Cabled::new(false, |_, _| true)?, Rng::with_seed(2));
    let (devices, [mut queue, _receiver]) = cards.job()?;
    for policy in [Policy::WriteBack, Policy::Transient] {
        let options = WindowOptions::new().policy(policy);
        let window = devices[1].domain().window_with(8 * WORDS, options)?;
        let (mut words, start) = (vec![0_u64; WORDS], window.remote().at(0));
        // All over, in six lines of one set, and in a few more lines than the cache has.
        for (stride, count) in [(1, WORDS - 8), (128, 6), (8, 80)] {
            let (mut entries, mut word) = (Vec::new(), 0);
            for _ in 0..300 {
                word = stride * rng.usize(..count) + rng.usize(..8);
                let addend = rng.u64(..);
                words[word] = words[word].wrapping_add(addend);
                entries.extend(entry(8 * word as u64, addend));
            }
            let entries = queue.domain().register(entries)?;
            complete(&mut queue, Work::atomic_indexed::<u64>(start, AtomicOp::Sum, entries))?;
            let last = window.remote().at(8 * word as u64);
            assert_eq!(queue.compare_swap(last, words[word], 7)?, words[word]);
            words[word] = 7;
        }
        let _acquired = window.acquire()?;
        assert!(contents(&window) == words.as_bytes(), "{policy:?}");
    }
    Ok(())
}
