//! Writes a trace in whole blocks, so that a crash loses only the last.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use crate::format::{self, BLOCK_HEADER_BYTES, FULL_BLOCK_BYTES, History, MAGIC, tag, zigzag};
use crate::{Event, MAX_FRAMES, MAX_SITES, MAX_TEXT_BYTES, Module, Site, Source, Step, VERSION};

/// Writes one trace. It does its own buffering. Dropping it unfinished leaves a trace cut short.
pub struct Writer<W> {
    sink: W,
    /// Room for a block's header, and then its records.
    block: Vec<u8>,
    history: History,
    modules: u32,
    sites: u32,
}

impl<W: Write> Writer<W> {
    /// Starts a trace.
    pub fn new(mut sink: W, source: Source) -> io::Result<Self> {
        let words = [VERSION, source as u32, 0].map(u32::to_le_bytes);
        sink.write_all(&[&MAGIC, words.as_flattened()].concat())?;
        let block = vec![0; BLOCK_HEADER_BYTES];
        Ok(Self { sink, block, history: History::new(), modules: 0, sites: 0 })
    }

    /// Adds a module, and returns the index by which frames name it.
    pub fn module(&mut self, module: &Module) -> io::Result<u32> {
        let index = next_index(&mut self.modules)?;
        self.block.push(tag::MODULE);
        self.text(module.path.as_os_str().as_bytes());
        self.number(module.bytes);
        self.number(module.modified_ns);
        self.end_record().map(|()| index)
    }

    /// Adds a site, and returns the index by which events name it. A name or a stack that is over
    /// its limit loses its end.
    pub fn site(&mut self, site: &Site) -> io::Result<u32> {
        let index = next_index(&mut self.sites)?;
        self.block.push(tag::SITE);
        self.text(site.region.as_bytes());
        let frames = &site.frames[..site.frames.len().min(MAX_FRAMES)];
        self.number(frames.len() as u64);
        for frame in frames {
            self.number(frame.module.into());
            self.number(frame.address);
        }
        self.end_record().map(|()| index)
    }

    /// Adds an event, whose site has been added.
    #[inline]
    pub fn event(&mut self, event: &Event) -> io::Result<()> {
        let fields = format::fields(event);
        let before = std::mem::replace(self.history.of(event.site), fields);
        let start = self.block.len();
        let bits = if event.notifies { format::NOTIFIES } else { 0 }
            | if event.awaited { format::AWAITED } else { 0 };
        self.block.extend([event.kind as u8, 0]);
        self.number(event.site.into());
        self.block[start + 1] = bits | self.changes(fields, before);
        self.end_record()
    }

    /// Adds a step to a trace of NIC operations.
    #[inline]
    pub fn step(&mut self, step: &Step) -> io::Result<()> {
        let numbers = step.numbers();
        let before = std::mem::replace(self.history.of_act(step.act), numbers);
        let start = self.block.len();
        self.block.extend([step.act as u8, 0]);
        self.block[start + 1] = self.changes(numbers, before);
        self.end_record()
    }

    /// Writes the fields that have changed, and returns a bit for each.
    #[inline]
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

    /// Writes what it holds now, without waiting for the block to fill.
    pub fn flush(&mut self) -> io::Result<()> {
        let (header, payload) = self.block.split_at_mut(BLOCK_HEADER_BYTES);
        if payload.is_empty() {
            return Ok(());
        }
        let length = payload.len() as u32;
        let words = [length, !length, crc32fast::hash(payload)].map(u32::to_le_bytes);
        header.copy_from_slice(words.as_flattened());
        let written = self.sink.write_all(&self.block);
        self.block.truncate(BLOCK_HEADER_BYTES);
        self.history.clear();
        written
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
        self.block.push(tag);
        self.flush()?;
        self.sink.flush().map(|()| self.sink)
    }

    #[inline]
    fn end_record(&mut self) -> io::Result<()> {
        if self.block.len() < FULL_BLOCK_BYTES { Ok(()) } else { self.flush() }
    }

    #[inline]
    fn number(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.block.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.block.push(number as u8);
    }

    fn text(&mut self, text: &[u8]) {
        let text = &text[..text.len().min(MAX_TEXT_BYTES)];
        self.number(text.len() as u64);
        self.block.extend(text);
    }
}

fn next_index(count: &mut u32) -> io::Result<u32> {
    if *count as usize == MAX_SITES {
        return Err(io::Error::other(format!("a trace holds at most {MAX_SITES} call stacks")));
    }
    *count += 1;
    Ok(*count - 1)
}
