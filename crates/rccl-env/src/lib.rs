//! Settings and logging: the only code of the library that reads the environment or prints.
//!
//! ```
//! use rccl_env::{Backend, settings, subsystem};
//!
//! rccl_env::start_logging()?;
//! if settings::BACKEND.get()? == Backend::Host {
//!     tracing::info!(target: subsystem::INIT, "using host memory");
//! }
//! # Ok::<(), rccl_env::SettingError>(())
//! ```

mod format;
mod log;
mod setting;
pub mod settings;
pub mod subsystem;

pub use format::{AddressFamily, Backend, CpuFeatures, InterfaceFilter, Level};
pub use log::{host_name, log_version, start_logging};
pub use setting::{Declaration, Setting, SettingError, Source};

#[doc(hidden)]
pub use {log::NOTICE, tracing};
