//! Cards in this host, driven from userspace through the kernel's vfio-pci.
//!
//! A card has one owner. That is the process which opens it, or a [`Broker`] that shares it among
//! the processes of one user. The broker guards them from each other's accidents only: each can
//! reach the whole card.

mod bind;
mod broker;
mod container;
mod function;
mod huge;
mod line;
mod space;
mod survey;

use std::io;
use std::sync::Arc;

use ferrule_abi::mailbox::{Code, Verdict};
use ferrule_device::process::above_streams;
use zerocopy::{FromBytes, IntoBytes};

pub use ferrule_device::pci::Address;

pub use self::bind::bind;
pub use self::broker::Broker;
use self::function::Function;
use self::line::{FAILED, Greeting, Line, Welcome};
pub use self::survey::{Found, survey};
use crate::mailbox::{Mailbox, Reply};
use crate::session::{Relay, Session};
use crate::{Card, Error, Hardware, Result};

/// The card at `address`, for ranks to run on: through this user's broker if it has one, and
/// otherwise restarted and divided among `ranks` ranks of this process.
pub fn open(address: Address, ranks: u32) -> Result<Card> {
    through_broker(address, true)?.map_or_else(|| Card::open(own(address)?, ranks), Ok)
}

/// The card at `address` as it is, for its description, its log and its counters.
pub fn observe(address: Address) -> Result<Card> {
    shared(address)?.map_or_else(|| Card::attach(own(address)?), Ok)
}

/// The same, but only if this user's broker has it.
pub fn shared(address: Address) -> Result<Option<Card>> {
    through_broker(address, false)
}

/// The card at `address`, for this process alone.
pub fn own(address: Address) -> Result<Arc<dyn Hardware>> {
    Ok(Arc::new(Function::own(address)?))
}

fn refuse(address: Address, faults: Vec<String>) -> Result<()> {
    if faults.is_empty() {
        return Ok(());
    }
    Err(Error::Invalid(format!("cannot use the card {address}: {}", faults.join(". Also, "))))
}

fn through_broker(address: Address, is_rank: bool) -> Result<Option<Card>> {
    let failed =
        |cause| Error::system(format!("reach the broker of {address}"), cause, "restart it");
    let Some(line) = Line::connect(address).map_err(failed)? else { return Ok(None) };
    let greeting = Greeting { magic: line::MAGIC, version: line::VERSION, is_rank: is_rank.into() };
    let answer =
        line.send(greeting.as_bytes(), &[], &[]).and_then(|()| above_streams(|| line.receive()));
    let (answer, descriptors) = answer.map_err(failed)?;
    if answer[0] == FAILED {
        let reason = String::from_utf8_lossy(&answer[1..]);
        return Err(Error::Invalid(format!("the broker of {address} refuses: {reason}")));
    }
    let Welcome { bar_offset, addresses: [start, end] } = Welcome::read_from_bytes(&answer[1..])
        .map_err(|_| failed(io::ErrorKind::InvalidData.into()))?;
    let function = Function::of_descriptors(descriptors, bar_offset, start..end).map_err(failed)?;
    let mailbox = Mailbox(Arc::new(function));
    mailbox.check_gateware()?;
    mailbox.await_firmware()?;
    Ok(Some(Card(Arc::new(Session::new(mailbox, Some(Box::new(line)))))))
}

impl Relay for Line {
    fn exchange(&mut self, code: Code, client: u8, body: &[u8]) -> Result<Reply, String> {
        let answer = self.send(&[code as u8, client], body, &[]).and_then(|()| self.receive());
        let (mut answer, _) = answer.map_err(|cause| format!("its broker is gone ({cause})"))?;
        match Verdict::decode(answer.remove(0)) {
            Some(Verdict::Done) => Ok(Ok(answer)),
            Some(verdict) => Ok(Err(verdict)),
            None => Err(String::from_utf8_lossy(&answer).into_owned()),
        }
    }
}
