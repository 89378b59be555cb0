//! The far end of QEMU's `x-pci-proxy-dev`, which passes on a guest's accesses to one function.
//!
//! That device has no MSI-X, so messages go to the APIC through QEMU's test socket.

use std::io::{self, BufRead, BufReader, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::card::bar;
use ferrule_device::Pages;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use zerocopy::{FromZeros, IntoBytes};

use super::config::Config;
use super::guest::{Guest, QEMU_SLOT};
use super::msix::Msix;
use super::{Annex, Annexer, ModelCard};

const MEMORY_MAP: u32 = 0;
const RETURN: u64 = 1;
const CONFIG_WRITE: u32 = 2;
const CONFIG_READ: u32 = 3;
const BAR_WRITE: u32 = 4;
const BAR_READ: u32 = 5;
const INTX_DESCRIPTORS: u32 = 6;
const RESET: u32 = 7;
/// The most ranges in a memory map, each with a descriptor.
const RANGES: usize = 8;

/// The registers of the q35 machine's IOMMU.
const IOMMU_STATUS: u64 = 0xfed9_001c;
const IOMMU_ROOT_TABLE: u64 = 0xfed9_0020;
const IOMMU_INTERRUPT_TABLE: u64 = 0xfed9_00b8;

struct Message {
    command: u32,
    body: [u64; 3 * RANGES],
    files: Vec<OwnedFd>,
}

struct Function {
    card: ModelCard,
    annex: Option<Box<dyn Annex>>,
    guest: Arc<Guest>,
    config: Config,
    msix: Msix,
    accesses: UnixStream,
    control: BufReader<UnixStream>,
}

/// Runs `qemu` with a card plugged in, until it ends.
pub fn serve_qemu(mut qemu: Command, annex: Option<Annexer>) -> io::Result<ExitStatus> {
    let guest = Arc::<Guest>::default();
    let annex = annex.map(|make| make(guest.clone())).transpose()?;
    let ((accesses, device), (control, tester)) = (UnixStream::pair()?, UnixStream::pair()?);
    [&device, &tester].into_iter().try_for_each(|end| fcntl_setfd(end, FdFlags::empty()))?;
    let (device_fd, tester_fd) = (device.as_raw_fd(), tester.as_raw_fd());
    qemu.args([
        "-device",
        &format!("x-pci-proxy-dev,id=ferrule,addr={QEMU_SLOT}.0,fd={device_fd}"),
    ])
    .args(["-chardev", &format!("socket,id=tester,fd={tester_fd}")])
    .args(["-object", "qtest,id=test,chardev=tester,log=none"]);
    let mut child = qemu.spawn()?;
    drop((device, tester));

    let (card, control) = (ModelCard::new(guest.clone()), BufReader::new(control));
    let (config, msix) = (Config::new(), Msix::new());
    let Err(end) = Function { card, annex, guest, config, msix, accesses, control }.run();
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    if matches!(end.kind(), UnexpectedEof | BrokenPipe | ConnectionReset) {
        return child.wait();
    }
    child.kill().and_then(|()| child.wait()).and(Err(end))
}

impl Function {
    fn run(&mut self) -> io::Result<std::convert::Infallible> {
        loop {
            let rest = self.card.run();
            self.annex.iter_mut().for_each(|annex| annex.run());
            self.send_interrupts()?;
            let mut news = vec![self.accesses.as_fd()];
            news.extend(self.annex.as_ref().map(|annex| annex.news()));
            if self.card.wait(&news, rest) {
                let message = self.receive()?;
                self.serve(message)?;
            }
        }
    }

    fn receive(&mut self) -> io::Result<Message> {
        let mut header = [0_u64; 2];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(RANGES))];
        let mut extras = RecvAncillaryBuffer::new(&mut space);
        let parts = &mut [IoSliceMut::new(header.as_mut_bytes())];
        let got = recvmsg(&self.accesses, parts, &mut extras, RecvFlags::CMSG_CLOEXEC)?.bytes;
        self.accesses.read_exact(&mut header.as_mut_bytes()[got..])?;
        let files = match extras.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(files)) => files.collect(),
            _ => Vec::new(),
        };
        let mut message =
            Message { command: header[0] as u32, body: FromZeros::new_zeroed(), files };
        let body = message.body.as_mut_bytes().get_mut(..header[1] as usize);
        self.accesses.read_exact(body.ok_or_else(|| unknown("message length", header[1]))?)?;
        Ok(message)
    }

    fn serve(&mut self, Message { command, body, files }: Message) -> io::Result<()> {
        let [first, second, third, ..] = body;
        let offset = first as u32 % bar::BYTES;
        let was_bus_master = self.config.is_bus_master();
        let mut answer = 0;
        match command {
            MEMORY_MAP => return self.map_memory(&body, &files),
            INTX_DESCRIPTORS => return Ok(()),
            RESET => self.reset(),
            CONFIG_READ => {
                let word = u64::from(self.config.read(first as u32 as usize));
                answer = word & ((1 << (8 * (second as u32).min(4))) - 1);
            }
            CONFIG_WRITE => {
                let (offset, value) = (first as u32 as usize, (first >> 32) as u32);
                if self.config.write(offset, value, second as u32 as usize) {
                    self.reset();
                }
            }
            BAR_READ | BAR_WRITE if !self.config.decodes_memory() => answer = u64::MAX,
            BAR_READ => {
                let [low, high] = [0, 4].map(|next| u64::from(self.read(offset / 4 * 4 + next)));
                answer = (high << 32 | low) >> (offset % 4 * 8);
            }
            BAR_WRITE => {
                let words = [second as u32, (second >> 32) as u32].into_iter();
                let whole = words.take(third as u32 as usize / 4).zip((offset..).step_by(4));
                whole.for_each(|(value, offset)| self.write(offset, value));
            }
            other => return Err(unknown("command", other.into())),
        }
        self.guest.is_bus_master.store(self.config.is_bus_master(), Relaxed);
        self.accesses.write_all([RETURN, 8, answer].as_bytes())?;
        if self.config.is_bus_master() && !was_bus_master {
            self.find_tables()?;
        }
        Ok(())
    }

    fn read(&mut self, offset: u32) -> u32 {
        match self.msix.word(offset) {
            Some(word) => *word,
            None if offset == bar::MSIX_PENDING => self.msix.pending,
            None => self.card.read(offset),
        }
    }

    fn write(&mut self, offset: u32, value: u32) {
        if offset == bar::RESET {
            self.msix.pending = 0;
        }
        match self.msix.word(offset) {
            Some(word) => *word = value,
            None => self.card.write(offset, value),
        }
        self.annex.iter_mut().for_each(|annex| annex.written(&self.card, offset, value));
    }

    fn reset(&mut self) {
        (self.config, self.msix) = (Config::new(), Msix::new());
        self.write(bar::RESET, 1);
        self.write(bar::RESET, 0);
    }

    fn map_memory(&mut self, body: &[u64], files: &[OwnedFd]) -> io::Result<()> {
        let range = |(index, file): (usize, &OwnedFd)| {
            let [address, length, offset] = [0, 1, 2].map(|field| body[field * RANGES + index]);
            Pages::shared(file.as_fd(), offset, length as usize).map(|pages| (address, pages))
        };
        let memory = files.iter().take(RANGES).enumerate().map(range).collect::<io::Result<_>>()?;
        self.guest.machine_mut().memory = memory;
        Ok(())
    }

    /// A kernel sets its IOMMU up before it lets any device start DMA.
    fn find_tables(&mut self) -> io::Result<()> {
        let status = self.ask(&format!("readl {IOMMU_STATUS:#x}"))?;
        let root = self.ask(&format!("readq {IOMMU_ROOT_TABLE:#x}"))?;
        let interrupts = self.ask(&format!("readq {IOMMU_INTERRUPT_TABLE:#x}"))?;
        let mut machine = self.guest.machine_mut();
        machine.root_table = Some(root).filter(|_| status >> 31 & 1 != 0);
        machine.interrupt_table = Some(interrupts).filter(|_| status >> 25 & 1 != 0);
        Ok(())
    }

    fn send_interrupts(&mut self) -> io::Result<()> {
        self.msix.pending |= self.guest.raised.swap(0, Relaxed);
        while self.config.may_interrupt()
            && let Some((address, data)) = self.msix.take()
        {
            let remapped = self.guest.machine().remap(address, data);
            if let Some((address, data)) = remapped {
                self.ask(&format!("writel {address:#x} {data:#x}"))?;
            }
        }
        Ok(())
    }

    /// Runs a command on the test socket, and returns the number in its answer, or zero.
    fn ask(&mut self, command: &str) -> io::Result<u64> {
        let mut answer = String::new();
        self.control.get_mut().write_all(format!("{command}\n").as_bytes())?;
        if self.control.read_line(&mut answer)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let number = match answer.trim() {
            "OK" => Some(0),
            other => other.strip_prefix("OK 0x").and_then(|hex| u64::from_str_radix(hex, 16).ok()),
        };
        number.ok_or_else(|| io::Error::other(format!("QEMU answered {answer:?} to {command:?}")))
    }
}

fn unknown(what: &str, value: u64) -> io::Error {
    io::Error::other(format!("QEMU sent the unknown {what} {value}; use QEMU 7.2"))
}
