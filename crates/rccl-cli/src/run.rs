//! `rccl run`: starts the ranks of a job on this machine, and sees that all of them end.
//!
//! The ranks, and whatever they start, form one process group. Its leader is a guard that does nothing but
//! kill the group when the launcher's end of a pipe closes, which happens however the launcher ends.

use std::env;
use std::ffi::OsString;
use std::io::{self, IsTerminal, PipeWriter, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{self, Pid, Signal, WaitOptions};

use crate::library::Library;
use crate::output::complain;
use crate::signals::{self, Signals};

/// How long the survivors of a failure get to report it, and then again to obey SIGTERM.
const GRACE: Duration = Duration::from_secs(2);

/// The parser of `--ranks`. The bound keeps a slip of the finger from filling the process table.
pub(crate) fn ranks_parser() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=1024)
}

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How many copies of the program to start.
    #[arg(short = 'n', long, value_name = "N", value_parser = ranks_parser())]
    ranks: u32,
    /// The program, and its arguments.
    #[arg(required = true, trailing_var_arg = true)]
    program: Vec<OsString>,
}

/// This process's place in a job that [`launch`] started.
pub(crate) struct Launch {
    pub(crate) id: [u8; 128],
    pub(crate) rank: u32,
    pub(crate) ranks: u32,
}

