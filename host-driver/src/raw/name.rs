//! An endpoint's address, on any device.

use ferrule_soft as soft;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, transmute};

use crate::card::Location;

/// "FRC" and "FRM", with the version of each layout.
const CARD: [u8; 4] = *b"FRC\x01";
const MODEL: [u8; 4] = *b"FRM\x01";

/// In the last byte of any signature: every access to its windows must notify.
const NOTIFIED: u8 = 0x80;

/// Where in `rest` a name on a card has one more than its process's rank, or zero.
const RANK: usize = size_of::<Location>();

/// Where an endpoint is, with the secrets that open it. It travels as its 64 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Name {
    signature: [u8; 4],
    /// A port on a card, and a rank on a model.
    number: u32,
    rest: [u8; 56],
}

/// What a name says.
pub(super) enum Place {
    Soft(soft::Name),
    Card { location: Location, port: u8, rank: Option<u16> },
    Model { fabric: u64, rank: u32 },
}

impl Name {
    pub(super) fn of(place: Place) -> Self {
        let (signature, number, rest) = match &place {
            Place::Soft(name) => return transmute!(*name),
            Place::Card { location, port, .. } => (CARD, u32::from(*port), location.as_bytes()),
            Place::Model { fabric, rank } => (MODEL, *rank, fabric.as_bytes()),
        };
        let mut name = Self { signature, number, ..Self::new_zeroed() };
        name.rest[..rest.len()].copy_from_slice(rest);
        if let Place::Card { rank: Some(rank), .. } = place {
            name.rest[RANK..][..2].copy_from_slice(rank.wrapping_add(1).as_bytes());
        }
        name
    }

    pub(super) fn notified(mut self, is_notified: bool) -> Self {
        self.signature[3] = self.signature[3] & !NOTIFIED | if is_notified { NOTIFIED } else { 0 };
        self
    }

    /// Whether its endpoint [asks for notifications](super::Needs::is_notified).
    #[inline]
    pub fn is_notified(&self) -> bool {
        self.signature[3] & NOTIFIED != 0
    }

    pub(super) fn place(&self) -> Option<Place> {
        let plain = self.notified(false);
        match plain.signature {
            CARD => Some(Place::Card {
                location: Location::read_from_prefix(&self.rest).ok()?.0,
                port: self.number.try_into().ok()?,
                rank: u16::read_from_prefix(&self.rest[RANK..]).ok()?.0.checked_sub(1),
            }),
            MODEL => Some(Place::Model {
                fabric: u64::read_from_prefix(&self.rest).ok()?.0,
                rank: self.number,
            }),
            _ => {
                Some::<soft::Name>(transmute!(plain)).filter(soft::Name::is_valid).map(Place::Soft)
            }
        }
    }

    /// Whether these bytes can be a name that this version of Ferrule has made.
    pub fn is_valid(&self) -> bool {
        self.place().is_some()
    }

    /// Whether both are software NICs that will try to share memory.
    pub fn is_near(&self, other: &Self) -> bool {
        matches!((self.place(), other.place()), (Some(Place::Soft(a)), Some(Place::Soft(b))) if a.is_near(&b))
    }

    /// The endpoint's port, which is 0 if it [has messages](super::Needs::has_messages).
    #[inline]
    pub fn port(&self) -> u8 {
        if self.notified(false).signature == CARD { self.number as u8 } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_on_cards_and_models_are_the_golden_ones() {
        let ramp: [u8; 32] = std::array::from_fn(|at| at as u8);
        let card = Name::of(Place::Card { location: transmute!(ramp), port: 3, rank: Some(4) });
        assert_eq!(card.as_bytes(), [&b"FRC\x01\x03\0\0\0"[..], &ramp, &[5], &[0; 23]].concat());
        assert!(matches!(card.place(), Some(Place::Card { rank: Some(4), .. })));
        let notified = card.notified(true);
        assert_eq!((&notified.signature, notified.port()), (b"FRC\x81", 3));
        assert!(notified.is_valid() && notified.is_notified() && !card.is_notified());
        let model = Name::of(Place::Model { fabric: 0x0201, rank: 3 });
        assert_eq!(model.as_bytes(), [&b"FRM\x01\x03\0\0\0\x01\x02"[..], &[0; 54]].concat());
    }
}
