//! Runs the system tests (`crates/rccl-tests`) against an installed copy of the optimised build.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use anyhow::Result;

use crate::{dist, shell};

/// Builds the workspace and lays it out as `dist` does, once, and gives the folder.
pub(crate) fn install() -> Result<PathBuf> {
    static INSTALLED: OnceLock<PathBuf> = OnceLock::new();
    if let Some(folder) = INSTALLED.get() {
        return Ok(folder.clone());
    }
    dist::build()?;
    let folder = shell::target().join("test/dist");
    dist::lay_out(&folder)?;
    Ok(INSTALLED.get_or_init(|| folder).clone())
}

/// The test program for the host back end. Further arguments go to its harness.
pub(crate) fn on_host() -> Result<Command> {
    program(&[])
}

/// The same for a GPU `backend`, with the simulated driver standing in under the name `driver`.
pub(crate) fn on_simulated(backend: &str, driver: &str) -> Result<Command> {
    let mut command = program(&["--simulated", "--backend", backend])?;
    simulate(&mut command, backend, driver)?;
    Ok(command)
}

/// Makes `command` find the simulated driver when it looks for `driver`.
pub(crate) fn simulate(command: &mut Command, backend: &str, driver: &str) -> Result<()> {
    let folder = shell::target().join("test").join(backend);
    shell::empty_folder(&folder)?;
    symlink(dist::built("librccl_sim.so"), folder.join(driver))?;
    command.env("LD_LIBRARY_PATH", folder);
    Ok(())
}

fn program(options: &[&str]) -> Result<Command> {
    let mut command = Command::new(dist::built("rccl-tests"));
    command.arg("--dist").arg(install()?).args(options).arg("--");
    Ok(command)
}
