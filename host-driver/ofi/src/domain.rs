//! A domain, which owns all of its objects. They name each other by their places in it.

use ferrule::raw;
use ferrule_abi::Access;
use ferrule_core::WindowKey;
use ferrule_ofi_abi::*;
use slab::Slab;

use crate::completions::{Outlet, Sink};
use crate::endpoint::{Endpoint, LOOK, Settings};
use crate::error::{Errno, Result, require};
use crate::limits;
use crate::resources::{Resources, Window};

/// The place of a region that has no window. The lowest slots are the driver's own.
const NO_WINDOW: usize = 0;

#[derive(Default)]
pub struct Domain {
    pub endpoints: Slab<Endpoint>,
    pub resources: Resources,
    /// Whether its program chooses the keys of its regions.
    pub chooses_keys: bool,
}

impl Window {
    fn expose(&self, endpoint: &mut Endpoint) -> Result {
        // The window closes with the endpoint whose address leads to it.
        if endpoint.is_rider {
            return Ok(());
        }
        let (&Self { address, length, access, .. }, ids) = (self, endpoint.notifications());
        // SAFETY: the promise made to `register`.
        Ok(unsafe { endpoint.nic.expose(&self.key, address, length, access, ids) }?)
    }
}

impl Domain {
    pub fn open_endpoint(&mut self, settings: Settings) -> Result<usize> {
        require(self.endpoints.len() < limits::OBJECTS, FI_ENOSPC)?;
        let mut endpoint = Endpoint::open(settings, self.endpoints.iter().map(|(_, it)| it))?;
        self.resources.windows.values().try_for_each(|window| window.expose(&mut endpoint))?;
        let place = self.endpoints.insert(endpoint);
        self.connect_window_counters().inspect_err(|_| self.close_endpoint(place))?;
        Ok(place)
    }

    pub fn close_endpoint(&mut self, place: usize) {
        let mut endpoint = self.endpoints.remove(place);
        endpoint.settle(&mut self.resources);
        endpoint.count_arrivals(&mut self.resources);
        for (_, sink) in &mut self.resources.sinks {
            sink.endpoints.retain(|&other| other != place);
            sink.bell.iter().zip(endpoint.nic.fd()).for_each(|(bell, fd)| bell.ignore(fd));
        }
    }

    /// Makes reading or waiting on `sink` drive `endpoint`.
    pub fn connect(&mut self, endpoint: usize, sink: usize) -> Result {
        let Sink { endpoints, bell, .. } = &mut self.resources.sinks[sink];
        if !endpoints.contains(&endpoint) {
            let mut interrupts = bell.iter().zip(self.endpoints[endpoint].nic.fd());
            interrupts.try_for_each(|(bell, fd)| bell.watch(fd))?;
            endpoints.push(endpoint);
        }
        Ok(())
    }

    /// Connects the counters of windows to the endpoints that count for them.
    fn connect_window_counters(&mut self) -> Result {
        let counting = self.endpoints.iter().filter(|(_, it)| it.counts_arrivals());
        let counters = || self.resources.windows.values().filter_map(|window| window.counter);
        let pairs: Vec<_> =
            counting.flat_map(|(it, _)| counters().map(move |sink| (it, sink))).collect();
        pairs.into_iter().try_for_each(|(endpoint, sink)| self.connect(endpoint, sink))
    }

    /// Makes `counter` count what changes a window from now on.
    pub fn bind_window(&mut self, place: usize, counter: usize) -> Result {
        self.count_arrivals();
        let unbound =
            self.resources.windows.get_mut(&(place as u16)).filter(|it| it.counter.is_none());
        unbound.ok_or(Errno(FI_EINVAL))?.counter = Some(counter);
        self.connect_window_counters()
    }

    pub fn count_arrivals(&mut self) {
        self.endpoints.iter_mut().for_each(|(_, it)| it.count_arrivals(&mut self.resources));
    }

    /// A counter may close before the windows that it is bound to, or after them.
    pub fn close_sink(&mut self, place: usize) -> Result {
        require(!self.endpoints.iter().any(|(_, it)| it.is_bound_to(place)), FI_EBUSY)?;
        for window in self.resources.windows.values_mut() {
            window.counter.take_if(|counter| *counter == place);
        }
        self.resources.sinks.remove(place);
        Ok(())
    }

    /// The sink, after its endpoints have made progress.
    #[inline(always)]
    pub fn refreshed(&mut self, sink: usize) -> &mut Sink {
        for at in 0..self.resources.sinks[sink].endpoints.len() {
            let endpoint = self.resources.sinks[sink].endpoints[at];
            let endpoint = &mut self.endpoints[endpoint];
            endpoint.poll(&mut self.resources);
            endpoint.count_new_arrivals(&mut self.resources);
            endpoint.notice_failure(&mut self.resources);
        }
        &mut self.resources.sinks[sink]
    }

    /// The devices of a sink's endpoints.
    pub fn backends(&self, sink: usize) -> impl Iterator<Item = &ferrule_core::Backend> {
        self.resources.sinks[sink].endpoints.iter().map(|&it| self.endpoints[it].nic.backend())
    }

