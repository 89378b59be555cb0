//! The block that a writer has yet to write. Kept in a shared mapping of a file, it outlives a kill.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use crate::format::{BLOCK_HEADER_BYTES, MAX_BLOCK_BYTES, block_header, tag};

/// Where the block belongs in its trace, the length of its whole records, and its flags.
const HEADER_BYTES: usize = 16;
/// Its process is a forked child, whose usual end is `_exit` or `exec`.
const FORKED: u32 = 1;

/// Where in a tail the block starts, and its records.
pub const BLOCK: usize = HEADER_BYTES;
pub const RECORDS: usize = BLOCK + BLOCK_HEADER_BYTES;
/// The size of a tail.
pub const TAIL_BYTES: usize = RECORDS + MAX_BLOCK_BYTES;

/// The file in which readers look for the tail of `trace`.
pub fn tail_path(trace: &Path) -> PathBuf {
    trace.with_extension("tail")
}

/// Says that the records up to `end` are whole.
#[inline(always)]
pub fn commit(tail: &mut [u8], end: usize) {
    // A kill stops the thread as a signal would, so only the compiler could reorder the stores.
    compiler_fence(SeqCst);
    tail[8..12].copy_from_slice(&((end - RECORDS) as u32).to_le_bytes());
    compiler_fence(SeqCst);
}

/// Empties it, for the block at `offset` of the trace.
pub fn restart(tail: &mut [u8], offset: u64) {
    commit(tail, RECORDS);
    tail[..8].copy_from_slice(&offset.to_le_bytes());
    compiler_fence(SeqCst);
}

/// The block that the process of `trace` has left unwritten, after its offset.
pub fn rescue(trace: &Path) -> Option<(u64, Vec<u8>)> {
    let file = File::open(tail_path(trace)).ok()?;
    let read = |at: usize, length| {
        let mut bytes = vec![0; length];
        file.read_exact_at(&mut bytes, at as u64).ok().map(|()| bytes)
    };
    let header = read(0, HEADER_BYTES)?;
    let offset = u64::from_le_bytes(*header.first_chunk()?);
    let [length, flags] = [2, 3].map(|word| u32::from_le_bytes(header.as_chunks().0[word]));
    let mut records = read(RECORDS, Some(length as usize).filter(|&it| it < MAX_BLOCK_BYTES)?)?;
    records.extend((flags & FORKED != 0).then_some(tag::END));
    // A process that still runs may have gone on to its next block meanwhile.
    let fits = read(0, 8)? == header[..8] && (1..=trace.metadata().ok()?.len()).contains(&offset);
    (fits && !records.is_empty())
        .then(|| (offset, [&block_header(&records)[..], &records].concat()))
}
