//! Order within and between streams, and which calls wait.

use super::*;
use crate::memory::Origin;
use crate::tasks::{HostFunction, Work};

#[test]
fn a_stream_holds_back_only_its_own_work() {
    let mut call = cuda();
    let [held, free] = [BLOCKING; 2].map(|flags| call.create_stream(flags).unwrap());
    let (gate, behind, beside) = (call.hold(held), call.mark(held), call.mark(free));
    call.synchronize_stream(free).unwrap();
    call.let_run();
    assert_eq!((behind.get(), beside.get(), call.query_stream(held)), (0, 1, Err(Status::NOT_READY)));
    call.destroy_stream(held).unwrap();
    assert_eq!(call.query_stream(LEGACY), Err(Status::NOT_READY));
    gate.set(1);
    call.synchronize_device().unwrap();
    assert_eq!((behind.get(), call.query_stream(held)), (1, Err(Status::INVALID_HANDLE)));
}

#[test]
fn the_legacy_stream_keeps_order_with_blocking_streams_alone() {
    let mut call = cuda();
    let [first, second, apart] =
        [BLOCKING, BLOCKING, NON_BLOCKING].map(|flags| call.create_stream(flags).unwrap());
    let gate = call.hold(first);
    let marks = [LEGACY, second, apart].map(|stream| call.mark(stream));
    call.synchronize_stream(apart).unwrap();
    call.let_run();
    assert_eq!(marks.map(Word::get), [0, 0, 1]);
    gate.set(1);
    call.synchronize_stream(second).unwrap();
    assert_eq!(marks.map(Word::get), [1; 3]);
}

#[test]
fn a_wait_is_for_the_event_as_it_was_then() {
    let mut call = cuda();
    let [held, waiting, idle] = [NON_BLOCKING; 3].map(|flags| call.create_stream(flags).unwrap());
    let [start, event, untimed] = [0, 0, 2].map(|flags| call.create_event(flags).unwrap());
    call.record_event(start, idle, 0).and(call.record_event(untimed, idle, 0)).unwrap();
    let gate = call.hold(held);
    call.record_event(event, held, 0).and(call.wait_event(waiting, event, 0)).unwrap();
    assert_eq!(call.query_event(event), Err(Status::NOT_READY));
    assert_eq!(call.elapsed_milliseconds(start, event), Err(Status::NOT_READY));
    let mark = call.mark(waiting);
    call.let_run();
    call.record_event(event, idle, 0).and(call.query_event(event)).unwrap();
    assert!(call.elapsed_milliseconds(start, event).unwrap() >= A_WHILE.as_millis() as f32);
    assert_eq!(call.elapsed_milliseconds(start, untimed), Err(Status::INVALID_HANDLE));
    call.let_run();
    assert_eq!(mark.get(), 0);
    gate.set(1);
    call.synchronize_stream(waiting).unwrap();
    assert_eq!(mark.get(), 1);
}

#[test]
fn work_must_stay_on_its_device() {
    let mut call = cuda();
    let stream = call.create_stream(NON_BLOCKING).unwrap();
    call.choose(1);
    let event = call.create_event(0).unwrap();
    assert_eq!(call.record_event(event, stream, 0), Err(Status::INVALID_HANDLE));
    assert_eq!(call.start(stream, 1, 0, |_| {}), Err(Status::INVALID_HANDLE));
}

#[test]
fn a_host_function_runs_in_stream_order() {
    unsafe extern "C" fn multiply(word: usize) {
        let word = Word(word as Address);
        word.set(word.get() * if crate::engine::in_host_function() { 10 } else { 0 });
    }
    let mut call = cuda();
    let word = call.mark(LEGACY);
    call.enqueue(LEGACY, Work::Host(HostFunction { function: multiply, data: word.0 as usize })).unwrap();
    call.run(word.0, increment_target).unwrap();
    assert_eq!(word.get(), 11);
}

#[test]
fn freeing_loading_and_reading_wait_for_a_running_kernel() {
    let waiting_calls: [fn(&mut Call, Address) -> Result; 3] = [
        |call, memory| call.free(memory, Origin::Allocated),
        // SAFETY: a C string.
        |call, _| unsafe { call.load_module(c".target sm_80".as_ptr().cast()) }.map(drop),
        |call, memory| call.read(memory, 8).map(drop),
    ];
    for waiting_call in waiting_calls {
        let mut call = cuda();
        let (memory, stream) = (call.allocate(8).unwrap(), call.create_stream(BLOCKING).unwrap());
        let gate = call.hold(stream);
        std::thread::spawn(move || {
            std::thread::sleep(A_WHILE);
            gate.set(1);
        });
        waiting_call(&mut call, memory).unwrap();
        assert_eq!(gate.get(), 1);
    }
}

#[test]
fn a_short_copy_from_pageable_memory_is_staged() {
    let mut call = cuda();
    let (memory, gate) = (call.allocate(4).unwrap(), call.hold(LEGACY));
    let mut data = [1; 4];
    call.write(memory, &data, Some(LEGACY)).unwrap();
    std::hint::black_box(&mut data).fill(2);
    gate.set(1);
    assert_eq!(call.read(memory, 4).unwrap(), [1; 4]);
}
