//! AMD's instructions, for waves of 32 or 64 lanes, and the kernels' bodies. Their entries are in `amdgcn.ll`.
//!
//! Rust's atomics have system scope here, and the compiler knows each architecture's cache controls.

use core::arch::amdgpu;
use core::sync::atomic::{self, AtomicU64, Ordering};

use super::Gpu;
use crate::{Address, SCRATCH_BYTES, launch};

const TARGET: &[u8] = env!("RCCL_GPU_TARGET").as_bytes();

pub(super) const FNUZ: bool = matches!(TARGET, b"gfx942");

/// Nanoseconds a tick of the steady counter, which runs at 25 MHz on gfx90a and 100 MHz on later GPUs.
const TICK: u64 = if matches!(TARGET, b"gfx90a") { 40 } else { 10 };

const _: () = assert!(
    matches!((launch::LANES, launch::RUN_WORDS, launch::STAGE_WORDS, SCRATCH_BYTES), (512, 128, 500, 40960)),
    "amdgcn.ll has these sizes too"
);

unsafe extern "C" {
    safe fn rccl_lane() -> u32;
    safe fn rccl_scratch() -> *mut u8;
    /// A byte for every 32 lanes.
    safe fn rccl_votes() -> *mut [u64; 2];
    safe fn rccl_release_to_block();
    safe fn rccl_acquire_from_block();

    #[link_name = "llvm.readsteadycounter"]
    safe fn steady_counter() -> u64;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rccl_run_body(argument: Address) {
    // SAFETY: the host launches the kernel as its body requires.
    unsafe { launch::run(Gpu { argument }) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rccl_stage_body(argument: Address) {
    // SAFETY: the host launches the kernel as its body requires.
    unsafe { launch::stage(Gpu { argument }) }
}

/// # Safety
/// `at` is a word of the kernel's argument.
#[inline(always)]
pub(super) unsafe fn parameter(at: Address) -> u64 {
    // SAFETY: the caller's promise. Arguments lie in ordinary memory.
    unsafe { (at as *const u64).read() }
}

#[inline(always)]
pub(super) fn scratch() -> Address {
    rccl_scratch() as Address
}

#[inline(always)]
pub(super) fn lane() -> u32 {
    rccl_lane()
}

#[inline(always)]
pub(super) fn block() -> u32 {
    amdgpu::workgroup_id_x()
}

#[inline(always)]
pub(super) fn barrier() {
    rccl_release_to_block();
    amdgpu::s_barrier();
    rccl_acquire_from_block();
}

#[inline(always)]
pub(super) fn all(vote: bool) -> bool {
    let (votes, refused) = (rccl_votes(), amdgpu::ballot(!vote) != 0);
    if lane().is_multiple_of(32) {
        // SAFETY: the byte is this lane's own, and the last vote ended with a barrier.
        unsafe { votes.cast::<bool>().add(lane() as usize / 32).write(refused) };
    }
    barrier();
    // SAFETY: every byte was written before the barrier, and none is until after the next.
    let [low, high] = unsafe { votes.read() };
    barrier();
    low | high == 0
}

#[inline(always)]
pub(super) fn fence() {
    atomic::fence(Ordering::AcqRel);
}

/// # Safety
/// `at` is mapped and aligned to what is accessed. The same goes for the next three.
#[inline(always)]
pub(super) unsafe fn load_flag(at: Address) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { AtomicU64::from_ptr(at as *mut u64) }.load(Ordering::Relaxed)
}

#[inline(always)]
pub(super) unsafe fn store_flag(at: Address, word: u64) {
    // SAFETY: the caller's promise.
    unsafe { AtomicU64::from_ptr(at as *mut u64) }.store(word, Ordering::Relaxed);
}

#[inline(always)]
pub(super) unsafe fn load_flags(at: Address) -> [u64; 2] {
    // SAFETY: the caller's promise.
    unsafe { [load_flag(at), load_flag(at + 8)] }
}

#[inline(always)]
pub(super) unsafe fn store_flags(at: Address, [low, high]: [u64; 2]) {
    // SAFETY: the caller's promise.
    unsafe {
        store_flag(at, low);
        store_flag(at + 8, high);
    }
}

#[inline(always)]
pub(super) fn clock() -> u64 {
    steady_counter().wrapping_mul(TICK)
}

#[inline(always)]
pub(super) fn pause() {
    // In units of 64 cycles.
    amdgpu::s_sleep::<32>();
}
