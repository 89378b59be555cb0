//! One QEMU, as the driver's [`Hardware`]. A reset ends the process, and starts another on its RAM.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ferrule_abi::card::{CONTEXTS, MAILBOX_BYTES, bar, board, doorbell, flash, register};
use ferrule_abi::{ContextId, DoorbellPage, HostAddress, mailbox};
use ferrule_card::Hardware;
use ferrule_flash::image::Image;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, set_parent_process_death_signal};

use super::built;
use super::engine::Engine;
use super::link::{ram, word};

/// What VexRiscv lacks, and is on by default.
const CORE: &str = "rv32,a=off,f=off,d=off,h=off,zba=off,zbb=off,zbc=off,zbs=off";

/// A host that has changed nothing in this many calls is polling, and naps to let the cores run.
const CALLS_PER_NAP: u32 = 16;
const NAP: Duration = Duration::from_micros(50);

/// What a card is made with.
pub struct Setup {
    /// Its boot ROM.
    pub rom: Vec<u8>,
    /// The image file in its flash, if any.
    pub image: Option<Vec<u8>>,
    /// Whether QEMU counts instructions, which is slower.
    pub counts: bool,
}

impl Setup {
    /// The ROM and the image that were built.
    pub fn built() -> Self {
        Self { rom: built("rom.bin"), image: Some(built("qemu.img")), counts: false }
    }
}

/// A card under QEMU. It is held in reset until it is opened.
pub struct Machine {
    engine: Arc<Engine>,
    counts: bool,
    running: Mutex<Option<(Child, JoinHandle<()>)>>,
    doorbells: [DoorbellPage; CONTEXTS as usize],
    /// Held while doorbells are passed on, so that none goes backwards.
    ringing: Mutex<()>,
    quiet_calls: AtomicU32,
}

impl Machine {
    /// A card that gives each frame that it sends to `cable`.
    pub fn new(setup: Setup, cable: impl Fn(&[u8]) + Send + Sync + 'static) -> Arc<Self> {
        let engine = Engine::new(Box::new(cable)).expect("memory and descriptors for a card");
        engine.ram.write(ram::ROM, &setup.rom);
        engine.ram.write(ram::FLASH, &vec![0xff; (flash::BYTES - flash::FIRMWARE) as usize]);
        if let Some(file) = &setup.image {
            let slot = ferrule_flash::factory_slot(Image::parse(file).expect("an intact image"));
            engine.ram.write(ram::FLASH, &slot.collect::<Vec<_>>());
        }
        Arc::new(Self {
            engine: Arc::new(engine),
            counts: setup.counts,
            running: Mutex::default(),
            doorbells: Default::default(),
            ringing: Mutex::default(),
            quiet_calls: AtomicU32::new(0),
        })
    }

    /// Gives it a frame from its cable.
    pub fn deliver(&self, frame: &[u8]) {
        self.engine.deliver(frame, frame.len() as u32);
    }

    /// Makes its Ethernet port report a frame that is longer than its buffer, as a broken one might.
    pub fn deliver_impossible_frame(&self) {
        self.engine.deliver(&[], 9000);
    }

    /// Stops its clock, and has its commands wait until it is idle. It then runs the same way each time.
    pub fn set_lockstep(&self, is_on: bool) {
        self.engine.ram.set(word::LOCKSTEP, is_on.into());
        self.engine.wake();
    }

    /// Waits until it has nothing to do in lockstep. Returns counts, which wrap, of its instructions
    /// and of its passes that found nothing.
    pub fn settle(&self) -> (u32, u32) {
        self.flush();
        let get = |offset| self.engine.ram.get(offset);
        loop {
            let events = get(word::EVENTS);
            if get(word::IDLE_AT) == events
                && get(word::SERVED) == get(word::ISSUED)
                && get(word::EVENTS) == events
            {
                return (get(word::RETIRED), get(word::RESTS));
            }
            thread::sleep(NAP);
        }
    }

