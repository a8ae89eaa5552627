//! One CPU thread as a [`Machine`]: a single lane, whose addresses are pointers.

mod combine;
mod copy;
mod float_mode;
mod order;
mod ranges;
mod register;
#[cfg(target_arch = "x86_64")]
mod x86;

use core::ptr;
use core::sync::atomic::{AtomicU64, Ordering, fence};

use crate::{Address, Combine, Copying, Machine};

/// The vector instructions that a [`Cpu`] uses, from narrowest to widest. All give the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Simd {
    /// What every processor of the architecture has.
    Portable,
    /// AVX2 and F16C.
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
}

/// The calling thread.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    /// Supported by the processor and the operating system.
    simd: Simd,
}

impl Cpu {
    /// Chooses the widest instructions, up to `limit`, that the processor and the operating system support.
    pub fn new(limit: Simd) -> Self {
        let widest = cfg_select! {
            target_arch = "x86_64" => { x86::widest() }
            _ => { Simd::Portable }
        };
        Self { simd: widest.min(limit) }
    }

    /// The instructions chosen.
    pub fn simd(self) -> Simd {
        self.simd
    }
}

/// Where a line's flag is.
const FLAG_OFFSET: u64 = 56;

#[inline(always)]
fn pointer<T>(at: Address) -> *mut T {
    ptr::with_exposed_provenance_mut(at as usize)
}

/// # Safety
/// `at` is an aligned word that stays mapped while the result is used.
#[inline(always)]
unsafe fn atomic<'a>(at: Address) -> &'a AtomicU64 {
    // SAFETY: the caller's promise.
    unsafe { AtomicU64::from_ptr(pointer(at)) }
}

impl Machine for Cpu {
    type Line = [u64; 7];

    const LINE_BYTES: u64 = 64;

    #[inline(always)]
    fn lane(self) -> u32 {
        0
    }

    #[inline(always)]
    fn lanes(self) -> u32 {
        1
    }

    #[inline(always)]
    fn barrier(self) {}

    #[inline(always)]
    fn all(self, vote: bool) -> bool {
        vote
    }

    #[inline(always)]
    fn fence(self) {
        fence(Ordering::AcqRel);
    }

    #[inline(always)]
    unsafe fn borrow<'a, T>(self, at: Address) -> &'a T {
        // SAFETY: `at` is mapped and aligned, and nobody is writing it.
        unsafe { &*pointer(at) }
    }

    #[inline(always)]
    unsafe fn store<T: Copy>(self, at: Address, value: T) {
        // SAFETY: `at` is mapped and aligned, and nobody else is using it.
        unsafe { pointer::<T>(at).write(value) }
    }

    #[inline(always)]
    unsafe fn load_flag(self, at: Address) -> u64 {
        // SAFETY: `at` is a mapped, aligned word.
        unsafe { atomic(at) }.load(Ordering::Relaxed)
    }

    #[inline(always)]
    unsafe fn store_flag(self, at: Address, value: u64) {
        // SAFETY: `at` is a mapped, aligned word.
        unsafe { atomic(at) }.store(value, Ordering::Relaxed);
    }

    #[inline(always)]
    unsafe fn load_line(self, at: Address, flag: u32) -> Option<[u64; 7]> {
        // SAFETY: the line is mapped and aligned. Acquiring its flag orders the read after the words' writing.
        unsafe {
            (atomic(at + FLAG_OFFSET).load(Ordering::Acquire) == u64::from(flag)).then(|| self.load(at))
        }
    }

    #[inline(always)]
    unsafe fn store_line(self, at: Address, line: [u64; 7], flag: u32) {
        // SAFETY: the line is mapped and aligned, and nobody reads its words before the flag is released.
        unsafe {
            self.store(at, line);
            atomic(at + FLAG_OFFSET).store(flag.into(), Ordering::Release);
        }
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn prefetch(self, at: Address, write: bool) {
        // SAFETY: a prefetch never faults, and processors that lack `prefetchw` ignore it.
        unsafe {
            if write {
                core::arch::asm!("prefetchw [{}]", in(reg) at, options(nostack, readonly, preserves_flags));
            } else {
                core::arch::asm!("prefetcht0 [{}]", in(reg) at, options(nostack, readonly, preserves_flags));
            }
        }
    }

    #[inline(always)]
    unsafe fn copy(self, job: Copying) {
        // SAFETY: the job is valid, and `simd` is supported.
        unsafe { copy::run(self.simd, job) }
    }

    #[inline(always)]
    unsafe fn combine(self, job: &Combine) {
        // SAFETY: the job is valid, and `simd` is supported.
        unsafe { combine::run(self.simd, job) }
    }
}
