//! The machine that kernels run on. Every access is translated and checked, and any may be interrupted.

use super::Launch;
use crate::memory::{JUNK, Space, Window};
use crate::settings::Ordinal;
use corosensei::Yielder;
use kernels::{Address, Block, Combine, Copying, Machine, SCRATCH_BYTES};
use std::cell::{Cell, RefCell, UnsafeCell};
use std::panic::Location;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::time::Instant;

/// Where each block sees its own scratch. No process maps this non-canonical address.
const SCRATCH: Address = 0x5c << 48;

const CACHED_WINDOW_BITS: u32 = 10;

/// A place in the kernel's source.
pub(super) type Site = &'static Location<'static>;

/// Why a lane has handed control back.
#[derive(Clone, Copy)]
pub(super) enum Stop {
    Interrupted,
    Paused,
    Barrier(Site, bool),
    /// It made the bad access that [`Shared::violation`] describes, and must not be resumed.
    Violated,
}

/// What all blocks have in common.
pub(super) struct Hardware {
    space: RefCell<Arc<Space>>,
    /// Recent translations from `space`, by a hash of the page.
    windows: Box<[Cell<Window>; 1 << CACHED_WINDOW_BITS]>,
    fnuz: bool,
    started: Instant,
}

impl Hardware {
    pub(super) fn new(fnuz: bool) -> Self {
        let windows = Box::new(std::array::from_fn(|_| Cell::default()));
        Self { space: RefCell::default(), windows, fnuz, started: Instant::now() }
    }

    pub(super) fn space(&self) -> Arc<Space> {
        self.space.borrow().clone()
    }

    /// Moves to another version of the address space. No suspended lane holds a translated pointer.
    pub(super) fn see(&self, space: &Arc<Space>) {
        if !Arc::ptr_eq(&self.space.replace(space.clone()), space) {
            self.windows.iter().for_each(|window| window.set(Window::default()));
        }
    }

    #[inline]
    fn cached(&self, at: Address) -> &Cell<Window> {
        &self.windows[((at >> 12).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - CACHED_WINDOW_BITS)) as usize]
    }
}

/// What the lanes of a block have in common, with each other and with their scheduler.
pub(super) struct Shared {
    hardware: Rc<Hardware>,
    pub launch: Arc<Launch>,
    device: Ordinal,
    pub index: u32,
    scratch: Box<[UnsafeCell<u128>]>,
    /// Accesses until the running lane is interrupted.
    pub accesses_left: Cell<u32>,
    /// Set by a store outside scratch.
    pub wrote: Cell<bool>,
    /// The result of the latest barrier's vote.
    pub verdict: Cell<bool>,
    pub violation: Cell<String>,
}

impl Shared {
    pub(super) fn new(hardware: Rc<Hardware>, launch: Arc<Launch>, device: Ordinal, index: u32) -> Self {
        Self {
            hardware,
            launch,
            device,
            index,
            scratch: (0..SCRATCH_BYTES / 16).map(|_| u128::from_ne_bytes([JUNK; 16]).into()).collect(),
            accesses_left: Cell::default(),
            wrote: Cell::default(),
            verdict: Cell::default(),
            violation: Cell::default(),
        }
    }
}

pub(super) struct LaneState<'a> {
    pub block: &'a Shared,
    pub yielder: &'a Yielder<(), Stop>,
    pub index: u32,
}

/// One lane of a simulated block.
#[derive(Clone, Copy)]
pub(crate) struct Lane<'a>(pub(super) &'a LaneState<'a>);

impl Lane<'_> {
    /// Where the host keeps the `T` at `at`. The pointer is aligned, and good until this lane next stops.
    #[inline]
    #[track_caller]
    fn reach<T>(self, at: Address, write: bool) -> *mut T {
        self.translate(at, size_of::<T>() as u64, align_of::<T>() as u64, write).cast()
    }

    #[inline(never)]
    #[track_caller]
    fn translate(self, at: Address, bytes: u64, alignment: u64, write: bool) -> *mut u8 {
        let block = self.0.block;
        match block.accesses_left.get().checked_sub(1) {
            Some(left) => block.accesses_left.set(left),
            None => self.0.yielder.suspend(Stop::Interrupted),
        }
        if at & (alignment - 1) != 0 {
            self.violate(at, bytes, write, "is misaligned");
        }
        let offset = at.wrapping_sub(SCRATCH);
        if offset < SCRATCH_BYTES && bytes <= SCRATCH_BYTES - offset {
            return block.scratch.as_ptr().cast_mut().cast::<u8>().wrapping_add(offset as usize);
        }
        if write {
            block.wrote.set(true);
        }
        match block.hardware.cached(at).get().reach(at, bytes, 1 << block.device, write) {
            Some(data) => data,
            None => self.look_up(at, bytes, write),
        }
    }

    #[cold]
    #[track_caller]
    fn look_up(self, at: Address, bytes: u64, write: bool) -> *mut u8 {
        let block = self.0.block;
        let Some(window) = block.hardware.space.borrow().window(at) else {
            self.violate(at, bytes, write, "is in no live allocation");
        };
        block.hardware.cached(at).set(window);
        match window.reach(at, bytes, 1 << block.device, write) {
            Some(data) => data,
            None if at + bytes > window.start + window.bytes => {
                self.violate(at, bytes, write, "runs past its allocation")
            }
            None => self.violate(at, bytes, write, "is not allowed from this device"),
        }
    }

    #[cold]
    #[track_caller]
    fn violate(self, at: Address, bytes: u64, write: bool, problem: &str) -> ! {
        let (access, site) = (if write { "store" } else { "load" }, Location::caller());
        self.0.block.violation.set(format!("a {access} of {bytes} bytes at {at:#x} {problem} ({site})"));
        self.0.yielder.suspend(Stop::Violated);
        unreachable!("a faulted block is never resumed")
    }

    /// Runs `access` on the word at `at`, which other threads and processes may be using.
    #[track_caller]
    fn word<R>(self, at: Address, write: bool, access: impl FnOnce(&AtomicU64) -> R) -> R {
        // SAFETY: `reach` gives an aligned, mapped word, and `access` does not stop the lane.
        access(unsafe { AtomicU64::from_ptr(self.reach(at, write)) })
    }
}

