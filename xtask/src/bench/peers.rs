//! The MPI libraries: where they come from, and the settings with which each is fastest on one machine.

use std::fmt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::Result;
use clap::ValueEnum;

use crate::tools;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Peer {
    /// Open MPI over UCX.
    Ucx,
    /// Open MPI with UCC's collectives.
    Ucc,
    /// Intel MPI.
    Intel,
}

impl Peer {
    /// A job of `ranks` copies of `bench/paired.c`, lacking only that program's arguments.
    ///
    /// Two ranks are pinned to a core each. More are left unpinned, and MPI is told to yield when it waits.
    pub(super) fn job(self, ranks: u32) -> Result<Command> {
        let Installation { name, prefix, include, library } = self.install()?;
        let (lib, crowded) = (prefix.join("lib"), ranks > 2);
        let flags = [format!("-I{}", include.display()), lib.join(library).display().to_string()];
        let program = super::compile("paired", name, &flags)?;

        let mut job = isolated();
        // Large blocks stay in the heap, so MPI's temporary buffers are not faulted in again at every call.
        job.envs([("MALLOC_MMAP_MAX_", "0"), ("MALLOC_TRIM_THRESHOLD_", "4000000000")]);
        job.env("LD_LIBRARY_PATH", &lib).arg(prefix.join("bin/mpiexec")).args(["-n", &ranks.to_string()]);
        if self == Self::Intel {
            job.env("I_MPI_ROOT", &prefix).env("FI_PROVIDER_PATH", &lib).env("I_MPI_FABRICS", "shm");
            if crowded {
                job.envs([("I_MPI_PIN", "0"), ("I_MPI_THREAD_YIELD", "2"), ("I_MPI_SPIN_COUNT", "1")]);
            } else {
                job.envs([("I_MPI_PIN_DOMAIN", "core"), ("I_MPI_PIN_ORDER", "compact")]);
            }
        } else {
            job.env("UCX_TLS", "self,sm").arg("--allow-run-as-root");
            job.args("--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any".split(' '));
            if self == Self::Ucc {
                job.env("UCC_TLS", "ucp,self");
                job.args("--mca coll_ucc_enable 1 --mca coll_ucc_priority 100".split(' '));
            }
            if crowded {
                job.args("--oversubscribe --bind-to none --mca mpi_yield_when_idle 1".split(' '));
            } else {
                job.args(["--bind-to", "core"]);
            }
        }
        job.arg(program);
        Ok(job)
    }

    fn install(self) -> Result<Installation> {
        Ok(if self == Self::Intel {
            let folder = tools::wheels(&["impi-rt==2021.18.1", "impi-devel==2021.18.1"], &["*.data/*"])?;
            Installation {
                name: "paired-intel-mpi",
                prefix: folder.join("impi_rt-2021.18.1.data/data"),
                include: folder.join("impi_devel-2021.18.1.data/data/include"),
                library: "libmpi.so.12",
            }
        } else {
            let prefix = tools::conda(&["openmpi=5.0.11", "ucx=1.22.0", "ucc=1.8.0"], &[])?;
            Installation {
                name: "paired-open-mpi",
                include: prefix.join("include"),
                prefix,
                library: "libmpi.so",
            }
        })
    }
}

struct Installation {
    /// What to call the program that is built against it.
    name: &'static str,
    /// The folder above `bin` and `lib`.
    prefix: PathBuf,
    include: PathBuf,
    library: &'static str,
}

impl fmt::Display for Peer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Ucx => "Open MPI + UCX",
            Self::Ucc => "Open MPI + UCC",
            Self::Intel => "Intel MPI",
        })
    }
}

/// The start of a command line that runs on host memory, for a bounded time, in a network namespace that
/// has only `lo`: nothing probes or listens on the machine's real interfaces.
pub(super) fn isolated() -> Command {
    const SCRIPT: &str =
        r#"PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec timeout --foreground -k 5 180 "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "sh", "-c", SCRIPT, "sh"]);
    command.env("RCCL_BACKEND", "host").stdin(Stdio::null());
    command
}
