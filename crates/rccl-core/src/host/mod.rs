//! The host back end: the calling thread, or a host stream's, runs the executor on memory that the ranks share.

mod arena;
mod code;
mod crowding;
mod direct;
mod engine;
mod fabric;
mod gate;
mod lane;
mod plans;
mod runner;
mod shared_buffer;
mod streams;
mod wait;

pub(crate) use arena::{Prepared, status_memory};
pub(crate) use crowding::Cpus;
pub(crate) use direct::DIRECT_BYTES;
pub(crate) use engine::Engine;
pub(crate) use shared_buffer::SharedBuffer;
pub use streams::HostStream;
pub(crate) use streams::submit;