/// A vector access needs all of its 16 bytes' alignment.
#[derive(Clone, Copy)]
#[repr(align(16))]
struct Vector([u32; 4]);

impl Machine for Lane<'_> {
    type Line = [u64; 1];
    const LINE_BYTES: u64 = 16;

    fn lane(self) -> u32 {
        self.0.index
    }

    fn lanes(self) -> u32 {
        self.0.block.launch.lanes
    }

    #[track_caller]
    fn barrier(self) {
        self.all(true);
    }

    #[track_caller]
    fn all(self, vote: bool) -> bool {
        self.0.yielder.suspend(Stop::Barrier(Location::caller(), vote));
        self.0.block.verdict.get()
    }

    fn fence(self) {
        fence(Ordering::AcqRel);
    }

    #[track_caller]
    unsafe fn borrow<'a, T>(self, at: Address) -> &'a T {
        // SAFETY: `reach` checks the address; the caller knows what is there.
        unsafe { &*self.reach::<T>(at, false) }
    }

    #[track_caller]
    unsafe fn store<T: Copy>(self, at: Address, value: T) {
        // SAFETY: `reach` checks the address.
        unsafe { self.reach::<T>(at, true).write(value) }
    }

    #[track_caller]
    unsafe fn load_flag(self, at: Address) -> u64 {
        self.word(at, false, |word| word.load(Ordering::Relaxed))
    }

    #[track_caller]
    unsafe fn store_flag(self, at: Address, value: u64) {
        self.word(at, true, |word| word.store(value, Ordering::Relaxed));
    }

    // A line is two words, each of four data bytes under a flag. Hardware keeps only a word whole.
    #[track_caller]
    unsafe fn load_line(self, at: Address, flag: u32) -> Option<[u64; 1]> {
        self.reach::<Vector>(at, false);
        let low = self.word(at, false, |word| word.load(Ordering::Relaxed));
        let high = self.word(at + 8, false, |word| word.load(Ordering::Relaxed));
        (low >> 32 == flag.into() && high >> 32 == flag.into()).then_some([low & 0xffff_ffff | high << 32])
    }

    #[track_caller]
    unsafe fn store_line(self, at: Address, [data]: [u64; 1], flag: u32) {
        self.reach::<Vector>(at, true);
        for (at, half) in [(at, data & 0xffff_ffff), (at + 8, data >> 32)] {
            self.word(at, true, |word| word.store(u64::from(flag) << 32 | half, Ordering::Relaxed));
        }
    }

    unsafe fn copy(self, job: Copying) {
        // SAFETY: the same contract.
        unsafe { kernels::lanes::copy(self, job) }
    }

    unsafe fn combine(self, job: &Combine) {
        // SAFETY: the same contract.
        unsafe { kernels::lanes::combine(self, job) }
    }
}

impl Block for Lane<'_> {
    fn fnuz(self) -> bool {
        self.0.block.hardware.fnuz
    }

    fn index(self) -> u32 {
        self.0.block.index
    }

    #[track_caller]
    unsafe fn parameter(self, index: u32) -> u64 {
        self.0.block.launch.argument[index as usize]
    }

    fn scratch(self) -> Address {
        SCRATCH
    }

    #[track_caller]
    unsafe fn load_vector(self, at: Address) -> [u32; 4] {
        // SAFETY: any bytes are a vector.
        unsafe { self.load::<Vector>(at) }.0
    }

    #[track_caller]
    unsafe fn store_vector(self, at: Address, value: [u32; 4]) {
        // SAFETY: the same contract.
        unsafe { self.store(at, Vector(value)) }
    }

    fn clock(self) -> u64 {
        self.0.block.hardware.started.elapsed().as_nanos() as u64
    }

    fn pause(self) {
        self.0.yielder.suspend(Stop::Paused);
    }
}
