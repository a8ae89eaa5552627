//! One block of a real GPU as a [`Block`]. What NVIDIA and AMD do differently is in `vendor`.
//!
//! Addresses are generic ones, which reach device memory, mapped host memory and the block's scratch alike.
//! Every block has exactly [`LANES`] lanes: the images declare it, so a driver refuses any other launch.

#[cfg_attr(target_arch = "nvptx64", path = "nvptx.rs")]
#[cfg_attr(target_arch = "amdgpu", path = "amdgcn.rs")]
mod vendor;

use crate::arithmetic::Quad;
use crate::launch::LANES;
use crate::{Address, Block, Combine, Copying, Machine, lanes};

/// The block that the calling lane belongs to.
#[derive(Clone, Copy)]
struct Gpu {
    /// The kernel's argument, as [`vendor::parameter`] takes it.
    argument: Address,
}

impl Machine for Gpu {
    type Line = [u64; 1];

    /// Two halves, each of four bytes and the flag: only 8-byte accesses are known to arrive whole.
    const LINE_BYTES: u64 = 16;

    #[inline(always)]
    fn lane(self) -> u32 {
        let lane = vendor::lane();
        // SAFETY: a block has `LANES` lanes.
        unsafe { core::hint::assert_unchecked(lane < LANES) };
        lane
    }

    #[inline(always)]
    fn lanes(self) -> u32 {
        LANES
    }

    #[inline(always)]
    fn barrier(self) {
        vendor::barrier();
    }

    #[inline(always)]
    fn all(self, vote: bool) -> bool {
        vendor::all(vote)
    }

    #[inline(always)]
    fn fence(self) {
        vendor::fence();
    }

    #[inline(always)]
    unsafe fn borrow<'a, T>(self, at: Address) -> &'a T {
        // SAFETY: `at` is mapped and aligned, and nobody is writing it.
        unsafe { &*(at as *const T) }
    }

    #[inline(always)]
    unsafe fn store<T: Copy>(self, at: Address, value: T) {
        // SAFETY: `at` is mapped and aligned, and nobody else is using it.
        unsafe { (at as *mut T).write(value) }
    }

    #[inline(always)]
    unsafe fn load_flag(self, at: Address) -> u64 {
        // SAFETY: `at` is a mapped, aligned word.
        unsafe { vendor::load_flag(at) }
    }

    #[inline(always)]
    unsafe fn store_flag(self, at: Address, value: u64) {
        // SAFETY: `at` is a mapped, aligned word.
        unsafe { vendor::store_flag(at, value) }
    }

    #[inline(always)]
    unsafe fn load_line(self, at: Address, flag: u32) -> Option<[u64; 1]> {
        // SAFETY: the line is mapped and aligned.
        let [low, high] = unsafe { vendor::load_flags(at) };
        let arrived = ((low >> 32) as u32 == flag) & ((high >> 32) as u32 == flag);
        arrived.then_some([low & 0xffff_ffff | high << 32])
    }

    #[inline(always)]
    unsafe fn store_line(self, at: Address, [word]: [u64; 1], flag: u32) {
        let flag = u64::from(flag) << 32;
        // SAFETY: the line is mapped and aligned.
        unsafe { vendor::store_flags(at, [flag | word & 0xffff_ffff, flag | word >> 32]) }
    }

    #[inline(always)]
    unsafe fn copy(self, job: Copying) {
        // SAFETY: the caller's job is valid.
        unsafe { lanes::copy(self, job) }
    }

    #[inline(always)]
    unsafe fn combine(self, job: &Combine) {
        // SAFETY: the caller's job is valid.
        unsafe { lanes::combine(self, job) }
    }
}

impl Block for Gpu {
    #[inline(always)]
    fn fnuz(self) -> bool {
        vendor::FNUZ
    }

    #[inline(always)]
    fn index(self) -> u32 {
        vendor::block()
    }

    #[inline(always)]
    unsafe fn parameter(self, index: u32) -> u64 {
        // SAFETY: the argument has the word.
        unsafe { vendor::parameter(self.argument + 8 * u64::from(index)) }
    }

    #[inline(always)]
    fn scratch(self) -> Address {
        vendor::scratch()
    }

    #[inline(always)]
    unsafe fn load_vector(self, at: Address) -> [u32; 4] {
        // SAFETY: the bytes are mapped and aligned.
        unsafe { self.load::<Vector>(at) }.to_array()
    }

    #[inline(always)]
    unsafe fn store_vector(self, at: Address, value: [u32; 4]) {
        // SAFETY: the bytes are mapped and aligned.
        unsafe { self.store(at, Vector::from_array(value)) }
    }

    #[inline(always)]
    fn clock(self) -> u64 {
        vendor::clock()
    }

    #[inline(always)]
    fn pause(self) {
        vendor::pause();
    }
}

/// A type that the compiler accesses whole, where it would split an array.
type Vector = core::simd::u32x4;

// SAFETY: four integers, aligned to 16 bytes.
unsafe impl crate::arithmetic::Vector for Quad {
    #[inline(always)]
    fn widen_f16(self) -> [Self; 2] {
        let widen = |code: u32| (f16::from_bits(code as u16) as f32).to_bits();
        [self.map(widen), self.map(|pair: u32| widen(pair >> 16))]
    }

    #[inline(always)]
    fn narrow_f16([even, odd]: [Self; 2]) -> Self {
        let narrow = |bits| u32::from((f32::from_bits(bits) as f16).to_bits());
        even.zip(odd, |even, odd| narrow(even) | narrow(odd) << 16)
    }
}
