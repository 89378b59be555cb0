//! Opens the core's endpoint on a NIC of no job, on any device, and introduces its peers.
//!
//! This is for fronts in other languages' terms, whose descriptors name the process's own addresses.
//! It is no part of the stable interface.

mod card;
mod name;
mod peers;
mod soft;

use std::io;
use std::ops::{Deref, DerefMut};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use ferrule_abi::Completion;
use ferrule_core::{Device, Port, Record, Shape, Space};
use ferrule_soft::OpenNic;
use zerocopy::IntoBytes;

pub use self::name::Name;
use self::name::Place;
use self::soft::Seat;
pub use crate::job::Launcher;
use crate::job::Settings;
#[cfg(feature = "model")]
use crate::model::ModelledNic;
use crate::variables::{self, Link, Variable};
use crate::{Error, Rank, Result, limits};

/// How many peers on other hosts a front makes room for.
pub fn far_peers() -> Result<usize> {
    const LEAST: u32 = 4096;
    const UNIVERSE_SIZE: Variable<u32> =
        Variable::new("FI_UNIVERSE_SIZE", "a number of peers from 0 to 65536", |text| {
            variables::within(text, 0..=limits::JOB_RANKS)
        });
    Ok(UNIVERSE_SIZE.get()?.map_or(LEAST, |size| size.max(LEAST)) as usize)
}

/// What an endpoint is opened for.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    /// Entries of each ring.
    pub depth: usize,
    /// Receives and unfinished sends at once, if the device's default is not enough.
    pub operations: usize,
    /// Bytes of unexpected messages, in place of the device's default.
    pub cap: Option<usize>,
    /// Peers behind a software NIC's socket.
    pub far_peers: usize,
    /// Whether it must have port 0 and a NIC of its own, as a sender whom receives can name.
    pub has_messages: bool,
    /// Whether its name asks peers to notify with every access to its windows.
    pub is_notified: bool,
}

enum Nic {
    Soft(Seat),
    Card(Arc<card::Share>),
    #[cfg(feature = "model")]
    Model(ModelledNic),
}

/// The core's endpoint with a port, on a NIC that numbers its peers as it meets them.
pub struct Endpoint<T> {
    /// It comes first, so that it ends before its NIC.
    core: ferrule_core::Endpoint<T>,
    /// On a model: whether the last `pop` found a completion.
    is_reaping: bool,
    name: Name,
    operations: usize,
    cap: usize,
    nic: Nic,
}

/// The core's side of a job's device.
pub fn core_of(device: &crate::Device) -> Device {
    device.0.clone()
}

/// Whether the device that the environment chooses works only during calls.
pub fn is_modelled() -> bool {
    cfg!(feature = "model") && matches!(variables::DEVICE.get(), Ok(Some(variables::Device::Model)))
}

/// Whether the device that the environment chooses reaches only memory that is pinned for it.
pub fn pins_memory() -> bool {
    !matches!(variables::DEVICE.get(), Ok(None | Some(variables::Device::Soft)))
}

fn open_soft(settings: &Settings, far_peers: usize) -> Result<OpenNic> {
    let udp = Some(&settings.udp).filter(|_| settings.link != Some(Link::Shm));
    let open = OpenNic::new(settings.link != Some(Link::Udp), udp, far_peers as u32);
    let mut open = open.map_err(|cause| {
        let cure = "check FERRULE_INTERFACE, FERRULE_PORTS, FERRULE_MTU and FERRULE_TIMEOUT";
        crate::soft_devices::failure("create a software NIC", cause, cure)
    })?;
    open.name.rank = peers::short_rank().unwrap_or(open.name.rank);
    Ok(open)
}

/// The safe front on a software NIC of no job, for `ferrule check`: unlike a job, it needs no peer
/// to be reachable. If it has just one of `hosts`, it listens on loopback as a job would.
pub fn open_for_survey(hosts: usize, timeout: Duration) -> Result<(OpenNic, crate::Device)> {
    let mut settings = Settings::from_environment()?;
    settings.udp = settings.udp.timeout(timeout);
    if hosts == 1 {
        settings.udp = settings.udp.interface("lo");
    }
    let open = open_soft(&settings, hosts)?;
    let device = crate::Device(Device::open_of_no_job(open.nic.clone())?);
    Ok((open, device))
}

impl Nic {
    fn open(needs: Needs) -> Result<(Self, Arc<Space>, Place)> {
        #[cfg(feature = "model")]
        if is_modelled() {
            let (nic, device) = ModelledNic::open()?;
            let place = Place::Model { fabric: nic.fabric(), rank: device.identity().rank };
            return Ok((Self::Model(nic), Space::new(&device)?, place));
        }
        let settings = Settings::from_environment()?;
        if let Some(address) = settings.card {
            let open = || settings.open_card_at(address);
            let (share, port) = card::Share::for_endpoint(needs, open, &settings.udp)?;
            let (space, location) = (Arc::clone(&share.space), share.client.location);
            return Ok((
                Self::Card(share),
                space,
                Place::Card { location, port, rank: peers::short_rank() },
            ));
        }
        Seat::new(open_soft(&settings, needs.far_peers)?).map(Self::of_seat)
    }

    fn of_seat(seat: Seat) -> (Self, Arc<Space>, Place) {
        let (space, place) = (seat.space(), Place::Soft(seat.name));
        (Self::Soft(seat), space, place)
    }

