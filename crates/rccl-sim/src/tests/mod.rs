//! The model's own tests: what is allowed works, and each misuse fails. Every test has a driver to itself.

mod capture;
mod exports;
mod kernels;
mod memory;
mod streams;

use crate::driver::{Call, Driver, Handle};
use crate::engine::{Kernel, Lane};
use crate::memory::Direction;
use crate::module::LaunchRequest;
use crate::settings::{Settings, Vendor};
use crate::status::{Result, Status};
use crate::stream::LEGACY;
use ::kernels::{Address, Block, Machine};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

const BLOCKING: u32 = 0;
const NON_BLOCKING: u32 = 1;

/// Long enough for whatever is not held back to run.
const A_WHILE: Duration = Duration::from_millis(30);

fn settings(vendor: Vendor, variables: &[(&str, &str)]) -> std::result::Result<Settings, String> {
    let variable = |name: &str| variables.iter().find(|(key, _)| name.strip_prefix("RCCL_SIM_") == Some(key));
    Settings::read(vendor, |name| variable(name).map(|(_, value)| value.to_string()))
}

/// A new driver, with device 0 current.
fn driver(vendor: Vendor, variables: &[(&str, &str)]) -> Call {
    let mut call = Driver::new(settings(vendor, variables).unwrap(), std::process::id()).enter();
    call.choose(0);
    call
}

fn cuda() -> Call {
    driver(Vendor::Cuda, &[])
}

/// The lane's one parameter, which these tests use for an address.
fn target(lane: Lane<'_>) -> Address {
    // SAFETY: the simulated machine checks every access, here and in the functions below.
    unsafe { lane.parameter(0) }
}

fn load(lane: Lane<'_>, at: Address) -> u64 {
    // SAFETY: as above.
    unsafe { lane.load_flag(at) }
}

fn store(lane: Lane<'_>, at: Address, value: u64) {
    // SAFETY: as above.
    unsafe { lane.store_flag(at, value) }
}

fn await_target(lane: Lane<'_>) {
    while load(lane, target(lane)) == 0 {
        lane.pause();
    }
}

fn increment_target(lane: Lane<'_>) {
    if lane.lane() == 0 {
        store(lane, target(lane), load(lane, target(lane)) + 1);
    }
}

/// A zeroed word of pinned memory.
#[derive(Clone, Copy)]
struct Word(Address);

impl Word {
    fn host(self) -> &'static AtomicU64 {
        // SAFETY: no test frees it.
        unsafe { AtomicU64::from_ptr(self.0 as *mut u64) }
    }

    fn get(self) -> u64 {
        self.host().load(Ordering::SeqCst)
    }

    fn set(self, value: u64) {
        self.host().store(value, Ordering::SeqCst);
    }
}

impl Call {
    fn choose(&mut self, device: i32) {
        match self.settings.vendor {
            Vendor::Cuda => {
                self.retain_context(device).and_then(|context| self.set_context(context)).unwrap()
            }
            Vendor::Hip => self.set_device(device).unwrap(),
        }
    }

    fn word(&mut self) -> Word {
        let word = Word(self.allocate_pinned(8).unwrap());
        word.set(0);
        word
    }

    fn start(&mut self, stream: Handle, blocks: u32, argument: u64, entry: fn(Lane<'_>)) -> Result {
        let device = self.current()?;
        let module = self.add_module(device, vec![Kernel { name: "test", words: 1, entry }]);
        let function = self.find_function(module, b"test")?;
        self.launch_with(function, stream, blocks, &[argument])
    }

    fn launch_with(&mut self, function: Handle, stream: Handle, blocks: u32, argument: &[u64]) -> Result {
        assert_eq!(argument.len(), self.functions.get(function)?.kernel.words);
        let parameters = [argument.as_ptr()];
        let (grid, block, parameters) = ([blocks, 1, 1], [256, 1, 1], parameters.as_ptr());
        let extra = std::ptr::null();
        // SAFETY: `parameters` points to as many words as the kernel takes.
        unsafe {
            self.launch(&LaunchRequest {
                function,
                grid,
                block,
                dynamic_shared_bytes: 0,
                stream,
                parameters,
                extra,
            })
        }
    }

    /// Runs one block to its end.
    fn run(&mut self, argument: u64, entry: fn(Lane<'_>)) -> Result {
        self.start(LEGACY, 1, argument, entry).and_then(|()| self.synchronize_stream(LEGACY))
    }

    /// Holds a stream until the returned word is set.
    fn hold(&mut self, stream: Handle) -> Word {
        let gate = self.word();
        self.start(stream, 1, gate.0, await_target).unwrap();
        gate
    }

    /// Queues work that sets the returned word.
    fn mark(&mut self, stream: Handle) -> Word {
        let mark = self.word();
        self.start(stream, 1, mark.0, increment_target).unwrap();
        mark
    }

    fn let_run(&mut self) {
        parking_lot::MutexGuard::unlocked(&mut self.state, || std::thread::sleep(A_WHILE));
    }

    /// Makes calls from a new thread, on device 0.
    fn elsewhere<T: Send>(&mut self, calls: impl FnOnce(&mut Call) -> T + Send) -> T {
        let driver = self.driver;
        let other = move || {
            let mut call = driver.enter();
            call.choose(0);
            calls(&mut call)
        };
        parking_lot::MutexGuard::unlocked(&mut self.state, || {
            std::thread::scope(|s| s.spawn(other).join().unwrap())
        })
    }

    fn read(&mut self, from: Address, bytes: usize) -> Result<Vec<u8>> {
        let mut data = vec![0; bytes];
        // SAFETY: `data` has room.
        unsafe { self.copy(data.as_mut_ptr() as Address, from, bytes as u64, Direction::TO_HOST, None) }
            .map(|()| data)
    }

    fn write(&mut self, to: Address, data: &[u8], stream: Option<Handle>) -> Result {
        // SAFETY: `data` is that long.
        unsafe { self.copy(to, data.as_ptr() as Address, data.len() as u64, Direction::TO_DEVICE, stream) }
    }
}

#[test]
fn a_bad_setting_is_named() {
    for variable in [("DEVICES", "65"), ("LANES", "0"), ("SEED", "x"), ("ARCH", "gfx950")] {
        let problem = settings(Vendor::Cuda, &[variable]).unwrap_err();
        assert!(problem.starts_with(&format!("RCCL_SIM_{}=", variable.0)), "{problem}");
    }
}

#[test]
fn a_cuda_thread_needs_a_retained_context_and_a_hip_thread_does_not() {
    let mut call = cuda();
    let context = call.pop_context().unwrap();
    assert_eq!(call.current(), Err(Status::INVALID_CONTEXT));
    call.push_context(context).and(call.release_context(0)).unwrap();
    assert_eq!(call.current(), Err(Status::CONTEXT_IS_DESTROYED));

    let hip = Driver::new(settings(Vendor::Hip, &[]).unwrap(), 0).enter();
    assert_eq!((hip.set_device(2), hip.current()), (Err(Status::INVALID_DEVICE), Ok(0)));
}

#[test]
fn the_last_release_of_a_context_destroys_what_was_made_in_it() {
    let mut call = cuda();
    let (memory, stream) = (call.allocate(8).unwrap(), call.create_stream(BLOCKING).unwrap());
    call.release_context(0).unwrap();
    assert_eq!(call.release_context(0), Err(Status::INVALID_CONTEXT));
    call.choose(0);
    assert_eq!(call.read(memory, 8), Err(Status::INVALID_VALUE));
    assert_eq!(call.query_stream(stream), Err(Status::INVALID_HANDLE));
}
