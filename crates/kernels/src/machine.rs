//! What the data plane needs from the hardware. Only the implementations of these traits differ between
//! the CPU, NVIDIA, AMD and the simulated GPU.

use crate::{Combine, Copying};

/// A location as the machine numbers it. The host cannot dereference a GPU's.
pub type Address = u64;

/// A set of lanes that run the same code and can meet at a barrier: one CPU thread, or one GPU block.
///
/// Every `unsafe` method requires that the addresses it is given are mapped for the bytes it touches, and
/// are aligned to the accessed type unless it says otherwise.
pub trait Machine: Copy {
    /// The words that travel with one flag: seven in a CPU's cache line, one in a GPU's 16 bytes.
    type Line: Copy + Default + AsRef<[u64]> + AsMut<[u64]>;

    /// The memory that a line takes with its flag, and its alignment.
    const LINE_BYTES: u64;

    /// This lane's index, below [`Self::lanes`].
    fn lane(self) -> u32;

    /// The number of lanes.
    fn lanes(self) -> u32;

    /// Waits for every lane. What any lane did before it is visible to every lane after it.
    fn barrier(self);

    /// A [`Self::barrier`] that tells whether every lane voted `true`.
    fn all(self, vote: bool) -> bool;

    /// An acquire-release fence that reaches every device and the host.
    fn fence(self);

    /// A value in memory, whose fields are read where they are used: a GPU has too few registers to hold it.
    ///
    /// # Safety
    /// See the trait. Nobody writes it while it is borrowed.
    unsafe fn borrow<'a, T>(self, at: Address) -> &'a T;

    /// Reads memory that nobody is writing.
    ///
    /// # Safety
    /// See the trait.
    #[inline(always)]
    #[track_caller]
    unsafe fn load<T: Copy>(self, at: Address) -> T {
        // SAFETY: the caller's promise.
        *unsafe { self.borrow(at) }
    }

    /// Writes memory that nobody else is using.
    ///
    /// # Safety
    /// See the trait.
    unsafe fn store<T: Copy>(self, at: Address, value: T);

    /// Reads a word that another device or the host may be writing: relaxed, at system scope.
    ///
    /// # Safety
    /// See the trait.
    unsafe fn load_flag(self, at: Address) -> u64;

    /// Writes a word that another device or the host may be reading: relaxed, at system scope.
    ///
    /// # Safety
    /// See the trait.
    unsafe fn store_flag(self, at: Address, value: u64);

    /// The words last stored at `at`, if all of them were stored with `flag`.
    ///
    /// No store that depends on the answer takes effect before it; later loads need a [`Self::fence`].
    ///
    /// # Safety
    /// See the trait.
    unsafe fn load_line(self, at: Address, flag: u32) -> Option<Self::Line>;

    /// Stores `line` so that whoever sees `flag` with it sees all of its words.
    ///
    /// It comes after every load whose value has been used; earlier stores need a [`Self::fence`].
    ///
    /// # Safety
    /// See the trait.
    unsafe fn store_line(self, at: Address, line: Self::Line, flag: u32);

    /// Starts to bring the line at `at` close, for reading or to `write` it. It is only a hint.
    #[inline(always)]
    fn prefetch(self, _at: Address, _write: bool) {}

    /// Copies bytes, with the work shared among the job's team. It neither begins nor ends with a barrier.
    ///
    /// # Safety
    /// See [`Copying`].
    unsafe fn copy(self, job: Copying);

    /// Reduces elements, with the work shared among the lanes. It neither begins nor ends with a barrier.
    ///
    /// # Safety
    /// See [`Combine`].
    unsafe fn combine(self, job: &Combine);
}

/// Bytes of [`Block::scratch`].
pub const SCRATCH_BYTES: u64 = 40 << 10;

/// One block of a GPU launch.
pub trait Block: Machine<Line = [u64; 1]> {
    /// Whether fp8 means the FNUZ encodings on this GPU.
    fn fnuz(self) -> bool;

    /// This block's index in the launch.
    fn index(self) -> u32;

    /// Word `index` of the kernel's one argument, an array of `u64`.
    ///
    /// # Safety
    /// The argument is longer than `index`.
    unsafe fn parameter(self, index: u32) -> u64;

    /// [`SCRATCH_BYTES`] of the fastest memory that this block's lanes share, aligned to 16 bytes.
    fn scratch(self) -> Address;

    /// Reads 16 aligned bytes in one access.
    ///
    /// # Safety
    /// See [`Machine`].
    unsafe fn load_vector(self, at: Address) -> [u32; 4];

    /// Writes 16 aligned bytes in one access.
    ///
    /// # Safety
    /// See [`Machine`].
    unsafe fn store_vector(self, at: Address, value: [u32; 4]);

    /// Nanoseconds since some fixed moment.
    fn clock(self) -> u64;

    /// Leaves the hardware to others for about a microsecond.
    fn pause(self);
}
