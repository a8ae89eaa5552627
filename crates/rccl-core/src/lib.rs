//! Collective communication between the ranks of a job, on host memory and on GPUs.
//!
//! Each rank makes a [`Communicator`] from one [`UniqueId`]. On host memory its methods take slices, and
//! return when the result is there:
//!
//! ```
//! use rccl_core::{Communicator, Config, Operator, UniqueId};
//!
//! let id = UniqueId::generate()?;
//! let run = |rank: u32| -> rccl_core::Result<[f32; 2]> {
//!     let communicator = Communicator::init(&id, rank, 2, &Config::host())?;
//!     let mut gradient = [rank as f32, 10.0];
//!     communicator.all_reduce_in_place(&mut gradient, Operator::Sum)?;
//!     Ok(gradient)
//! };
//! std::thread::scope(|scope| {
//!     for rank in 0..2 {
//!         scope.spawn(move || assert_eq!(run(rank), Ok([1.0, 20.0])));
//!     }
//! });
//! # Ok::<(), rccl_core::Error>(())
//! ```
//!
//! GPU buffers, streams and groups go through a [`Call`], which holds raw pointers: see
//! [`Communicator::submit`] and [`Group`].

mod call;
mod communicator;
mod config;
mod explain;
mod extents;
mod gpu;
mod group;
mod health;
mod host;
mod init;
mod memory;
mod slices;
mod validate;
mod work;

pub use call::{Call, Reduction, Scalar};
pub use communicator::{Communicator, Stream};
pub use config::{Config, Launch};
pub use group::Group;
pub use host::HostStream;
pub use init::Joiner;
pub use kernels::{DataType, Operator};
pub use memory::Allocation;
pub use rccl_bootstrap::UniqueId;
pub use rccl_device::Backend;
pub use rccl_diag::{Code, Error, Kind, Result, Stage};
pub use slices::Element;
