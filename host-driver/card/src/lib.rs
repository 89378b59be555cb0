//! Cards: the firmware on a processor of its own, behind a PCI BAR.
//!
//! A [`Card`] sits on any [`Hardware`], such as [`vfio`]'s, and gives each rank a [`Client`].
//!
//! Programs use the `ferrule` crate. This one is its inside, and promises no stable interface.

mod backend;
mod hardware;
mod mailbox;
mod session;
mod update;
pub mod vfio;
mod watchman;

use std::fmt;
use std::sync::Arc;

use ferrule_abi::Counters;
pub use ferrule_abi::mailbox::{BoardId, Description, Network};
use ferrule_abi::mailbox::{Code, Division};
pub use ferrule_device::{Error, Result};
use zerocopy::{FromBytes, IntoBytes};

pub use self::backend::Client;
pub use self::hardware::Hardware;
use self::mailbox::Mailbox;
use self::session::Session;
pub use self::update::Flashed;

/// An open card. Clones share it.
#[derive(Clone)]
pub struct Card(Arc<Session>);

/// What a rank on a card has counted so far.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RankCounters {
    /// The rank.
    pub rank: u32,
    /// The ranks of its job.
    pub ranks: u32,
    /// Its counters.
    pub counters: Counters,
}

impl Card {
    /// Restarts the card, and divides it equally among up to `ranks` ranks.
    pub fn open(hardware: Arc<dyn Hardware>, ranks: u32) -> Result<Self> {
        let card = Self::restart(hardware)?;
        let most = card.describe()?.max_clients;
        card.0.mailbox.fault().map_or(Ok(()), |fault| Err(Error::Device(fault)))?;
        Error::check_limit("ranks on one card", ranks as usize, most.into())?;
        let session = ferrule_device::random_word().map_err(|cause| {
            Error::system("number the card's session", cause, "allow getrandom")
        })?;
        let division = Division { session: session as u32 | 1, clients: ranks.max(1) };
        card.0.request("divide the card", Code::Divide, 0, division.as_bytes())?;
        Self::attach(card.hardware())
    }

    /// Takes the card as it is, even with failed firmware, whose log can then still be read.
    /// Nothing else may be using its mailbox.
    pub fn attach(hardware: Arc<dyn Hardware>) -> Result<Self> {
        let mailbox = Mailbox(hardware);
        mailbox.check_gateware()?;
        mailbox.await_firmware()?;
        Ok(Self(Arc::new(Session::new(mailbox, None))))
    }

    fn restart(hardware: Arc<dyn Hardware>) -> Result<Self> {
        Self::attach(Self::for_update(hardware)?.hardware())
    }

    /// What it sits on.
    pub fn hardware(&self) -> Arc<dyn Hardware> {
        Arc::clone(&self.0.mailbox.0)
    }

    /// What tells this start of its firmware from other starts, and from other cards.
    pub fn session(&self) -> u32 {
        self.0.number
    }

    /// What it is, and how it is set up.
    pub fn describe(&self) -> Result<Description> {
        self.0.query("describe the card", Code::Describe, &[])
    }

    /// Why its firmware has stopped, if it has.
    pub fn fault(&self) -> Option<String> {
        self.0.known_fault().map(str::to_owned).or_else(|| self.0.mailbox.fault())
    }

    /// Gives it its place on the network, before any rank is opened.
    pub fn set_network(&self, network: Network) -> Result<()> {
        self.0.request("set the card's address", Code::SetNetwork, 0, network.as_bytes()).map(drop)
    }

    /// The counters of the ranks that are running on it.
    pub fn counters(&self) -> Result<Vec<RankCounters>> {
        let mut ranks = Vec::new();
        'clients: for client in 0..self.describe()?.clients {
            let (mut counters, mut place, mut filled) = (Counters::default(), [0; 2], 0);
            while filled < size_of::<Counters>() {
                let offset = filled as u32;
                let reply = self.0.exchange(Code::ReadCounters, client, offset.as_bytes())?;
                let Ok(Ok((whose, bytes))) = reply.as_deref().map(FromBytes::read_from_prefix)
                else {
                    continue 'clients;
                };
                let rest = &mut counters.as_mut_bytes()[filled..];
                rest.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
                // An older release has fewer counters.
                (place, filled) =
                    (whose, filled + if bytes.is_empty() { rest.len() } else { bytes.len() });
            }
            ranks.push(RankCounters { rank: place[0], ranks: place[1], counters });
        }
        Ok(ranks)
    }

    /// The next bytes of its log from position `from` on, with the position of the first. That is
    /// later than `from` if the card has overwritten some. There are none at the log's end.
    pub fn read_log(&self, from: u32) -> Result<(u32, Vec<u8>)> {
        let reply = self.0.request("read the card's log", Code::ReadLog, 0, from.as_bytes())?;
        let (start, bytes) = u32::read_from_prefix(&reply).unwrap_or((from, &[]));
        Ok((start, bytes.to_vec()))
    }
}

impl fmt::Debug for Card {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Card")
    }
}