    /// Fills `outlet` from a completion queue, and returns how many entries it got.
    #[inline(always)]
    pub fn read(&mut self, sink: usize, outlet: &mut Outlet) -> Result<usize> {
        let queue = &self.resources.sinks[sink];
        match *queue.endpoints {
            // A program that has entries to work on loses nothing if the NIC waits for its next call.
            _ if !queue.entries.is_empty() && outlet.has_room() => {}
            [only] => self.endpoints[only].poll_into(&mut self.resources, sink, outlet),
            _ => _ = self.refreshed(sink),
        }
        self.resources.sinks[sink].drain(outlet)
    }

    /// Makes the sink's bell ring for whatever its next refresh does not show.
    pub fn arm(&mut self, sink: usize) -> Result {
        let sink = &mut self.resources.sinks[sink];
        sink.bell.as_ref().ok_or(Errno(FI_EINVAL))?.silence();
        sink.is_armed = true;
        Ok(sink.endpoints.iter().try_for_each(|&endpoint| self.endpoints[endpoint].nic.arm())?)
    }

    /// Wakes a program that sleeps on the sink's bell by itself, if it may be waiting in vain.
    pub fn set_alarm(&mut self, sink: usize) -> Result {
        let Sink { endpoints, bell, .. } = &self.resources.sinks[sink];
        let is_needed = endpoints.iter().any(|&it| self.endpoints[it].may_wait_in_vain());
        bell.iter().filter(|_| is_needed).try_for_each(|bell| bell.ring_after(LOOK))
    }

    pub fn insert_address(&mut self, vector: usize, name: raw::Name) -> Result<u64> {
        let address = self.resources.vectors[vector].insert(name)?;
        let mut bound = self.endpoints.iter_mut().filter(|(_, it)| it.vector == Some(vector));
        match bound.try_for_each(|(_, it)| it.expect_peer(&self.resources, address)) {
            Ok(()) => Ok(address),
            Err(refusal) => self.remove_address(vector, address).and(Err(refusal)),
        }
    }

    pub fn remove_address(&mut self, vector: usize, address: u64) -> Result {
        self.resources.vectors[vector].remove(address)?;
        self.endpoints.iter_mut().for_each(|(_, endpoint)| endpoint.forget(vector, address));
        Ok(())
    }

    pub fn close_vector(&mut self, place: usize) -> Result {
        require(self.endpoints.iter().all(|(_, it)| it.vector != Some(place)), FI_EBUSY)?;
        self.resources.vectors.remove(place);
        Ok(())
    }

    /// Returns the window's place, and what the program calls its key.
    ///
    /// # Safety
    /// What peers touch of the memory stays valid for `rights` until `deregister`.
    pub unsafe fn register(
        &mut self,
        address: usize,
        length: usize,
        rights: u64,
        requested: u64,
    ) -> Result<(usize, u64)> {
        require(address.checked_add(length).is_some(), FI_EINVAL)?;
        let mut access = Access::empty();
        access.set(Access::READ, rights & FI_REMOTE_READ != 0);
        access.set(Access::WRITE | Access::ATOMIC, rights & FI_REMOTE_WRITE != 0);
        let key = match self.chooses_keys {
            // Memory that no peer may touch needs no window, and so takes no key from those that do.
            true if access.is_empty() => return Ok((NO_WINDOW, requested)),
            true => WindowKey::chosen(requested.try_into().or(Err(Errno(FI_EKEYREJECTED)))?),
            false => WindowKey::new()?.ok_or(Errno(FI_ENOSPC))?,
        };
        let (slot, number) =
            (key.get().slot(), if self.chooses_keys { requested } else { key.get().0 });
        match self.resources.windows.get(&slot) {
            None => {}
            Some(other) if other.key.get() == key.get() => return Err(Errno(FI_ENOKEY)),
            Some(_) => {
                let other = number ^ WindowKey::MOST_PINNED as u64;
                let cause =
                    format!("the keys {number} and {other} cannot both be open; choose another");
                return Err(Errno::explained(FI_ENOKEY, cause));
            }
        }
        let window = Window { key, counter: None, address, length, access };
        // On a card, one that counts must come before those that ride on its NIC.
        let mut endpoints: Vec<_> = self.endpoints.iter_mut().map(|(_, it)| it).collect();
        endpoints.sort_by_key(|it| !it.counts_arrivals());
        let exposed = endpoints.into_iter().try_for_each(|it| window.expose(it));
        self.resources.windows.insert(slot, window);
        exposed.map(|()| (slot.into(), number)).inspect_err(|_| self.deregister(slot.into()))
    }

    pub fn deregister(&mut self, place: usize) {
        self.count_arrivals();
        if let Some(window) = self.resources.windows.remove(&(place as u16)) {
            for (_, endpoint) in &mut self.endpoints {
                endpoint.nic.revoke(&window.key);
                endpoint.forget_arrivals(place as u16);
            }
        }
    }
}
