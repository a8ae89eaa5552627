//! Lays out what users install: the library under each of its names, the header and the command.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::{shell, tools};

/// The GPU images that every release carries.
const IMAGES: [&str; 7] = ["sm_80", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250"];

/// Builds a release with every GPU image and gives its folder, `target/dist`.
pub(crate) fn run() -> Result<PathBuf> {
    build()?;
    let folder = shell::target().join("dist");
    lay_out(&folder)?;
    require_images(&folder)?;
    Ok(folder)
}

/// Builds the libraries and programs.
pub(crate) fn build() -> Result<()> {
    // Asking for examples makes cargo choose the features that it chooses for tests, so one build serves both.
    shell::run(&mut release("build --lib --bins --examples")?)
}

/// A cargo command for the optimised build with GPU images, whose products appear in [`built`].
///
/// It always takes in the whole workspace: another choice of packages changes features, and so rebuilds.
pub(crate) fn release(arguments: &str) -> Result<Command> {
    let mut command = shell::cargo(arguments);
    command.args(["--release", "--workspace", "--exclude=xtask"]).env("RCCL_RUST_SRC", tools::rust_source()?);
    Ok(command)
}

/// Where [`build`] leaves the library or program `name`.
pub(crate) fn built(name: &str) -> PathBuf {
    shell::target().join("release").join(name)
}

/// Fills `folder` from the last [`build`].
pub(crate) fn lay_out(folder: &Path) -> Result<()> {
    shell::empty_folder(folder)?;
    shell::copy(&built("rccl"), &folder.join("bin/rccl"))?;
    shell::copy(&built("librccl.so"), &folder.join("lib/librccl.so.1"))?;
    // Links, never copies: the loader knows a library by its inode, so a process that asks for several of
    // these names gets one library, with one set of communicators.
    for name in ["librccl.so", "libnccl.so.2"] {
        symlink("librccl.so.1", folder.join("lib").join(name))?;
    }
    let header = "include/rccl/rccl.h";
    shell::copy(&shell::root().join("crates/rccl-ffi").join(header), &folder.join(header))?;
    for licence in ["LICENSE-MIT", "LICENSE-APACHE"] {
        shell::copy(&shell::root().join(licence), &folder.join("share/doc/rccl").join(licence))?;
    }
    Ok(())
}

/// Fails unless the build laid out in `folder` carries every GPU image.
pub(crate) fn require_images(folder: &Path) -> Result<()> {
    #[derive(Deserialize)]
    struct Info {
        images: Vec<Image>,
    }
    #[derive(Deserialize)]
    struct Image {
        target: String,
        bytes: u64,
    }

    let info = shell::output(Command::new(folder.join("bin/rccl")).args(["info", "--json"]))?;
    let info: Info = serde_json::from_str(&info).context("cannot read `rccl info --json`")?;
    let present = |target: &str| info.images.iter().any(|image| image.target == target && image.bytes > 0);
    let missing: Vec<_> = IMAGES.into_iter().filter(|target| !present(target)).collect();
    ensure!(missing.is_empty(), "no GPU image for {}; is RCCL_GPU_TARGETS set?", missing.join(", "));
    Ok(())
}
