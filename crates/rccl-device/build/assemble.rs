//! Turns LLVM's assembly language into bitcode. Rust ships no program for it, so this calls the compiler's
//! own LLVM library, which is also the one version that its linker is sure to read.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::ptr;

use anyhow::{Context, Result, ensure};
use libloading::Library;

use crate::compile::run;

type Handle = *mut c_void;
type CreateContext = unsafe extern "C" fn() -> Handle;
type CopyToBuffer = unsafe extern "C" fn(bytes: *const u8, len: usize, name: *const c_char) -> Handle;
type Parse = unsafe extern "C" fn(context: Handle, buffer: Handle, *mut Handle, *mut *const c_char) -> c_int;
type Write = unsafe extern "C" fn(module: Handle, path: *const c_char) -> c_int;

pub(crate) fn assemble(sysroot: &Path, source: &str, bitcode: &Path) -> Result<()> {
    let llvm = open(sysroot)?;
    let path = CString::new(bitcode.as_os_str().as_bytes())?;
    let (mut module, mut message) = (ptr::null_mut(), ptr::null());
    // SAFETY: the types are those of LLVM's C headers, and each call has a context of its own. The few
    // objects made are left for the end of the build script.
    unsafe {
        let context = llvm.get::<CreateContext>("LLVMContextCreate")?();
        let copy = llvm.get::<CopyToBuffer>("LLVMCreateMemoryBufferWithMemoryRangeCopy")?;
        let buffer = copy(source.as_ptr(), source.len(), c"amdgcn.ll".as_ptr());
        let failed =
            llvm.get::<Parse>("LLVMParseIRInContext")?(context, buffer, &raw mut module, &raw mut message);
        ensure!(failed == 0, "{}", CStr::from_ptr(message).to_string_lossy());
        let failed = llvm.get::<Write>("LLVMWriteBitcodeToFile")?(module, path.as_ptr());
        ensure!(failed == 0, "cannot write {}", bitcode.display());
    }
    Ok(())
}

/// Opens, for good, the LLVM that the compiler is linked with: rustup's own, or a distribution's.
fn open(sysroot: &Path) -> Result<&'static Library> {
    let linked = run(Command::new("ldd").arg(sysroot.join("bin/rustc")))?;
    let path = linked
        .lines()
        .find_map(|line| line.trim().strip_prefix("libLLVM")?.split_once(" => ")?.1.rsplit_once(" ("))
        .context("this rustc has no shared LLVM library; RCCL_GPU_TARGETS=sm_80 builds without one")?;
    // SAFETY: loading it only registers LLVM's options.
    Ok(Box::leak(Box::new(unsafe { Library::new(path.0) }?)))
}
