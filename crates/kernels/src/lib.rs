//! The data plane: element arithmetic, the wire protocol and the step executor.
//!
//! Everything here is generic over a [`Machine`], and is compiled for the CPU, `nvptx64` and `amdgcn`.
//! Nothing here blocks, allocates, panics or calls the operating system.

#![no_std]

mod arithmetic;
#[cfg(not(any(target_arch = "nvptx64", target_arch = "amdgpu")))]
mod cpu;
mod element;
mod executor;
mod history;
pub mod lanes;
pub mod launch;
mod layout;
mod lines;
mod link;
mod machine;
mod schedule;
mod signature;
mod status;
mod team;
mod transfer;

#[cfg(not(any(target_arch = "nvptx64", target_arch = "amdgpu")))]
pub use cpu::{Cpu, Simd};
pub use element::{DataType, Operator};
pub use executor::{Cursor, Executor, Port, Progress, Stall};
pub use layout::{Budget, Fabric, Layout, PeerWrites};
pub use machine::{Address, Block, Machine, SCRATCH_BYTES};
pub use schedule::*;
pub use signature::{Kind, Signature};
pub use status::{Fault, Status};
pub use team::Team;
pub use transfer::{Combine, Copying, Table};
