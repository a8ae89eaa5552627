//! The data plane: element arithmetic, the wire protocol and the step executor.
//!
//! Everything here is generic over a [`Machine`], and is compiled for the CPU, `nvptx64` and `amdgcn`.
//! Nothing here blocks, allocates, panics or calls the operating system.

#![no_std]
// Only the image build, which may use unstable features, compiles for GPUs.
#![cfg_attr(gpu, feature(f16, link_llvm_intrinsics, portable_simd), allow(internal_features))]
#![cfg_attr(target_arch = "nvptx64", feature(abi_gpu_kernel, asm_experimental_arch, stdarch_nvptx))]
#![cfg_attr(target_arch = "amdgpu", feature(stdarch_amdgpu))]

mod arithmetic;
#[cfg(not(gpu))]
mod cpu;
mod element;
mod executor;
#[cfg(gpu)]
mod gpu;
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

#[cfg(not(gpu))]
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
