//! Forks the processes of a test and waits for them.
//!
//! A child's panic, crash or overrun fails the test, which then shows what the children printed. No child
//! outlives its test, or this program.

use std::fs::File;
use std::io::{Read, Seek};
use std::time::{Duration, Instant};
use std::{env, ptr};

use rustix::fs::{MemfdFlags, OFlags, fcntl_setfl, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};

use super::{platform, poll};

/// Far longer than any test takes on a loaded machine, so an overrun is a hang.
const DEADLINE: Duration = Duration::from_secs(90);

/// The prefix of the lines in which the simulated driver reports misuse.
const MISUSE: &str = "rccl-sim[";

/// A number of processes, and their environment.
#[derive(Clone)]
pub(crate) struct Processes {
    count: usize,
    variables: Vec<(String, String)>,
    victim: Option<usize>,
}

impl Processes {
    pub(crate) fn new(count: usize) -> Self {
        let processes = Self { count, variables: Vec::new(), victim: None }
            .variable("RCCL_BACKEND", platform().backend.name())
            .variable("NCCL_SOCKET_IFNAME", "lo")
            // Ranks that share a real GPU in one process need a hardware queue each.
            .variable("CUDA_DEVICE_MAX_CONNECTIONS", 32)
            .variable("GPU_MAX_HW_QUEUES", 32);
        if platform().simulated { processes.variable("RCCL_SIM_SEED", platform().seed) } else { processes }
    }

    /// Sets an environment variable in each.
    pub(crate) fn variable(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.push((name.to_owned(), value.to_string()));
        self
    }

    /// Expects process `index` to end by `SIGKILL`.
    pub(crate) fn victim(self, index: usize) -> Self {
        Self { victim: Some(index), ..self }
    }

    /// Runs `body`, given the process's index, in each; and gives what they printed.
    pub(crate) fn run(&self, body: impl Fn(usize)) -> String {
        self.try_run(body).unwrap_or_else(|report| panic!("{report}"))
    }

    /// [`Self::run`], with a failure as a value.
    pub(crate) fn try_run(&self, body: impl Fn(usize)) -> Result<String, String> {
        let mut log = File::from(memfd_create("log", MemfdFlags::CLOEXEC).unwrap());
        fcntl_setfl(&log, OFlags::APPEND).unwrap();
        let start = |index| {
            fork(|| {
                self.prepare(index, &log);
                body(index);
            })
        };
        let mut running: Vec<_> = (0..self.count).map(|index| (index, start(index))).collect();
        let fault = self.supervise(&mut running).err();
        for (_, child) in running {
            process::kill_process(child, Signal::KILL).unwrap();
            process::waitpid(Some(child), WaitOptions::empty()).unwrap();
        }

        let mut printed = Vec::new();
        log.rewind().and_then(|()| log.read_to_end(&mut printed)).unwrap();
        let printed = String::from_utf8_lossy(&printed).into_owned();
        match fault.or_else(|| printed.contains(MISUSE).then(|| "the driver was misused".to_owned())) {
            Some(fault) => Err(format!("{fault}; the processes printed:\n{printed}")),
            None => Ok(printed),
        }
    }

    fn prepare(&self, index: usize, log: &File) {
        rustix::stdio::dup2_stdout(log).and_then(|()| rustix::stdio::dup2_stderr(log)).unwrap();
        std::panic::set_hook(Box::new(move |panic| {
            eprintln!("process {index} {panic}");
            // SAFETY: ending the process is always sound. Unwinding could wait for threads that hang.
            unsafe { libc::_exit(101) }
        }));
        for (name, value) in &self.variables {
            // SAFETY: a forked child has one thread.
            unsafe { env::set_var(name, value) };
        }
        // SAFETY: this restores what a C program has. Rust's runtime ignores the signal.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        // SAFETY: these only tune the allocator. Keeping large blocks spares most of the tests' page faults.
        unsafe {
            libc::mallopt(libc::M_MMAP_MAX, 0);
            libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 28);
        }
        // Forked siblings would map everything at equal addresses, which hides the use of a peer's pointer.
        let shift = (index + 1) * 0x1234_5000;
        // SAFETY: the kernel picks an unused range, which is never touched.
        unsafe { mmap_anonymous(ptr::null_mut(), shift, ProtFlags::empty(), MapFlags::PRIVATE) }.unwrap();
    }

    /// Reaps children until none is left, one ends badly, or time is up.
    fn supervise(&self, running: &mut Vec<(usize, Pid)>) -> Result<(), String> {
        let start = Instant::now();
        while !running.is_empty() {
            let ended = poll(|| match process::wait(WaitOptions::NOHANG).unwrap() {
                None if start.elapsed() < DEADLINE => None,
                ended => Some(ended),
            });
            let Some((child, status)) = ended else {
                let stuck: Vec<_> = running.iter().map(|(index, _)| index).collect();
                return Err(format!("processes {stuck:?} still ran after {DEADLINE:?}"));
            };
            let (index, _) = running.remove(running.iter().position(|(_, pid)| *pid == child).unwrap());
            self.judge(index, status)?;
        }
        Ok(())
    }

    fn judge(&self, index: usize, status: WaitStatus) -> Result<(), String> {
        match (status.exit_status(), status.terminating_signal(), self.victim == Some(index)) {
            (Some(0), _, false) | (_, Some(libc::SIGKILL), true) => Ok(()),
            (Some(code), ..) => Err(format!("process {index} exited with {code}")),
            (_, signal, _) => Err(format!("process {index} was ended by signal {}", signal.unwrap_or(0))),
        }
    }
}

/// Runs `body` in a child that then exits as a C program does, and that dies with the calling thread.
pub(crate) fn fork(body: impl FnOnce()) -> Pid {
    // SAFETY: the runner has one thread. A rank that forks does so to see the library cope with it.
    let child = unsafe { libc::fork() };
    assert!(child >= 0, "fork: {}", std::io::Error::last_os_error());
    Pid::from_raw(child).unwrap_or_else(|| {
        process::set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        body();
        // SAFETY: no other thread of ours is exiting.
        unsafe { libc::exit(0) }
    })
}

/// Ends this process by `SIGKILL`.
pub(crate) fn die() -> ! {
    process::kill_process(process::getpid(), Signal::KILL).unwrap();
    unreachable!("SIGKILL cannot be caught")
}
