//! What no case may do, whatever else it checks: hang, or make a modelled NIC's DMA fault.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use ferrule::model::{Fabric, Monitor};

/// Far beyond what any case takes, even on a crowded machine.
const PATIENCE: Duration = Duration::from_secs(300);

/// Ends the process unless it is dropped in time.
pub struct Guard {
    _alive: Sender<()>,
    monitor: Option<Monitor>,
}

impl Guard {
    /// Starts the clock.
    pub fn start() -> Self {
        let test = thread::current().name().unwrap_or("a test").to_owned();
        let seed = crate::seeds::current().map(|seed| format!(" with seed {seed}"));
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || {
            if receiver.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                // `eprintln!` would go to the harness's capture, which dies with the process.
                let _ = writeln!(std::io::stderr(), "{test} hangs{}", seed.unwrap_or_default());
                std::process::exit(1);
            }
        });
        Self { _alive: sender, monitor: None }
    }

    pub(crate) fn watch(&mut self, fabric: Fabric) -> Fabric {
        self.monitor = Some(fabric.monitor());
        fabric
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if let Some(monitor) = self.monitor.as_ref().filter(|_| !thread::panicking()) {
            assert_eq!(monitor.faults(), 0, "a NIC reached outside mapped memory");
        }
    }
}
