//! The work that has been queued and has not finished, as one dependency graph.
//!
//! Streams, events and graph launches only choose what a new task comes after. A task that is not in the
//! graph has finished.

use crate::driver::Call;
use crate::engine::{self, Launch};
use crate::memory::Transfer;
use crate::settings::Ordinal;
use crate::status::{Result, Status};
use parking_lot::Condvar;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

pub(crate) type TaskId = u64;

/// When an event happened, once it has.
pub(crate) type Stamp = Arc<OnceLock<Instant>>;

#[derive(Clone)]
pub(crate) enum Work {
    /// Only gathers dependencies.
    Nothing,
    Stamp(Stamp),
    /// Wakes a thread in [`Call::wait_for`].
    Wake(Arc<Condvar>),
    Host(HostFunction),
    Device(DeviceWork),
}

#[derive(Clone)]
pub(crate) enum DeviceWork {
    Kernel(Arc<Launch>),
    Transfer(Transfer),
}

#[derive(Clone, Copy)]
pub(crate) struct HostFunction {
    pub function: unsafe extern "C" fn(usize),
    pub data: usize,
}

/// A task whose dependencies have finished.
pub(crate) struct Ready<W> {
    pub task: TaskId,
    pub device: Ordinal,
    pub work: W,
}

struct Task {
    device: Ordinal,
    work: Work,
    unfinished_dependencies: usize,
    dependents: Vec<TaskId>,
}

#[derive(Default)]
pub(crate) struct Tasks {
    unfinished: BTreeMap<TaskId, Task>,
    last: TaskId,
    pub for_device: Vec<Ready<DeviceWork>>,
    pub for_host: VecDeque<Ready<HostFunction>>,
    threads_started: bool,
}

impl Tasks {
    pub(crate) fn is_finished(&self, task: TaskId) -> bool {
        !self.unfinished.contains_key(&task)
    }
}

impl Call {
    /// Starts the threads that run tasks, unless they are running.
    pub(crate) fn start_threads(&mut self) -> Result {
        if !self.tasks.threads_started {
            engine::start(self.driver).map_err(|_| Status::OPERATING_SYSTEM)?;
            self.tasks.threads_started = true;
        }
        Ok(())
    }

    /// Queues `work` to begin once all of `after` have finished.
    pub(crate) fn submit(&mut self, device: Ordinal, work: Work, after: &[TaskId]) -> TaskId {
        self.tasks.last += 1;
        let id = self.tasks.last;
        let mut unfinished_dependencies = 0;
        for earlier in after {
            if let Some(earlier) = self.tasks.unfinished.get_mut(earlier) {
                earlier.dependents.push(id);
                unfinished_dependencies += 1;
            }
        }
        self.tasks
            .unfinished
            .insert(id, Task { device, work, unfinished_dependencies, dependents: Vec::new() });
        if unfinished_dependencies == 0 && self.begin(id) {
            self.finish(id);
        }
        id
    }

    /// Hands a task to its thread. Returns true if it needs none and is done.
    fn begin(&mut self, task: TaskId) -> bool {
        let Task { device, ref work, .. } = self.tasks.unfinished[&task];
        match work.clone() {
            Work::Nothing => {}
            Work::Stamp(stamp) => _ = stamp.set(Instant::now()),
            Work::Wake(waiter) => _ = waiter.notify_one(),
            Work::Host(work) => {
                self.tasks.for_host.push_back(Ready { task, device, work });
                self.driver.host_work.notify_one();
                return false;
            }
            Work::Device(work) => {
                self.tasks.for_device.push(Ready { task, device, work });
                self.driver.device_work.notify_one();
                return false;
            }
        }
        true
    }

    /// Ends a task, and begins those that were waiting only for it.
    pub(crate) fn finish(&mut self, task: TaskId) {
        let mut finished = vec![task];
        while let Some(task) = finished.pop() {
            for id in self.tasks.unfinished.remove(&task).expect("a task finishes once").dependents {
                let dependent = self.tasks.unfinished.get_mut(&id).expect("it cannot have begun");
                dependent.unfinished_dependencies -= 1;
                if dependent.unfinished_dependencies == 0 && self.begin(id) {
                    finished.push(id);
                }
            }
        }
    }

    /// Sleeps, without the lock, until all of `tasks` have finished.
    pub(crate) fn wait_for(&mut self, device: Ordinal, tasks: &[TaskId]) {
        let waiter = Arc::new(Condvar::new());
        let wake = self.submit(device, Work::Wake(waiter.clone()), tasks);
        while !self.tasks.is_finished(wake) {
            waiter.wait(&mut self.state);
        }
    }

    /// Waits for all that has been queued on a device so far, on any stream.
    pub(crate) fn drain(&mut self, device: Ordinal) {
        let queued = self.tasks.unfinished.iter().filter(|(_, task)| task.device == device);
        self.wait_for(device, &queued.map(|(&id, _)| id).collect::<Vec<_>>());
    }
}
