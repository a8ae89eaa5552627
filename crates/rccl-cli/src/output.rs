//! Standard output and standard error, either of which may be a pipe whose reader has gone.

use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

/// Standard output, for the command's own results.
///
/// With `exclusive`, whatever else this process prints there, such as a library's log, goes to standard
/// error from now on, so that a program can parse the results.
pub(crate) fn results(exclusive: bool) -> io::Result<File> {
    let results = io::stdout().as_fd().try_clone_to_owned()?;
    if exclusive {
        rustix::stdio::dup2_stdout(io::stderr())?;
    }
    Ok(results.into())
}

/// Prints a line on standard error, in one write, so that the lines of several ranks do not mix.
pub(crate) fn complain(message: impl fmt::Display) {
    let _ = io::stderr().write_all(format!("rccl: {message}\n").as_bytes());
}
