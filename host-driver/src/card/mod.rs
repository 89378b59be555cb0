//! Ranks on cards, which `ferrule-card` drives.
//!
//! [`Job::join`](crate::Job::join) opens the one that `FERRULE_DEVICE` names. This module is for
//! tools and tests, which put ranks on any card.

mod open;
mod ranks;

pub(crate) use self::open::{Location, OpenClient};
pub(crate) use self::ranks::Unconnected;
pub use self::ranks::{Foreign, Home, devices};
