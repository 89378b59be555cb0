//! Finds in communication traces which part of a program communicates badly, and what to change.
//!
//! `docs/profiling.md` defines every figure.
//!
//! ```no_run
//! use ferrule_profile::trace::Recording;
//! use ferrule_profile::{Report, Settings};
//!
//! let recording = Recording::open("traces".as_ref())?;
//! let report = Report::new(&recording, Settings::default(), |_bytes_read| {})?;
//! println!("{}", report.text());
//! # Ok::<(), ferrule_profile::trace::FileError>(())
//! ```

mod advice;
mod analysis;
pub mod calls;
mod compare;
mod distance;
mod output;
mod places;
mod report;
pub mod runtime;
mod scaling;
mod settings;
mod variables;

pub use advice::{Cure, Party, Suggestion};
pub use compare::{Baseline, CallChange, Change, Comparison};
pub use distance::ReuseDistances;
pub use ferrule_trace as trace;
pub use output::write_timeline;
pub use places::Place;
pub use report::{Analysis, Conflict, Faults, Histogram, Metrics, Pair, Region, Report};
pub use scaling::{Growth, Point};
pub use settings::{BadSettings, Settings};
pub use variables::Object;
