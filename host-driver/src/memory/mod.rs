//! Memory that the NIC can reach. Safe code cannot free or alias it while the NIC may use it: a
//! [`Buffer`] moves into its operation, a [`Frozen`] one never changes, and a [`Window`] never
//! yields a slice.
//!
//! A slice of a buffer cannot outlast the buffer's move into an operation:
//!
//! ```compile_fail,E0505
//! fn example(from: ferrule::Remote, buffer: ferrule::Buffer) -> u8 {
//!     let bytes = &buffer[..];
//!     let _work = ferrule::Work::get(from, buffer);
//!     bytes[0]
//! }
//! ```
//!
//! Neither the NIC nor the host can write a frozen buffer:
//!
//! ```compile_fail,E0277
//! fn example(from: ferrule::Remote, frozen: ferrule::Frozen) {
//!     let _work = ferrule::Work::get(from, frozen.slice(0..8));
//! }
//! ```
//!
//! ```compile_fail,E0594
//! fn example(mut frozen: ferrule::Frozen) {
//!     frozen[0] = 1;
//! }
//! ```
//!
//! A window has no slice:
//!
//! ```compile_fail,E0608
//! fn example(window: ferrule::Window) -> u8 {
//!     window[0]
//! }
//! ```
//!
//! Posted work cannot write borrowed memory, which might be gone before it ends:
//!
//! ```compile_fail,E0277
//! fn example(from: ferrule::Remote, bytes: &mut [u8]) {
//!     let _work = ferrule::Work::get(from, bytes);
//! }
//! ```
//!
//! Bytes that posting will copy stay borrowed until then:
//!
//! ```compile_fail,E0505
//! fn example(queue: &mut ferrule::Queue, to: ferrule::Remote, bytes: Vec<u8>) {
//!     let work = ferrule::Work::put_bytes(to, &bytes);
//!     drop(bytes);
//!     let _ = queue.post(work);
//! }
//! ```

mod buffer;
mod local;
mod remote;
mod window;

pub use buffer::{Buffer, Frozen};
pub use local::{Sink, Source};
pub use remote::{Remote, RemoteWindow};
pub use window::{Acquired, Window, WindowOptions};

pub(crate) use local::{Holder, Piece};
pub(crate) use window::Listener;
