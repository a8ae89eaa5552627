//! Compiles `kernels` for each GPU, and writes the list of images that `src/images.rs` embeds.
//!
//! It needs `core`'s source: rustup's `rust-src`, or the `library` folder named by `RCCL_RUST_SRC`. Without
//! it there are no images. `RCCL_GPU_TARGETS=sm_80,gfx942` builds only those named.
//!
//! Everything is built in `gpu-images` under the target folder, which all profiles share, and is named by a
//! hash of what it was built from.

mod assemble;
mod compile;
mod ptx;

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

use compile::Compiler;

/// PTX for `sm_80` serves every later NVIDIA GPU too.
const TARGETS: [&str; 7] = ["sm_80", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250"];

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=build");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let targets = targets()?;
    let sysroot = compile::sysroot()?;
    let mut list = String::new();
    if let Some(library) = library(&sysroot)? {
        let kernels = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../kernels/src").canonicalize()?;
        println!("cargo::rerun-if-changed={}", kernels.display());
        // Cargo's layout is <target folder>/<profile>/build/<package>/out.
        let cache = out.ancestors().nth(4).context("OUT_DIR is not in a target folder")?.join("gpu-images");
        let compiler = Compiler::new(sysroot, library, kernels, &cache)?;
        in_parallel(&targets, |target| {
            let image = compiler.image(target).with_context(|| format!("cannot build the {target} image"))?;
            Ok(fs::copy(image, out.join(target)).map(drop)?)
        })?;
        for target in targets {
            writeln!(list, "Image {{ target: {target:?}, bytes: include_bytes!({target:?}) }},")?;
        }
    }
    Ok(fs::write(out.join("images.rs"), format!("&[{list}]"))?)
}

fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok()
}

fn targets() -> Result<Vec<&'static str>> {
    let Some(list) = setting("RCCL_GPU_TARGETS") else { return Ok(TARGETS.into()) };
    let names: Vec<_> = list.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
    for name in &names {
        ensure!(TARGETS.contains(name), "RCCL_GPU_TARGETS names {name}, which is not one of {TARGETS:?}");
    }
    Ok(TARGETS.into_iter().filter(|target| names.contains(target)).collect())
}

/// The folder that holds `core`, if there is one.
fn library(sysroot: &Path) -> Result<Option<PathBuf>> {
    let has_core = |library: &Path| library.join("core/src/lib.rs").exists();
    if let Some(given) = setting("RCCL_RUST_SRC") {
        ensure!(has_core(given.as_ref()), "RCCL_RUST_SRC is {given}, which has no core/src/lib.rs");
        return Ok(Some(given.into()));
    }
    // rustup rewrites this list when `rust-src` is added. Cargo would take a missing file for a changed one.
    let components = sysroot.join("lib/rustlib/components");
    if components.exists() {
        println!("cargo::rerun-if-changed={}", components.display());
    }
    Ok(Some(sysroot.join("lib/rustlib/src/rust/library")).filter(|library| has_core(library)))
}

/// Does `work` for every target, on as many threads as Cargo was given jobs.
fn in_parallel(targets: &[&str], work: impl Fn(&str) -> Result<()> + Sync) -> Result<()> {
    let queue = Mutex::new(targets.iter());
    let next = || queue.lock().ok()?.next().copied();
    let threads = env::var("NUM_JOBS")?.parse::<usize>()?.min(targets.len());
    thread::scope(|scope| {
        let spawn = |_| scope.spawn(|| std::iter::from_fn(next).try_for_each(&work));
        let workers: Vec<_> = (0..threads).map(spawn).collect();
        workers.into_iter().try_for_each(|worker| worker.join().ok().context("an image's build panicked")?)
    })
}
