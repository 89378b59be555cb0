//! The Ethernet port. Frames are read where they arrive, and built where they leave from.

use core::sync::atomic::{Ordering, compiler_fence};

use ferrule_abi::card::{ethernet, register};
use ferrule_abi::datagram;
use ferrule_image::registers::{load, store};
use ferrule_net::{Datagram, Mac, PAYLOAD, Wire};

const _: () = assert!(ethernet::CHECKED_FROM as usize == PAYLOAD + datagram::CHECKED_FROM);

type Buffer = [u8; ethernet::MAX_FRAME as usize];

/// There is one, since each would hand out the same buffer.
pub struct Ethernet;

impl Ethernet {
    #[inline(always)]
    pub fn has_frame(&self) -> bool {
        load(register::FRAME) != 0
    }

    /// Tells the port whose datagrams are `screened`.
    pub fn set_addresses(&mut self, [a, b, c, d, e, f]: Mac, ip: [u8; 4]) {
        store(register::MAC_LOW, u32::from_le_bytes([a, b, c, d]));
        store(register::MAC_HIGH, u32::from_le_bytes([e, f, 0, 0]));
        store(register::IP, u32::from_le_bytes(ip));
    }

    /// The datagram in the oldest `frame`, if the port has found its headers sound.
    #[inline(always)]
    pub fn screened<'a>(&self, frame: &'a [u8]) -> Option<Datagram<'a>> {
        let port = Some(load(register::FRAME_PORT)).filter(|&port| port != 0)?;
        Some(Datagram { port: port as u16, payload: frame.get(PAYLOAD..)? })
    }

    /// Shows the oldest frame to `take`, and frees it if that says so. Returns whether it did.
    #[inline(always)]
    pub fn receive(&mut self, take: impl FnOnce(&mut Self, &[u8]) -> bool) -> bool {
        let buffer = load(register::FRAME) as *const Buffer;
        compiler_fence(Ordering::Acquire);
        // SAFETY: the hardware leaves a frame's buffer alone until it is freed below.
        let Some(buffer) = (unsafe { buffer.as_ref() }) else { return false };
        let is_taken = take(self, &buffer[..load(register::FRAME_LENGTH) as usize]);
        compiler_fence(Ordering::Release);
        if is_taken {
            store(register::FRAME, 0);
        }
        is_taken
    }

    /// The CRC-32 of `bytes`, if they are the part of the oldest frame that the port has checked.
    #[inline(always)]
    pub fn known_checksum(bytes: &[u8]) -> Option<u32> {
        let (frame, length) = (load(register::FRAME), load(register::FRAME_LENGTH));
        let is_known = bytes.as_ptr().addr() as u32 == frame + ethernet::CHECKED_FROM
            && bytes.len() as u32 + ethernet::CHECKED_FROM == length;
        is_known.then(|| load(register::FRAME_CHECK))
    }

    /// Room for the next frame, unless every buffer waits for the wire.
    #[inline(always)]
    pub fn vacancy(&mut self) -> Option<&mut Buffer> {
        // SAFETY: the hardware leaves it alone until it is sent, which takes `self` again.
        unsafe { (load(register::SEND) as *mut Buffer).as_mut() }
    }
}

impl Wire for Ethernet {
    /// It waits for one frame's time at most.
    #[inline(always)]
    fn room(&mut self) -> &mut [u8] {
        while self.vacancy().is_none() {
            core::hint::cold_path();
        }
        self.vacancy().map_or(&mut [], |buffer| buffer)
    }

    #[inline(always)]
    fn send(&mut self, bytes: usize) {
        compiler_fence(Ordering::Release);
        store(register::SEND, bytes as u32);
    }

    #[inline(always)]
    fn send_datagram(&mut self, bytes: usize) {
        compiler_fence(Ordering::Release);
        store(register::SEAL, bytes as u32);
    }
}
