//! Communication traces: what one process did, as a stream of [`Event`]s and [`Step`]s.
//!
//! A [`Writer`] and a [`Reader`] each hold one block at a time, and a [`Recording`] is the traces of
//! one run. `docs/profiling.md` gives the format.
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

mod error;
mod event;
mod format;
mod reader;
mod recording;
mod step;
mod steps;
mod writer;

pub use error::{Error, FileError};
pub use event::{Event, Frame, Kind, Module, Site, Source};
pub use format::{MAX_ACCESS_BYTES, MAX_ACTORS, MAX_FRAMES, MAX_SITES, MAX_TEXT_BYTES, VERSION};
pub use reader::{Ending, Reader};
pub use recording::{DEFAULT_EVENT_LIMIT, EXTENSION};
pub use recording::{Merged, Recording, Trace};
pub use step::{Act, Header, STRANGER, Step};
pub use steps::Steps;
pub use writer::Writer;
