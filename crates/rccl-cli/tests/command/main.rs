//! The `rccl` command, as a user runs it.

mod info;
mod perf;
mod run;

use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};

const RCCL: &str = env!("CARGO_BIN_EXE_rccl");

/// The command, on host memory and loopback, with `arguments` split at spaces and its output piped.
fn rccl(arguments: &str) -> Command {
    let mut command = Command::new(RCCL);
    command.args(arguments.split_whitespace()).env("RCCL_BACKEND", "host").env("NCCL_SOCKET_IFNAME", "lo");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

struct Outcome {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Outcome {
    fn of(command: &mut Command) -> Self {
        Self::await_end(command.spawn().unwrap())
    }

    /// Also waits for every process that inherited the pipes, so an orphan is a failure.
    fn await_end(child: Child) -> Self {
        let pid = child.id();
        let waiter = thread::spawn(|| child.wait_with_output().unwrap());
        if !eventually(|| waiter.is_finished()) {
            signal(pid, Signal::KILL);
            panic!("the command, or a process that it started, did not end");
        }
        let Output { status, stdout, stderr } = waiter.join().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: status.code(), stdout, stderr }
    }

    #[track_caller]
    fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.success()).unwrap()
    }

    #[track_caller]
    fn assert_fails(&self, code: i32, message: &str) {
        assert!(self.stderr.contains(message), "no `{message}` in: {}", self.stderr);
        assert_eq!(self.code, Some(code), "{}", self.stderr);
    }
}

fn eventually(condition: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(5));
    }
    condition()
}

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// An empty folder for one test.
fn scratch(name: &str) -> PathBuf {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    // Left to finish, these sweeps would take hours.
    let endless = "perf all_reduce --ranks 3 -b 4 -e 16M -i 4";
    for arguments in ["info", "run --ranks 2 -- yes", endless, &format!("{endless} --threads")] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let outcome = Outcome::of(rccl(arguments).stdout(writer));
        assert_eq!(outcome.stderr, "", "{arguments}");
        // `rccl run` passes on the status of a program that SIGPIPE ended.
        assert_eq!(outcome.code, Some(if arguments.starts_with("run") { 141 } else { 0 }), "{arguments}");
    }
}
