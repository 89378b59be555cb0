//! Carries out a core's commands, in order, and wakes it for whatever it may be waiting for.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::process::ChildStdin;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;

use ferrule_abi::HostAddress;
use ferrule_abi::card::{CONTEXTS, dma, ethernet, map, register};
use ferrule_hw_model::model::Iommu;
use rustix::event::{EventfdFlags, eventfd};

use super::link::{ram, slot, word};
use super::ram::Ram;

const CHECKED_FROM: usize = ethernet::CHECKED_FROM as usize;

/// Takes each frame that the card sends.
pub type Cable = Box<dyn Fn(&[u8]) + Send + Sync>;

pub struct Engine {
    pub ram: Ram,
    pub iommu: Mutex<Iommu>,
    pub vectors: Vec<OwnedFd>,
    /// The machine's serial port, while it runs.
    pub port: Mutex<Option<ChildStdin>>,
    cable: Cable,
    delivering: Mutex<()>,
}

impl Engine {
    pub fn new(cable: Cable) -> io::Result<Self> {
        let vector = |_| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        Ok(Self {
            ram: Ram::new()?,
            iommu: Mutex::default(),
            vectors: (0..CONTEXTS).map(vector).collect::<Result<_, _>>()?,
            port: Mutex::default(),
            cable,
            delivering: Mutex::default(),
        })
    }

    pub fn wake(&self) {
        self.ram.word(word::EVENTS).fetch_add(1, SeqCst);
        if self.ram.word(word::ASLEEP).swap(0, SeqCst) != 0
            && let Some(port) = &mut *self.port.lock().unwrap()
        {
            // A machine that has ended is noticed by its other pipe.
            _ = port.write(&[1]);
        }
    }

    /// Puts a frame in the next buffer, if that is free. The core is told that it has `length`.
    pub fn deliver(&self, frame: &[u8], length: u32) {
        let _alone = self.delivering.lock().unwrap();
        let count = self.ram.get(word::FRAMES_IN);
        if count.wrapping_sub(self.ram.get(word::FRAMES_OUT)) < ethernet::FRAMES
            && frame.len() <= ethernet::MAX_FRAME as usize
        {
            let number = count % ethernet::FRAMES;
            let buffer = ram::FRAME_BUFFERS + number * map::BUFFER_BYTES;
            self.ram.write(buffer + ethernet::FRAME_OFFSET, frame);
            self.ram.set(word::FRAME_LENGTHS + 4 * number, length);
            let checked = frame.get(CHECKED_FROM..).unwrap_or_default();
            self.ram.set(word::FRAME_CHECKS + 4 * number, crc32fast::hash(checked));
            let stored = |at| self.ram.get(ram::REGISTERS + at).to_le_bytes();
            let ([a, b, c, d], [e, f, ..]) =
                (stored(register::MAC_LOW), stored(register::MAC_HIGH));
            let port = crate::screened_port(frame, [a, b, c, d, e, f], stored(register::IP));
            self.ram.set(word::FRAME_PORTS + 4 * number, port.into());
            self.ram.set(word::FRAMES_IN, count.wrapping_add(1));
            self.wake();
        }
    }

    /// Returns when the machine has ended.
    pub fn serve(&self, mut port: impl Read) {
        while port.read(&mut [0; 256]).is_ok_and(|bytes| bytes != 0) {
            let (mut served, issued) = (self.ram.get(word::SERVED), self.ram.get(word::ISSUED));
            let mut is_awaited = issued.wrapping_sub(served) == slot::SLOTS;
            while served != issued {
                is_awaited |= self.carry_out(slot::start(served));
                served = served.wrapping_add(1);
            }
            // First, so that a core with no command left and no event to see is truly idle.
            if is_awaited {
                self.wake();
            }
            self.ram.set(word::SERVED, served);
        }
    }

    /// Returns whether the core waits for this.
    fn carry_out(&self, command: u32) -> bool {
        let field = |offset| self.ram.get(command + offset);
        let host =
            HostAddress(u64::from(field(slot::HOST + 4)) << 32 | u64::from(field(slot::HOST)));
        let (code, value) = (field(slot::REGISTER), field(slot::VALUE));
        let mut bytes = [0; slot::DATA_BYTES as usize];
        let bytes = &mut bytes[..value.min(slot::DATA_BYTES) as usize];
        match code {
            register::READ => {
                let (iommu, place) =
                    (self.iommu.lock().unwrap(), field(slot::DATA) - map::READ_BUFFERS);
                // An IOMMU checks a read of no bytes too.
                let result = iommu.read(host, &mut [0]).and_then(|()| iommu.read(host, bytes));
                result.unwrap_or_else(|_| stray("read", host, value));
                self.ram.write(ram::READ_BUFFERS + place, bytes);
                let state = register::READ_STATES + 4 * (place / map::BUFFER_BYTES);
                self.ram.set(ram::REGISTERS + state, dma::DONE);
            }
            register::WRITE => {
                self.ram.read(command + slot::DATA, bytes);
                let result = self.iommu.lock().unwrap().write(host, bytes);
                result.unwrap_or_else(|_| stray("wrote", host, value));
            }
            register::SEND | register::SEAL => {
                self.ram.read(command + slot::DATA, bytes);
                if code == register::SEAL {
                    let (head, checked) = bytes.split_at_mut(CHECKED_FROM);
                    *head.last_chunk_mut().unwrap() = crc32fast::hash(checked).to_le_bytes();
                }
                (self.cable)(bytes);
            }
            register::INTERRUPT => self.interrupt(value),
            _ => (0..CONTEXTS).for_each(|vector| self.interrupt(vector)),
        }
        code == register::READ
    }

    fn interrupt(&self, vector: u32) {
        rustix::io::write(&self.vectors[vector as usize], &1_u64.to_ne_bytes()).unwrap();
    }
}

/// No test may do that, and this thread belongs to none that it could fail.
fn stray(verb: &str, at: HostAddress, bytes: u32) -> ! {
    _ = writeln!(io::stderr(), "a card {verb} {bytes} bytes at {:#x}, which is not mapped", at.0);
    std::process::exit(1)
}
