//! Captures a few operations on a modelled network, for Wireshark.
//!
//! `cargo run -p ferrule --example capture -- ferrule.pcap`

use ferrule::model::{Config, Fabric};
use ferrule::{AtomicOp, Match, QueueOptions, To, Work};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("name the file to write")?;
    Ok(std::fs::write(path, capture()?)?)
}

fn capture() -> ferrule::Result<Vec<u8>> {
    let fabric = Fabric::new(&Config::default().unreliable(true), 2)?;
    let domain = fabric.devices()[0].domain();
    let window = fabric.devices()[1].domain().window(8192)?;
    let with_port = || QueueOptions::new().port(0);
    let (mut queue, remote) = (domain.queue_with(with_port())?, window.remote());
    let mut receiver = fabric.devices()[1].domain().queue_with(with_port())?;
    let room = receiver.domain().buffer(100)?;
    receiver.post(Work::receive(Match::any_rank().tag(6), room))?;

    fabric.monitor().start_capture();
    queue.post(Work::put_bytes(remote.at(8), b"ferrule").more())?;
    queue.post(Work::compare_swap(remote.at(16), AtomicOp::SwapIfEqual, 0_u64, 7).more())?;
    queue.post(Work::fetch(remote.at(24), AtomicOp::Read, 0_u64).more())?;
    queue.post(Work::atomic(remote.at(32), AtomicOp::Sum, 1_u32).more())?;
    queue.post(Work::get(remote.at(40), domain.buffer(5000)?))?;
    queue.flush()?;
    queue.send(To::rank(1).tag(5), b"eager")?;
    queue.send(To::rank(1).tag(6), &[1; 100_000])?;
    drop(receiver.wait()?);
    Ok(fabric.monitor().finish_capture().unwrap_or_default())
}
