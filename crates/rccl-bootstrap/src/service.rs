//! The control thread, and the one lock that it shares with callers.
//!
//! A caller does its own part of the work under the lock, writes included, so a request costs no
//! thread switch. The thread serves input, timers and observers. Nothing blocks under the lock, and no
//! observer is called or dropped under it. The service exists only while it has something to serve.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, mem, ptr};

use rccl_diag::{Error, Result};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};

use crate::Departure;
use crate::member::Member;
use crate::network::{Network, Token};
use crate::router::{Delivery, Router};

pub(crate) struct Service {
    router: Router,
    epoll: Arc<OwnedFd>,
    alarm: Arc<OwnedFd>,
    thread: JoinHandle<()>,
    /// When the thread will wake by itself.
    wakes_at: Option<Instant>,
    /// Whether the thread is in observers' code, and so must not be waited for.
    reporting: bool,
}

pub(crate) type Guard = MutexGuard<'static, Option<Service>>;

pub(crate) fn lock() -> Guard {
    static SERVICE: Mutex<Option<Service>> = Mutex::new(None);
    SERVICE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives the service something new to serve, starting it if need be.
pub(crate) fn start<T>(action: impl FnOnce(&mut Router) -> Result<T>) -> Result<T> {
    crate::fork::watch()?;
    let mut guard = lock();
    let service = match &mut *guard {
        Some(service) => service,
        vacant => vacant.insert(
            Service::new()
                .map_err(|error| Error::resource(format!("cannot start the control service: {error}")))?,
        ),
    };
    let result = action(&mut service.router);
    release(guard);
    result
}

/// Acts for a member, unless it has left.
pub(crate) fn act<T>(token: Token, action: impl FnOnce(&mut Member, &mut Network) -> T) -> Option<T> {
    act_locked(&mut lock(), token, action)
}

fn act_locked<T>(
    guard: &mut Guard,
    token: Token,
    action: impl FnOnce(&mut Member, &mut Network) -> T,
) -> Option<T> {
    let service = guard.as_mut()?;
    let result = action(service.router.members.get_mut(&token)?, &mut service.router.network);
    service.settle();
    Some(result)
}

/// Sleeps until `poll` has a result, or the member has left. `changed` is the member's own.
pub(crate) fn wait<T>(
    token: Token,
    changed: &Condvar,
    wake_at: Option<Instant>,
    mut poll: impl FnMut(&mut Member, &mut Network) -> Option<T>,
) -> Option<T> {
    let mut guard = lock();
    loop {
        match act_locked(&mut guard, token, &mut poll)? {
            Some(result) => return Some(result),
            None => {
                let nap = wake_at.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
                guard = changed.wait_timeout(guard, nap).unwrap_or_else(PoisonError::into_inner).0;
            }
        }
    }
}

pub(crate) fn leave(token: Token, how: Departure) {
    let mut guard = lock();
    let Some(Service { router, .. }) = &mut *guard else { return };
    let Some(mut member) = router.members.remove(&token) else { return };
    member.leave(&mut router.network, how);
    release(guard);
}

/// Unlocks, and ends the service if it has nothing left to serve.
fn release(mut guard: Guard) {
    let Some(service) = &mut *guard else { return };
    service.settle();
    let Some(service) = guard.take_if(|service| service.router.is_idle()) else { return };
    service.wake();
    let Service { router, thread, reporting, .. } = service;
    router.network.remove_names();
    // Sockets close under the lock, so that no fork can inherit them unnoticed.
    drop(router);
    drop(guard);
    if !reporting && thread.thread().id() != thread::current().id() {
        let _ = thread.join();
    }
}

impl Service {
    fn new() -> io::Result<Self> {
        let epoll = Arc::new(epoll::create(CreateFlags::CLOEXEC)?);
        let alarm = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        // Edge-triggered, every write wakes the thread and nothing need be read. No token is 0.
        epoll::add(&epoll, &alarm, EventData::new_u64(0), EventFlags::IN | EventFlags::ET)?;
        let handles = (epoll.clone(), alarm.clone());
        let builder = thread::Builder::new().name("rccl-control".into()).stack_size(1 << 20);
        // The thread keeps the alarm open: closing it would take back a wake-up that is not yet seen.
        let thread = with_signals_blocked(|| builder.spawn(move || run(&{ handles }.0)))?;
        let router = Router::new(Network::new(epoll.clone()));
        Ok(Self { router, epoll, alarm, thread, wakes_at: None, reporting: false })
    }

    fn wake(&self) {
        let _ = rustix::io::write(&self.alarm, &1u64.to_ne_bytes());
    }

    /// Finishes a caller's work, and wakes the thread if that has given it something to do sooner.
    fn settle(&mut self) {
        self.router.settle();
        let due = self.router.deadline();
        if due.is_some_and(|due| self.wakes_at.is_none_or(|planned| due < planned)) {
            self.wakes_at = due;
            self.wake();
        }
    }

    /// In a forked child: closes the parent's sockets and parcels. The thread does not exist here, and
    /// the observers are the parent's, so the rest is leaked.
    pub(crate) fn disown(self) {
        let Self { router: Router { network, mut members, .. }, thread, .. } = self;
        drop(network);
        members.values_mut().for_each(Member::withdraw_all);
        mem::forget((members, thread));
    }
}

/// A new thread inherits the mask, so the host program's signals never land on it.
fn with_signals_blocked<T>(action: impl FnOnce() -> T) -> T {
    let [mut all, mut before] = [MaybeUninit::<libc::sigset_t>::zeroed(); 2];
    // SAFETY: both sets are live locals, and `all` is filled before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let result = action();
    // SAFETY: the call above stored this thread's mask in `before`.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    result
}

/// The service that the thread with this epoll belongs to, unless it has ended.
fn own<'a>(guard: &'a mut Guard, epoll: &Arc<OwnedFd>) -> Option<&'a mut Service> {
    guard.as_mut().filter(|service| Arc::ptr_eq(&service.epoll, epoll))
}

