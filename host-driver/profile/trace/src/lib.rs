//! Communication traces: what one process did, as a stream of [`Event`]s and [`Step`]s.
//!
//! A [`Writer`] and a [`Reader`] each hold one block at a time, and a [`Recording`] is the traces of
//! one run.
//!
//! ```
//! use ferrule_trace::{Event, Kind, Reader, Site, Source, Writer};
//!
//! let mut writer = Writer::new(Vec::new(), Source::Nic)?;
//! let mut event = Event::new(Kind::Atomic, 0, writer.site(&Site::default())?);
//! (event.peer, event.address, event.length) = (1, 64, 8);
//! writer.event(&event)?;
//! let bytes = writer.finish()?;
//!
//! assert_eq!(Reader::new(&bytes[..])?.next_event()?, Some(event));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # The format
//!
//! The header is `FERRTRAC` and three little-endian 32-bit words: version 2 or 1, the source (1 for
//! threads, 2 for a NIC), and feature bits, of which there are none. Each block has three such
//! words and then whole records: its length of at most 64 KiB, that length inverted, and the
//! records' CRC-32. Numbers in records are LEB128, and a text is a length and bytes. The golden
//! files in `tests` show two traces byte by byte.
//!
//! A record's first byte says what it is:
//!
//! - 1 to 25: an event of that [`Kind`]. A byte of flags, its site and the fields that changed
//!   follow. Bits 0 to 5 stand for address, length, actor, peer, window and time in ns; bit 6 says
//!   that it notifies, and bit 7 that it was waited for. A field is the zigzag-coded difference
//!   from the block's last event with the same site modulo 64, or from zero.
//! - 64: the next module, with its path, file size and modification time in ns.
//! - 65: the next site, with its region's name, a count of frames, and each one's module and
//!   address.
//! - 66 and 67: the end, of the program or at the limit on events.
//! - 96 to 108: a step of that [`Act`]. A byte has a bit for each field that differs from the
//!   block's last step of that act, and those differences follow.
//!
//! Until its end, `NAME.trace` has a *tail* in `NAME.tail`: the block that is being filled. Its first
//! 8 bytes are that block's offset in the trace, and the next 4 the length of its whole records, which
//! start at byte 28. Byte 12 is 1 for a forked child, whose trace counts as complete wherever it stops.

mod error;
mod event;
mod format;
mod reader;
mod recording;
mod step;
mod steps;
mod tail;
mod writer;

pub use error::{Error, FileError};
pub use event::{Event, Frame, Kind, Module, Site, Source};
pub use format::{
    EXTENSION, MAX_ACCESS_BYTES, MAX_ACTORS, MAX_FRAMES, MAX_SITES, MAX_TEXT_BYTES, VERSION,
};
pub use reader::{Ending, Reader};
pub use recording::{DEFAULT_EVENT_LIMIT, Merged, Recording, Trace};
pub use step::{Act, Header, STRANGER, Step};
pub use steps::Steps;
pub use tail::{TAIL_BYTES, tail_path};
pub use writer::Writer;
