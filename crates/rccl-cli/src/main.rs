//! The `rccl` command.

mod info;
mod library;
mod output;
mod perf;
mod run;
mod signals;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// Measures, launches and inspects collective communication on GPUs and host memory.
#[derive(Parser)]
#[command(name = "rccl", version)]
enum Command {
    /// Times a collective over a range of sizes, and checks its results.
    Perf(perf::Options),
    /// Starts the ranks of a program on this machine.
    Run(run::Options),
    /// Shows the version, the GPUs found and the GPU images in this build.
    Info(info::Options),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Perf(options) => perf::run(&options),
        Command::Run(options) => run::run(&options),
        Command::Info(options) => info::run(&options).map(|()| ExitCode::SUCCESS),
    };
    result.unwrap_or_else(|error| match error.downcast_ref::<io::Error>() {
        Some(error) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        _ => {
            output::complain(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    })
}

/// Ends the process without destructors or exit handlers, which could wait for a GPU that is being held.
fn exit_now(status: i32) -> ! {
    // SAFETY: `_exit` has no precondition.
    unsafe { libc::_exit(status) }
}
