//! The image on the whole gateware, under the ordinary driver, with a software NIC as its peer.

use std::fs;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use ferrule::card::{self, Home};
use ferrule::soft::UdpOptions;
use ferrule::{
    AtomicOp, Completion, Device, Match, Policy, Queue, QueueOptions, To, Window, WindowOptions,
    Work,
};
use ferrule_flash::factory_slot;
use ferrule_flash::image::Image;
use ferrule_rtl::{Lab, Start, built};

const WINDOW_BYTES: usize = 16 << 10;
/// A frame of this size holds payload.
const LONG_FRAME: usize = 1000;
const LOSS_PERCENT: u8 = 5;
/// On the card's clock.
const PATIENCE: Duration = Duration::from_millis(100);

/// A rank, with a window that its NIC may cache.
struct Side {
    queue: Queue,
    window: Window,
    device: Device,
}

impl Side {
    fn new(device: Device) -> Result<Self> {
        let queue = device.domain().queue_with(QueueOptions::new().port(0))?;
        let options = WindowOptions::new().policy(Policy::WriteBack).notifications(2, &queue);
        let window = queue.domain().window_with(WINDOW_BYTES, options)?;
        Ok(Self { queue, window, device })
    }

    fn read(&self, offset: usize, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        Ok(self.window.read(offset, &mut bytes).map(|()| bytes)?)
    }
}

/// One thread plays both ranks, since the card's time passes only while somebody lets it.
struct Exchange<'a> {
    lab: &'a Lab,
    from: &'a mut Side,
    to: &'a mut Side,
    rng: Rng,
}

impl Exchange<'_> {
    fn bytes(&mut self, length: usize) -> Vec<u8> {
        (0..length).map(|_| self.rng.u8(..)).collect()
    }

    fn until<T>(&mut self, mut found: impl FnMut(&mut Self) -> Result<Option<T>>) -> Result<T> {
        let now = |lab: &Lab| Duration::from_nanos(10 * lab.with_board(0, |board| board.cycles));
        let end = now(self.lab) + PATIENCE;
        loop {
            if let Some(value) = found(self)? {
                return Ok(value);
            }
            anyhow::ensure!(now(self.lab) < end, "nothing came in {PATIENCE:?}");
            for side in [&self.from, &self.to] {
                side.device.progress();
                side.device.check()?;
            }
            self.lab.run(200);
        }
    }

    fn post(&mut self, work: Work<'_>) -> Result<()> {
        Ok(self.from.queue.post(work).map_err(ferrule::Error::from)?)
    }

    fn complete(&mut self, work: Work<'_>) -> Result<Completion> {
        self.post(work.signal(0))?;
        self.until(|it| Ok(it.from.queue.poll()))
    }

    fn puts_and_gets(&mut self) -> Result<()> {
        for (offset, length) in [(64, 8), (101, 3), (1001, 700), (4093, 5001)] {
            let (at, bytes) = (self.to.window.remote().at(offset as u64), self.bytes(length));
            let mut expected = self.to.read(offset - 8, length + 16)?;
            expected[8..][..length].copy_from_slice(&bytes);
            let domain = self.from.queue.domain().clone();
            self.complete(Work::put(at, domain.register(bytes.clone())?))?.result()?;
            assert_eq!(self.to.read(offset - 8, length + 16)?, expected);
            let got = self.complete(Work::get(at, domain.buffer(length)?))?;
            got.result()?;
            assert_eq!(got.into_buffer().unwrap()[..], bytes);
        }
        Ok(())
    }

    fn atomics(&mut self) -> Result<()> {
        let (at, mut sum) = (self.to.window.remote().at(0), 0_u64);
        for _ in 0..100 {
            let addend = self.rng.u64(..);
            self.post(Work::atomic(at, AtomicOp::Sum, addend).more())?;
            sum = sum.wrapping_add(addend);
        }
        assert_eq!(self.complete(Work::fetch(at, AtomicOp::Sum, 1_u64))?.value::<u64>()?, sum);
        let _acquired = self.to.window.acquire()?;
        assert_eq!(self.to.window.load::<u64>(0)?, sum.wrapping_add(1));
        Ok(())
    }

    /// Eager and by rendezvous. The receives come in the opposite order, the first one late.
    fn messages(&mut self) -> Result<()> {
        let messages = [8, 300, 66_000].map(|length| self.bytes(length));
        let receive = |it: &mut Self, tag: usize| -> Result<()> {
            let buffer = it.to.queue.domain().buffer(messages[tag].len())?;
            let work = Work::receive(Match::any_rank().tag(tag as u64), buffer);
            Ok(it.to.queue.post(work).map_err(ferrule::Error::from)?)
        };
        [2, 1].into_iter().try_for_each(|tag| receive(self, tag))?;
        for (tag, bytes) in (0..).zip(&messages) {
            let buffer = self.from.queue.domain().register(bytes.clone())?;
            self.complete(Work::send(To::rank(self.to.device.rank()).tag(tag), buffer))?
                .result()?;
        }
        for tag in [1, 2, 0] {
            if tag == 0 {
                receive(self, tag)?;
            }
            let completion = self.until(|it| Ok(it.to.queue.poll()))?;
            let message = completion.message()?;
            assert_eq!((message.tag, message.source), (tag as u64, self.from.device.rank()));
            assert!(completion.into_buffer().unwrap()[..] == messages[tag]);
        }
        Ok(())
    }

    fn notified_put(&mut self) -> Result<()> {
        let bytes = self.bytes(200);
        self.post(Work::put_bytes(self.to.window.remote().at(12_000), &bytes).notify(1))?;
        self.until(|it| Ok(it.to.queue.test_notified(&it.to.window, 1, 1)?.then_some(())))?;
        assert_eq!(self.to.read(12_000, bytes.len())?, bytes);
        Ok(())
    }
}

