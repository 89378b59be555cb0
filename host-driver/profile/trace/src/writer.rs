//! Writes a trace in whole blocks, each of which it fills in its tail.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use crate::format::{self, FULL_BLOCK_BYTES, HEADER_BYTES, History, MAGIC, tag, zigzag};
use crate::tail::{self, BLOCK, RECORDS, TAIL_BYTES};
use crate::{Event, MAX_FRAMES, MAX_SITES, MAX_TEXT_BYTES, Module, Site, Source, Step, VERSION};

/// Writes one trace. It does its own buffering. Dropping it unfinished leaves a trace cut short.
pub struct Writer<W, T = Vec<u8>> {
    sink: W,
    tail: T,
    /// Where the tail's records end, and the bytes that the sink has had.
    end: usize,
    written: u64,
    history: History,
    modules: u32,
    sites: u32,
}

impl<W: Write> Writer<W> {
    /// Starts a trace.
    pub fn new(sink: W, source: Source) -> io::Result<Self> {
        Self::with_tail(sink, source, vec![0; TAIL_BYTES])
    }
}

impl<W: Write, T: AsMut<[u8]>> Writer<W, T> {
    /// The same, with [`TAIL_BYTES`] zeros to buffer in. If those are a shared mapping of the
    /// trace's [`tail_path`](crate::tail_path), no record is lost however the process ends.
    pub fn with_tail(mut sink: W, source: Source, mut tail: T) -> io::Result<Self> {
        let words = [VERSION, source as u32, 0].map(u32::to_le_bytes);
        sink.write_all(&[&MAGIC, words.as_flattened()].concat())?;
        let (written, history) = (HEADER_BYTES as u64, History::new());
        tail::restart(tail.as_mut(), written);
        Ok(Self { sink, tail, end: RECORDS, written, history, modules: 0, sites: 0 })
    }

    /// Adds a module, and returns the index by which frames name it.
    pub fn module(&mut self, module: &Module) -> io::Result<u32> {
        let index = next_index(&mut self.modules)?;
        self.record(|record| {
            record.byte(tag::MODULE);
            record.text(module.path.as_os_str().as_bytes());
            record.number(module.bytes);
            record.number(module.modified_ns);
        })?;
        Ok(index)
    }

    /// Adds a site, and returns the index by which events name it. A name or a stack that is over
    /// its limit loses its end.
    pub fn site(&mut self, site: &Site) -> io::Result<u32> {
        let index = next_index(&mut self.sites)?;
        let frames = &site.frames[..site.frames.len().min(MAX_FRAMES)];
        self.record(|record| {
            record.byte(tag::SITE);
            record.text(site.region.as_bytes());
            record.number(frames.len() as u64);
            for frame in frames {
                record.number(frame.module.into());
                record.number(frame.address);
            }
        })?;
        Ok(index)
    }

    /// Adds an event, whose site has been added.
    #[inline]
    pub fn event(&mut self, event: &Event) -> io::Result<()> {
        let fields = format::fields(event);
        let before = std::mem::replace(self.history.of(event.site), fields);
        let bits = if event.notifies { format::NOTIFIES } else { 0 }
            | if event.awaited { format::AWAITED } else { 0 };
        self.record(|record| {
            let place = record.begin(event.kind as u8);
            record.number(event.site.into());
            record.tail[place] = bits | record.changes(fields, before);
        })
    }

    /// Adds a step to a trace of NIC operations.
    #[inline]
    pub fn step(&mut self, step: &Step) -> io::Result<()> {
        let numbers = step.numbers();
        let before = std::mem::replace(self.history.of_act(step.act), numbers);
        self.record(|record| {
            let place = record.begin(step.act as u8);
            record.tail[place] = record.changes(numbers, before);
        })
    }

    #[inline(always)]
    fn record(&mut self, write: impl FnOnce(&mut Record<'_>)) -> io::Result<()> {
        let tail = self.tail.as_mut().first_chunk_mut().expect("a tail has its size");
        let mut record = Record { tail, end: self.end };
        write(&mut record);
        self.end = record.end;
        tail::commit(record.tail, self.end);
        if self.end - BLOCK < FULL_BLOCK_BYTES { Ok(()) } else { self.flush() }
    }

    /// Writes what it holds now, without waiting for the block to fill.
    #[inline(never)]
    pub fn flush(&mut self) -> io::Result<()> {
        let tail = self.tail.as_mut();
        let (header, payload) = tail[BLOCK..self.end].split_at_mut(RECORDS - BLOCK);
        if payload.is_empty() {
            return Ok(());
        }
        header.copy_from_slice(&format::block_header(payload));
        let outcome = self.sink.write_all(&tail[BLOCK..self.end]);
        self.written += (std::mem::replace(&mut self.end, RECORDS) - BLOCK) as u64;
        tail::restart(tail, self.written);
        self.history.clear();
        outcome
    }

    /// Ends the trace.
    pub fn finish(self) -> io::Result<W> {
        self.end_with(tag::END)
    }

    /// Ends the trace of a program that goes on unrecorded.
    pub fn finish_at_limit(self) -> io::Result<W> {
        self.end_with(tag::LIMIT)
    }

    fn end_with(mut self, tag: u8) -> io::Result<W> {
        self.record(|record| record.byte(tag))?;
        self.flush()?;
        self.sink.flush().map(|()| self.sink)
    }
}

/// One that is being written. A block that is not full has room for the longest.
struct Record<'a> {
    tail: &'a mut [u8; TAIL_BYTES],
    end: usize,
}

impl Record<'_> {
    #[inline(always)]
    fn byte(&mut self, byte: u8) {
        self.tail[self.end] = byte;
        self.end += 1;
    }

    /// Returns the place that it leaves for the second byte.
    #[inline(always)]
    fn begin(&mut self, code: u8) -> usize {
        self.byte(code);
        self.end += 1;
        self.end - 1
    }

    /// Writes the fields that have changed, and returns a bit for each.
    #[inline(always)]
    fn changes<const N: usize>(&mut self, fields: [u64; N], before: [u64; N]) -> u8 {
        let mut bits = 0;
        for (index, (now, before)) in fields.into_iter().zip(before).enumerate() {
            if now != before {
                bits |= 1 << index;
                self.number(zigzag(now.wrapping_sub(before)));
            }
        }
        bits
    }

    #[inline(always)]
    fn number(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.byte(number as u8 | 0x80);
            number >>= 7;
        }
        self.byte(number as u8);
    }

    fn text(&mut self, text: &[u8]) {
        let text = &text[..text.len().min(MAX_TEXT_BYTES)];
        self.number(text.len() as u64);
        text.iter().for_each(|&byte| self.byte(byte));
    }
}

fn next_index(count: &mut u32) -> io::Result<u32> {
    if *count as usize == MAX_SITES {
        return Err(io::Error::other(format!("a trace holds at most {MAX_SITES} call stacks")));
    }
    *count += 1;
    Ok(*count - 1)
}
