//! What the library keeps for each calling thread.
//!
//! Programs call in from `atexit` handlers, after thread-local destructors have run. So the state has no destructor
//! of its own: a second thread-local empties it, and it stays usable afterwards.

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rccl_core::{Backend, Config, Result};

use crate::arguments::Handle;
use crate::groups::Pending;
use crate::handles::{COMMUNICATORS, Entry};

pub(crate) struct State {
    /// The communicators last used, which spare a call the table's lock.
    recent: Recent,
    pub(crate) group: Pending,
}

pub(crate) struct Recent([Option<(Handle, Arc<Entry>)>; 8]);

struct Sweeper;

thread_local! {
    static STATE: RefCell<ManuallyDrop<State>> = const { RefCell::new(ManuallyDrop::new(State::EMPTY)) };
    static TEXT: Cell<ManuallyDrop<Option<CString>>> = const { Cell::new(ManuallyDrop::new(None)) };
    static BACKEND: Cell<Option<Backend>> = const { Cell::new(None) };
    static SWEEPER: Sweeper = const { Sweeper };
}

impl State {
    const EMPTY: Self = Self { recent: Recent([const { None }; 8]), group: Pending::NONE };
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        // The state is in use if the thread is exiting from inside a call.
        let _ = STATE.with(|state| {
            state.try_borrow_mut().map(|mut state| std::mem::replace(&mut **state, State::EMPTY))
        });
        ManuallyDrop::into_inner(TEXT.take());
    }
}

/// Arranges for the thread's state to be freed when it ends, unless it already has.
pub(crate) fn free_at_exit() {
    let _ = SWEEPER.try_with(|_| ());
}

#[inline(always)]
pub(crate) fn with<T>(body: impl FnOnce(&mut Recent, &mut Pending) -> T) -> T {
    // SAFETY: the state has no destructor, so it lasts as long as this thread, which the reference does not leave.
    let state = unsafe { &*STATE.with(std::ptr::from_ref) };
    let State { recent, group } = &mut **state.borrow_mut();
    body(recent, group)
}

impl Recent {
    #[inline(always)]
    pub(crate) fn get(&mut self, handle: Handle) -> Result<&Entry> {
        #[cold]
        fn look_up(handle: Handle) -> Result<(Handle, Arc<Entry>)> {
            free_at_exit();
            Ok((handle, COMMUNICATORS.get(handle)?))
        }
        let place = &mut self.0[handle as usize / 16 % 8];
        place.take_if(|(known, entry)| *known != handle || entry.retired.load(Ordering::Relaxed));
        Ok(match place {
            Some((_, entry)) => entry,
            None => &place.insert(look_up(handle)?).1,
        })
    }
}

/// Lets go of an ended communicator now, and not when another takes its place.
pub(crate) fn forget(handle: Handle) {
    STATE.with(|state| {
        // The state is in use if the communicator was ended from a signal handler.
        if let Ok(mut state) = state.try_borrow_mut() {
            state.recent.0.iter_mut().for_each(|place| drop(place.take_if(|(known, _)| *known == handle)));
            if !state.group.is_open() {
                state.group.calls.clear();
            }
        }
    });
}

/// A pointer to `text` that lasts until this thread is lent a different one.
pub(crate) fn lend(text: CString) -> *const c_char {
    free_at_exit();
    let kept = ManuallyDrop::into_inner(TEXT.take()).filter(|kept| *kept == text).unwrap_or(text);
    let pointer = kept.as_ptr();
    TEXT.set(ManuallyDrop::new(Some(kept)));
    pointer
}

pub(crate) fn set_backend(backend: Option<Backend>) {
    BACKEND.set(backend);
}

/// The default configuration, with this thread's choice of back end.
pub(crate) fn config() -> Config {
    let mut config = Config::default();
    config.backend = BACKEND.get();
    config
}
