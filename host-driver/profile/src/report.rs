//! All that is found in a recording. It is also the JSON.

mod compare;
mod scaling;

use ferrule_trace::{FileError, Recording, Source};
use serde::Serialize;

pub use self::compare::{Baseline, CallChange, Change, Comparison};
pub use self::scaling::{Growth, Point};
use crate::calls::Calls;
use crate::{Analysis, Settings, Suggestion, advice, analysis};

/// Everything that is known of a run, or of several at different input sizes.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The version of the JSON.
    pub version: u32,
    /// The command that was recorded, if that is known.
    pub command: Option<String>,
    /// The sizes that were assumed.
    pub settings: Settings,
    /// Why the figures may be incomplete.
    pub warnings: Vec<String>,
    /// What to change, best first.
    pub suggestions: Vec<Suggestion>,
    /// The time in each call, for an MPI or OpenSHMEM program.
    pub calls: Option<Calls>,
    /// One for each source that was recorded.
    pub analyses: Vec<Analysis>,
    /// How each region grows with the input, after [`Report::across_sizes`].
    pub scaling: Vec<Growth>,
    /// What has changed since another run, after [`Report::compare`].
    pub comparison: Option<Comparison>,
}

impl Report {
    /// Analyses a run, and now and then tells `progress` how many more bytes it has read.
    pub fn new(
        recording: &Recording,
        settings: Settings,
        mut progress: impl FnMut(u64),
    ) -> Result<Self, FileError> {
        let mut warnings = recording.warnings().to_vec();
        let (mut analyses, mut suggestions) = (Vec::new(), Vec::new());
        for source in [Source::Threads, Source::Nic] {
            let tallies = analysis::run(recording, source, settings, &mut warnings, &mut progress)?;
            let analysis = tallies.summarise(source, settings);
            if analysis.total.events != 0 {
                suggestions.extend(advice::suggest(&analysis, settings));
                analyses.push(analysis);
            }
        }
        let calls = Calls::of(recording)?;
        warnings.extend(calls.iter().filter_map(|calls| calls.warning.clone()));
        calls.iter().for_each(|calls| calls.advise(&mut suggestions));
        suggestions.sort_by(|one: &Suggestion, other| other.benefit.total_cmp(&one.benefit));
        let (command, scaling, comparison) = Default::default();
        Ok(Self {
            version: 1,
            command,
            settings,
            warnings,
            suggestions,
            calls,
            analyses,
            scaling,
            comparison,
        })
    }
}