fn run(epoll: &Arc<OwnedFd>) {
    if catch_unwind(|| while turn(epoll).is_some() {}).is_ok() {
        return;
    }
    // The state cannot be trusted. Ending the service wakes local callers, and peers see its sockets close.
    let mut guard = lock();
    let Some(Service { router, .. }) = own(&mut guard, epoll).map(drop).and_then(|()| guard.take()) else {
        return;
    };
    router.network.remove_names();
    drop(router.network);
    drop(guard);
    for member in router.members.into_values() {
        member.own.changed.notify_all();
        let error = Error::internal("the control service panicked");
        let _ = catch_unwind(AssertUnwindSafe(move || member.own.observer.failed(error)));
    }
}

/// Sleeps until there is work, and does it. Returns `None` once the service has ended.
fn turn(epoll: &Arc<OwnedFd>) -> Option<()> {
    let wakes_at = {
        let mut guard = lock();
        let service = own(&mut guard, epoll)?;
        service.reporting = false;
        if service.router.is_idle() {
            release(guard);
            return None;
        }
        service.wakes_at = service.router.deadline();
        service.wakes_at
    };
    // Kernels before 5.11 take a timeout only if it fits 32 bits of milliseconds.
    let timeout = wakes_at.map(|at| at.saturating_duration_since(Instant::now())).map(|left| Timespec {
        tv_sec: left.as_secs().min(86_400) as i64,
        tv_nsec: left.subsec_nanos().into(),
    });
    let mut space = [MaybeUninit::uninit(); 256];
    let events = match epoll::wait(epoll, &mut space, timeout.as_ref()) {
        Err(rustix::io::Errno::INTR) => return Some(()),
        result => result.expect("the service's epoll descriptor stays open").0,
    };
    let deliveries = {
        let mut guard = lock();
        let service = own(&mut guard, epoll)?;
        service.router.turn(events.iter().map(|event| event.data.u64()));
        let deliveries = service.router.take_reports();
        service.reporting = !deliveries.is_empty();
        deliveries
    };
    deliveries.into_iter().for_each(deliver);
    Some(())
}

fn deliver((token, observer, report): Delivery) {
    if catch_unwind(AssertUnwindSafe(move || report.deliver(&*observer))).is_err() {
        act(token, |member, network| {
            let error =
                Error::internal("a call from the control service panicked").blaming([member.own.rank]);
            member.fail(network, error);
        });
    }
}
