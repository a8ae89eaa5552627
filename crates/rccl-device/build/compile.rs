//! Runs `rustc` and its linker for the GPU targets.
//!
//! Cargo's `-Zbuild-std` would need the registry, and would build `core` again for every GPU; this builds
//! it once for each vendor.

use std::env;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::assemble::assemble;
use crate::ptx;

/// A Rust target, and the oldest of its GPUs, for which `core` is built.
type Vendor = (&'static str, &'static str);

const NVIDIA: Vendor = ("nvptx64-nvidia-cuda", "sm_80");
const AMD: Vendor = ("amdgcn-amd-amdhsa", "gfx90a");

/// Every `no_std` crate has to link one, and the kernels call nothing in it.
const BUILTINS: &str = "#![feature(compiler_builtins)] #![compiler_builtins] #![no_std]";

/// What `core` and the kernels have to agree on. A panic is a trap, and the tests find none.
const CORE_FLAGS: [&str; 4] =
    ["--edition=2024", "-Copt-level=3", "-Zunstable-options", "-Cpanic=immediate-abort"];

/// A kernel is one function of nested loops, and a lane has 128 registers on NVIDIA's GPUs. Each pass turned
/// off here would save an instruction by keeping a value in one, until they spilled.
const LLVM_OPTIONS: [&str; 10] = [
    "-opt-disable=licm",
    "-disable-machine-licm",
    "-disable-lsr",
    "-enable-pre=false",
    "-enable-load-pre=false",
    "-unroll-runtime=false",
    // A call would need a stack.
    "-inline-threshold=1000000",
    "-inline-cold-callsite-threshold=1000000",
    "-locally-hot-callsite-threshold=1000000",
    "-amdgpu-inline-max-bb=0",
];

pub(crate) struct Compiler {
    sysroot: PathBuf,
    library: PathBuf,
    kernels: PathBuf,
    /// Holds what depends on the toolchain alone.
    toolchain: PathBuf,
    /// Holds what depends on the kernels too.
    images: PathBuf,
    /// Keeps other builds out of the cache.
    _lock: File,
}

impl Compiler {
    pub(crate) fn new(sysroot: PathBuf, library: PathBuf, kernels: PathBuf, cache: &Path) -> Result<Self> {
        fs::create_dir_all(cache)?;
        let lock = File::create(cache.with_extension("lock"))?;
        lock.lock()?;
        let mut hasher = DefaultHasher::new();
        (run(rustc().arg("-vV"))?, CORE_FLAGS).hash(&mut hasher);
        let toolchain = only_folder(cache, hasher.finish())?;
        hash_folder(&kernels, &mut hasher)?;
        hash_folder("build".as_ref(), &mut hasher)?;
        let images = only_folder(&toolchain.join("images"), hasher.finish())?;
        Ok(Self { sysroot, library, kernels, toolchain, images, _lock: lock })
    }

    /// The file with `target`'s image, which is built unless it is there.
    pub(crate) fn image(&self, target: &str) -> Result<PathBuf> {
        let folder = self.images.join(target);
        let image = folder.join("image");
        once(&folder, || {
            if target.starts_with("sm_") {
                self.ptx(target, &folder, &image)
            } else {
                self.code_object(target, &folder, &image)
            }
        })?;
        Ok(image)
    }

    fn ptx(&self, target: &str, folder: &Path, image: &Path) -> Result<()> {
        run(self.kernels(NVIDIA, target, folder)?.args(["--emit=asm", "-Zverbose-asm"]))?;
        Ok(fs::write(image, ptx::finish(&fs::read_to_string(folder.join("kernels.s"))?))?)
    }

    fn code_object(&self, target: &str, folder: &Path, image: &Path) -> Result<()> {
        run(self.kernels(AMD, target, folder)?.args(["--emit=llvm-bc", "-Clinker-plugin-lto"]))?;
        let (body, entries) = (folder.join("kernels.bc"), folder.join("entries.bc"));
        let specification =
            run(rustc().args(["-Zunstable-options", "--print=target-spec-json", "--target", AMD.0]))?;
        let layout = specification.split('"').skip_while(|&word| word != "data-layout").nth(2);
        let source = fs::read_to_string(self.kernels.join("gpu/amdgcn.ll"))?;
        assemble(&self.sysroot, &source.replace("DATA_LAYOUT", layout.context("no data layout")?), &entries)?;

        let bundled = self.sysroot.join("lib/rustlib").join(env::var("HOST")?).join("bin/rust-lld");
        let mut linker = Command::new(if bundled.exists() { bundled } else { "lld".into() });
        linker.args(["-flavor", "gnu", "-shared", "--no-undefined", "--lto-O3"]);
        linker.args(LLVM_OPTIONS.map(|option| format!("-mllvm={option}")));
        run(linker.arg(format!("-plugin-opt=mcpu={target}")).args([entries, body]).arg("-o").arg(image))
            .map(drop)
    }