    fn command(&self) -> Command {
        let (bytes, path) = (super::ram::BYTES, self.engine.ram.path());
        let mut qemu = Command::new("qemu-system-riscv32");
        qemu.args(["-nodefaults", "-display", "none", "-serial", "stdio", "-bios", "none"]);
        qemu.args([
            "-machine",
            "virt,memory-backend=ram",
            "-cpu",
            CORE,
            "-accel",
            "tcg,tb-size=32",
        ]);
        qemu.args(["-m", &format!("{bytes}B"), "-object"]);
        qemu.arg(format!("memory-backend-file,id=ram,size={bytes},mem-path={path},share=on"));
        qemu.args(if self.counts { &["-icount", "shift=0"][..] } else { &[] });
        qemu.stdin(Stdio::piped()).stdout(Stdio::piped());
        // SAFETY: one system call, which is safe after a fork.
        unsafe { qemu.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        qemu
    }

    fn start(&self) -> (Child, JoinHandle<()>) {
        let (mut command, engine) = (self.command(), Arc::clone(&self.engine));
        engine.ram.write(0, &built("qemu.bin"));
        engine.ram.write(ram::REGISTERS, &[0; 2 * 4096]);
        let (sender, started) = mpsc::channel();
        // QEMU dies with the thread that has started it, so it never outlives the tests.
        let server = thread::spawn(move || {
            let mut child = command.spawn().expect("qemu-system-riscv32, from qemu-system-misc");
            let port = child.stdout.take().unwrap();
            *engine.port.lock().unwrap() = child.stdin.take();
            sender.send(child).unwrap();
            engine.serve(port);
        });
        (started.recv().expect("QEMU starts"), server)
    }

    fn reset(&self, is_held: bool) {
        let mut running = self.running.lock().unwrap();
        if !is_held {
            running.get_or_insert_with(|| self.start());
        } else if let Some((mut child, server)) = running.take() {
            child.kill().and_then(|()| child.wait()).expect("QEMU ends");
            // A cable may drop the last handle, on the server's own thread.
            if server.thread().id() != thread::current().id() {
                server.join().unwrap();
            }
        }
    }

    /// Copies the doorbells that differ, and returns whether any did.
    fn ring(&self) -> bool {
        let _alone = self.ringing.lock().unwrap();
        let mut has_rung = false;
        for (page, context) in self.doorbells.iter().zip(0..) {
            let arm = page.arm.load(Acquire);
            for (offset, value) in [
                (doorbell::POSTED, page.posted.load(Acquire)),
                (doorbell::REAPED, page.reaped.load(Acquire)),
                (doorbell::ARM_SEEN, arm as u32),
                (doorbell::ARM_SERIAL, (arm >> 32) as u32),
            ] {
                let place =
                    ram::REGISTERS + register::DOORBELLS + context * doorbell::BYTES + offset;
                if self.engine.ram.get(place) != value {
                    self.engine.ram.set(place, value);
                    has_rung = true;
                }
            }
        }
        has_rung
    }
}

fn in_mailbox(offset: u32) -> Option<u32> {
    offset
        .checked_sub(bar::MAILBOX)
        .filter(|&skip| skip < MAILBOX_BYTES)
        .map(|it| ram::MAILBOX + it)
}

// SAFETY: the card reaches host memory only through the IOMMU.
unsafe impl Hardware for Machine {
    fn read(&self, offset: u32) -> u32 {
        let ram = &self.engine.ram;
        match offset {
            bar::MAGIC => bar::MAGIC_VALUE,
            bar::VERSION => bar::VERSION_VALUE,
            bar::BOARD => board::EMULATED,
            bar::CONTEXTS => CONTEXTS,
            bar::STATE => ram.get(word::STATE),
            bar::FAULT => match &*self.running.lock().unwrap() {
                Some((_, server)) if server.is_finished() => u32::MAX,
                _ => ram.get(ram::REGISTERS + register::FAULT),
            },
            bar::FAULT_ADDRESS => ram.get(word::FAULT_ADDRESS),
            _ => in_mailbox(offset).map_or(0, |place| ram.get(place)),
        }
    }

    fn write(&self, offset: u32, value: u32) {
        if offset == bar::RESET {
            self.reset(value != 0);
        } else if let Some(place) = in_mailbox(offset) {
            self.engine.ram.set(place, value);
            if place == ram::MAILBOX + 4 * mailbox::word::REQUEST_SERIAL as u32 {
                self.engine.wake();
            }
        }
    }

    fn doorbell(&self, context: ContextId) -> &DoorbellPage {
        &self.doorbells[usize::from(context)]
    }

    fn flush(&self) {
        if self.ring() {
            self.quiet_calls.store(0, Relaxed);
            self.engine.wake();
        } else if self.quiet_calls.fetch_add(1, Relaxed) % CALLS_PER_NAP == CALLS_PER_NAP - 1 {
            thread::sleep(NAP);
        }
    }

    unsafe fn map(&self, start: NonNull<u8>, length: usize) -> io::Result<HostAddress> {
        // SAFETY: the caller's promise.
        Ok(unsafe { self.engine.iommu.lock().unwrap().map(start, length) })
    }

    fn unmap(&self, address: HostAddress) {
        self.engine.iommu.lock().unwrap().unmap(address);
    }

    fn spin_time(&self) -> Duration {
        Duration::ZERO
    }

    fn sleep(&self, context: ContextId, timeout: Duration) {
        let vector = &self.engine.vectors[usize::from(context)];
        let timeout = Timespec::try_from(timeout).ok();
        if poll(&mut [PollFd::new(vector, PollFlags::IN)], timeout.as_ref()) == Ok(1) {
            _ = rustix::io::read(vector, &mut [0; 8]);
        }
    }

    fn interrupt_fd(&self, context: ContextId) -> Option<BorrowedFd<'_>> {
        Some(self.engine.vectors[usize::from(context)].as_fd())
    }

    /// Long enough to boot on a crowded machine.
    fn patience(&self) -> Duration {
        Duration::from_secs(60)
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.reset(true);
    }
}
