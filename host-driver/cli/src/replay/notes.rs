//! What a step needs to know from later in the recording, or from other ranks' traces.
//!
//! A note is a number that is found by where its step ends in its trace. They are in a sparse file,
//! so that memory does not grow with the recording.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};

/// The note of a receive that no message is for.
pub const UNMATCHED: u32 = u32::MAX;

const PAGE_NOTES: u64 = 1024;
/// The most that wait to be written.
const UNWRITTEN: usize = 1 << 14;
const FAILED: &str = "cannot keep notes in a temporary file; check TMPDIR";

/// The index of a trace, and the offset of a step's end in it.
pub type Position = (usize, u64);

pub struct Notes {
    file: File,
    /// Each trace's first slot, and whether it has a note.
    traces: Vec<(u64, bool)>,
    /// Each after its slot.
    unwritten: Vec<(u64, u32)>,
}

/// The notes that a reader has last looked at, after the number of their page.
#[derive(Default)]
pub struct Page(Option<u64>, Vec<u8>);

impl Notes {
    /// For traces of these `sizes`.
    pub fn new(sizes: impl Iterator<Item = u64>) -> Result<Self> {
        let starts =
            sizes.scan(0, |next, size| Some(std::mem::replace(next, *next + size / 2 + 1)));
        let traces = starts.map(|start| (start, false)).collect();
        Ok(Self { file: tempfile::tempfile().context(FAILED)?, traces, unwritten: Vec::new() })
    }

    /// No step is shorter than two bytes.
    fn slot(&self, (trace, offset): Position) -> u64 {
        self.traces[trace].0 + offset / 2
    }

    /// Readers see it after the next [`flush`](Self::flush).
    pub fn set(&mut self, at: Position, note: u32) -> Result<()> {
        self.traces[at.0].1 = true;
        self.unwritten.push((self.slot(at), note));
        if self.unwritten.len() < UNWRITTEN { Ok(()) } else { self.flush() }
    }

    pub fn flush(&mut self) -> Result<()> {
        self.unwritten.sort_by_key(|&(slot, _)| slot);
        for page in self.unwritten.chunk_by(|one, next| one.0 / PAGE_NOTES == next.0 / PAGE_NOTES) {
            let first = page[0].0;
            let mut notes = vec![[0; 4]; (page[page.len() - 1].0 - first) as usize + 1];
            if page.len() > 1 {
                self.file.read_at(notes.as_flattened_mut(), 4 * first).context(FAILED)?;
            }
            for &(slot, note) in page {
                notes[(slot - first) as usize] = note.to_le_bytes();
            }
            self.file.write_all_at(notes.as_flattened(), 4 * first).context(FAILED)?;
        }
        self.unwritten.clear();
        Ok(())
    }

    /// Zero if there is none.
    pub fn get(&self, at: Position, Page(number, bytes): &mut Page) -> Result<u32> {
        if !self.traces[at.0].1 {
            return Ok(0);
        }
        let (page, index) = (self.slot(at) / PAGE_NOTES, self.slot(at) % PAGE_NOTES);
        if number.replace(page) != Some(page) {
            bytes.resize(4 * PAGE_NOTES as usize, 0);
            let length = self.file.read_at(bytes, 4 * PAGE_NOTES * page).context(FAILED)?;
            bytes[length..].fill(0);
        }
        Ok(u32::from_le_bytes(bytes.as_chunks().0[index as usize]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_in_any_order_are_found_as_in_an_array() {
        const SLOTS: usize = 40_000;
        let mut notes = Notes::new([2 * SLOTS as u64; 2].into_iter()).unwrap();
        let mut plain = [vec![0; SLOTS], vec![0; SLOTS]];
        for note in 1..3 * UNWRITTEN {
            let (trace, slot) = (note % 3 % 2, note * note % SLOTS);
            notes.set((trace, 2 * slot as u64), note as u32).unwrap();
            plain[trace][slot] = note as u32;
        }
        notes.flush().unwrap();
        for (trace, plain) in plain.iter().enumerate() {
            let mut page = Page::default();
            let found = (0..SLOTS as u64).map(|it| notes.get((trace, 2 * it), &mut page).unwrap());
            assert!(found.eq(plain.iter().copied()), "in trace {trace}");
        }
    }
}
