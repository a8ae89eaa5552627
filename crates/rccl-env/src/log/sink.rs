//! Where log lines go.
//!
//! A line is one `write`, so the lines of ranks that share a file or pipe do not interleave. A write
//! that fails loses its line and nothing else.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::{mem, ptr};

use rustix::io::Errno;

use crate::{SettingError, settings};

pub(super) enum Sink {
    Output,
    Errors,
    /// Opened for each line, so that a forked child gets its own `%p` and no descriptor is held.
    File {
        folder: PathBuf,
        pattern: String,
    },
}

impl Sink {
    pub(super) fn from_settings() -> Result<Self, SettingError> {
        Ok(match settings::DEBUG_FILE.get()?.as_deref() {
            None | Some("/dev/stdout") => Self::Output,
            Some("/dev/stderr") => Self::Errors,
            Some(pattern) => {
                let folder = std::env::current_dir().unwrap_or_default();
                open(folder.join(expand(pattern))).map_err(|error| {
                    settings::DEBUG_FILE.refuse(format!("a file that can be written ({error})"))
                })?;
                Self::File { folder, pattern: pattern.into() }
            }
        })
    }

    pub(super) fn write(&self, line: &str) {
        match self {
            Self::Output => write_quietly(rustix::stdio::stdout(), line),
            Self::Errors => write_quietly(rustix::stdio::stderr(), line),
            Self::File { folder, pattern } => match open(folder.join(expand(pattern))) {
                Ok(file) => write_quietly(file.as_fd(), line),
                Err(_) => Self::Output.write(line),
            },
        }
    }
}

fn open(path: PathBuf) -> io::Result<File> {
    File::options().append(true).create(true).open(path)
}

fn expand(pattern: &str) -> String {
    let (host, process) = (super::host_name(), std::process::id().to_string());
    let parts: Vec<_> =
        pattern.split("%%").map(|part| part.replace("%p", &process).replace("%h", &host)).collect();
    parts.join("%")
}

/// Writes with SIGPIPE blocked, and takes back the signal that a closed pipe raises.
fn write_quietly(descriptor: BorrowedFd<'_>, line: &str) {
    // SAFETY: all zeros is a valid `sigset_t`. The calls write only to these locals and to this
    // thread's mask, which is restored below.
    let (pipe, mask, already_pending) = unsafe {
        let [mut pipe, mut mask, mut pending]: [libc::sigset_t; 3] = mem::zeroed();
        libc::sigaddset(&mut pipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &pipe, &mut mask);
        libc::sigpending(&mut pending);
        (pipe, mask, libc::sigismember(&pending, libc::SIGPIPE) == 1)
    };
    let mut rest = line.as_bytes();
    let mut broken = false;
    while !rest.is_empty() {
        match rustix::io::write(descriptor, rest) {
            Ok(written @ 1..) => rest = &rest[written..],
            Err(Errno::INTR) => {}
            failure => {
                broken = failure == Err(Errno::PIPE);
                break;
            }
        }
    }
    // SAFETY: both sets were filled above; a zero timeout makes `sigtimedwait` a poll.
    unsafe {
        if broken && !already_pending {
            libc::sigtimedwait(&pipe, ptr::null_mut(), &libc::timespec { tv_sec: 0, tv_nsec: 0 });
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &mask, ptr::null_mut());
    }
}
