//! The host back end: memory that processes share, sleeping on a word of it, and streams.

mod futex;
mod memory;
mod stream;

pub use futex::{wait, wake};
pub use memory::SharedMemory;
pub use stream::Stream;
