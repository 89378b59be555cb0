//! `cargo xtask system-test`: the suites that need more than Rust.

mod card_provider;
mod delay;
mod dissector;
mod hosts;
mod image;
pub mod launchers;
mod manual;
pub mod mpi;
mod network;
mod provider;
pub mod reach;
mod rtl;
pub mod shmem;
mod slurm;
mod vfio;

use anyhow::Result;
use clap::ValueEnum;

pub use self::image::count_instructions;
pub use self::network::run_inside;

#[derive(Clone, Copy, ValueEnum)]
pub enum Suite {
    /// The card's ROM and firmware under QEMU: boot, faults, costs and the conformance suite.
    Image,
    /// Jobs across network namespaces that drop frames, under real launchers, and the dissector.
    Network,
    /// Jobs whose ranks are confined, or whose hosts have several interfaces, with no setting.
    Reach,
    /// Both boards' projects, and the image on the gateware under Verilator.
    Rtl,
    /// The libfabric provider, under libfabric 1.17 and 2.
    Provider,
    /// Open MPI and MPICH on the provider, with our tests and HPC Challenge.
    Mpi,
    /// OpenSHMEM on both links, across hosts, and beside MPI.
    Shmem,
    /// A few rounds of the soak's MPI and OpenSHMEM programs, and each of its faults.
    Soak,
    /// The manual's recipes for Slurm and for rootless containers.
    Launchers,
    /// The driver in a Linux guest, through vfio-pci and an IOMMU, against the modelled card.
    Vfio,
    /// The profiler on C, C++ and OpenMP programs, and its page in a browser.
    Profile,
    /// The commands of the users' pages.
    Manual,
}

pub fn run(chosen: &[Suite], figures: bool) -> Result<()> {
    crate::suites::run_each(chosen, |suite| match suite {
        Suite::Image => image::run(),
        Suite::Rtl => rtl::run(),
        Suite::Network => network::run(figures),
        Suite::Reach => reach::run(),
        Suite::Provider => provider::run(),
        Suite::Mpi => mpi::run(),
        Suite::Shmem => shmem::run(),
        Suite::Soak => crate::soak::check(),
        Suite::Launchers => launchers::run(),
        Suite::Vfio => vfio::run(),
        Suite::Manual => manual::run(),
        Suite::Profile => crate::profiler::check(),
    })
}
