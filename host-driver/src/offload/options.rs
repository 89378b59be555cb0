//! How to make a shared queue.

use std::time::Duration;

use crate::{Device, Error, PortOptions, QueueOptions, Result, limits};

/// How to make a [`SharedQueue`](crate::SharedQueue). [`QueueOptions`] convert into these, and then
/// describe each endpoint.
///
/// ```
/// # let job = ferrule::Job::join()?;
/// let options = ferrule::SharedOptions::new().endpoints(2).port(0);
/// let queue = job.domain().shared_queue_with(options)?;
/// # Ok::<(), ferrule::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct SharedOptions {
    pub(super) queue: QueueOptions,
    endpoints: Option<usize>,
    pub(super) modelled_cost: Duration,
    pub(super) is_restless: bool,
}

impl Default for SharedOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl From<QueueOptions> for SharedOptions {
    fn from(queue: QueueOptions) -> Self {
        Self { queue, endpoints: None, modelled_cost: Duration::ZERO, is_restless: false }
    }
}

impl SharedOptions {
    /// No port, and endpoints of 1,024 entries: at most one for each CPU that the thread may use.
    pub fn new() -> Self {
        QueueOptions::new().depth(1024).into()
    }

    /// Lets it send and receive messages, as [`QueueOptions::port`] does.
    pub fn port(self, port: impl Into<PortOptions>) -> Self {
        Self { queue: self.queue.port(port), ..self }
    }

    /// The most endpoints that it may open, from 1 to [`limits::ENDPOINTS`].
    pub fn endpoints(self, most: usize) -> Self {
        Self { endpoints: Some(most), ..self }
    }

    /// On a model, gives each endpoint a processor of its own, which takes `time` for an operation,
    /// up to a second. Other devices ignore it.
    pub fn modelled_cost(self, time: Duration) -> Self {
        Self { modelled_cost: time.min(Duration::from_secs(1)), ..self }
    }

    /// Moves peers between endpoints all the time, for tests. Not part of the stable interface.
    #[doc(hidden)]
    pub fn restless(self) -> Self {
        Self { is_restless: true, ..self }
    }

    pub(super) fn most_endpoints(&self, device: &Device) -> Result<usize> {
        let cpus = || std::thread::available_parallelism().map_or(1, usize::from);
        match self.endpoints {
            Some(0) => Err(Error::Invalid("a shared queue needs an endpoint; allow one".into())),
            Some(most) => Error::check_limit("endpoints", most, limits::ENDPOINTS).map(|()| most),
            // A model's results may not depend on the machine that runs it.
            None if device.info().modelled => Ok(limits::ENDPOINTS),
            None => Ok(cpus().min(limits::ENDPOINTS)),
        }
    }
}
