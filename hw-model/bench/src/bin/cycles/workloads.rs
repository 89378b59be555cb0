//! What is measured, on any two devices that one thread can drive. Each checks its results.

use std::time::Duration;

use anyhow::{Result, ensure};
use ferrule::{
    AtomicOp, Device, Error, Match, Policy, Queue, QueueOptions, Remote, To, Window, WindowOptions,
    Work, entry,
};

const WINDOW_BYTES: usize = 128 << 10;
const LINE_BYTES: u64 = 64;

#[derive(Clone, Copy)]
pub enum Operation {
    /// An add to a word in the target's cache.
    Atomic,
    /// One element of an indexed operation: on that word, or on a line that it must fill.
    Hit,
    Miss,
    Put,
    /// One KiB of a single put.
    LongPut,
    /// Posting a receive, and sending 8 bytes to it.
    Message,
    /// These wait for each answer.
    FetchAdd,
    Get,
}

impl Operation {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Atomic => "cached atomic add",
            Self::Put => "8-byte put",
            Self::Hit => "indexed cached add",
            Self::Miss => "indexed add that misses",
            Self::LongPut => "KiB of one put",
            Self::Message => "8-byte tagged message",
            Self::FetchAdd => "fetch-add, round trip",
            Self::Get => "8-byte get, round trip",
        }
    }
}

/// Rank 0 starts every operation, and rank 1 serves it.
pub struct Pair {
    sender: Queue,
    receiver: Queue,
    counter: Window,
    sum: u64,
    table: Window,
    source: Window,
    target: Window,
    /// Makes each round's data differ from the last's.
    serial: u64,
}

impl Pair {
    pub fn new(devices: &[Device]) -> Result<Self> {
        let (near, far) = (devices[0].domain(), devices[1].domain());
        let options = || QueueOptions::new().port(0).spin(Duration::from_secs(1));
        let mut pair = Self {
            sender: near.queue_with(options())?,
            receiver: far.queue_with(options())?,
            counter: far.window_with(64, WindowOptions::new().policy(Policy::WriteBack))?,
            sum: 0,
            table: far.window_with(WINDOW_BYTES, WindowOptions::new().policy(Policy::WriteBack))?,
            source: near.window(WINDOW_BYTES)?,
            target: far.window(WINDOW_BYTES)?,
            serial: 0,
        };
        // This finds the neighbour, opens the transport's window and fills the caches.
        pair.run(Operation::FetchAdd, 1)?;
        pair.run(Operation::LongPut, 16)?;
        pair.run(Operation::Message, 32)?;
        Ok(pair)
    }

    /// How long `run` takes on the devices' clock.
    pub fn time(&mut self, operation: Operation, count: u64) -> Result<Duration> {
        let start = self.sender.domain().device().now();
        self.run(operation, count)?;
        Ok(self.sender.domain().device().now() - start)
    }

    fn post(&mut self, work: Work<'_>) -> Result<(), Error> {
        Ok(self.sender.post(work.more())?)
    }

    /// Waits for the last one's completion.
    fn complete(&mut self, count: u64, work: impl Fn(u64) -> Work<'static>) -> Result<()> {
        (0..count - 1).try_for_each(|n| self.post(work(n)))?;
        self.post(work(count - 1).signal(0))?;
        Ok(self.sender.wait()?.result()?)
    }

    fn add_indexed(
        &mut self,
        at: Remote,
        entries: impl Iterator<Item: IntoIterator<Item = u8>>,
    ) -> Result<()> {
        let entries: Vec<_> = entries.flatten().collect();
        self.source.write(0, &entries)?;
        let entries = self.source.slice(0..entries.len());
        self.post(Work::atomic_indexed::<u64>(at, AtomicOp::Sum, entries).signal(0))?;
        Ok(self.sender.wait()?.result()?)
    }

    /// Does `operation` `count` times, and waits until all are complete.
    fn run(&mut self, operation: Operation, count: u64) -> Result<()> {
        let (counter, target) = (self.counter.remote().at(0), self.target.remote());
        self.serial += count;
        let serial = self.serial;
        match operation {
            Operation::Atomic => {
                (1..count)
                    .try_for_each(|_| self.post(Work::atomic(counter, AtomicOp::Sum, 1_u64)))?;
                self.sum += count - 1;
                self.run(Operation::FetchAdd, 1)?;
            }
            Operation::Put => {
                self.complete(count, |n| Work::put_value(target.at(8 * n), serial + n))?;
                for n in 0..count {
                    ensure!(self.target.load::<u64>(8 * n as usize)? == serial + n, "a wrong put");
                }
            }
            Operation::Hit => {
                self.add_indexed(counter, (0..count).map(|_| entry(0, 1_u64)))?;
                self.sum += count;
                self.run(Operation::FetchAdd, 1)?;
            }
            Operation::Miss => {
                let entries = (0..count).map(|n| entry(LINE_BYTES * n, serial + n));
                self.add_indexed(self.table.remote().at(0), entries)?;
                let _acquired = self.table.acquire()?;
                for n in 0..count {
                    let sum = self.table.load::<u64>((LINE_BYTES * n) as usize)?;
                    ensure!(sum == serial + n, "a wrong sum");
                }
            }
            Operation::LongPut => {
                let length = 1024 * count as usize;
                let bytes: Vec<_> = (serial..).map(|n| (n % 251) as u8).take(length).collect();
                self.source.write(0, &bytes)?;
                let source = self.source.slice(0..length);
                self.post(Work::put(target.at(0), source).signal(0))?;
                self.sender.wait()?.result()?;
                let mut arrived = vec![0; length];
                self.target.read(0, &mut arrived)?;
                ensure!(arrived == bytes, "a wrong put");
            }
            Operation::Message => {
                for tag in 0..count {
                    let work = Work::receive_value::<u64>(Match::rank(0).tag(tag));
                    self.receiver.post(work.more()).map_err(Error::from)?;
                }
                // A flush does not wait for receives, only until they have been posted.
                self.receiver.flush()?;
                (0..count).try_for_each(|n| {
                    self.post(Work::send_value(To::rank(1).tag(n), serial + n))
                })?;
                self.sender.poll();
                for n in 0..count {
                    ensure!(self.receiver.wait()?.value::<u64>()? == serial + n, "a wrong message");
                }
            }
            Operation::FetchAdd => {
                for _ in 0..count {
                    ensure!(
                        self.sender.fetch(counter, AtomicOp::Sum, 1_u64)? == self.sum,
                        "a wrong sum"
                    );
                    self.sum += 1;
                }
            }
            Operation::Get => {
                self.target.store(0, serial)?;
                for _ in 0..count {
                    ensure!(self.sender.get_value::<u64>(target.at(0))? == serial, "a wrong get");
                }
            }
        }
        Ok(())
    }
}