/// A case that fails leaves them open, since closing would wait out the time-out.
fn connect(lab: &Lab) -> Result<[ManuallyDrop<Side>; 2]> {
    // The software NIC lives by the wall clock, to which the card is very slow.
    let options = UdpOptions::new().timeout(Duration::from_secs(120));
    let mut devices = card::devices(&[Home::Card(&lab.open(0)?), Home::Soft], &options)?;
    Ok([Side::new(devices.remove(0))?, Side::new(devices.remove(0))?].map(ManuallyDrop::new))
}

/// The card goes first: it cannot answer the other's goodbye while this thread waits for that.
fn close(sides: [ManuallyDrop<Side>; 2]) {
    sides.into_iter().for_each(|side| drop(ManuallyDrop::into_inner(side)));
}

#[test]
#[ignore = "needs Verilator: run `cargo xtask system-test rtl`"]
fn a_card_and_a_software_nic_exchange_everything_though_frames_are_lost() -> Result<()> {
    let lab = Lab::bridged(Start::built()?)?;
    let [mut card, mut soft] = connect(&lab)?;
    let lost = Arc::new([false; 2].map(AtomicBool::new));
    let marks = Arc::clone(&lost);
    let mut rng = Rng::with_seed(5);
    // Besides those at random, the first with payload in each direction.
    lab.lose(move |from_card, frame| {
        rng.u8(..100) < LOSS_PERCENT
            || (frame.len() > LONG_FRAME && !marks[usize::from(from_card)].swap(true, Relaxed))
    });

    for seed in 0..2 {
        let (from, to) = if seed == 0 { (&mut card, &mut soft) } else { (&mut soft, &mut card) };
        let mut exchange = Exchange { lab: &lab, from, to, rng: Rng::with_seed(seed) };
        exchange.puts_and_gets()?;
        exchange.atomics()?;
        exchange.messages()?;
        exchange.notified_put()?;
    }

    let (counters, peers) = (card.device.counters()?, soft.device.counters()?);
    assert!(lost.iter().all(|lost| lost.load(Relaxed)));
    assert!(counters.frames_resent > 0 && peers.frames_resent > 0);
    // One miss for the word, and one for the notification's counter.
    assert_eq!((counters.cache_misses, counters.cache_hits + counters.cache_merges), (2, 100));
    assert_eq!((counters.messages_received, counters.notifications), (3, 1));
    assert_eq!((counters.errors, counters.datagrams_corrupt, peers.datagrams_corrupt), (0, 0, 0));
    lab.with_board(0, |board| {
        assert_eq!(board.host.refusals, 0);
        println!(
            "{} cycles, {} PCIe requests, {} datagrams from the card, {} frames sent again",
            board.cycles, board.host.requests, counters.datagrams_sent, counters.frames_resent
        );
    });
    close([card, soft]);
    Ok(())
}

#[test]
#[ignore = "needs Verilator: run `cargo xtask system-test rtl`"]
fn a_sleeping_host_is_woken_by_its_vector() -> Result<()> {
    let lab = Lab::bridged(Start::built()?)?;
    let [card, soft] = connect(&lab)?;
    let mut queue = card.device.domain().queue_with(QueueOptions::new().spin(Duration::ZERO))?;
    let start = card.device.now();
    for count in 0..5 {
        assert_eq!(queue.fetch(soft.window.remote().at(0), AtomicOp::Sum, 1_u64)?, count);
    }
    // A wake-up that is lost costs the driver's whole vigil, on the simulated clock.
    assert!(card.device.now() - start < PATIENCE);
    assert!(card.device.counters()?.interrupts >= 5);
    drop(queue);
    close([card, soft]);
    Ok(())
}

#[test]
#[ignore = "needs Verilator: run `cargo xtask system-test rtl`"]
fn the_rom_boots_the_image_from_the_flash() -> Result<()> {
    let (rom, file) = (fs::read(built("image/rom.bin"))?, fs::read(built("image/verilator.img"))?);
    let image = Image::parse(&file).expect("a sound image");
    let lab = Lab::bridged(Start::Flash { rom, slots: factory_slot(image).collect() })?;
    let description = lab.open(0)?.describe()?;
    assert_eq!((description.slot, description.build), (1, crc32fast::hash(image.program)));
    println!("booted in {} cycles", lab.with_board(0, |board| board.cycles));
    Ok(())
}

#[test]
#[ignore = "needs Verilator: run `cargo xtask system-test rtl`"]
fn a_blank_flash_is_named() -> Result<()> {
    let rom = fs::read(built("image/rom.bin"))?;
    let error = Lab::bridged(Start::Flash { rom, slots: Vec::new() })?.open(0).unwrap_err();
    assert!(error.to_string().contains("holds no image"), "{error}");
    Ok(())
}
