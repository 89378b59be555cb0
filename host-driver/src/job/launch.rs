//! From a launcher and the environment to a connected job.

use super::Job;
use super::pmi::Launcher;
use crate::soft::{self, Progress};
use crate::{Error, RemoteWindow, Result};

pub(super) fn join(progress: Progress) -> Result<Job> {
    choice("FERRULE_DEVICE", &["soft"])?;
    choice("FERRULE_LINK", &["shm"])?;
    let Some(mut launcher) = Launcher::find()? else {
        return Ok(Job::of_devices(soft::devices(1, progress)?)?.remove(0));
    };
    let nic = soft::create(launcher.rank, launcher.ranks)?;
    let addresses = launcher.all_gather(&nic.address())?;
    let mut job = Job::unconnected(&soft::connect(nic, &addresses, progress)?)?;
    // This second meeting also keeps every rank alive until all have attached to it.
    let mailbox = job.channels.mailbox();
    let keys = launcher.all_gather(&mailbox.key())?;
    let mailboxes =
        (0..).zip(keys).map(|(rank, key)| RemoteWindow::new(rank, key, mailbox.length()));
    job.channels.connect(mailboxes.collect());
    launcher.finish().map(|()| job)
}

/// The value of an environment variable, or the first of `choices` if it is unset or empty.
fn choice(variable: &str, choices: &[&'static str]) -> Result<&'static str> {
    let value = std::env::var_os(variable).unwrap_or_default();
    let value = value.to_string_lossy();
    let wanted = Some(value.trim()).filter(|value| !value.is_empty()).unwrap_or(choices[0]);
    choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(wanted)).ok_or_else(|| {
        Error::Invalid(format!("{variable} is {value:?}; set it to {}", choices.join(" or ")))
    })
}
