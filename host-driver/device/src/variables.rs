//! Every `FERRULE_*` variable that Rust code reads, and the one way to read it.
//!
//! Blanks around a value do not count, an empty value is no value, and keywords may have any case.
//! The C sources and scripts, which users' compilers and shells run, each have a reader that agrees.

use std::ffi::{OsStr, OsString};
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use ferrule_abi::datagram;
use ferrule_abi::message::PortLayout;
use ipnet::Ipv4Net;

use crate::pci::Address;
use crate::{Error, Result};

/// The smallest MTU that works, with either version of IP.
pub const MIN_MTU: u32 = datagram::MIN_BYTES as u32 + 48;
/// The time-outs that may be set.
pub const TIMEOUTS: RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(1_000_000);

/// What runs the firmware.
pub const DEVICE: Variable<Device> =
    Variable::new("FERRULE_DEVICE", "soft, model, or a card such as vfio:3b:00.0", device);
/// A card's address with its subnet, and its router or else zero.
pub const CARD_ADDRESS: Variable<(Ipv4Net, Ipv4Addr)> = Variable::new(
    "FERRULE_CARD_ADDRESS",
    "an address such as 10.0.0.2/24, or 10.0.0.2/24,10.0.0.1 with a router",
    card_address,
);
/// The file or preset of the provider's model.
pub const CONFIG: Text = Text("FERRULE_CONFIG");

/// The only link between software NICs.
pub const LINK: Variable<Link> = Variable::new("FERRULE_LINK", "shm or udp", |text| {
    keyword(text, [Link::Shm, Link::Udp].map(|link| (link.name(), link)))
});
/// The interface, subnet or address to listen on.
pub const INTERFACE: Text = Text("FERRULE_INTERFACE");
/// The ports that NICs may take.
pub const PORTS: Variable<RangeInclusive<u16>> =
    Variable::new("FERRULE_PORTS", "a range such as 50000-50255", |text| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|it| !it.is_empty())
    });
/// The bytes of the longest IP packet.
pub const MTU: Variable<u32> =
    Variable::new("FERRULE_MTU", "a size of 656 bytes or more", |text| {
        bytes(text).ok()?.try_into().ok().filter(|&mtu| mtu >= MIN_MTU)
    });
/// The most TCP streams of a NIC in each direction.
pub const STREAMS: Variable<u16> =
    Variable::new("FERRULE_STREAMS", "a number from 0 to 65535", |text| text.parse().ok());
/// How long a peer may be silent.
pub const TIMEOUT: Variable<Duration> =
    Variable::new("FERRULE_TIMEOUT", "a number of seconds from 0.1 to 1000000", |text| {
        Duration::try_from_secs_f64(text.parse().ok()?).ok().filter(|it| TIMEOUTS.contains(it))
    });
/// What `ferrule mpirun` tells the ranks of a job that has one host.
pub const ONE_HOST: Text = Text("FERRULE_ONE_HOST");
/// The launcher's PMIx library.
pub const PMIX: Text = Text("FERRULE_PMIX");

/// The launcher that `ferrule mpirun` starts.
pub const MPIRUN: Text = Text("FERRULE_MPIRUN");
/// Who serves an MPI program's windows.
pub const WINDOWS: Variable<Windows> = Variable::new("FERRULE_WINDOWS", "nic or mpi", |text| {
    keyword(text, [("nic", Windows::Nic), ("mpi", Windows::Mpi)])
});
/// The cap on an endpoint's unexpected messages, in MiB. A number with no unit counts those.
pub const UNEXPECTED_MIB: Variable<u64> =
    Variable::new("FERRULE_UNEXPECTED_MIB", "1 to 16384, or a size such as 2GiB", |text| {
        let mib = text.parse().ok().or_else(|| bytes(text).ok().map(|it| it >> 20));
        mib.filter(|mib| (1..=PortLayout::MAX_UNEXPECTED_BYTES >> 20).contains(mib))
    });
/// The implementation of notified RMA. Its C sources read it.
pub const NOTIFY: Text = Text("FERRULE_NOTIFY");
/// The library that those load.
pub const NOTIFY_LIBRARY: Text = Text("FERRULE_NOTIFY_LIBRARY");

/// The folder for counters.
pub const STATS: Text = Text("FERRULE_STATS");
/// The folder for traces.
pub const PROFILE: Text = Text("FERRULE_PROFILE");
/// The events after which a process stops recording.
pub const PROFILE_EVENTS: Variable<u64> =
    Variable::new("FERRULE_PROFILE_EVENTS", "a count above 0", |text| within(text, 1..=u64::MAX));
/// One in so many bursts of threads' accesses is recorded.
pub const PROFILE_SAMPLE: Variable<u32> =
    Variable::new("FERRULE_PROFILE_SAMPLE", "a count from 1 to 1000000", |text| {
        within(text, 1..=1_000_000)
    });
