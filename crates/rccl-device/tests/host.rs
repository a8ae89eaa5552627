//! The host back end's memory, futexes and streams.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rccl_device::host::{self, SharedMemory, Stream};

const PATIENCE: Duration = Duration::from_secs(30);

fn stream() -> Stream<String> {
    Stream::new(|error| error.to_string()).unwrap()
}

fn first_word(memory: &SharedMemory) -> &AtomicU32 {
    // SAFETY: the mapping is aligned to a page, and these tests reach it only through this atomic.
    unsafe { AtomicU32::from_ptr(memory.as_ptr().cast()) }
}

fn holds_in_a_forked_child(check: impl FnOnce() -> bool) -> bool {
    let mut status = -1;
    // SAFETY: the child runs only `check`, which takes no lock but the allocator's, and skips exit handlers.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(PATIENCE.as_secs() as u32);
            libc::_exit(i32::from(!check()));
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    status == 0
}

#[test]
fn memory_outlives_its_creator_and_cannot_be_resized() {
    let created = SharedMemory::create("test", 5000).unwrap();
    let descriptor = || created.descriptor().unwrap().try_clone_to_owned().unwrap();
    assert!(rustix::fs::ftruncate(descriptor(), 0).is_err());
    let wrong_size = SharedMemory::open(descriptor(), 8192).unwrap_err();
    assert_eq!(wrong_size.to_string(), "the shared memory holds 5000 bytes, not 8192");
    let opened = SharedMemory::open(descriptor(), 5000).unwrap();
    first_word(&created).store(7, Ordering::Relaxed);
    drop(created);
    assert_eq!(first_word(&opened).load(Ordering::Relaxed), 7);
}

#[test]
fn memory_costs_nothing_until_touched_and_absurd_sizes_are_refused() {
    let memory = SharedMemory::create("test", 64 << 20).unwrap();
    assert_eq!(rustix::fs::fstat(memory.descriptor().unwrap()).unwrap().st_blocks, 0);
    for bytes in [0, 1 << 46, usize::MAX] {
        assert!(SharedMemory::create("test", bytes).is_err(), "{bytes} bytes");
    }
}

#[test]
fn children_inherit_memory_unless_it_is_kept_from_them() {
    let mut memory = SharedMemory::create("test", 4096).unwrap();
    let start = memory.as_ptr();
    // SAFETY: `msync` only reports whether the range is mapped.
    let mapped = || unsafe { libc::msync(start.cast(), 4096, libc::MS_ASYNC) } == 0;
    assert!(holds_in_a_forked_child(mapped));
    memory.keep_from_children().unwrap();
    assert!(holds_in_a_forked_child(|| !mapped()));
}

#[test]
fn a_wake_reaches_a_sleeper_on_another_mapping() {
    let memory = SharedMemory::create("test", 4096).unwrap();
    let other = SharedMemory::open(memory.descriptor().unwrap().try_clone_to_owned().unwrap(), 4096).unwrap();
    let start = Instant::now();
    let sleeper = thread::spawn(move || host::wait(first_word(&other), 0, PATIENCE));
    while !sleeper.is_finished() {
        host::wake(first_word(&memory));
        thread::sleep(Duration::from_millis(1));
    }
    assert!(start.elapsed() < PATIENCE);
}

#[test]
fn a_stream_keeps_order_and_reports_its_first_error_once() {
    let (stream, (sender, seen)) = (stream(), mpsc::channel());
    let (open, gate) = mpsc::channel();
    stream.enqueue(move |_| gate.recv().unwrap()).unwrap();
    stream.enqueue(|_| Err("second".into())).unwrap();
    stream.callback(move |error| sender.send(error.cloned()).unwrap()).unwrap();
    assert_eq!(stream.query(), Ok(false));
    open.send(Err("first".into())).unwrap();
    assert_eq!(stream.synchronize(), Err("first".into()));
    assert_eq!(seen.try_recv(), Ok(Some("first".into())));
    assert_eq!((stream.synchronize(), stream.query()), (Ok(()), Ok(true)));
}

#[test]
fn queued_work_runs_after_the_stream_is_dropped() {
    let (stream, (open, gate), (sender, seen)) = (stream(), mpsc::channel(), mpsc::channel());
    stream.enqueue(move |_| gate.recv().unwrap()).unwrap();
    stream.callback(move |_| sender.send(()).unwrap()).unwrap();
    drop(stream);
    open.send(Ok(())).unwrap();
    seen.recv_timeout(PATIENCE).unwrap();
}

#[test]
fn a_panic_becomes_an_error_and_the_stream_goes_on() {
    let stream = stream();
    stream.enqueue(|_| panic!("on purpose")).unwrap();
    assert!(stream.synchronize().unwrap_err().ends_with("on purpose"));
    stream.enqueue(|_| Err("later".into())).unwrap();
    assert_eq!(stream.synchronize(), Err("later".into()));
}

#[test]
fn waits_that_could_never_end_are_errors() {
    let stream = Arc::new(stream());
    let itself = Arc::clone(&stream);
    stream.enqueue(move |_| itself.synchronize()).unwrap();
    assert!(stream.synchronize().unwrap_err().contains("its own callback"));
    assert!(holds_in_a_forked_child(|| {
        stream.enqueue(|_| Ok(())).is_err()
            && stream.synchronize().is_err_and(|error| error.contains("forked"))
    }));
}

#[test]
fn a_stream_takes_none_of_the_programs_signals() {
    let stream = stream();
    let blocked = || {
        // SAFETY: zeros are a valid set, and a null new mask only reads the present one.
        unsafe {
            let mut mask = std::mem::zeroed();
            libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut mask);
            libc::sigismember(&mask, libc::SIGTERM) == 1
        }
    };
    stream.enqueue(move |_| if blocked() { Ok(()) } else { Err("SIGTERM is open".into()) }).unwrap();
    assert_eq!(stream.synchronize(), Ok(()));
    assert!(!blocked());
}
