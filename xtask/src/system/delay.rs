//! A long cable between two interfaces. Not every kernel has netem, so this copies the frames.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::net::{AddressFamily, SocketType, socket, sockopt};

fn tap(interface: &str) -> io::Result<OwnedFd> {
    let tap = socket(AddressFamily::PACKET, SocketType::RAW, None)?;
    sockopt::set_socket_recv_buffer_size(&tap, 4 << 20)?;
    let (fd, name, on) = (tap.as_raw_fd(), CString::new(interface)?, 1_i32);
    // SAFETY: zero is a value of the address, and each pointer comes with its object's size.
    let failed = unsafe {
        let mut address: libc::sockaddr_ll = std::mem::zeroed();
        address.sll_family = libc::AF_PACKET as u16;
        address.sll_protocol = (libc::ETH_P_ALL as u16).to_be();
        address.sll_ifindex = libc::if_nametoindex(name.as_ptr()).cast_signed();
        // This header tells the other end which checksums are still to be filled in.
        address.sll_ifindex == 0
            || libc::setsockopt(
                fd,
                libc::SOL_PACKET,
                libc::PACKET_VNET_HDR,
                (&raw const on).cast(),
                4,
            ) != 0
            || libc::bind(fd, (&raw const address).cast(), size_of_val(&address) as u32) != 0
    };
    if failed { Err(io::Error::last_os_error()) } else { Ok(tap) }
}

/// Carries each frame that reaches either interface out of the other, until the process ends.
pub fn connect(interfaces: [&str; 2], delay: Duration) -> Result<()> {
    let open = |name| tap(name).map(Arc::new).with_context(|| format!("cannot tap {name}"));
    let ends = [open(interfaces[0])?, open(interfaces[1])?];
    for (from, to) in [(0, 1), (1, 0)] {
        let (from, to) = (Arc::clone(&ends[from]), Arc::clone(&ends[to]));
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || {
            let mut frame = vec![0; 1 << 17];
            while let Ok(length) = rustix::io::read(&from, &mut frame[..])
                && sender.send((Instant::now() + delay, frame[..length].to_vec())).is_ok()
            {
            }
        });
        thread::spawn(move || {
            for (due, frame) in receiver {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                // A frame that is refused is lost, as on any cable.
                let _ = rustix::io::write(&to, &frame);
            }
        });
    }
    Ok(())
}
