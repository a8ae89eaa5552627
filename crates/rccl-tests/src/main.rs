//! The system tests: real processes that use the built `librccl.so` as any program would.
//!
//! They share no code with the library. `client` loads it and the GPU driver, `model` says what each call
//! must give, `rig` forks and watches the ranks, and `suites` holds the tests. See `docs/testing.md`.
//!
//! This process has one thread and never loads the library, so it can fork ranks that run any closure.

mod client;
mod model;
mod rig;
mod suites;

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use libtest_mimic::{Arguments, Trial};

use rig::{Platform, Scope};

/// Tests a built librccl.so with real processes.
#[derive(Parser)]
struct Options {
    #[command(flatten)]
    platform: Platform,
    /// Start no test after this many seconds; the rest fail.
    #[arg(long, value_name = "SECONDS")]
    time_limit: Option<u64>,
    /// Arguments for the test harness: a filter, --skip, --exact, --list, --ignored.
    #[arg(last = true)]
    harness: Vec<String>,
}

fn main() -> ExitCode {
    let Options { platform, time_limit, harness } = Options::parse();
    let platform = platform.install();
    let mut arguments = Arguments::from_iter(["rccl-tests".to_owned()].into_iter().chain(harness));
    // One at a time, on this thread: forking needs that, and so do the promised time limits.
    arguments.test_threads = Some(1);

    let start = Instant::now();
    let trials = suites::all().filter(|test| platform.covers(test.scope)).map(|test| {
        Trial::test(test.name(), move || {
            if time_limit.is_some_and(|limit| start.elapsed().as_secs() >= limit) {
                return Err("not run: the time limit has passed".into());
            }
            let begun = Instant::now();
            (test.run)();
            print!("{:.1} s ", begun.elapsed().as_secs_f32());
            Ok(())
        })
        .with_ignored_flag(test.scope == Scope::OnRequest)
    });
    // The harness reports a test's panic itself.
    std::panic::set_hook(Box::new(|_| ()));
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}
