//! The gateware under Verilator, with all that surrounds a card: a PCIe host, a wire and a flash.
//!
//! Each of those panics when the card breaks its protocol. `cargo xtask system-test rtl` builds the
//! simulators and runs this crate's tests, which are ignored otherwise.

mod board;
mod bridge;
mod flash;
mod iommu;
mod lab;
pub mod pcie;
mod profile;
mod simulator;
pub mod wire;

use std::path::{Path, PathBuf};

pub use board::Board;
pub use lab::{Lab, Start};
pub use profile::Profile;
pub use simulator::{Build, Memory};

/// Where `cargo xtask` has put something that it built.
pub fn built(name: &str) -> PathBuf {
    let target = std::env::var_os("FERRULE_TARGET").expect("run `cargo xtask system-test rtl`");
    Path::new(&target).join(name)
}
