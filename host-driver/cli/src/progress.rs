//! Progress bars, which show only on a terminal.

use std::borrow::Cow;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub fn bar(phase: impl Into<Cow<'static, str>>, steps: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:9} {wide_bar} {percent:>3}% {eta:>4} left");
    ProgressBar::new(steps)
        .with_style(style.expect("the template is valid"))
        .with_message(phase)
        .with_finish(ProgressFinish::AndClear)
}

/// For a job's ranks, of which only one shows it.
pub fn bar_if(is_shown: bool, phase: &'static str, steps: u64) -> ProgressBar {
    if is_shown { bar(phase, steps) } else { ProgressBar::hidden() }
}
