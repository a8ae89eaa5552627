//! The host back end: memory that processes share, sleeping on a word of it, and streams.

mod device;
mod futex;
mod memory;
mod stream;

pub(crate) use device::Host;
pub use futex::{wait, wake};
pub use memory::SharedMemory;
pub use stream::Stream;