    fn meet(&self, name: &Name) -> Result<Rank> {
        let refusal = |cause, cure| Error::system("reach a peer", cause, cure);
        match (self, name.place()) {
            (Self::Soft(open), Some(Place::Soft(name))) => open.meet(&name).map_err(|cause| {
                refusal(cause, "both must be open, run by one user, and have links in common")
            }),
            (Self::Card(share), Some(Place::Card { location, .. })) => share.client.meet(&location),
            #[cfg(feature = "model")]
            (Self::Model(nic), Some(Place::Model { fabric, rank })) => nic.meet(fabric, rank),
            _ => Err(refusal(
                io::Error::other("it is on another kind of device"),
                "set FERRULE_DEVICE to the same kind for both",
            )),
        }
    }

    #[inline(always)]
    fn note_work(&self) {
        #[cfg(feature = "model")]
        if let Self::Model(nic) = self {
            nic.wake_sleepers();
        }
    }
}

impl<T: Record> Endpoint<T> {
    /// Opens one. The environment chooses its device and its links, as for
    /// [`Job::join`](crate::Job::join), and `FERRULE_DEVICE` may also be `model`.
    pub fn open(needs: Needs) -> Result<Self> {
        Error::check_limit("peers", needs.far_peers, limits::JOB_RANKS as usize)?;
        Self::on(Nic::open(needs)?, needs)
    }

    /// Opens one on this one's software NIC, if that has room. It is for starting RMA alone: its
    /// name leads to the NIC's first endpoint.
    pub fn open_rider(&self, needs: Needs) -> Option<Result<Self>> {
        let Nic::Soft(seat) = &self.nic else { return None };
        // A port keeps the limits of its first user.
        Some(Self::on(Nic::of_seat(seat.beside()?), Needs { cap: None, operations: 0, ..needs }))
    }

    fn on((nic, space, place): (Nic, Arc<Space>, Place), needs: Needs) -> Result<Self> {
        let name = Name::of(place).notified(needs.is_notified);
        let number = if let Nic::Soft(seat) = &nic { seat.port } else { name.port() };
        let port = Port { number, unexpected_bytes: needs.cap, ..Port::default() };
        let (operations, cap) = port.limits(&space.domain.device);
        let operations = operations.max(needs.operations);
        let port = Some(Port { operations: Some(operations), ..port });
        let shape = Shape { depth: needs.depth, completion_depth: None, spin: None, port };
        let core = ferrule_core::Endpoint::over(&space, shape, Some(name.as_bytes()))?;
        Ok(Self { core, is_reaping: false, name, operations, cap, nic })
    }

    /// What another endpoint needs to [`meet`](Self::meet) it.
    pub fn name(&self) -> Name {
        self.name
    }

    /// How many receives and unfinished sends its port holds.
    pub fn operations(&self) -> usize {
        self.operations
    }

    /// How many bytes of unexpected messages its port holds.
    pub fn cap(&self) -> usize {
        self.cap
    }

    /// A count that grows while its NIC exchanges anything with a peer.
    pub fn traffic(&self) -> u64 {
        let counters = self.domain().device.counters().unwrap_or_default();
        counters.messages_sent + counters.messages_received + counters.frames_received
    }

    /// A card hears only the peers that it has met, and can fail.
    #[inline(always)]
    pub fn is_on_card(&self) -> bool {
        matches!(self.nic, Nic::Card(_))
    }

    /// Its number for the endpoint called `name`, which need not have heard of this one. The
    /// cause of a failure is `NotFound` if that one is gone.
    pub fn meet(&mut self, name: &Name) -> Result<Rank> {
        let peer = self.nic.meet(name)?;
        self.core.note_peer(peer, name.as_bytes());
        Ok(peer)
    }

    /// As the core's. A model's other endpoints may be asleep.
    #[inline(always)]
    pub fn ring(&mut self) {
        let is_new = self.core.unrung() != 0;
        self.core.ring();
        if is_new {
            self.nic.note_work();
        }
    }

    /// As the core's, and also true while `pop` needs its last call.
    #[inline(always)]
    pub fn has_completions(&self, count: u32) -> bool {
        self.core.has_completions(count) || self.is_reaping
    }

    /// As the core's. Call it until there is none.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Completion> {
        #[cfg(feature = "model")]
        if let Nic::Model(nic) = &self.nic {
            // The NIC may have been waiting for the entry that was freed last.
            if std::mem::replace(&mut self.is_reaping, self.core.has_completions(1)) {
                nic.wake_sleepers();
            }
        }
        self.core.pop()
    }

    /// As the core's, and a model has one too.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        #[cfg(feature = "model")]
        if let Nic::Model(nic) = &self.nic {
            return Some(nic.fd());
        }
        self.core.fd()
    }

    /// As the core's, but it leaves a card's failure to `check`.
    pub fn arm(&mut self) -> Result<()> {
        #[cfg(feature = "model")]
        if let Nic::Model(nic) = &self.nic {
            return nic.arm(&mut self.core);
        }
        match self.core.arm() {
            Err(Error::Device(_)) => Ok(()),
            outcome => outcome,
        }
    }
}

impl<T> Deref for Endpoint<T> {
    type Target = ferrule_core::Endpoint<T>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.core
    }
}

impl<T> DerefMut for Endpoint<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.core
    }
}
