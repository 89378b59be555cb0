//! What a user may choose about UDP links.

use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use ferrule_device::variables;

/// Long enough for a stop in a debugger, since a dead process shows by its closed port.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// A card cannot tell a closed port from silence.
const DEFAULT_CARD_TIMEOUT: Duration = Duration::from_secs(10);

const DEFAULT_STREAMS: u16 = 128;

/// How a software NIC uses UDP.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub struct UdpOptions {
    pub(super) interface: Option<String>,
    pub(super) ports: RangeInclusive<u16>,
    pub(super) mtu: Option<u32>,
    pub(super) timeout: Option<Duration>,
    pub(super) streams: u16,
}

impl Default for UdpOptions {
    fn default() -> Self {
        Self { interface: None, ports: 0..=0, mtu: None, timeout: None, streams: DEFAULT_STREAMS }
    }
}

impl UdpOptions {
    /// The smallest MTU that works, with either version of IP.
    pub const MIN_MTU: u32 = variables::MIN_MTU;
    /// The time-outs that may be set.
    pub const TIMEOUTS: RangeInclusive<Duration> = variables::TIMEOUTS;

    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Listens on the interface with this name, address or subnet, and not on all of them.
    /// A job on one host listens on loopback regardless: on `::1` if this is an IPv6 one.
    pub fn interface(self, interface: impl Into<String>) -> Self {
        Self { interface: Some(interface.into()), ..self }
    }

    /// Takes the first free one of these ports, and not any that the kernel likes.
    pub fn ports(self, ports: RangeInclusive<u16>) -> Self {
        Self { ports, ..self }
    }

    /// Keeps IP packets to this many bytes. A path that is narrower than the interface is found
    /// without it. A card cannot know its network, and keeps to 1,500 unless this allows more.
    pub fn mtu(self, bytes: u32) -> Self {
        Self { mtu: Some(bytes), ..self }
    }

    /// How long a peer may fail to answer before it counts as crashed. The default is 300 s, and
    /// 10 s on a card. A software NIC gives up at once a peer whose port is closed.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// The most TCP streams for long payloads, in each direction. The default is 128. All of a
    /// process's take at most a quarter of `ulimit -n`. With zero, a NIC uses no TCP.
    pub fn streams(self, streams: u16) -> Self {
        Self { streams, ..self }
    }

    /// The time-out for a card, if all options are in range.
    #[doc(hidden)]
    pub fn checked_timeout(&self) -> io::Result<Duration> {
        self.check().map(|()| self.timeout.unwrap_or(DEFAULT_CARD_TIMEOUT))
    }

    /// The MTU for a card.
    #[doc(hidden)]
    pub fn card_mtu(&self) -> u32 {
        self.mtu.unwrap_or(1500)
    }

    pub(super) fn patience(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    pub(super) fn check(&self) -> io::Result<()> {
        let (ports, timeout) = (&self.ports, &self.patience());
        let complaint = match self.mtu {
            Some(mtu) if mtu < Self::MIN_MTU => {
                format!("an MTU of {mtu} is below the limit of {}", Self::MIN_MTU)
            }
            _ if !Self::TIMEOUTS.contains(timeout) => {
                format!("a time-out of {timeout:?} is outside {:?}", Self::TIMEOUTS)
            }
            _ if ports.is_empty() => format!("{}-{} holds no port", ports.start(), ports.end()),
            _ => return Ok(()),
        };
        Err(io::Error::new(io::ErrorKind::InvalidInput, complaint))
    }
}
