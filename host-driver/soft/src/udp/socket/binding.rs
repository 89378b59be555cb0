//! Opens a NIC's socket.

use std::io;
use std::mem::zeroed;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use ferrule_device::process::Kept;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with, sockopt};

/// A socket for the version of `ip`. On `::` it has both.
pub fn open<T: AsFd + From<OwnedFd>>(ip: IpAddr, kind: SocketType) -> io::Result<Kept<T>> {
    let family = if ip.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = Kept::open(|| socket_with(family, kind, flags, None).map(T::from))?;
    if ip.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, false)?;
    }
    Ok(socket)
}

/// A socket on the first free one of `ports`.
pub fn bind(ip: IpAddr, ports: RangeInclusive<u16>) -> io::Result<Kept<UdpSocket>> {
    let socket = open(ip, SocketType::DGRAM)?;
    let mut refusal = Errno::INVAL;
    for port in ports {
        match rustix::net::bind(&socket, &SocketAddr::new(ip, port)) {
            Ok(()) => return Ok(socket),
            Err(errno) => refusal = errno,
        }
    }
    Err(io::Error::new(refusal.kind(), format!("on {ip}, {refusal}")))
}

pub fn interface_mtu(socket: &UdpSocket, name: &str) -> io::Result<u32> {
    // SAFETY: zero is a value of this plain C structure.
    let mut request: libc::ifreq = unsafe { zeroed() };
    let letters = request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes());
    letters.for_each(|(letter, byte)| *letter = byte as _);
    // SAFETY: this request reads the name, and writes the union's `ifru_mtu`.
    unsafe {
        match libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU as _, &raw mut request) {
            0 => Ok(request.ifr_ifru.ifru_mtu.cast_unsigned()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
