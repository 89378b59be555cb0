//! Memory that the NIC can reach. Safe code cannot free or alias it while the NIC may use it: a
//! [`Buffer`] moves into its operation, a [`Frozen`] one never changes, and a [`Window`] never
//! yields a slice.

mod buffer;
pub(crate) mod dma;
mod local;
mod region;
mod remote;
mod window;

pub use buffer::{Buffer, Frozen};
pub use local::{Sink, Source};
pub use remote::{Remote, RemoteWindow};
pub use window::{Acquired, Window, WindowOptions};

pub(crate) use local::{Holder, Piece, Pieces};
pub(crate) use region::Region;
