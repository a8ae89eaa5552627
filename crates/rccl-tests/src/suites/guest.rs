//! The library is a good guest: it leaves the program's signals, forks and exit alone.

use std::fs;
use std::sync::{LazyLock, OnceLock};
use std::time::Instant;

use rustix::process::{self, WaitOptions};

use super::resources::{Holdings, status_field};
use crate::client::nccl::*;
use crate::client::{Buffer, Rank, Source, open};
use crate::model::{Call, Kind};
use crate::rig::{Barrier, Job, PROMPTLY, Processes, Slot, assert_within, die, fork, pause, platform};

tests! {
    Host: nothing_starts_at_load, no_signal_handler_is_installed, signals_do_not_disturb_a_call,
        a_closed_output_raises_no_sigpipe, a_forked_child_is_refused_and_harmless,
        a_forked_child_does_not_hide_a_death, a_forked_child_may_start_afresh, every_name_is_one_library,
        a_forked_child_cannot_write_to_a_library_buffer, nothing_named_survives_a_kill, calls_work_in_atexit;
    Everywhere: a_healthy_job_prints_nothing;
}

fn nothing_starts_at_load() {
    Processes::new(1).run(|_| {
        let before = Holdings::now();
        LazyLock::force(&LIBRARY);
        ncclGetVersion(&mut 0).succeeds();
        let after = Holdings::now();
        assert_eq!((after.threads, after.descriptors), (1, before.descriptors));
    });
}

fn no_signal_handler_is_installed() {
    // The C library keeps signals 32 and 33 for itself, and catches one once there are threads.
    let dispositions = || {
        ["SigCgt", "SigIgn", "SigBlk"]
            .map(|field| u64::from_str_radix(&status_field("status", field), 16).unwrap() & !(3 << 31))
    };
    let id = Slot::new();
    Processes::new(2).run(|index| {
        let before = dispositions();
        let mut rank = Rank::new(index, 2, 1);
        rank.join(share_id(&id, index == 0)).succeeds();
        Call::new(Kind::Shift, 100_000).run(&rank);
        assert_eq!(dispositions(), before);
    });
}

/// A profiler's timer interrupts every system call of init and of the waits.
fn signals_do_not_disturb_a_call() {
    extern "C" fn ignore(_: i32) {}
    let id = Slot::new();
    Processes::new(2).run(|index| {
        let period = libc::timeval { tv_sec: 0, tv_usec: 500 };
        // SAFETY: zeros are an action with no flags, so no SA_RESTART, and the handler does nothing.
        unsafe {
            let action = libc::sigaction { sa_sigaction: ignore as *const () as usize, ..std::mem::zeroed() };
            libc::sigaction(libc::SIGALRM, &action, std::ptr::null_mut());
            let timer = libc::itimerval { it_interval: period, it_value: period };
            libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &timer, 0usize);
        }
        let (mut rank, id) = (Rank::unconnected(index, 2), share_id(&id, index == 0));
        pause(50 * index as u64);
        rank.join(id).succeeds();
        for &kind in Kind::ALL {
            pause(10 * index as u64);
            Call::new(kind, 300_000).run(&rank);
        }
        rank.tear_down();
    });
}

/// Every process of these tests dies of SIGPIPE, as a C program does, so the tests of departed peers cover
/// the sockets. This one covers the log.
fn a_closed_output_raises_no_sigpipe() {
    Processes::new(1).variable("NCCL_DEBUG", "INFO").run(|_| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        rustix::stdio::dup2_stdout(&writer).and_then(|()| rustix::stdio::dup2_stderr(&writer)).unwrap();
        let mut rank = Rank::unconnected(0, 1);
        rank.join(new_id()).succeeds();
        ncclSend(0, 0, FLOAT, 5, rank.comm(), 0).fails(INVALID_ARGUMENT, &["peer"]);
        rank.tear_down();
    });
}

fn run_in_child(body: impl FnOnce()) {
    let (_, status) = process::waitpid(Some(fork(body)), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));
}

fn a_forked_child_is_refused_and_harmless() {
    Job::processes(2).each(|rank| {
        for end in [ncclCommDestroy, ncclCommAbort] {
            let staged = Call::sum(100).stage(rank);
            run_in_child(|| {
                staged.issue().fails(INVALID_USAGE, &["fork"]);
                let _either = end(rank.comm());
            });
            pause(50);
            staged.complete().succeeds();
            staged.check();
        }
    });
}

