//! A line on standard error before the entry of a lost peer or a refused operation, since an MPI
//! shows neither the peer nor the cause. Each peer gets one line for each cause.

use ferrule::raw;
use ferrule_abi::{Completion, Opcode, Peer, Status};
use ferrule_ofi_abi::*;

use super::Endpoint;
use crate::error::Errno;
use crate::resources::Resources;

/// What has had its line.
#[derive(PartialEq, Eq, Hash)]
pub enum Complaint {
    Unmet { address: u64 },
    Lost(Peer),
    Refused { peer: Peer, status: u8 },
}

/// How a line names the process that prints it.
pub fn speaker() -> String {
    let process = || format!("process {}", std::process::id());
    ferrule::process::launcher::rank().map_or_else(process, |rank| format!("rank {rank}"))
}

/// The cause and the cure of a refusal, in libfabric's terms.
fn refusal(status: Status) -> Option<&'static str> {
    Some(match status {
        Status::RemoteKey => {
            "the key is wrong, or its region or window has been closed; \
             keep that open until its users have finished"
        }
        Status::RemoteBounds => {
            "the range is outside its region or window; check the offset and the length"
        }
        Status::RemoteAccess => {
            "the region does not allow it; register that with FI_REMOTE_READ and FI_REMOTE_WRITE"
        }
        Status::Misaligned => "its target is misaligned; align that as C aligns its type",
        Status::Fault => "the card cannot reach the memory; keep it mapped while it is in use",
        _ => return None,
    })
}

impl Endpoint {
    /// Prints the line for a completion, if it needs one and has not had it.
    pub(super) fn complain(&mut self, resources: &Resources, completion: &Completion) {
        let (peer, code) = (completion.peer, completion.seal.status);
        let Some(status) = Status::decode(code) else { return };
        if matches!(status, Status::PeerLost | Status::Unreachable) {
            if self.complaints.insert(Complaint::Lost(peer)) {
                let (who, why) = (self.identify(resources, peer), self.nic.explain_loss(peer));
                ferrule::process::say(format_args!("{} has lost {who}: {why}", speaker()));
            }
        } else if let Some(why) = refusal(status)
            && self.complaints.insert(Complaint::Refused { peer, status: code })
        {
            let what = match Opcode::decode(completion.seal.opcode) {
                Some(Opcode::Put) => "a write to",
                Some(Opcode::Get) => "a read from",
                Some(Opcode::Atomic | Opcode::FetchAtomic) => "an atomic on",
                Some(Opcode::Send) => "a message to",
                _ => "a message from",
            };
            let who = self.identify(resources, peer);
            ferrule::process::say(format_args!(
                "in {}, {what} {who} was refused: {why}",
                speaker()
            ));
        }
    }

    /// The same for the peer at `address`, which cannot be met.
    pub(super) fn refuse(&mut self, name: &raw::Name, address: u64, why: &str) -> Errno {
        if self.complaints.insert(Complaint::Unmet { address }) {
            let who = self.nic.identify(name);
            ferrule::process::say(format_args!("{} cannot reach {who}: {why}", speaker()));
        }
        Errno(FI_EHOSTUNREACH)
    }

    pub(super) fn identify(&self, resources: &Resources, peer: Peer) -> String {
        let address = self.peers.iter().position(|&it| it == Some(peer));
        let name = address.and_then(|address| self.name_at(resources, address as u64).ok());
        name.map_or_else(|| self.nic.identify_stranger(peer), |it| self.nic.identify(it))
    }
}
