//! Rendezvous, and the control service that watches over a communicator's ranks.
//!
//! Ranks [`join`] at the process that made the [`UniqueId`], and from then on talk to each other.
//! One thread a process serves all ids and members, for as long as there are any.
//!
//! From the top: `membership` is the blocking interface; `service` owns the thread and the lock;
//! `router` hands input to the state machines `meeting` and `member`; `network` moves their frames.

mod fork;
mod id;
mod interface;
mod meeting;
mod member;
mod membership;
mod network;
mod observer;
mod router;
mod service;
mod wire;

pub use fork::fork_generation;
pub use id::UniqueId;
pub use member::Parcel;
pub use membership::{MAX_RANKS, Membership, decline, join};
pub use observer::{Departure, Observer};