impl Launch {
    pub(crate) fn current() -> Result<Option<Self>> {
        if env::var_os("RCCL_UNIQUE_ID").is_none() {
            return Ok(None);
        }
        let (mut id, mut rank, mut ranks) = (rccl::ncclUniqueId { internal: [0; 128] }, 0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { Library::built_in().rcclGetLaunchInfo(&mut id, &mut rank, &mut ranks) }?;
        Ok(Some(Self { id: id.internal, rank: rank as u32, ranks: ranks as u32 }))
    }
}

pub(crate) fn run(options: &Options) -> Result<ExitCode> {
    let loader_path = loader_path();
    launch(
        options.ranks,
        || Library::built_in().unique_id(),
        || {
            let mut command = Command::new(&options.program[0]);
            command
                .args(&options.program[1..])
                .envs(loader_path.iter().map(|path| ("LD_LIBRARY_PATH", path)));
            Ok(command)
        },
    )
}

/// `LD_LIBRARY_PATH` with the library that was installed beside this command at its front, if there is one.
fn loader_path() -> Option<OsString> {
    let folder = env::current_exe().ok()?.parent()?.parent()?.join("lib");
    let inherited = env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
    let folders: Vec<PathBuf> =
        [folder].into_iter().chain(inherited.iter().flat_map(env::split_paths)).collect();
    folders[0].join("librccl.so.1").exists().then(|| env::join_paths(folders).ok())?
}

/// Runs `ranks` copies of `command` to their end, and gives the status of the first that fails.
///
/// The process must have only one thread, which is why the id is made in here.
pub(crate) fn launch(
    ranks: u32,
    unique_id: impl FnOnce() -> Result<[u8; 128]>,
    command: impl Fn() -> io::Result<Command>,
) -> Result<ExitCode> {
    let signals = Signals::hold();
    let group = Group::new().context("cannot start the ranks' process group")?;
    let id: String = unique_id()?.iter().map(|byte| format!("{byte:02x}")).collect();

    let mut running = Vec::new();
    for rank in 0..ranks {
        let mut command = command()?;
        command.env("RCCL_UNIQUE_ID", &id).process_group(group.leader.as_raw_pid());
        command.envs(["RCCL_RANK", "RANK", "LOCAL_RANK"].map(|name| (name, rank.to_string())));
        command.envs(["RCCL_RANKS", "WORLD_SIZE", "LOCAL_WORLD_SIZE"].map(|name| (name, ranks.to_string())));
        // Outside the terminal's foreground group, a rank that read from it would be stopped without a word.
        if rank > 0 || io::stdin().is_terminal() {
            command.stdin(Stdio::null());
        }
        // SAFETY: the closure makes two system calls, and neither allocates nor locks.
        unsafe {
            command.pre_exec(move || {
                signals.release();
                // This reaches even a rank that leaves the group.
                Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
            })
        };
        let program = command.get_program().to_owned();
        running.push((rank, command.spawn().with_context(|| format!("cannot start {program:?}"))?));
    }
    supervise(running, &group, &signals)
}

fn supervise(mut running: Vec<(u32, Child)>, group: &Group, signals: &Signals) -> Result<ExitCode> {
    let (mut failure, mut interrupted) = (None, false);
    // What the survivors of a failure will be sent, and when.
    let mut ultimatum: Option<(Signal, Instant)> = None;
    while !running.is_empty() {
        match signals.wait(ultimatum.map(|(_, deadline)| deadline)) {
            Some((Signal::CHILD, first)) => {
                // Deaths that follow each other closely share one signal, which names the earliest.
                running.sort_by_key(|(_, child)| child.id() != first);
                for (rank, mut child) in std::mem::take(&mut running) {
                    match child.try_wait()? {
                        None => running.push((rank, child)),
                        Some(status) if status.success() || failure.is_some() => {}
                        Some(status) => {
                            // As in a shell, the end that the user asked for, or a closed pipe, needs no remark.
                            if !interrupted && status.signal() != Some(Signal::PIPE.as_raw()) {
                                complain(format_args!(
                                    "rank {rank} (pid {}) failed with {status}",
                                    child.id()
                                ));
                            }
                            failure = Some(status);
                            ultimatum = Some((Signal::TERM, Instant::now() + GRACE));
                        }
                    }
                }
            }
            Some((signal, _)) => {
                let ending = signals::ENDING.contains(&signal);
                // Asked twice, we insist.
                group.send(if ending && interrupted { Signal::KILL } else { signal }, &running);
                interrupted |= ending;
                if signal == Signal::TSTP {
                    process::kill_process(process::getpid(), Signal::STOP)?;
                }
            }
            None => {
                if let Some((signal, _)) = ultimatum.filter(|&(_, deadline)| Instant::now() >= deadline) {
                    group.send(signal, &running);
                    ultimatum = Some((Signal::KILL, Instant::now() + GRACE));
                }
            }
        }
    }
    Ok(failure.map_or(ExitCode::SUCCESS, exit_code))
}

/// A status as a shell reports it.
fn exit_code(status: ExitStatus) -> ExitCode {
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

/// The ranks' process group. Nothing in it outlives this value, or this process.
struct Group {
    /// The guard. We reap it last, so the group's number cannot pass to a stranger while we use it.
    leader: Pid,
    _lifeline: PipeWriter,
}

impl Group {
    /// The guard inherits the held signals, so those that are forwarded to the group leave it alone.
    fn new() -> io::Result<Self> {
        let (mut reader, lifeline) = io::pipe()?;
        // SAFETY: the child makes only system calls, and never returns.
        let child = unsafe { libc::fork() };
        if child < 0 {
            return Err(io::Error::last_os_error());
        }
        let Some(leader) = Pid::from_raw(child) else {
            drop(lifeline);
            let _ = reader.read_exact(&mut [0]);
            let _ = process::kill_process_group(process::getpid(), Signal::KILL);
            crate::exit_now(0)
        };
        process::setpgid(Some(leader), Some(leader))?;
        Ok(Self { leader, _lifeline: lifeline })
    }

    /// Signals the group, and any of the `running` ranks that has left it.
    fn send(&self, signal: Signal, running: &[(u32, Child)]) {
        // A process that has just ended needs no signal.
        let _ = process::kill_process_group(self.leader, signal);
        for pid in running.iter().map(|(_, child)| Pid::from_child(child)) {
            if process::getpgid(Some(pid)) != Ok(self.leader) {
                let _ = process::kill_process(pid, signal);
            }
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.send(Signal::KILL, &[]);
        let _ = process::waitpid(Some(self.leader), WaitOptions::empty());
    }
}
