//! The GPU back end: each call or group is one launch of the executor, on the caller's stream.
//!
//! Everything that a launch needs is mapped at init, and every counter lives in the arenas. So a call never waits
//! for a peer or for the GPU, and a captured launch can be replayed. A launch reports faults through the status
//! words, which are pinned host memory.

mod argument;
mod engine;
mod geometry;
mod holdings;
mod order;
mod setup;
mod streams;
mod watch;

pub(crate) use engine::Engine;
pub(crate) use geometry::Card;
pub(crate) use setup::Prepared;
pub(crate) use streams::{submit, submit_one};
