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
const FAILED: &str = "cannot keep notes in a temporary file; check TMPDIR";

/// The index of a trace, and the offset of a step's end in it.
pub type Position = (usize, u64);

pub struct Notes {
    file: File,
    /// Each trace's first slot, and whether it has a note.
    traces: Vec<(u64, bool)>,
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
        Ok(Self { file: tempfile::tempfile().context(FAILED)?, traces })
    }

    /// No step is shorter than two bytes.
    fn slot(&self, (trace, offset): Position) -> u64 {
        self.traces[trace].0 + offset / 2
    }

    pub fn set(&mut self, at: Position, note: u32) -> Result<()> {
        self.traces[at.0].1 = true;
        self.file.write_all_at(&note.to_le_bytes(), 4 * self.slot(at)).context(FAILED)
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
