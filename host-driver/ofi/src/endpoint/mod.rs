//! An endpoint: a NIC, what it is bound to, and the operations that it has not finished.

mod access;
mod arrivals;
mod atomics;
mod beside;
mod card;
mod complaints;
mod fence;
mod finish;
mod leavers;
mod messages;
mod numbers;
mod pace;
mod posting;
mod vigil;

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::File;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use ferrule::process::Kept;
use ferrule::raw;
use ferrule::variables;
use ferrule_abi::{Completion, Descriptor, Peer};
use ferrule_ofi_abi::*;

pub use self::access::Place;
use self::arrivals::Arrivals;
pub use self::atomics::{Form, Operands, Request, element_bytes};
use self::complaints::Complaint;
pub use self::messages::{TICKET_BITS, answer_tag};
use self::numbers::Numbers;
use self::pace::Pace;
pub use self::posting::Call;
use self::posting::Pending;
pub use self::vigil::LOOK;
use self::vigil::Vigil;
use crate::error::{Errno, Result, require};
use crate::limits;
use crate::resources::Resources;
use crate::services::Service;

/// How long closing waits for descriptors that the work queue has had no room for.
const LINGER: Duration = Duration::from_secs(2);

/// What an endpoint is opened with.
pub struct Settings {
    pub caps: u64,
    pub depth: usize,
    pub receives: usize,
    pub service: Option<Service>,
    pub transmit_flags: u64,
    pub receive_flags: u64,
}

/// An endpoint's transmitting or receiving half.
#[derive(Default)]
pub struct Half {
    queue: Option<usize>,
    /// `FI_COMPLETION` if every operation gets an entry, whatever its own flags.
    forced: u64,
    /// The flags of calls that take none.
    pub defaults: u64,
}

/// The directions that a counter can be bound to.
const COUNTED: [u64; 4] = [FI_READ, FI_WRITE, FI_RECV, FI_SEND];

pub struct Endpoint {
    pub nic: raw::Endpoint<Pending>,
    _announcement: Option<Kept<File>>,
    /// Whether another has opened its NIC, and the windows there.
    pub is_rider: bool,
    caps: u64,
    /// Its capabilities once it is enabled, and none before.
    allowed: u64,
    pub transmit: Half,
    pub receive: Half,
    counters: [Option<usize>; COUNTED.len()],
    /// The directions that have one.
    counted: u64,
    arrivals: Arrivals,
    pub vector: Option<usize>,
    /// The NIC's number for each address that it has met.
    peers: Vec<Option<Peer>>,
    numbers: Numbers,
    /// For each of the NIC's peers: whether it has had messages since the last flush for a fence.
    unflushed: Vec<bool>,
    /// The room below which a multi-receive is used up.
    pub least_room: u32,
    pace: Pace,
    visitor: Option<ferrule_core::Visitor>,
    /// Whether the work queue may hold anything but receives.
    may_have_unread: bool,
    most_pending: usize,
    /// Descriptors of the provider's own that wait for room, ahead of the program's next.
    backlog: VecDeque<Descriptor>,
    /// The NIC's records of claimed messages, by the contexts that claimed them.
    claims: HashMap<usize, u64>,
    /// Receives whose peers have left, by their ids, with the completions that cancel them.
    forsaken: HashMap<usize, Completion>,
    complaints: HashSet<Complaint>,
    vigil: Vigil,
}

