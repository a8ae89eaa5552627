//! A block whose lanes run one after another. Copies and reductions may only load and store, so whatever
//! else they call fails the test, as does a misaligned access.

use kernels::{Address, Block, Combine, Copying, Machine, lanes};

#[derive(Clone, Copy)]
pub(crate) struct Lane {
    lane: u32,
    lanes: u32,
    fnuz: bool,
}

impl Lane {
    pub(crate) fn each(lanes: u32, fnuz: bool) -> impl Iterator<Item = Self> {
        (0..lanes).map(move |lane| Self { lane, lanes, fnuz })
    }
}

fn pointer<T>(at: Address) -> *mut T {
    assert!(at.is_multiple_of(size_of::<T>() as u64), "a misaligned access");
    std::ptr::with_exposed_provenance_mut(at as usize)
}

impl Machine for Lane {
    type Line = [u64; 1];

    const LINE_BYTES: u64 = 16;

    fn lane(self) -> u32 {
        self.lane
    }

    fn lanes(self) -> u32 {
        self.lanes
    }

    unsafe fn borrow<'a, T>(self, at: Address) -> &'a T {
        // SAFETY: the caller's address is mapped.
        unsafe { &*pointer(at) }
    }

    unsafe fn store<T: Copy>(self, at: Address, value: T) {
        // SAFETY: the caller's address is mapped.
        unsafe { pointer::<T>(at).write(value) }
    }

    unsafe fn copy(self, job: Copying) {
        // SAFETY: the caller's job is valid.
        unsafe { lanes::copy(self, job) }
    }

    unsafe fn combine(self, job: &Combine) {
        // SAFETY: the caller's job is valid.
        unsafe { lanes::combine(self, job) }
    }

    fn barrier(self) {
        unreachable!()
    }

    fn all(self, _: bool) -> bool {
        unreachable!()
    }

    fn fence(self) {
        unreachable!()
    }

    unsafe fn load_flag(self, _: Address) -> u64 {
        unreachable!()
    }

    unsafe fn store_flag(self, _: Address, _: u64) {
        unreachable!()
    }

    unsafe fn load_line(self, _: Address, _: u32) -> Option<[u64; 1]> {
        unreachable!()
    }

    unsafe fn store_line(self, _: Address, _: [u64; 1], _: u32) {
        unreachable!()
    }
}

impl Block for Lane {
    fn fnuz(self) -> bool {
        self.fnuz
    }

    unsafe fn load_vector(self, at: Address) -> [u32; 4] {
        // SAFETY: the caller's address is mapped.
        unsafe { self.load(at) }
    }

    unsafe fn store_vector(self, at: Address, value: [u32; 4]) {
        // SAFETY: the caller's address is mapped.
        unsafe { self.store(at, value) }
    }

    fn index(self) -> u32 {
        unreachable!()
    }

    unsafe fn parameter(self, _: u32) -> u64 {
        unreachable!()
    }

    fn scratch(self) -> Address {
        unreachable!()
    }

    fn clock(self) -> u64 {
        unreachable!()
    }

    fn pause(self) {
        unreachable!()
    }
}
