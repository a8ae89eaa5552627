//! The suites of `cargo xtask test`, and what each needs from the machine.

use std::env;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use clap::builder::PossibleValuesParser;

use crate::{dist, gpu_bundle, layers, shell, system, tools};

/// Which suites to run.
#[derive(clap::Args)]
pub(crate) struct Options {
    /// The suites to run; all of them if none is named.
    #[arg(value_parser = PossibleValuesParser::new(SUITES.iter().map(|suite| suite.name)))]
    suites: Vec<String>,
    /// Arguments for the test programs, such as part of a test's name.
    #[arg(last = true)]
    filter: Vec<String>,
}

struct Suite {
    name: &'static str,
    needs: &'static [Need],
    run: fn(&[String]) -> Result<()>,
}

/// Something that xtask cannot fetch into `target/`.
struct Need {
    /// A command that succeeds if it is there.
    probe: &'static str,
    /// The line that provides it.
    remedy: &'static str,
}

const RUSTFMT: Need = Need { probe: "cargo fmt --version", remedy: "rustup component add rustfmt" };
const CLIPPY: Need = Need { probe: "cargo clippy --version", remedy: "rustup component add clippy" };
const PIP: Need = Need { probe: "python3 -m pip --version", remedy: "sudo apt-get install python3-pip" };
const COMPILERS: Need =
    Need { probe: "c++ --version && readelf --version", remedy: "sudo apt-get install g++ binutils" };
const LLVM: Need = Need { probe: "llvm-objdump-22 --version", remedy: "sudo apt-get install llvm-22" };
const NAMESPACES: Need = Need {
    probe: "unshare --map-root-user --mount mount -t tmpfs tmpfs /dev/shm",
    remedy: "sudo sysctl user.max_user_namespaces=1000 kernel.apparmor_restrict_unprivileged_userns=0",
};
const MEMORY: Need = Need {
    probe: "awk '/^MemAvailable/ { exit $2 < 10000000 }' /proc/meminfo",
    remedy: "10 GB of free memory",
};

const SUITES: &[Suite] = &[
    Suite { name: "format", needs: &[RUSTFMT], run: |_| shell::run(&mut shell::cargo("fmt --all --check")) },
    Suite { name: "layers", needs: &[], run: |_| layers::check() },
    Suite { name: "clippy", needs: &[CLIPPY], run: |_| clippy() },
    Suite { name: "docs", needs: &[], run: |_| docs() },
    Suite { name: "unit", needs: &[], run: unit },
    Suite { name: "vendor", needs: &[PIP, LLVM], run: vendor },
    Suite { name: "images", needs: &[], run: |_| dist::require_images(&system::install()?) },
    Suite { name: "host", needs: &[], run: |filter| shell::run(system::on_host()?.args(filter)) },
    Suite { name: "cuda", needs: &[], run: |filter| simulated("cuda", "libcuda.so.1", filter) },
    Suite { name: "hip", needs: &[], run: |filter| simulated("hip", "libamdhip64.so.7", filter) },
    Suite { name: "bundle", needs: &[], run: |_| gpu_bundle::rehearse() },
    Suite {
        name: "abi",
        needs: &[PIP, COMPILERS],
        run: |_| shell::run(with_vendor_tools(&mut on_request("abi")?)?),
    },
    Suite { name: "namespaces", needs: &[NAMESPACES], run: |_| shell::run(&mut on_request("namespaces")?) },
    Suite { name: "huge", needs: &[MEMORY], run: |_| shell::run(&mut on_request("huge")?) },
];

/// Runs the chosen suites to the end, and sums up.
pub(crate) fn run(options: &Options) -> Result<()> {
    let in_ci = env::var_os("CI").is_some_and(|value| value == "true");
    let chosen =
        |suite: &&Suite| options.suites.is_empty() || options.suites.iter().any(|name| name == suite.name);
    let (mut summary, mut failed) = (Vec::new(), Vec::new());
    for suite in SUITES.iter().filter(chosen) {
        eprintln!("\n==== {}", suite.name);
        let start = Instant::now();
        let outcome = match suite.require() {
            Err(missing) if !in_ci && options.suites.is_empty() => format!("NOT RUN: {missing}"),
            ready => match ready.and_then(|()| (suite.run)(&options.filter)) {
                Ok(()) => "ok".to_owned(),
                Err(error) => {
                    failed.push(suite.name);
                    format!("FAILED: {error:#}")
                }
            },
        };
        summary.push(format!("{:<10} {:>4} s  {outcome}", suite.name, start.elapsed().as_secs()));
    }
    eprintln!("\n{}", summary.join("\n"));
    ensure!(failed.is_empty(), "run again with `cargo xtask test {}`", failed.join(" "));
    Ok(())
}

impl Suite {
    fn require(&self) -> Result<()> {
        let missing =
            self.needs.iter().filter(|need| !shell::succeeds(Command::new("sh").args(["-c", need.probe])));
        match missing.map(|need| need.remedy).collect::<Vec<_>>()[..] {
            [] => Ok(()),
            ref remedies => bail!("it needs: {}", remedies.join("; ")),
        }
    }
}

fn clippy() -> Result<()> {
    shell::run(&mut shell::cargo("clippy --workspace --all-targets -- --deny warnings"))
}

fn docs() -> Result<()> {
    shell::run(
        shell::cargo("doc --workspace --no-deps --document-private-items")
            .env("RUSTDOCFLAGS", "--deny warnings"),
    )
}

/// Every crate's own tests and doc examples.
fn unit(filter: &[String]) -> Result<()> {
    shell::run(dist::release("test --no-fail-fast")?.arg("--").args(filter))?;
    shell::run(shell::cargo("test --package=xtask --").args(filter))
}

/// The tests marked `#[ignore]`, which check us against the vendors' own headers and tools.
fn vendor(filter: &[String]) -> Result<()> {
    let mut command = dist::release("test --no-fail-fast --lib --bins --tests")?;
    shell::run(with_vendor_tools(command.args(["--", "--ignored"]).args(filter))?)
}

fn with_vendor_tools(command: &mut Command) -> Result<&mut Command> {
    Ok(command
        .env("RCCL_TEST_CUDA_INCLUDE", tools::cuda_include()?)
        .env("RCCL_TEST_NCCL_INCLUDE", tools::nccl_include()?)
        .env("RCCL_TEST_HIP_INCLUDE", tools::hip_include()?)
        .env("RCCL_TEST_PTXAS", tools::ptxas()?)
        .env("RCCL_TEST_LLVM_OBJDUMP", "llvm-objdump-22"))
}

fn simulated(backend: &str, driver: &str, filter: &[String]) -> Result<()> {
    shell::run(system::on_simulated(backend, driver)?.args(filter))
}

/// A module of system tests that run only when asked for.
fn on_request(module: &str) -> Result<Command> {
    let mut command = system::on_host()?;
    command.args(["--ignored", &format!("{module}::")]);
    Ok(command)
}
