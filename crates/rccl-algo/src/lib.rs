//! The collective algorithms, each a pure function from an operation and a rank's place in its node to the
//! [`Schedule`](kernels::Schedule) that the rank runs. The host, the GPU and the simulator run the same ones.
//!
//! Every reduction here is made in one step from all ranks' own inputs, in rank order, so that which
//! algorithm is chosen never changes a result's bits.

#![forbid(unsafe_code)]

mod algorithms;
mod operation;
mod planner;

pub use algorithms::{ONE_HOP, Steps};
pub use operation::Operation;
pub use planner::{Planner, Tuning};
