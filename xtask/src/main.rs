//! Builds, tests and checks the workspace.

mod bench;
mod dist;
mod gpu_bundle;
mod layers;
mod shell;
mod system;
mod test;
mod tools;

use std::process::ExitCode;

use clap::Parser;

/// Builds, tests and checks the workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Runs every check and test, or the named suites.
    Test(test::Options),
    /// Writes the library, its header and the rccl command to target/dist.
    Dist,
    /// Times the library beside Open MPI and Intel MPI, which it fetches.
    Bench(bench::Options),
    /// Packs the GPU tests and benchmarks into target/gpu-bundle, for a machine without Rust.
    GpuBundle(gpu_bundle::Options),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Test(options) => test::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::GpuBundle(options) => gpu_bundle::run(&options),
        Task::Dist => dist::run().map(|folder| println!("wrote {}", folder.display())),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
