//! What the C layer adds to the model. Only here is each vendor's process-wide driver used.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicI32, Ordering};

unsafe extern "C" {
    safe fn cuInit(flags: u32) -> i32;
    safe fn cuDeviceGetCount(count: Option<&mut i32>) -> i32;
    safe fn cuGetErrorName(status: i32, name: &mut *const c_char) -> i32;
    safe fn hipSetDevice(device: i32) -> i32;
    safe fn hipGetLastError() -> i32;
    safe fn hipDeviceSynchronize() -> i32;
    safe fn hipLaunchHostFunc(
        stream: usize,
        function: extern "C" fn(&AtomicI32),
        data: &'static AtomicI32,
    ) -> i32;
}

#[test]
fn cuda_names_its_errors_at_any_time_and_does_nothing_else_until_initialized() {
    let (mut count, mut name) = (-1, std::ptr::null());
    assert_eq!(cuGetErrorName(cuDeviceGetCount(Some(&mut count)), &mut name), 0);
    // SAFETY: a name is a static C string.
    assert_eq!(unsafe { CStr::from_ptr(name) }, c"CUDA_ERROR_NOT_INITIALIZED");
    assert_eq!(
        [cuInit(1), cuInit(0), cuDeviceGetCount(None), cuDeviceGetCount(Some(&mut count))],
        [1, 0, 1, 0]
    );
    assert!(count > 0);
}

#[test]
fn hip_keeps_an_error_until_it_is_taken() {
    assert_eq!([hipSetDevice(-1), hipSetDevice(0), hipGetLastError(), hipGetLastError()], [101, 0, 101, 0]);
}

#[test]
fn a_host_function_may_not_call_the_driver() {
    static STATUS: AtomicI32 = AtomicI32::new(0);
    extern "C" fn misbehave(status: &AtomicI32) {
        status.store(hipSetDevice(0), Ordering::SeqCst);
    }
    assert_eq!([hipLaunchHostFunc(0, misbehave, &STATUS), hipDeviceSynchronize()], [0, 0]);
    assert_eq!(STATUS.load(Ordering::SeqCst), 800);
}
