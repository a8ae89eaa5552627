//! AMD and NVIDIA GPUs: one implementation over the symbol table in `table`, loaded at run time.
//!
//! It is a guest in the program's runtime. Every call leaves the thread's current device and capture mode as
//! it found them, and none uses the default stream unless the caller passes it. Drivers, primary contexts and
//! kernels stay loaded for the life of the process, because unloading any of them waits for the whole GPU.

mod abi;
mod capture;
mod context;
mod driver;
#[cfg(test)]
mod headers;
mod kernel;
mod memory;
mod peer;
mod stream;
mod table;

pub use capture::{Node, Tail};
pub use context::{Current, Description, Gpu};
pub(crate) use driver::loaded_by_program;
pub use kernel::Kernel;
pub(crate) use kernel::check_images;
pub use peer::{PeerMemory, Placement, Ticket};
pub use stream::{Event, RawStream};
