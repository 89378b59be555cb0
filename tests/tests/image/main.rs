//! What only the real ROM and firmware can show, under QEMU: `cargo xtask system-test image`.

mod boot;
mod costs;
mod crowd;
mod faults;
mod log;
mod network;
mod patch;
mod trains;

use std::sync::Arc;

use ferrule::card::{self, Home};
use ferrule::soft::UdpOptions;
use ferrule::{Device, Result};
use ferrule_card::Card;
use ferrule_tests::qemu::{Machine, Setup};

/// A card with no cable, and this image file in its flash.
fn unplugged(image: Option<Vec<u8>>) -> Arc<Machine> {
    Machine::new(Setup { image, ..Setup::built() }, |_| {})
}

/// A job of one rank on `card`.
fn only_rank(card: &Card) -> Result<Device> {
    Ok(card::devices(&[Home::Card(card)], &UdpOptions::new())?.remove(0))
}
