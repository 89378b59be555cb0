//! Makes three scattered adds in one post on a modelled network, and captures it for Wireshark.
//!
//! `cargo run -p ferrule --example indexed -- ferrule.pcap`

use ferrule::model::{Config, Fabric};
use ferrule::{AtomicOp, Work, entry};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("name the file to write")?;
    let fabric = Fabric::new(&Config::default().unreliable(true), 2)?;
    let bins = fabric.devices()[1].domain().window(128)?;
    let domain = fabric.devices()[0].domain();
    let mut queue = domain.queue()?;

    fabric.monitor().start_capture();
    let entries = domain.register([64, 2, 8].map(|offset| entry(offset, 1_u16)).concat())?;
    queue.post(Work::atomic_indexed::<u16>(bins.remote().at(48), AtomicOp::Sum, entries))?;
    queue.wait()?.result()?;
    Ok(std::fs::write(path, fabric.monitor().finish_capture().unwrap_or_default())?)
}
