//! What the modelled firmware runs on, with either kind of link.

use std::marker::PhantomData;

use ferrule_firmware::platform::Links;
use ferrule_firmware::{Cached, Platform};

use super::pcie::Pcie;
use super::sram::Counted;

pub struct Modelled<L>(PhantomData<L>);

impl<L: Links> Platform for Modelled<L> {
    type Memory = Cached<Pcie, Counted>;
    type Links = L;
    type Sram = Counted;
}
