//! The model's PCI face: the card program behind the gateware's registers, with a UDP link.
//!
//! [`ModelCard`] is the card, on any [`Host`]. [`run_face`] plugs one into a QEMU guest, with
//! configuration space, MSI-X and DMA through the guest's IOMMU. Its clock is the wall's, and its
//! speed says nothing about a real card's.

mod annex;
mod board;
mod bus;
mod card;
mod config;
mod face;
mod guest;
mod log;
mod msix;
mod proxy;

pub use self::annex::{Annex, Annexer};
pub use self::bus::Host;
pub use self::card::ModelCard;
pub use self::face::run_face;
pub use self::guest::QEMU_SLOT;
pub use self::log::LOG_PATTERNS;
