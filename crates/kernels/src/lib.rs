//! The data plane: element arithmetic, the wire protocol and the step executor.
//!
//! Everything here is generic over a [`Machine`], and is compiled for the CPU, `nvptx64` and `amdgcn`.
//! Nothing here blocks, allocates, panics or calls the operating system.

#![no_std]

mod element;
mod machine;
mod transfer;

pub use element::{DataType, Operator};
pub use machine::{Address, Block, Machine, SCRATCH_BYTES};
pub use transfer::{Combine, Copying, Table};
