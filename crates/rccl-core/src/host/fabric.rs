//! How host ranks best hand data to each other, and wake each other.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering, fence};
use std::time::Instant;

use kernels::{Address, Copying, Fabric, Layout, Machine};
use rccl_device::host;

/// A doorbell holds 0 while its owner is awake; else this, or one more than the rank that it waits for.
pub(super) const ANY_SENDER: u32 = u32::MAX;

/// Below this, going past the caches costs more in its fence than it can save.
const LEAST_STREAMED: u64 = 2048;
/// One message in this many is timed.
const TIMING_PERIOD: u8 = 4;
/// One message in this many takes the way that has been slower.
const TRIAL_PERIOD: u8 = 128;

/// Whether to write the slots that one peer was the last to read through the caches or past them.
///
/// Such a slot is in that peer's cache. Cores that share a cache take it back cheaply; for
/// those that do not, going through memory is up to three times faster. Ranks move between cores, and virtual CPUs
/// between real ones, so the sender keeps timing both ways.
#[derive(Clone, Copy)]
pub(super) struct Path {
    /// Nanoseconds a byte through the caches, and past them.
    costs: [f32; 2],
    messages: u8,
}

impl Default for Path {
    fn default() -> Self {
        Self { costs: [f32::INFINITY; 2], messages: 0 }
    }
}

impl Path {
    /// Whether the next message goes past the caches, and whether it is timed.
    fn next(&mut self) -> (bool, bool) {
        self.messages = self.messages.wrapping_add(1);
        // The reader is slower from memory too, so streaming must win clearly.
        let better = 1.5 * self.costs[1] < self.costs[0];
        // The first trial comes once every slot's pages have been touched.
        (better != (self.messages % TRIAL_PERIOD == 16), self.messages.is_multiple_of(TIMING_PERIOD))
    }

    /// A cost falls at once but rises slowly, since interruptions only ever add to it.
    fn learn(&mut self, streaming: bool, cost: f32) {
        let known = &mut self.costs[usize::from(streaming)];
        *known = cost.min(1.125 * *known).max(f32::EPSILON);
    }
}

/// Memory between CPUs.
#[derive(Clone, Copy)]
pub(super) struct SharedCaches<'a>(pub(super) &'a [Cell<Path>]);

impl Fabric for SharedCaches<'_> {
    const LINE_DEPTH: u64 = 16;
    const ALTERNATES: bool = true;

    /// No fence separates the message from this load, so a rank that is just falling asleep can be missed. Its
    /// first sleep is short for that reason.
    #[inline(always)]
    fn posted(self, sender: u32, arena: Address) {
        // SAFETY: the executor has just posted to this arena, so it is mapped.
        let doorbell = unsafe { doorbell(arena) };
        let wanted = doorbell.load(Ordering::Relaxed);
        if wanted != 0 {
            ring(doorbell, wanted, sender);
        }
    }

    #[inline(always)]
    unsafe fn fill_cold(self, machine: impl Machine, job: Copying, peer: u32) {
        // SAFETY: as this method's own.
        unsafe {
            if job.bytes < LEAST_STREAMED {
                machine.copy(job)
            } else {
                fill(machine, job, &self.0[peer as usize])
            }
        }
    }
}

#[inline(never)]
unsafe fn fill(machine: impl Machine, job: Copying, place: &Cell<Path>) {
    let mut path = place.get();
    let (streaming, timed) = path.next();
    let start = timed.then(Instant::now);
    // SAFETY: the caller vouches for the job.
    unsafe { machine.copy(Copying { streaming, ..job }) };
    if let Some(start) = start {
        // Waits for the stores, which is where the time goes.
        fence(Ordering::SeqCst);
        path.learn(streaming, start.elapsed().as_nanos() as f32 / job.bytes as f32);
    }
    place.set(path);
}

#[cold]
fn ring(doorbell: &AtomicU32, wanted: u32, sender: u32) {
    if (wanted == ANY_SENDER || wanted == sender + 1) && doorbell.swap(0, Ordering::Release) != 0 {
        host::wake(doorbell);
    }
}

/// # Safety
/// `arena` stays mapped while the reference lives.
#[inline(always)]
pub(super) unsafe fn doorbell<'a>(arena: Address) -> &'a AtomicU32 {
    // SAFETY: the word is aligned, and is only ever used as an atomic.
    unsafe { AtomicU32::from_ptr((arena + Layout::DOORBELL) as *mut u32) }
}
