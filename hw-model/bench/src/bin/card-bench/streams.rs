//! What is measured. Rank 0 starts every operation, and each run checks all that it has changed.

use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use ferrule::{
    AtomicOp, Device, Error, Match, Policy, Queue, QueueOptions, To, Window, WindowOptions, Work,
    entry,
};

const LINE_BYTES: usize = 64;
/// Half of what the card's cache holds.
const HOT_BYTES: usize = 32 * LINE_BYTES;
/// The receives that are posted ahead of their messages, and how many are posted at once.
const POSTED: u64 = 128;
const BATCH: u64 = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Stream {
    /// One put of so many.
    PutKibibytes,
    /// One indexed operation on random words that the cache holds.
    CachedAdds,
    /// The same with a descriptor for each.
    SingleAdds,
    /// One indexed operation, each of whose adds fills a line and evicts a dirty one.
    MissedAdds,
    /// Eight bytes each, with one tag. Posting their receives is timed too.
    Messages,
    /// On a cached word. Here and below, each operation waits for the last.
    FetchAdds,
    /// On a window with the default policy, as are the next two.
    TransientFetchAdds,
    Gets,
    Puts,
    /// Messages in turns, each with its receive.
    PingPong,
}

/// Runs the part of a stream that counts.
pub trait Timer: FnOnce(&mut dyn FnMut() -> Result<()>) -> Result<()> {}
impl<T: FnOnce(&mut dyn FnMut() -> Result<()>) -> Result<()>> Timer for T {}

pub struct Pair {
    stream: Stream,
    sender: Queue,
    receiver: Queue,
    window: Window,
    /// What the window must hold.
    words: Vec<u64>,
    /// Lines that no run has touched.
    cold_lines: Vec<usize>,
    rng: Rng,
}

impl Pair {
    /// For runs of up to `count`, and twice that in all.
    pub fn new(devices: &[Device], stream: Stream, count: u64) -> Result<Self> {
        let bytes = match stream {
            Stream::PutKibibytes => 1024 * count as usize,
            Stream::MissedAdds => 2 * LINE_BYTES * count as usize,
            _ => HOT_BYTES,
        };
        let options = || QueueOptions::new().port(0).spin(Duration::from_secs(1));
        let window = match stream {
            Stream::TransientFetchAdds | Stream::Gets | Stream::Puts => WindowOptions::new(),
            _ => WindowOptions::new().policy(Policy::WriteBack),
        };
        let mut pair = Self {
            stream,
            sender: devices[0].domain().queue_with(options())?,
            receiver: devices[1].domain().queue_with(options())?,
            window: devices[1].domain().window_with(bytes, window)?,
            words: vec![0; bytes / 8],
            cold_lines: (0..bytes / LINE_BYTES).collect(),
            rng: Rng::with_seed(1),
        };
        pair.rng.shuffle(&mut pair.cold_lines);
        // This finds the neighbour.
        pair.sender.get_value::<u64>(pair.window.remote().at(0))?;
        Ok(pair)
    }

    pub fn run(&mut self, count: u64, time: impl Timer) -> Result<()> {
        match self.stream {
            Stream::PutKibibytes => self.put(count, time),
            Stream::Messages => time(&mut || self.exchange(count)),
            Stream::FetchAdds | Stream::TransientFetchAdds => {
                time(&mut || (0..count).try_for_each(|_| self.fetch_add()))
            }
            Stream::Gets => time(&mut || (0..count).try_for_each(|_| self.get_word())),
            Stream::Puts => time(&mut || (0..count).try_for_each(|_| self.put_word())),
            Stream::PingPong => time(&mut || self.ping_pong(count)),
            _ => self.add(count, time),
        }?;
        // Acquiring it would empty the cache, so a get looks instead.
        let mut found = vec![0; HOT_BYTES];
        if 8 * self.words.len() == HOT_BYTES {
            self.sender.get(self.window.remote().at(0), &mut found)?;
        } else {
            found.resize(8 * self.words.len(), 0);
            self.window.acquire()?.read(0, &mut found)?;
        }
        ensure!(found == bytes_of(&self.words), "the window holds wrong data");
        Ok(())
    }

    fn complete(&mut self, work: Option<Work<'_>>) -> Result<()> {
        self.sender.post(work.expect("it runs once").signal(0)).map_err(Error::from)?;
        Ok(self.sender.wait()?.result()?)
    }