    /// The command that compiles the kernels, with all that they use of `core`, into one module.
    fn kernels(&self, vendor: Vendor, target: &str, folder: &Path) -> Result<Command> {
        let core = self.toolchain.join(vendor.0);
        once(&core, || {
            let builtins = core.join("builtins.rs");
            fs::write(&builtins, BUILTINS)?;
            for (name, source) in
                [("core", self.library.join("core/src/lib.rs")), ("compiler_builtins", builtins)]
            {
                let mut command = self.rustc(vendor, name, &core);
                run(command
                    .args(["--crate-type=rlib", "--cap-lints=allow", "--out-dir"])
                    .args([&core, &source]))?;
            }
            Ok(())
        })?;
        let mut command = self.rustc((vendor.0, target), "kernels", &core);
        command
            .args(["--crate-type=staticlib", "--cfg=gpu", "-Clto", "-Ccodegen-units=1", "--out-dir"])
            .arg(folder);
        // A table would be a read from device memory on the way to every message.
        command.args(["-Cjump-tables=no", "-Cno-vectorize-slp"]);
        command.args(LLVM_OPTIONS.map(|option| format!("-Cllvm-args={option}")));
        command.arg(self.kernels.join("lib.rs")).env("RCCL_GPU_TARGET", target);
        Ok(command)
    }

    fn rustc(&self, (triple, gpu): (&str, &str), name: &str, core: &Path) -> Command {
        let mut command = rustc();
        command.args(CORE_FLAGS);
        command
            .args(["--target", triple, "--crate-name", name])
            .arg(format!("-Ctarget-cpu={gpu}"))
            .arg("-L")
            .arg(core);
        for (folder, shown) in [(&self.library, "library"), (&self.kernels, "kernels")] {
            command.arg(format!("--remap-path-prefix={}={shown}", folder.display()));
        }
        command
    }
}

pub(crate) fn sysroot() -> Result<PathBuf> {
    Ok(run(rustc().arg("--print=sysroot"))?.trim().into())
}

/// Cargo's compiler, with unstable features allowed: the GPU targets have no stable kernels.
fn rustc() -> Command {
    let mut command = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
    command.env("RUSTC_BOOTSTRAP", "1");
    command
}

/// What the command prints. Its warnings are passed on, since no other build sees the GPU's code.
pub(crate) fn run(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    let complaints = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed:\n{complaints}");
    complaints.lines().for_each(|line| println!("cargo::warning={line}"));
    Ok(String::from_utf8(output.stdout)?)
}

/// Fills `folder` unless that has been done. A thread that finds another at it waits.
fn once(folder: &Path, fill: impl FnOnce() -> Result<()>) -> Result<()> {
    fs::create_dir_all(folder)?;
    let lock = File::create(folder.join("lock"))?;
    lock.lock()?;
    if !folder.join("complete").exists() {
        fill()?;
        File::create(folder.join("complete"))?;
    }
    Ok(())
}

/// The folder in `parent` that is named after `hash`. Its outdated siblings are removed.
fn only_folder(parent: &Path, hash: u64) -> Result<PathBuf> {
    let folder = parent.join(format!("{hash:016x}"));
    if parent.exists() && !folder.exists() {
        fs::remove_dir_all(parent)?;
    }
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

fn hash_folder(folder: &Path, hasher: &mut DefaultHasher) -> Result<()> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    // The CPU's machine is no part of an image.
    for path in paths.iter().filter(|path| !path.ends_with("cpu")) {
        path.file_name().hash(hasher);
        if path.is_dir() { hash_folder(path, hasher)? } else { fs::read(path)?.hash(hasher) }
    }
    Ok(())
}
