//! `librccl.so`: the C interface of NCCL and RCCL over [`rccl_core`]. `include/rccl/rccl.h` documents each function.
//!
//! This is the only place where C's spellings, handles and result codes appear. Enums arrive as integers and handles
//! as opaque numbers, and both are checked; no panic leaves a function.

#![allow(non_snake_case, non_camel_case_types, clippy::too_many_arguments)]

#[macro_use]
mod export;

mod arguments;
mod collectives;
mod communicators;
mod config;
mod errors;
mod groups;
mod handles;
mod memory;
mod operators;
mod streams;
mod thread;

pub use arguments::ncclUniqueId;
pub use collectives::*;
pub use communicators::*;
pub use errors::*;
pub use groups::*;
pub use memory::*;
pub use operators::*;
pub use streams::*;

/// The NCCL version whose interface this library has: 2.31.2.
pub const VERSION_CODE: i32 = 23102;