    fn put(&mut self, kibibytes: u64, time: impl Timer) -> Result<()> {
        let words = &mut self.words[..128 * kibibytes as usize];
        words.fill_with(|| self.rng.u64(..));
        let source = self.sender.domain().register(bytes_of(words))?;
        let mut work = Some(Work::put(self.window.remote().at(0), source));
        time(&mut || self.complete(work.take()))
    }

    fn add(&mut self, count: u64, time: impl Timer) -> Result<()> {
        let (remote, mut adds) = (self.window.remote(), Vec::new());
        for _ in 0..count {
            let word = match self.stream {
                Stream::MissedAdds => 8 * self.cold_lines.pop().expect("there are enough"),
                _ => 8 * self.rng.usize(..HOT_BYTES / LINE_BYTES),
            } + self.rng.usize(..8);
            let addend = self.rng.u64(..);
            self.words[word] = self.words[word].wrapping_add(addend);
            adds.push((8 * word as u64, addend));
        }
        let device = self.receiver.domain().device().clone();
        let before = device.counters()?.cache_misses;
        if self.stream == Stream::SingleAdds {
            time(&mut || {
                for &(offset, addend) in &adds {
                    let work = Work::atomic(remote.at(offset), AtomicOp::Sum, addend);
                    self.sender.post(work.more()).map_err(Error::from)?;
                }
                Ok(self.sender.flush()?)
            })?;
        } else {
            let entries = adds.iter().flat_map(|&(offset, addend)| entry(offset, addend));
            let entries = self.sender.domain().register(entries.collect::<Vec<u8>>())?;
            let mut work = Some(Work::atomic_indexed::<u64>(remote.at(0), AtomicOp::Sum, entries));
            time(&mut || self.complete(work.take()))?;
        }
        let misses = device.counters()?.cache_misses - before;
        let is_as_named = match self.stream {
            Stream::MissedAdds => misses == count,
            _ => misses <= (HOT_BYTES / LINE_BYTES) as u64,
        };
        ensure!(is_as_named, "{misses} of {count} adds have missed");
        Ok(())
    }

    fn exchange(&mut self, count: u64) -> Result<()> {
        let (first, mut posted) = (self.rng.u64(..1 << 63), 0);
        for received in 0..count {
            while posted < count && posted + BATCH <= received + POSTED {
                let batch = posted..count.min(posted + BATCH);
                for _ in batch.clone() {
                    let work = Work::receive_value::<u64>(Match::rank(0).tag(7));
                    self.receiver.post(work.more()).map_err(Error::from)?;
                }
                self.receiver.ring();
                for number in batch.clone() {
                    let work = Work::send_value(To::rank(1).tag(7), first + number);
                    self.sender.post(work.more()).map_err(Error::from)?;
                }
                // A simulated card hears its doorbells only as its host polls.
                self.sender.ring();
                [&self.receiver, &self.sender]
                    .iter()
                    .for_each(|it| it.domain().device().progress());
                posted = batch.end;
            }
            ensure!(self.receiver.wait()?.value::<u64>()? == first + received, "a wrong message");
        }
        Ok(())
    }

    fn ping_pong(&mut self, count: u64) -> Result<()> {
        let post = |queue: &mut Queue, work| queue.post(work).map_err(Error::from);
        for turn in 0..count as usize {
            let (mut queues, word) = ([&mut self.sender, &mut self.receiver], self.rng.u64(..));
            queues.rotate_left(turn % 2);
            let [from, to] = queues;
            post(to, Work::receive_value::<u64>(Match::any_rank().tag(7)))?;
            post(from, Work::send_value(To::rank(to.domain().device().rank()).tag(7), word))?;
            from.domain().device().progress();
            ensure!(to.wait()?.value::<u64>()? == word, "a wrong message");
        }
        Ok(())
    }

    fn get_word(&mut self) -> Result<()> {
        self.words[0] = self.rng.u64(..);
        self.window.store(0, self.words[0])?;
        let found = self.sender.get_value::<u64>(self.window.remote().at(0))?;
        ensure!(found == self.words[0], "a wrong get");
        Ok(())
    }

    fn put_word(&mut self) -> Result<()> {
        self.words[0] = self.rng.u64(..);
        self.complete(Some(Work::put_value(self.window.remote().at(0), self.words[0])))?;
        ensure!(self.window.load::<u64>(0)? == self.words[0], "a wrong put");
        Ok(())
    }

    fn fetch_add(&mut self) -> Result<()> {
        let old = self.sender.fetch(self.window.remote().at(0), AtomicOp::Sum, 1_u64)?;
        ensure!(old == self.words[0], "a wrong sum");
        self.words[0] += 1;
        Ok(())
    }
}

fn bytes_of(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}