/// Small buffers are copied on a fork, and large ones are not inherited.
fn a_forked_child_cannot_write_to_a_library_buffer() {
    Job::processes(1).each(|rank| {
        for length in [4096, 8 << 20] {
            let buffer = Buffer::new(rank, length, Source::Library);
            buffer.write(&vec![1; length]);
            process::waitpid(Some(fork(|| buffer.write(&vec![2; length]))), WaitOptions::empty()).unwrap();
            assert!(buffer.read() == vec![1; length]);
        }
    });
}

/// A data loader's worker lives on with copies of its parent's descriptors.
fn a_forked_child_does_not_hide_a_death() {
    let (ready, gone, noticed) = (Barrier::new(2), Slot::new(), Slot::new());
    Job::processes(2).victim(1).each(|rank| {
        let staged = Call::sum(100).stage(rank);
        if rank.index == 1 {
            fork(|| {
                process::set_parent_process_death_signal(None).unwrap();
                ready.wait();
                // It stops by itself, since the rig does not know of it.
                (0..300).take_while(|_| noticed.get().is_none()).for_each(|_| pause(10));
            });
            pause(200);
            gone.set(Instant::now());
            die();
        }
        ready.wait();
        staged.complete().fails(REMOTE_ERROR, &["rank 1"]);
        assert_within(PROMPTLY, gone.wait());
        noticed.set(());
        rank.abort();
    });
}

fn a_forked_child_may_start_afresh() {
    let id = Slot::new();
    Job::processes(2).each(|parent| {
        run_in_child(|| {
            let mut rank = Rank::new(parent.index, 2, 1);
            rank.join(share_id(&id, parent.index == 1)).succeeds();
            Call::new(Kind::Shift, 100_000).run(&rank);
            rank.tear_down();
        });
        Call::new(Kind::Shift, 100_000).run(parent);
    });
}

/// Thread-locals with destructors are gone by then.
fn calls_work_in_atexit() {
    static COMM: OnceLock<Comm> = OnceLock::new();
    extern "C" fn finish() {
        let (comm, mut value) = (*COMM.get().unwrap(), 1f32);
        let at = &raw mut value as usize;
        group(|| ncclAllReduce(at, at, 1, FLOAT, SUM, comm, 0).succeeds()).succeeds();
        ncclSend(0, 0, FLOAT, 9, comm, 0).fails(INVALID_ARGUMENT, &["peer"]);
        ncclCommDestroy(comm).succeeds();
        assert_eq!(value, 2.0);
        eprintln!("finished at exit");
    }
    let printed = Job::processes(2).variable("NCCL_DEBUG", "INFO").each(|rank| {
        Call::new(Kind::Shift, 10).run(rank);
        COMM.set(rank.release()).unwrap();
        // SAFETY: the function lasts as long as the program.
        unsafe { libc::atexit(finish) };
    });
    assert_eq!(printed.matches("finished at exit").count(), 2, "{printed}");
}

fn every_name_is_one_library() {
    Processes::new(1).run(|_| {
        let names = ["libnccl.so.2", "librccl.so.1", "librccl.so"];
        let handles = names.map(|name| open(platform().library(name)).into_raw());
        assert_eq!(handles, [handles[0]; 3]);
    });
}

fn a_healthy_job_prints_nothing() {
    assert_eq!(Job::processes(2).each(|rank| Call::new(Kind::Shift, 100_000).run(rank)), "");
}

/// The whole job is killed at ever later moments of init and of its first calls.
fn nothing_named_survives_a_kill() {
    let folder = std::env::temp_dir().join(format!("rccl-tests-{}", std::process::id()));
    let ours = |name: &String| name.contains("ccl");
    let names = || -> Vec<String> {
        let entries = fs::read_dir("/dev/shm").into_iter().flatten().map(|entry| entry.unwrap().file_name());
        entries.map(|name| name.to_string_lossy().into_owned()).filter(ours).collect()
    };
    let before = names();
    fs::create_dir(&folder).unwrap();
    for delay in 0..40 {
        Processes::new(1).victim(0).variable("TMPDIR", folder.display()).run(|_| {
            let id = Slot::new();
            for index in 0..3 {
                fork(|| {
                    let mut rank = Rank::unconnected(index, 3);
                    let _killed = rank
                        .join(share_id(&id, index == 0))
                        .and_then(|| Call::new(Kind::Shift, 1000).stage(&rank).complete());
                    pause(5000);
                });
            }
            id.wait();
            std::thread::sleep(std::time::Duration::from_micros(delay * 200));
            // The ranks die of SIGKILL with their parent.
            die();
        });
    }
    pause(100);
    assert_eq!(names(), before);
    fs::remove_dir(&folder).expect("the temporary folder is empty");
}