/// As 1, it makes the runtime for threads, which reads it, wait for `ferrule_profile_start`.
pub const PROFILE_PAUSED: Text = Text("FERRULE_PROFILE_PAUSED");
/// The compiler of `ferrule cc`.
pub const CC: Text = Text("FERRULE_CC");
/// That of `ferrule c++`.
pub const CXX: Text = Text("FERRULE_CXX");
/// That of `ferrule fc`.
pub const FC: Text = Text("FERRULE_FC");

/// What runs the firmware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Device {
    /// This host's CPUs.
    #[default]
    Soft,
    /// The timed hardware model, in one process.
    Model,
    /// A card.
    Vfio(Address),
}

impl Device {
    /// As a user writes it.
    pub fn name(self) -> String {
        match self {
            Self::Soft => "soft".into(),
            Self::Model => "model".into(),
            Self::Vfio(address) => format!("vfio:{address}"),
        }
    }

    /// Its address, if it is a card.
    pub fn card(self) -> Option<Address> {
        if let Self::Vfio(address) = self { Some(address) } else { None }
    }
}

/// What carries frames between software NICs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// Rings in shared memory.
    Shm,
    /// Datagrams.
    Udp,
}

impl Link {
    /// What [`LINK`] calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Shm => "shm",
            Self::Udp => "udp",
        }
    }
}

/// Who serves an MPI program's windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Windows {
    /// Ferrule's layer.
    Nic,
    /// The MPI itself.
    Mpi,
}

/// A variable that holds a path or a name, and so has no wrong value.
#[derive(Clone, Copy)]
pub struct Text(&'static str);

impl Text {
    /// Its name in the environment.
    pub const fn name(self) -> &'static str {
        self.0
    }

    /// Its value, if it has one.
    pub fn get(self) -> Option<OsString> {
        let value = std::env::var_os(self.0)?;
        Some(OsStr::from_bytes(value.as_bytes().trim_ascii()).to_owned())
            .filter(|it| !it.is_empty())
    }

    /// The same as a path.
    pub fn path(self) -> Option<PathBuf> {
        self.get().map(PathBuf::from)
    }
}

/// A variable that holds a `T`.
pub struct Variable<T> {
    text: Text,
    allowed: &'static str,
    parse: fn(&str) -> Option<T>,
}

impl<T> Variable<T> {
    /// One whose error says that it can be set to what is `allowed`.
    pub const fn new(
        name: &'static str,
        allowed: &'static str,
        parse: fn(&str) -> Option<T>,
    ) -> Self {
        Self { text: Text(name), allowed, parse }
    }

    /// Its name in the environment.
    pub const fn name(&self) -> &'static str {
        self.text.name()
    }

    /// Its value, if it has one.
    pub fn get(&self) -> Result<Option<T>> {
        let Some(text) = self.text.get() else { return Ok(None) };
        let (name, allowed) = (self.name(), self.allowed);
        let refusal = || Error::Invalid(format!("{name} is {text:?}; set it to {allowed}"));
        text.to_str().and_then(self.parse).map(Some).ok_or_else(refusal)
    }

    /// The value of the `option` that overrides it, or else its own.
    pub fn unless(&self, option: Option<T>) -> Result<Option<T>> {
        option.map_or_else(|| self.get(), |value| Ok(Some(value)))
    }

    /// Reads such an option.
    pub fn parse(&self, text: &str) -> Result<T, String> {
        (self.parse)(text.trim()).ok_or_else(|| format!("use {}", self.allowed))
    }
}

/// A size such as `4096`, `64K` or `1.5 MiB`. Every unit is a power of 1,024.
pub fn bytes(text: &str) -> Result<u64, parse_size::Error> {
    parse_size::Config::new().with_binary().parse_size(text.trim())
}

/// A number that is in `range`.
pub fn within<T: FromStr + PartialOrd>(text: &str, range: RangeInclusive<T>) -> Option<T> {
    text.parse().ok().filter(|number| range.contains(number))
}

fn keyword<T, const N: usize>(text: &str, words: [(&str, T); N]) -> Option<T> {
    words.into_iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|(_, value)| value)
}

fn device(text: &str) -> Option<Device> {
    keyword(text, [("soft", Device::Soft), ("model", Device::Model)])
        .or_else(|| Address::of_device(text)?.ok().map(Device::Vfio))
}

fn card_address(text: &str) -> Option<(Ipv4Net, Ipv4Addr)> {
    let (subnet, router) = text.split_once(',').unwrap_or((text, "0.0.0.0"));
    let (subnet, router): (Ipv4Net, Ipv4Addr) =
        (subnet.trim().parse().ok()?, router.trim().parse().ok()?);
    (router.is_unspecified() || subnet.contains(&router)).then_some((subnet, router))
}
