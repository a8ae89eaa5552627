//! Reductions on a CPU.
//!
//! A job is cut into tiles, each of which keeps four registers of accumulators. What is left over goes a short
//! register at a time. Every element is read before it is written and is
//! never read again, so a destination may be an input.
//!
//! The one loop is compiled for each kind of [`Ranges`], so that sums pay for nothing that they do not use.

use super::Simd;
use super::float_mode::in_standard_mode;
use super::order::each_tile;
use super::ranges::{General, Pair, Ranges, Sum, entry};
use super::register::{CACHE_LINE, Register, ShortRegister, end_streaming, with_register};
use crate::arithmetic::{Accumulator, Format, Rule, with_format};
use crate::{Address, Combine, DataType};

type Kernel = unsafe fn(&Combine);

/// By [`Simd`] level and [`DataType`].
static KERNELS: [[Kernel; 12]; 3] = [kernels(Simd::Portable), kernels(Simd::Avx2), kernels(Simd::Avx512)];

const fn kernels(simd: Simd) -> [Kernel; 12] {
    let mut table: [Kernel; 12] = [|_| {}; 12];
    let mut at = 0;
    while at < table.len() {
        table[at] = with_register!(simd, |R| with_format!(DataType::ALL[at], false, |F| {
            kernel::<F, R, { 4 * size_of::<<F as Format>::Element>() / size_of::<<F as Format>::Lane>() }>
        }));
        at += 1;
    }
    table
}

/// # Safety
/// The job is valid, and the processor supports `simd`. The same goes for every function below.
#[inline(always)]
pub(super) unsafe fn run(simd: Simd, job: &Combine) {
    let kernel = KERNELS[simd as usize][job.data_type as usize];
    // SAFETY: the caller's promise.
    in_standard_mode(move || unsafe { kernel(job) });
}

unsafe fn kernel<F: Format, R: Register, const N: usize>(job: &Combine) {
    // SAFETY: the parts lie within the job, and meet at an element, since destinations are aligned to them.
    unsafe {
        if job.streaming == 0 {
            return part::<F, R, N>(job, 0, job.bytes);
        }
        let head = (entry(job.destinations.at, 0).wrapping_neg() % CACHE_LINE).min(job.bytes);
        part::<F, R, N>(job, 0, head);
        part::<F, R, N>(job, head, job.bytes);
    }
    end_streaming();
}

/// Reduces the bytes from `start` to `end`.
#[inline(always)]
unsafe fn part<F: Format, R: Register, const N: usize>(job: &Combine, start: u64, end: u64) {
    // SAFETY: each kind of ranges is given only jobs that it fits.
    unsafe {
        // fp8's time goes to its conversions, whatever the job.
        if N == 1 || !Sum::fits(job) {
            R::enter(sweep::<F, R, N, General>(), job, start, end);
        } else if Pair::fits(job) {
            R::enter(sweep::<F, R, N, Pair>(), job, start, end);
        } else {
            R::enter(sweep::<F, R, N, Sum>(), job, start, end);
        }
    }
}

/// The loop, for [`Register::enter`] to inline.
#[inline(always)]
unsafe fn sweep<F: Format, R: Register, const N: usize, K: Ranges>() -> impl FnOnce(&Combine, u64, u64) {
    #[inline(always)]
    // SAFETY: every window lies between `at` and `end`.
    |job, mut at, end| unsafe {
        let ranges = K::new(job);
        let rule = Rule::<F>::new(ranges.job());
        let (tile, start) = (N as u64 * R::BYTES, at);
        at = each_tile(
            start,
            end,
            tile,
            ranges.job().streaming == 0,
            #[inline(always)]
            |at| {
                reduce::<F, R, N>(&ranges, rule, Tile { at, start, streaming: ranges.job().streaming });
            },
        );
        while end - at >= R::Short::BYTES {
            reduce::<F, R::Short, 1>(&ranges, rule, Tile { at, start, streaming: 0 });
            at += R::Short::BYTES;
        }
        if at < end {
            reduce::<F, R::Short, 1>(&ranges, rule, Piece { at, bytes: end - at });
        }
    }
}

#[inline(always)]
unsafe fn reduce<F: Format, R: Register, const N: usize>(
    ranges: &impl Ranges,
    rule: Rule<F>,
    window: impl Window<R, N>,
) {
    let mut total = Accumulator::<F, R, N>::new(rule);
    // SAFETY: the window lies within every range, and there is a scalar for each source that is asked for one.
    unsafe {
        ranges.each_input(
            #[inline(always)]
            |index, range| {
                total.absorb(rule, index, window.load(range), || entry(ranges.job().scales, index))
            },
        );
        let result = total.finish();
        ranges.each_destination(
            #[inline(always)]
            |index, range| window.store(index, range, result),
        );
    }
}

/// The same bytes of each range of a job.
trait Window<R, const N: usize>: Copy {
    unsafe fn load(self, range: Address) -> [R; N];
    unsafe fn store(self, destination: u32, range: Address, values: [R; N]);
}

#[derive(Clone, Copy)]
struct Tile {
    at: u64,
    /// Where the first tile was, which is aligned if and only if this one is.
    start: u64,
    streaming: u32,
}

impl<R: Register, const N: usize> Window<R, N> for Tile {
    #[inline(always)]
    unsafe fn load(self, range: Address) -> [R; N] {
        let mut values = [R::splat(0u32); N];
        for (index, value) in values.iter_mut().enumerate() {
            // SAFETY: the tile lies within the range.
            *value = unsafe { R::load(range + self.at + index as u64 * R::BYTES) };
        }
        values
    }

    #[inline(always)]
    unsafe fn store(self, destination: u32, range: Address, values: [R; N]) {
        let to = range + self.at;
        // Tiles are aligned in the first destination. Another may be out of step with it.
        if destination < self.streaming && (range + self.start).is_multiple_of(R::BYTES) {
            for (index, value) in values.iter().enumerate() {
                // SAFETY: the tile lies within the range, and is aligned.
                unsafe { value.stream(to + index as u64 * R::BYTES) };
            }
        } else {
            for (index, value) in values.iter().enumerate() {
                // SAFETY: the tile lies within the range.
                unsafe { value.store(to + index as u64 * R::BYTES) };
            }
        }
    }
}

/// Less than a register's bytes, and not none.
#[derive(Clone, Copy)]
struct Piece {
    at: u64,
    bytes: u64,
}

impl<R: ShortRegister> Window<R, 1> for Piece {
    #[inline(always)]
    unsafe fn load(self, range: Address) -> [R; 1] {
        // SAFETY: the piece lies within the range.
        [unsafe { R::load_ends(range + self.at, self.bytes) }]
    }

    #[inline(always)]
    unsafe fn store(self, _: u32, range: Address, [value]: [R; 1]) {
        // SAFETY: the piece lies within the range.
        unsafe { value.store_ends(range + self.at, self.bytes) }
    }
}
