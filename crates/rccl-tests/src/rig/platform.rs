//! What the tests run on, and which of them apply there.

use std::path::PathBuf;
use std::sync::OnceLock;

/// A back end, numbered as `rcclBackend_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Backend {
    Host = 1,
    Hip,
    Cuda,
}

impl Backend {
    /// Its spelling in `RCCL_BACKEND`.
    pub(crate) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// The library under test, and the devices under it.
#[derive(clap::Args, Debug)]
pub(crate) struct Platform {
    /// The folder that `cargo xtask dist` writes.
    #[arg(long)]
    pub dist: PathBuf,
    /// The back end to test.
    #[arg(long, default_value = "host")]
    pub backend: Backend,
    /// The driver on the loader's path is the simulated one.
    #[arg(long)]
    pub simulated: bool,
    /// Draws other random cases, and other schedules of the simulated GPU.
    #[arg(long, env = "RCCL_TEST_SEED", default_value_t = 0)]
    pub seed: u64,
}

/// Where a test applies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    Everywhere,
    Host,
    /// Real and simulated GPUs.
    Gpu,
    Simulated,
    SimulatedHip,
    /// The host, and only with `--ignored`: the test needs a compiler, namespaces or much memory.
    OnRequest,
}

static PLATFORM: OnceLock<Platform> = OnceLock::new();

/// This run's platform.
pub(crate) fn platform() -> &'static Platform {
    PLATFORM.get().expect("main installs the platform")
}

impl Platform {
    /// Makes this the value of [`platform`].
    pub(crate) fn install(mut self) -> &'static Self {
        self.dist = std::path::absolute(&self.dist).expect("the working folder exists");
        PLATFORM.get_or_init(|| self)
    }

    pub(crate) fn is_gpu(&self) -> bool {
        self.backend != Backend::Host
    }

    pub(crate) fn covers(&self, scope: Scope) -> bool {
        match scope {
            Scope::Everywhere => true,
            Scope::Host | Scope::OnRequest => !self.is_gpu(),
            Scope::Gpu => self.is_gpu(),
            Scope::Simulated => self.simulated,
            Scope::SimulatedHip => self.simulated && self.backend == Backend::Hip,
        }
    }

    /// Picks an amount of work. Simulated kernels are slow, and a real GPU is slow to start in each process.
    pub(crate) fn by_cost<T>(&self, host: T, simulated: T, real_gpu: T) -> T {
        match (self.is_gpu(), self.simulated) {
            (false, _) => host,
            (true, true) => simulated,
            (true, false) => real_gpu,
        }
    }

    /// The path of a file in the `lib` folder.
    pub(crate) fn library(&self, name: &str) -> PathBuf {
        self.dist.join("lib").join(name)
    }
}
