//! NVIDIA's instructions, and the kernels' entries. The image build adds their block size to the PTX.

use core::arch::{asm, global_asm, nvptx};

use super::Gpu;
use crate::{Address, SCRATCH_BYTES, launch};

pub(super) const FNUZ: bool = false;

global_asm!(".shared .align 16 .b8 rccl_scratch[{}];", const SCRATCH_BYTES);

/// An array passed by value.
#[repr(C)]
struct Argument<const WORDS: usize>([u64; WORDS]);

macro_rules! entry {
    ($name:ident, $words:expr, $body:path) => {
        #[unsafe(no_mangle)]
        #[expect(improper_gpu_kernel_arg, reason = "the generated-code test checks the parameter's size")]
        unsafe extern "gpu-kernel" fn $name(_: Argument<{ $words }>) {
            let argument;
            // SAFETY: the host launches the kernel as its body requires. The argument is taken by its name in
            // the PTX, because indexing it from Rust would first copy it to every lane's local memory.
            unsafe {
                asm!(concat!("mov.u64 {}, ", stringify!($name), "_param_0;"), out(reg64) argument, options(nomem, nostack));
                $body(Gpu { argument });
            }
        }
    };
}

entry!(rccl_run, launch::RUN_WORDS, launch::run);
entry!(rccl_stage, launch::STAGE_WORDS, launch::stage);

/// # Safety
/// `at` is a word of the kernel's argument, in the parameter space.
#[inline(always)]
pub(super) unsafe fn parameter(at: Address) -> u64 {
    let word;
    // SAFETY: the caller's promise.
    unsafe {
        asm!("ld.param.u64 {}, [{}];", out(reg64) word, in(reg64) at, options(pure, readonly, nostack))
    };
    word
}

#[inline(always)]
pub(super) fn scratch() -> Address {
    let at;
    // SAFETY: it only takes an address.
    unsafe { asm!("cvta.shared.u64 {}, rccl_scratch;", out(reg64) at, options(pure, nomem, nostack)) };
    at
}

/// Read afresh each time, or all that follows from it would be computed once and kept in registers.
#[inline(always)]
pub(super) fn lane() -> u32 {
    let lane: u32;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov.u32 {}, %tid.x;", out(reg32) lane, options(nomem, nostack)) };
    lane
}

#[inline(always)]
pub(super) fn block() -> u32 {
    // SAFETY: it only reads a register.
    unsafe { nvptx::_block_idx_x() }
}

// The barriers are intrinsics, since the compiler may give a warp's lanes different copies of an `asm!`.
unsafe extern "C" {
    #[link_name = "llvm.nvvm.barrier.cta.red.and.aligned.all"]
    safe fn barrier_with_vote(barrier: u32, vote: bool) -> bool;
}

#[inline(always)]
pub(super) fn barrier() {
    // SAFETY: it only waits.
    unsafe { nvptx::_syncthreads() }
}

#[inline(always)]
pub(super) fn all(vote: bool) -> bool {
    barrier_with_vote(0, vote)
}

#[inline(always)]
pub(super) fn fence() {
    // SAFETY: it only orders accesses.
    unsafe { asm!("fence.acq_rel.sys;", options(nostack)) }
}

/// # Safety
/// `at` is mapped and aligned to what is accessed. The same goes for the next three.
#[inline(always)]
pub(super) unsafe fn load_flag(at: Address) -> u64 {
    let word;
    // SAFETY: the caller's promise.
    unsafe { asm!("ld.relaxed.sys.u64 {}, [{}];", out(reg64) word, in(reg64) at, options(nostack)) };
    word
}

#[inline(always)]
pub(super) unsafe fn store_flag(at: Address, word: u64) {
    // SAFETY: the caller's promise.
    unsafe { asm!("st.relaxed.sys.u64 [{}], {};", in(reg64) at, in(reg64) word, options(nostack)) }
}

#[inline(always)]
pub(super) unsafe fn load_flags(at: Address) -> [u64; 2] {
    let (low, high);
    // SAFETY: the caller's promise.
    unsafe {
        asm!("ld.relaxed.sys.v2.u64 {{{}, {}}}, [{}];", out(reg64) low, out(reg64) high, in(reg64) at, options(nostack));
    }
    [low, high]
}

#[inline(always)]
pub(super) unsafe fn store_flags(at: Address, [low, high]: [u64; 2]) {
    // SAFETY: the caller's promise.
    unsafe {
        asm!("st.relaxed.sys.v2.u64 [{}], {{{}, {}}};", in(reg64) at, in(reg64) low, in(reg64) high, options(nostack));
    }
}

#[inline(always)]
pub(super) fn clock() -> u64 {
    let nanoseconds;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov.u64 {}, %globaltimer;", out(reg64) nanoseconds, options(nomem, nostack)) };
    nanoseconds
}

#[inline(always)]
pub(super) fn pause() {
    // SAFETY: it only waits.
    unsafe { asm!("nanosleep.u32 1000;", options(nomem, nostack)) }
}
