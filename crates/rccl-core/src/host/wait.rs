//! How a thread passes the time until a peer posts: it spins, then yields, then sleeps on its doorbell.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rccl_device::host;

/// Polls before the first look at the clock.
const QUICK_POLLS: u32 = 128;
/// Until this, a thread with a CPU of its own keeps it.
const SPIN: Duration = Duration::from_micros(30);
/// Until this, a thread stays runnable, which spares both sides the cost of a wake-up.
const YIELD: Duration = Duration::from_micros(1000);
/// The first sleep, which bounds the delay when a wake-up is missed.
const FIRST_SLEEP: Duration = Duration::from_micros(100);
/// The longest that a thread goes without looking for failures.
pub(super) const LONGEST_SLEEP: Duration = Duration::from_millis(10);
/// The same, for a thread that drives several ranks and so cannot sleep on all of their doorbells.
const LONGEST_DEAF_SLEEP: Duration = Duration::from_millis(1);

/// The state of one wait.
pub(super) struct Patience {
    crowded: bool,
    polls: u32,
    since: Option<Instant>,
    /// What the doorbell was last set to, and the next sleep.
    armed: Option<(u32, Duration)>,
}

impl Patience {
    #[inline(always)]
    pub(super) fn new(crowded: bool) -> Self {
        Self { crowded, polls: 0, since: None, armed: None }
    }

    /// Ends the wait, since something has moved.
    #[inline(always)]
    pub(super) fn reset(&mut self, doorbell: &AtomicU32) {
        if self.armed.is_some() {
            doorbell.store(0, Ordering::Relaxed);
        }
        *self = Self::new(self.crowded);
    }

    /// Lets a moment pass. False, at once, if it is time to look for the cause and [`Patience::sleep`].
    /// The poll that has just failed was repeated `spins` times.
    #[inline(always)]
    pub(super) fn pause(&mut self, spins: u32) -> bool {
        self.polls += 1 + spins;
        if self.polls < QUICK_POLLS && !self.crowded {
            std::hint::spin_loop();
            return true;
        }
        self.pause_by_the_clock()
    }

    #[inline(never)]
    fn pause_by_the_clock(&mut self) -> bool {
        // A crowded rank usually has its answer after a yield or two, and so skips the clock.
        let waited = if self.polls <= 4 {
            Duration::ZERO
        } else {
            self.since.get_or_insert_with(Instant::now).elapsed()
        };
        if waited >= YIELD {
            self.polls = QUICK_POLLS;
            return false;
        }
        if self.crowded || waited >= SPIN {
            std::thread::yield_now();
        }
        true
    }

    /// Sleeps until the `sender` that the doorbell's rules name rings it, or a while has passed. A call that has
    /// to set the doorbell returns at once instead, so that the caller polls once more before it sleeps.
    pub(super) fn sleep(&mut self, doorbell: &AtomicU32, sender: u32, hears_everything: bool) {
        match self.armed {
            Some((armed, nap)) if armed == sender && doorbell.load(Ordering::Relaxed) == sender => {
                host::wait(doorbell, sender, nap);
                let longest = if hears_everything { LONGEST_SLEEP } else { LONGEST_DEAF_SLEEP };
                self.armed = Some((sender, (4 * nap).min(longest)));
            }
            _ => {
                doorbell.swap(sender, Ordering::SeqCst);
                self.armed = Some((sender, FIRST_SLEEP));
            }
        }
    }
}
