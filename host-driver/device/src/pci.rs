//! Where a card is on the PCI bus.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// A PCI function, written as `lspci` does: `0000:3b:00.0`, or `3b:00.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    domain: u32,
    bus: u32,
    slot: u32,
    function: u32,
}

impl Address {
    /// The card that a device's name stands for, if it has the form `vfio:ADDRESS`.
    pub fn of_device(name: &str) -> Option<crate::Result<Self>> {
        let (kind, address) = name.trim().split_once(':').unwrap_or((name.trim(), ""));
        kind.eq_ignore_ascii_case("vfio").then(|| address.parse())
    }

    fn parse(text: &str) -> Option<Self> {
        let number = |text: &str, most: u32| {
            let is_hex = text.bytes().all(|digit| digit.is_ascii_hexdigit());
            u32::from_str_radix(text, 16).ok().filter(|&value| is_hex && value <= most)
        };
        let (rest, function) = text.rsplit_once('.')?;
        let (rest, slot) = rest.rsplit_once(':')?;
        let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
        Some(Self {
            domain: number(domain, u32::MAX)?,
            bus: number(bus, 0xff)?,
            slot: number(slot, 0x1f)?,
            function: number(function, 7)?,
        })
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> crate::Result<Self> {
        Self::parse(text.trim()).ok_or_else(|| {
            Error::Invalid(format!(
                "{text:?} is not a PCI address; write one like 0000:3b:00.0, as `ferrule info` does"
            ))
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, bus, slot, function } = self;
        write!(formatter, "{domain:04x}:{bus:02x}:{slot:02x}.{function}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_kernels() {
        for name in ["vfio:0000:3b:1f.7", "VFIO:3B:1F.7", " vfio: 0:3b:1f.7\r\n"] {
            assert_eq!(Address::of_device(name).unwrap().unwrap().to_string(), "0000:3b:1f.7");
        }
        for name in
            ["vfio", "vfio:", "vfio:3b:20.0", "vfio:3b:00.8", "vfio:+3:00.0", "vfio:../a:0.0"]
        {
            assert!(Address::of_device(name).unwrap().is_err(), "{name}");
        }
        assert!(Address::of_device("soft").is_none());
    }
}
