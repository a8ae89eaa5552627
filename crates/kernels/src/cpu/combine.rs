//! Reductions on a CPU.
//!
//! A job is cut into tiles, each of which keeps four registers of accumulators. What is left over, at most a
//! tile at each end, goes a short register at a time. Every element is read before it is written and is
//! never read again, so a destination may be an input.

use super::float_mode::in_standard_mode;
use super::register::{CACHE_LINE, Register, ShortRegister, end_streaming, with_register};
use super::{Simd, pointer};
use crate::arithmetic::{Accumulator, Format, Rule, with_format};
use crate::{Address, Combine, DataType, Operator};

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
    let tile = N as u64 * R::BYTES;
    // SAFETY: the parts lie within the job, and begin and end at elements, as destinations are aligned to them.
    unsafe {
        if job.bytes < tile.max(2 * CACHE_LINE) {
            return short::<F, R::Short>(job, 0, job.bytes);
        }
        let start =
            if job.streaming > 0 { entry(job.destinations.at, 0).wrapping_neg() % CACHE_LINE } else { 0 };
        let end = job.bytes - (job.bytes - start) % tile;
        if start > 0 {
            short::<F, R::Short>(job, 0, start);
        }
        tiles::<F, R, N>(job, start, end);
        if end < job.bytes {
            short::<F, R::Short>(job, end, job.bytes);
        }
    }
    if job.streaming > 0 {
        end_streaming();
    }
}

#[inline(always)]
unsafe fn entry(table: Address, index: u32) -> u64 {
    // SAFETY: the table is mapped and has the entry.
    unsafe { pointer::<u64>(table).add(index as usize).read() }
}

/// The job, if it is a plain sum, in a form that lets the compiler drop the other cases from its loops.
#[inline(always)]
fn as_sum(job: &Combine) -> Option<Combine> {
    (job.operator == Operator::Sum && job.bias == 0).then_some(Combine {
        operator: Operator::Sum,
        bias: 0,
        ..*job
    })
}

/// Reduces the bytes from `start` to `end`, which are a whole number of tiles.
#[inline(always)]
unsafe fn tiles<F: Format, R: Register, const N: usize>(job: &Combine, start: u64, end: u64) {
    // SAFETY: the jobs are the caller's, with copies of its tables.
    unsafe {
        R::enter(
            #[inline(always)]
            move || match as_sum(job) {
                Some(sum) => each_tile::<F, R, N>(sum, start, end),
                None => each_tile::<F, R, N>(*job, start, end),
            },
        );
    }
}

#[inline(always)]
unsafe fn each_tile<F: Format, R: Register, const N: usize>(job: Combine, mut at: u64, end: u64) {
    let rule = Rule::new(&job);
    while at < end {
        // SAFETY: the tile lies within every range.
        unsafe { reduce::<F, R, N>(&job, rule, Tile { at, streaming: job.streaming }) };
        at += N as u64 * R::BYTES;
    }
}

/// Reduces the bytes from `start` to `end`, however few.
#[inline(always)]
unsafe fn short<F: Format, R: ShortRegister>(job: &Combine, start: u64, end: u64) {
    // SAFETY: the jobs are the caller's.
    unsafe {
        R::enter(
            #[inline(always)]
            move || match as_sum(job) {
                Some(sum) => each_piece::<F, R>(sum, start, end),
                None => each_piece::<F, R>(*job, start, end),
            },
        );
    }
}

#[inline(always)]
unsafe fn each_piece<F: Format, R: ShortRegister>(job: Combine, mut at: u64, end: u64) {
    let rule = Rule::new(&job);
    while at < end {
        // SAFETY: the piece lies within every range.
        unsafe { reduce::<F, R, 1>(&job, rule, Piece { at, bytes: (end - at).min(R::BYTES) }) };
        at += R::BYTES;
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
        if destination < self.streaming && to.is_multiple_of(R::BYTES) {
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

/// From one element up to a register's bytes.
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

#[inline(always)]
unsafe fn reduce<F: Format, R: Register, const N: usize>(
    job: &Combine,
    rule: Rule<F>,
    window: impl Window<R, N>,
) {
    let mut total = Accumulator::<F, R, N>::new(rule);
    // SAFETY: the tables have the entries read, and the window lies within every range.
    unsafe {
        for index in 0..job.sources.len + u32::from(job.bias != 0) {
            let range = if index < job.sources.len { entry(job.sources.at, index) } else { job.bias };
            total.absorb(index, window.load(range), || entry(job.scales, index));
        }
        let result = total.finish();
        for index in 0..job.destinations.len {
            window.store(index, entry(job.destinations.at, index), result);
        }
    }
}
