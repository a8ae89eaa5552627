//! Packs the GPU tests and benchmarks for a machine that has a GPU, but no Rust and no network.
//!
//! The folder holds only plain files, so it survives any way of copying that keeps their permissions.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{dist, shell, system};

const MAX_BYTES: u64 = 40_000_000;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Bundle this NCCL library, plain or gzipped, to compare with. Otherwise the script looks for one.
    #[arg(long, value_name = "PATH")]
    nccl: Option<PathBuf>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let folder = shell::target().join("gpu-bundle");
    let bytes = pack(&folder, options.nccl.as_deref())?;
    println!(
        "wrote {} ({:.1} MB); start its run.sh on the GPU machine",
        folder.display(),
        bytes as f64 / 1e6
    );
    Ok(())
}

/// Runs a bundle's script on the simulated driver, with our own library in NCCL's place.
pub(crate) fn rehearse() -> Result<()> {
    let folder = shell::target().join("gpu-bundle-rehearsal");
    let (bundle, logs) = (folder.join("bundle"), folder.join("logs"));
    shell::empty_folder(&folder)?;
    pack(&bundle, Some(&dist::built("librccl.so")))?;

    let mut script = Command::new(bundle.join("run.sh"));
    script.arg("--simulated").env("OUT", &logs).env("RCCL_BACKEND", "cuda");
    system::simulate(&mut script, "cuda", "libcuda.so.1")?;
    shell::run(&mut script)?;
    let summary = fs::read_to_string(logs.join("summary.txt"))?;
    for expected in ["rival: NCCL 2.", "all of these", "test result: ok. 1 passed"] {
        ensure!(summary.contains(expected), "the script's summary lacks `{expected}`");
    }
    Ok(())
}

/// Fills `folder`, and gives its size. No folder is left if that is over the limit.
fn pack(folder: &Path, nccl: Option<&Path>) -> Result<u64> {
    dist::build()?;
    shell::empty_folder(folder)?;
    let mut files = vec![
        (shell::root().join("xtask/src/gpu_bundle/run.sh"), "run.sh"),
        (dist::built("rccl"), "bin/rccl"),
        (dist::built("rccl-tests"), "bin/rccl-tests"),
        (dist::built("librccl.so"), "lib/librccl.so"),
    ];
    for (from, name) in &files {
        shell::copy(from, &folder.join(name))?;
    }
    dist::require_images(folder)?;
    if let Some(nccl) = nccl {
        let name = "rival.so.gz";
        compress(nccl, &folder.join(name)).with_context(|| format!("cannot bundle {}", nccl.display()))?;
        files.push((nccl.into(), name));
    }

    let bytes =
        files.iter().map(|(_, name)| Ok(fs::metadata(folder.join(name))?.len())).sum::<Result<u64>>()?;
    if bytes >= MAX_BYTES {
        fs::remove_dir_all(folder)?;
    }
    ensure!(
        bytes < MAX_BYTES,
        "the bundle would be {} MB, and must be under {} MB. \
         NCCL fits only if it holds the code of a single GPU architecture",
        bytes / 1_000_000,
        MAX_BYTES / 1_000_000
    );
    Ok(bytes)
}

/// Copies a file through gzip, unless it has been through already.
fn compress(from: &Path, to: &Path) -> Result<()> {
    let mut magic = [0; 2];
    File::open(from)?.read_exact(&mut magic)?;
    if magic == GZIP_MAGIC {
        return shell::copy(from, to);
    }
    shell::run(Command::new("gzip").stdin(File::open(from)?).stdout(File::create(to)?))
}
