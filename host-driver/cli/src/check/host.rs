//! What a rank can see of its own host without a peer.

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;
use std::path::Path;

use ferrule_soft::SOCKET_BYTES;
use rustix::net::{AddressFamily, SocketType, socket, sockopt};
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Facts {
    pub name: String,
    pub cpus: u64,
    pub cards: usize,
    /// Yama's, if the kernel has it.
    pub ptrace_scope: Option<u64>,
    pub limits: Limits,
    pub interfaces: BTreeMap<String, Interface>,
}

/// None is no limit.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Limits {
    pub receive_buffer_bytes: Option<u64>,
    pub send_buffer_bytes: Option<u64>,
    pub descriptors: Option<u64>,
    pub locked_bytes: Option<u64>,
    pub address_space_bytes: Option<u64>,
    pub file_bytes: Option<u64>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Interface {
    pub addresses: Vec<IpAddr>,
    /// Only hardware has one.
    pub mbit_per_s: Option<u64>,
}

fn number_in(path: impl AsRef<Path>) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// What the kernel grants for receiving and sending. It reports twice that.
fn socket_buffers() -> rustix::io::Result<[u64; 2]> {
    let socket = socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BYTES)?;
    sockopt::set_socket_send_buffer_size(&socket, SOCKET_BYTES)?;
    let granted =
        [sockopt::socket_recv_buffer_size(&socket)?, sockopt::socket_send_buffer_size(&socket)?];
    Ok(granted.map(|bytes| bytes as u64 / 2))
}

fn interfaces() -> BTreeMap<String, Interface> {
    let mut all = BTreeMap::<_, Interface>::new();
    let found = if_addrs::get_if_addrs().unwrap_or_default();
    for it in found.into_iter().filter(|it| it.is_oper_up() && !it.is_link_local()) {
        let folder = Path::new("/sys/class/net").join(&it.name);
        let is_hardware = ["device", "bonding"].iter().any(|part| folder.join(part).exists());
        let interface = all.entry(it.name.clone()).or_default();
        interface.addresses.push(it.ip());
        interface.mbit_per_s = number_in(folder.join("speed")).filter(|&it| is_hardware && it != 0);
    }
    all
}

impl Facts {
    pub fn here() -> Self {
        let (buffers, limit) = (socket_buffers().ok(), |resource| getrlimit(resource).current);
        Self {
            name: rustix::system::uname().nodename().to_string_lossy().into(),
            // SAFETY: it takes no pointer. A rank's own CPUs would not do, since launchers bind it.
            cpus: unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as u64,
            cards: ferrule_card::vfio::survey().len(),
            ptrace_scope: number_in("/proc/sys/kernel/yama/ptrace_scope"),
            limits: Limits {
                receive_buffer_bytes: buffers.map(|it| it[0]),
                send_buffer_bytes: buffers.map(|it| it[1]),
                descriptors: limit(Resource::Nofile),
                locked_bytes: limit(Resource::Memlock),
                address_space_bytes: limit(Resource::As),
                file_bytes: limit(Resource::Fsize),
            },
            interfaces: interfaces(),
        }
    }

    /// The interface that has `address`, with its name.
    pub fn interface_of(&self, address: IpAddr) -> Option<(&String, &Interface)> {
        self.interfaces.iter().find(|(_, it)| it.addresses.contains(&address))
    }
}
