//! The admin queue, and the numbers that its commands hand out.

mod orphans;

use std::time::Duration;

use ferrule_abi::message::{PORTS, PortLayout};
use ferrule_abi::{
    ADMIN_CONTEXT, Command, CommandCode, Completion, ContextLayout, Counters, Status,
};
use slab::Slab;
use zerocopy::{Immutable, IntoBytes, transmute};

use self::orphans::Orphans;
pub(crate) use self::orphans::SILENCE;
use crate::dma::{Backend, Dma};
use crate::rings::Rings;
use crate::wait::Wait;
use crate::{Error, Result};

/// A port that a device has opened.
pub(crate) struct OpenPort {
    pub layout: PortLayout,
    pub in_use: bool,
    /// None if the NIC takes its own.
    pub _memory: Option<Dma>,
}

/// A closing NIC waits for its last acknowledgements in naps that double, for about 2 s in all.
const FIRST_NAP: Duration = Duration::from_micros(8);
const NAPS: u32 = 18;

pub(crate) struct Admin {
    pub rings: Rings,
    /// The contexts and the region slots in use.
    pub contexts: Slab<()>,
    pub regions: Slab<()>,
    /// The slots that `regions` may hand out. The windows of a [`Space`](crate::Space) have the others.
    pub most_regions: usize,
    /// Ports stay open, with their memory, until the device stops.
    pub ports: [Option<OpenPort>; PORTS],
    pub orphans: Vec<Orphans>,
    pub has_bid_farewell: bool,
    stopped: bool,
}

impl Admin {
    pub fn new(backend: &Backend) -> Result<Self> {
        let mut contexts = Slab::new();
        contexts.insert(());
        let rings = Rings::new(backend, ADMIN_CONTEXT, 1, 1)?;
        Ok(Self {
            rings,
            contexts,
            regions: Slab::new(),
            most_regions: crate::limits::REGIONS,
            ports: Default::default(),
            orphans: Vec::new(),
            has_bid_farewell: false,
            stopped: false,
        })
    }

    pub fn layout(&self) -> ContextLayout {
        self.rings.layout(0)
    }

    /// Runs one command. The driver sends only good ones, so a failure means that the device is
    /// broken: it is then stopped, and the caller may free memory either way.
    pub fn run(&mut self, code: CommandCode, arguments: impl IntoBytes + Immutable) -> Result<()> {
        self.ask(code, arguments).map(drop)
    }

    /// The same for one that has a value.
    pub fn ask(
        &mut self,
        code: CommandCode,
        arguments: impl IntoBytes + Immutable,
    ) -> Result<[u64; 2]> {
        let answer = if self.stopped { None } else { self.exchange(Command::new(code, arguments)) };
        let status = answer.and_then(|answer| Status::decode(answer.seal.status));
        if let (Some(answer), Some(Status::Success)) = (answer, status) {
            return Ok(answer.value);
        }
        let fault = self.rings.backend().fault().map(|fault| Error::Device(fault.into()));
        self.stop(true);
        fault.map_or(Ok(()), Err)?;
        let cause =
            std::io::Error::other(status.map_or("no answer".into(), |status| status.to_string()));
        Err(Error::system(format!("run the device's {code:?} command"), cause, "reopen the device"))
    }

    pub fn counters(&mut self) -> Result<Counters> {
        let memory = Dma::zeroed(self.rings.backend(), size_of::<Counters>())?;
        self.run(CommandCode::ReadCounters, memory.address())?;
        let mut counters = Counters::default();
        memory.read(0, counters.as_mut_bytes())?;
        Ok(counters)
    }

    fn exchange(&mut self, command: Command) -> Option<Completion> {
        let mut wait = Wait::new(None, None);
        while self.rings.vacancy().is_none() {
            wait.pause(&mut self.rings, None).ok()?;
        }
        self.rings.push(transmute!(command));
        self.rings.ring();
        loop {
            if let Some(completion) = self.rings.pop() {
                return Some(completion);
            }
            wait.pause(&mut self.rings, None).ok()?;
        }
    }

    /// The program may have had a message whose sender has yet to hear that.
    fn send_acknowledgements(&mut self) {
        for nap in 0..NAPS {
            if !self.ask(CommandCode::CountOwed, ()).is_ok_and(|owed| owed != [0; 2]) {
                return;
            }
            let mut wait = Wait::new(Some(FIRST_NAP * (1 << nap)), None);
            while wait.pause(&mut self.rings, None).is_ok() {}
        }
    }

    pub fn stop(&mut self, crashed: bool) {
        if !crashed && !self.stopped && self.ports.iter().any(Option::is_some) {
            self.send_acknowledgements();
        }
        if !std::mem::replace(&mut self.stopped, true) {
            self.rings.backend().stop(crashed);
            self.abandon_orphans();
        }
    }
}
