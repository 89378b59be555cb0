//! Host memory that a NIC can reach.

mod buffer;
mod dma;
mod region;
mod space;

pub use self::buffer::Buffer;
pub use self::dma::{Backend, Dma, allocation_error, check_size};
pub use self::region::{Region, random_word};
pub(crate) use self::space::{Exposed, pin};
pub use self::space::{Space, WindowKey};
