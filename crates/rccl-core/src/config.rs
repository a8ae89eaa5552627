//! What a program says about a communicator before it is made.

use rccl_device::Backend;
use rccl_env::settings;

use crate::explain::from_device;
use crate::{Error, Result, UniqueId};

/// Choices for one communicator. The default leaves all of them to the settings and the library.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Config {
    /// Where the buffers live, overriding `RCCL_BACKEND`.
    pub backend: Option<Backend>,
    /// The GPU's ordinal, in place of the calling thread's current device.
    pub device: Option<u32>,
    /// The fewest thread blocks for a GPU collective. `NCCL_MIN_CTAS` overrides it.
    pub min_blocks: Option<u32>,
    /// The most thread blocks for a GPU launch. `NCCL_MAX_CTAS` overrides it.
    pub max_blocks: Option<u32>,
    /// False if the program itself orders graph replays against the communicator's other work.
    /// `NCCL_GRAPH_MIXING_SUPPORT` overrides it.
    pub graph_mixing: Option<bool>,
    /// A name for the log.
    pub name: Option<String>,
}

impl Config {
    /// A communicator on host memory, whatever GPUs there are.
    pub fn host() -> Self {
        Self { backend: Some(Backend::Host), ..Self::default() }
    }

    /// The back end that a communicator made with this configuration would use.
    pub fn select_backend(&self) -> Result<Backend> {
        let setting = match settings::BACKEND.get()? {
            rccl_env::Backend::Auto => None,
            rccl_env::Backend::Host => Some(Backend::Host),
            rccl_env::Backend::Hip => Some(Backend::Hip),
            rccl_env::Backend::Cuda => Some(Backend::Cuda),
        };
        Backend::select(self.backend.or(setting)).map_err(from_device)
    }
}

/// A process's place in a job that `rccl run` started.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    /// The job's id.
    pub id: UniqueId,
    /// This process's rank.
    pub rank: u32,
    /// The number of ranks.
    pub ranks: u32,
}

impl Launch {
    /// Reads what `rccl run` left in the environment; an error in a process that it did not start.
    pub fn from_env() -> Result<Self> {
        match (settings::UNIQUE_ID.get()?, settings::RANK.get()?, settings::RANKS.get()?) {
            (Some(id), Some(rank), Some(ranks)) => Ok(Self { id: UniqueId::from_bytes(id), rank, ranks }),
            _ => Err(Error::invalid_usage(
                "RCCL_UNIQUE_ID, RCCL_RANK and RCCL_RANKS are not all set; start the program with \
                 `rccl run --ranks N -- PROGRAM`",
            )),
        }
    }
}
