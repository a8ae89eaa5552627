//! What went wrong, at which stage, and which rank is to blame.
//!
//! ```
//! let error = rccl_diag::Error::peer_lost("it exited").blaming([5]);
//! assert_eq!(error.to_string(), "[TaskExecStage][HeartbeatAbnormal] EI0013: it exited (culprit: rank 5)");
//! ```

#![forbid(unsafe_code)]

mod error;
mod fault;
mod ranks;

pub use error::{Error, Kind, Result};
pub use fault::{Code, Stage};
pub use ranks::Ranks;
