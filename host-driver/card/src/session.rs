//! A card from one start of its firmware to the next. Once it has failed, it stays failed.

use std::mem::offset_of;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use ferrule_abi::mailbox::{Code, Verdict, word};
use ferrule_abi::{Counters, Presence};
use ferrule_device::process::{INHERITED, Origin, say};
use zerocopy::FromBytes;

use super::mailbox::{Mailbox, Reply};
use crate::{Error, Result};

/// How often a waiting host looks for signs of life.
pub(super) const VIGIL: Duration = Duration::from_millis(100);

/// How long a rank may take to close before the user is told why.
const QUIET: Duration = Duration::from_secs(10);

/// Makes requests for a process that does not own the mailbox.
pub(crate) trait Relay: Send {
    /// As [`Mailbox::exchange`], with the reason if there is no reply.
    fn exchange(&mut self, code: Code, client: u8, body: &[u8]) -> Result<Reply, String>;
}

pub(crate) struct Session {
    pub mailbox: Mailbox,
    /// What the mailbox shows until the firmware restarts. It is random, and odd once divided.
    pub number: u32,
    /// Held for the length of a request.
    relay: Mutex<Option<Box<dyn Relay>>>,
    pulse: Mutex<Pulse>,
    fault: OnceLock<String>,
    pub origin: Origin,
}

struct Pulse {
    heartbeat: u32,
    changed_at: Duration,
    checked_at: Duration,
}

impl Session {
    pub fn new(mailbox: Mailbox, relay: Option<Box<dyn Relay>>) -> Self {
        let now = mailbox.0.now();
        let pulse =
            Pulse { heartbeat: mailbox.read(word::HEARTBEAT), changed_at: now, checked_at: now };
        Self {
            number: mailbox.read(word::SESSION),
            mailbox,
            relay: Mutex::new(relay),
            pulse: Mutex::new(pulse),
            fault: OnceLock::new(),
            origin: Origin::here(),
        }
    }

    /// The fault that has been found so far.
    #[inline]
    pub fn known_fault(&self) -> Option<&str> {
        if self.origin.is_inherited() {
            Some(INHERITED)
        } else {
            self.fault.get().map(String::as_str)
        }
    }

    /// The same, after a look at the card if one is due.
    pub fn fault(&self) -> Option<&str> {
        if self.known_fault().is_none()
            && let Ok(mut pulse) = self.pulse.try_lock()
            && let now = self.mailbox.0.now()
            && now.saturating_sub(pulse.checked_at) >= VIGIL
        {
            pulse.checked_at = now;
            let heartbeat = self.mailbox.read(word::HEARTBEAT);
            if heartbeat != pulse.heartbeat {
                (pulse.heartbeat, pulse.changed_at) = (heartbeat, now);
            }
            if let Some(fault) = self.reported_fault() {
                self.fail(fault);
            } else if now - pulse.changed_at > self.mailbox.0.patience() {
                self.give_up(SILENT.into());
            }
        }
        self.known_fault()
    }

    /// A fault after which the card touches none of this session's memory.
    pub fn reported_fault(&self) -> Option<String> {
        let was_reset = self.mailbox.read(word::SESSION) != self.number;
        self.mailbox.fault().or_else(|| was_reset.then(|| "it was reset".into()))
    }

    fn fail(&self, fault: String) -> Error {
        Error::Device(self.fault.get_or_init(|| fault).clone())
    }

    /// Fails for a reason that the card does not know of, and so makes sure that it has stopped.
    pub fn give_up(&self, reason: String) -> Error {
        let reported = self.reported_fault();
        if reported.is_none() {
            self.mailbox.hold_in_reset();
        }
        self.fail(reported.unwrap_or(reason))
    }

    /// Makes a request, and returns whatever the card answers.
    pub fn exchange(&self, code: Code, client: u8, body: &[u8]) -> Result<Reply> {
        if self.origin.is_inherited() {
            return Err(Error::Inherited);
        }
        let mut relay = self.relay.lock().unwrap_or_else(PoisonError::into_inner);
        // After a restart, the client's number may be another's.
        if matches!(code, Code::Open | Code::Boot | Code::Introduce | Code::Stop) {
            let known = self.fault.get().cloned();
            known
                .or_else(|| self.reported_fault())
                .map_or(Ok(()), |fault| Err(self.fail(fault)))?;
        }
        let reply = match &mut *relay {
            Some(relay) => relay.exchange(code, client, body),
            None => self.mailbox.exchange(code, client, body).ok_or_else(|| SILENT.into()),
        };
        match reply {
            Ok(Err(Verdict::Faulted)) => Err(self.give_up(Verdict::Faulted.to_string())),
            reply => reply.map_err(|reason| self.give_up(reason)),
        }
    }

    /// Makes a request that must succeed, in order to `action`.
    pub fn request(&self, action: &str, code: Code, client: u8, body: &[u8]) -> Result<Vec<u8>> {
        self.exchange(code, client, body)?.map_err(|verdict| {
            let cure = match verdict {
                Verdict::InUse => "wait until they have ended",
                Verdict::NoClient => "use fewer ranks on each card; `ferrule info` gives the limit",
                Verdict::TooManyPeers => "use fewer ranks in the job, or fewer on each card",
                Verdict::BadNetwork => "set FERRULE_CARD_ADDRESS to an address of its network",
                Verdict::BadImage => "build one for this board with `cargo xtask image`",
                Verdict::FlashFailed => "try again, or reload the card with `cargo xtask flash`",
                _ => "use matching releases of the driver and the firmware",
            };
            Error::system(action, std::io::Error::other(verdict.to_string()), cure)
        })
    }

    /// The same, for a reply that is one `T`.
    pub fn query<T: FromBytes>(&self, action: &str, code: Code, body: &[u8]) -> Result<T> {
        let reply = self.request(action, code, 0, body)?;
        let short = || Error::Device(format!("its reply to {code:?} is too short"));
        T::read_from_prefix(&reply).map(|(value, _)| value).map_err(|_| short())
    }

    /// Stops a client, and waits until the card is done with its memory. Its peers get `timeout`
    /// to answer, and any time to find room for what it sent.
    pub fn stop(&self, client: u8, presence: Presence, timeout: Duration) {
        let body = (presence as u32).to_le_bytes();
        let is_over =
            || !matches!(self.exchange(Code::Stop, client, &body), Ok(Err(Verdict::Again)));
        if presence == Presence::Left {
            if self.mailbox.wait(QUIET, is_over) {
                return;
            }
            say("closing waits for a peer that is silent, or has no room for messages that were \
                 sent to it; receive them there, or raise its cap on unexpected messages");
        }
        let offset = offset_of!(Counters, datagrams_received) as u32;
        let answers = || self.exchange(Code::ReadCounters, client, &offset.to_le_bytes());
        // The reply has the client's rank and job size, and then the counters from that one on.
        let answers =
            || <[u64; 2]>::read_from_prefix(&answers().ok()?.ok()?).ok().map(|it| it.0[1]);
        let mut heard = answers();
        while !self.mailbox.wait(2 * timeout + self.mailbox.0.patience(), is_over) {
            if std::mem::replace(&mut heard, answers()) == heard {
                self.give_up("it did not stop a rank".into());
                return;
            }
        }
    }
}

const SILENT: &str = "it has stopped answering";