impl Endpoint {
    /// One that only starts RMA and atomics rides on the NIC of one of the `others` with no messages.
    pub fn open<'a>(settings: Settings, others: impl Iterator<Item = &'a Self>) -> Result<Self> {
        const MESSAGES: u64 = FI_MSG | FI_TAGGED;
        let invalid = |error: ferrule::Error| Errno::explained(FI_EINVAL, error.to_string());
        let cap_mib = variables::UNEXPECTED_MIB.get().map_err(invalid)?;
        let needs = raw::Needs {
            depth: settings.depth,
            operations: settings.receives + limits::OWN_OPERATIONS,
            cap: cap_mib.map(|mib| (mib << 20) as usize),
            far_peers: raw::far_peers().map_err(invalid)?,
            has_messages: settings.caps & MESSAGES != 0,
            is_notified: settings.caps & FI_RMA_EVENT != 0,
        };
        let rides =
            settings.caps & (MESSAGES | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_RMA_EVENT) == 0;
        let mut hosts = others.filter(|it| rides && it.caps & MESSAGES == 0);
        let rider = hosts.find_map(|it| it.nic.open_rider(needs));
        let is_rider = rider.is_some();
        let mut nic = rider.unwrap_or_else(|| raw::Endpoint::open(needs))?;
        // Any sender may ask for `FI_DELIVERY_COMPLETE`. An MPI never looks at an unfinished receive.
        if !nic.runs_nic() && !crate::layer::is_mpi() {
            nic.receive_in_place();
        }
        Ok(Self {
            _announcement: settings.service.map_or(Ok(None), |it| it.announce(nic.name()))?,
            most_pending: nic.operations() - limits::OWN_OPERATIONS,
            visitor: nic.visitor(),
            may_have_unread: false,
            nic,
            is_rider,
            caps: settings.caps,
            allowed: 0,
            transmit: Half { defaults: settings.transmit_flags, ..Half::default() },
            receive: Half { defaults: settings.receive_flags, ..Half::default() },
            counters: Default::default(),
            counted: 0,
            arrivals: Arrivals::default(),
            vector: None,
            peers: Vec::new(),
            numbers: Numbers::default(),
            unflushed: Vec::new(),
            least_room: 64,
            pace: Pace::new(),
            backlog: VecDeque::new(),
            claims: HashMap::new(),
            forsaken: HashMap::new(),
            complaints: HashSet::new(),
            vigil: Vigil::default(),
        })
    }

    fn check_unenabled(&self) -> Result {
        require(self.allowed == 0, FI_EOPBADSTATE)
    }

    pub fn bind_vector(&mut self, vector: usize) -> Result {
        self.check_unenabled()?;
        require(self.vector.is_none(), FI_EINVAL)?;
        self.vector = Some(vector);
        Ok(())
    }

    pub fn bind_queue(&mut self, queue: usize, flags: u64) -> Result {
        self.check_unenabled()?;
        let directions = flags & !FI_SELECTIVE_COMPLETION;
        require(directions != 0 && directions & !(FI_SEND | FI_RECV) == 0, FI_EBADFLAGS)?;
        let mut halves = [(FI_SEND, &mut self.transmit), (FI_RECV, &mut self.receive)];
        require(
            halves.iter().all(|(it, half)| flags & it == 0 || half.queue.is_none()),
            FI_EINVAL,
        )?;
        for (_, half) in halves.iter_mut().filter(|(direction, _)| flags & direction != 0) {
            half.queue = Some(queue);
            half.forced = if directions == flags { FI_COMPLETION } else { 0 };
        }
        Ok(())
    }

    /// It may be enabled already.
    pub fn bind_counter(&mut self, counter: usize, all: u64) -> Result {
        let flags = all & !(FI_REMOTE_READ | FI_REMOTE_WRITE);
        require(flags & !COUNTED.iter().sum::<u64>() == 0, FI_EBADFLAGS)?;
        require(flags & self.counted == 0, FI_EINVAL)?;
        self.bind_arrivals(counter, all)?;
        self.counted |= flags;
        for (bound, _) in self.counters.iter_mut().zip(COUNTED).filter(|(_, it)| flags & it != 0) {
            *bound = Some(counter);
        }
        Ok(())
    }

    pub fn is_bound_to(&self, sink: usize) -> bool {
        let queues = [self.transmit.queue, self.receive.queue];
        [&queues[..], &self.counters, &self.arrivals.counters].concat().contains(&Some(sink))
    }

    pub fn enable(&mut self, resources: &mut Resources) -> Result {
        if self.allowed != 0 {
            return Ok(());
        }
        require(self.vector.is_some(), FI_ENOAV)?;
        let is_heard = |half: &Half, directions| {
            half.queue.is_some() || self.caps & directions == 0 || self.counted & directions != 0
        };
        let transmitting = FI_SEND | FI_READ | FI_WRITE;
        require(
            is_heard(&self.transmit, transmitting) && is_heard(&self.receive, FI_RECV),
            FI_ENOCQ,
        )?;
        self.expect_peers(resources)?;
        self.allowed = self.caps;
        self.expect_notices();
        self.progress(resources);
        Ok(())
    }

    /// The NIC's number for an address.
    #[inline(always)]
    fn peer(&mut self, resources: &Resources, address: u64) -> Result<Peer> {
        match self.peers.get(address as usize) {
            Some(&Some(peer)) => Ok(peer),
            _ => self.meet(resources, address),
        }
    }

    fn name_at<'a>(&self, resources: &'a Resources, address: u64) -> Result<&'a raw::Name> {
        resources.vectors[self.vector.ok_or(Errno(FI_ENOAV))?].name(address)
    }

    #[cold]
    fn meet(&mut self, resources: &Resources, address: u64) -> Result<Peer> {
        let (name, why) =
            (self.name_at(resources, address)?, "it has closed or died; see its output");
        self.meet_unless_gone(resources, address)?.ok_or_else(|| self.refuse(name, address, why))
    }

    fn meet_unless_gone(&mut self, resources: &Resources, address: u64) -> Result<Option<Peer>> {
        let name = self.name_at(resources, address)?;
        self.release_numbers();
        let mut met = self.nic.meet(name);
        if matches!(&met, Err(ferrule::Error::System { cause, .. }) if cause.kind() == ErrorKind::QuotaExceeded)
        {
            self.numbers.hurry();
            self.release_numbers();
            met = self.nic.meet(name);
        }
        let peer = match met {
            Ok(peer) => peer,
            Err(ferrule::Error::System { cause, .. }) if cause.kind() == ErrorKind::NotFound => {
                if self.numbers.has_crashed(address) {
                    return Err(self.refuse(name, address, "it has died; see its output"));
                }
                return Ok(None);
            }
            Err(ferrule::Error::System { cause, cure, .. }) => {
                return Err(self.refuse(name, address, &format!("{cause}; {cure}")));
            }
            Err(error) => return Err(self.refuse(name, address, &error.to_string())),
        };
        self.peers.resize(self.peers.len().max(address as usize + 1), None);
        self.peers[address as usize] = Some(peer);
        self.numbers.hold(peer, address);
        self.unflushed.resize(self.unflushed.len().max(peer as usize + 1), false);
        Ok(Some(peer))
    }

    pub fn forget(&mut self, vector: usize, address: u64) {
        if self.vector == Some(vector) {
            let peer = self.peers.get_mut(address as usize).and_then(Option::take);
            self.numbers.forget(peer, address);
            // Someone may be waiting for its place.
            if peer.is_some_and(|peer| self.nic.is_replaceable(peer)) {
                self.numbers.hurry();
            }
            self.release_numbers();
            self.complaints.remove(&Complaint::Unmet { address });
        }
    }

    /// Hands the NIC all that was posted, before it closes.
    pub fn settle(&mut self, resources: &mut Resources) {
        let start = Instant::now();
        while !self.backlog.is_empty() && start.elapsed() < LINGER {
            self.progress(resources);
        }
    }
}
