//! All that one vendor's driver knows in one process, behind one lock.
//!
//! A driver function holds the lock throughout, as a [`Call`], except while it waits for a device.

use crate::capture::{Capture, Executable, Graph};
use crate::context::Context;
use crate::event::Event;
use crate::memory::Memory;
use crate::module::{Function, Module};
use crate::settings::Settings;
use crate::status::{Result, Status};
use crate::stream::Stream;
use crate::tasks::Tasks;
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering};

/// What a client holds for a stream, an event or the like. None is used twice, so a stale one is refused.
pub(crate) type Handle = usize;

/// The live objects of one kind.
pub(crate) struct Objects<T>(pub BTreeMap<Handle, T>);

impl<T> Default for Objects<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Objects<T> {
    pub(crate) fn add(&mut self, object: T) -> Handle {
        static NEXT: AtomicUsize = AtomicUsize::new(0x10_0000);
        let handle = NEXT.fetch_add(16, Ordering::Relaxed);
        self.0.insert(handle, object);
        handle
    }

    pub(crate) fn get(&mut self, handle: Handle) -> Result<&mut T> {
        self.0.get_mut(&handle).ok_or(Status::INVALID_HANDLE)
    }

    pub(crate) fn remove(&mut self, handle: Handle) -> Result<T> {
        self.0.remove(&handle).ok_or(Status::INVALID_HANDLE)
    }
}

#[derive(Default)]
pub(crate) struct State {
    /// One for each device.
    pub contexts: Vec<Context>,
    pub memory: Memory,
    pub tasks: Tasks,
    pub streams: Objects<Stream>,
    pub events: Objects<Event>,
    pub captures: Objects<Capture>,
    pub graphs: Objects<Graph>,
    pub executables: Objects<Executable>,
    pub modules: Objects<Module>,
    pub functions: Objects<Function>,
}

pub(crate) struct Driver {
    pub settings: Settings,
    /// The process that initialized it. A forked child may not use it.
    pub process: u32,
    /// Wakes the thread that plays the devices.
    pub device_work: Condvar,
    /// Wakes the thread that calls host functions.
    pub host_work: Condvar,
    state: Mutex<State>,
}

impl Driver {
    /// A driver that lasts as long as the process, so that exit need not wait for a kernel.
    pub(crate) fn new(settings: Settings, process: u32) -> &'static Self {
        let mut state = State::default();
        state.contexts.resize_with(settings.devices, Context::default);
        Box::leak(Box::new(Self {
            settings,
            process,
            device_work: Condvar::new(),
            host_work: Condvar::new(),
            state: Mutex::new(state),
        }))
    }

    pub(crate) fn enter(&'static self) -> Call {
        Call { driver: self, settings: &self.settings, state: self.state.lock() }
    }
}

/// The locked driver. Each part of the model adds its own methods.
pub(crate) struct Call {
    pub driver: &'static Driver,
    pub settings: &'static Settings,
    pub state: MutexGuard<'static, State>,
}

impl Deref for Call {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Call {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}
