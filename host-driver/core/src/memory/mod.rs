//! Host memory that a NIC can reach.

mod buffer;
mod region;
mod space;

pub use self::buffer::Buffer;
pub use self::region::{Region, random_word};
pub(crate) use self::space::{Exposed, pin};
pub use self::space::{Space, WindowKey};
