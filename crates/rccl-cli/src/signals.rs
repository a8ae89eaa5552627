//! Signals as events that the launcher waits for, instead of handlers.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr;
use std::time::Instant;

use rustix::process::Signal;

/// The signals that ask a job to end.
pub(crate) const ENDING: [Signal; 4] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM];
const OTHERS: [Signal; 5] = [Signal::CHILD, Signal::USR1, Signal::USR2, Signal::TSTP, Signal::CONT];

/// The signals held back for [`Signals::wait`].
#[derive(Clone, Copy)]
pub(crate) struct Signals(libc::sigset_t);

impl Signals {
    /// Must come before the process's second thread, which would otherwise take the signals itself.
    pub(crate) fn hold() -> Self {
        let mut set = MaybeUninit::uninit();
        // SAFETY: `sigemptyset` initialises the set, and no handler of ours is replaced.
        unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            for signal in ENDING.iter().chain(&OTHERS) {
                libc::sigaddset(set.as_mut_ptr(), signal.as_raw());
            }
            // If our parent left it ignored, the kernel would discard the ranks' statuses.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_BLOCK, set.as_ptr(), ptr::null_mut());
            Self(set.assume_init())
        }
    }

    /// Undoes [`Signals::hold`]. It may be called between `fork` and `exec`.
    pub(crate) fn release(&self) {
        // SAFETY: the set is initialised.
        unsafe { libc::pthread_sigmask(libc::SIG_UNBLOCK, &self.0, ptr::null_mut()) };
    }

    /// The next signal and the process that caused it; none at the deadline, or if the wait is interrupted.
    pub(crate) fn wait(&self, deadline: Option<Instant>) -> Option<(Signal, u32)> {
        let timeout = deadline.map(|deadline| {
            let left = deadline.saturating_duration_since(Instant::now());
            libc::timespec { tv_sec: left.as_secs() as _, tv_nsec: left.subsec_nanos().into() }
        });
        let mut info = MaybeUninit::zeroed();
        // SAFETY: the pointers are to locals, or null for no timeout; `info` is zeroed or filled in.
        unsafe {
            let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
            let number: c_int = libc::sigtimedwait(&self.0, info.as_mut_ptr(), timeout);
            Some((Signal::from_named_raw(number)?, info.assume_init().si_pid() as u32))
        }
    }
}
