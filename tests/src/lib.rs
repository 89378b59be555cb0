//! What the tests of the whole of Ferrule share: the rigs that they run on, and their oracles.
//!
//! A case is a `fn(&Rig) -> Result<()>` that its module names in [`on_every_rig!`]. A new rig is a
//! constructor of [`Rig`] and a name in that macro.

mod cluster;
mod guard;
mod model_card;
pub mod oracle;
pub mod outside;
pub mod qemu;
mod queue;
mod rig;
mod screen;
mod seeds;

pub use cluster::{Cluster, Pair, assert_same, contents, pattern};
pub use guard::Guard;
pub use model_card::Plugged;
pub use queue::{Queue, RigQueues};
pub use rig::{Rig, card_address};
pub use screen::screened_port;
pub use seeds::for_each_seed;

/// Makes a test of each case on each rig, named `case::rig`.
#[macro_export]
macro_rules! on_every_rig {
    ($($case:ident),* $(,)?) => {$(
        $crate::on_every_rig!(@ $case: soft_shared, soft_heap, udp, timed, stalling, cramped, lossy, paged, card,
            handle_soft, handle_udp, handle_model);
    )*};
    (@ $case:ident: $($rig:ident),*) => {
        mod $case {$(
            #[test]
            fn $rig() -> ferrule::Result<()> {
                super::$case(&$crate::Rig::$rig())
            }
        )*
            #[test]
            #[ignore = "needs a card"]
            fn vfio() -> ferrule::Result<()> {
                super::$case(&$crate::Rig::vfio())
            }
            #[test]
            #[ignore = "needs a guest"]
            fn outward() -> ferrule::Result<()> {
                super::$case(&$crate::Rig::outward())
            }
            #[test]
            #[ignore = "needs a guest"]
            fn inward() -> ferrule::Result<()> {
                super::$case(&$crate::Rig::inward())
            }
            #[test]
            #[ignore = "needs QEMU"]
            fn image() -> ferrule::Result<()> {
                super::$case(&$crate::Rig::image())
            }
        }
    };
}
