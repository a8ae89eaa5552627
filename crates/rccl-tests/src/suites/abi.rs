//! The library as a compiler and a loader see it: its symbols, its header, and C programs linked against it.
//!
//! `RCCL_TEST_{NCCL,CUDA,HIP}_INCLUDE` name the folders of the vendors' own headers.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::rig::platform;

tests! {
    OnRequest: exports_are_those_listed, needed_libraries_are_those_listed, the_header_declares_every_export,
        the_header_compiles_with_and_without_rocm, the_header_agrees_with_nvidias, the_example_runs,
        a_program_built_for_nccl_runs, small_calls_do_not_allocate, only_the_caller_reads_the_environment;
}

const EXPORTS: &str = include_str!("../../abi/exports.txt");
const NEEDED: &str = include_str!("../../abi/needed.txt");

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

/// The path of a build product, beside the installed folder.
fn scratch(name: &str) -> PathBuf {
    let folder = platform().dist.with_file_name("abi");
    fs::create_dir_all(&folder).unwrap();
    folder.join(name)
}

fn vendor_include(vendor: &str) -> String {
    let name = format!("RCCL_TEST_{vendor}_INCLUDE");
    format!("-isystem{}", env::var(&name).unwrap_or_else(|_| panic!("{name} is not set")))
}

#[track_caller]
fn output(command: &mut Command) -> String {
    let result = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [printed, errors] = [&result.stdout, &result.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(result.status.success(), "{command:?}: {}\n{printed}{errors}", result.status);
    printed.into_owned()
}

fn compiler(name: &str) -> Command {
    let mut command = Command::new(name);
    command.args(["-Wall", "-Wextra", "-Werror", "-O1", "-I"]).arg(platform().dist.join("include"));
    command
}

/// Builds the C program at `path` against our header and library.
fn build(path: &str) -> PathBuf {
    let program = scratch(Path::new(path).file_stem().unwrap().to_str().unwrap());
    let mut command = compiler("cc");
    output(
        command.arg(source(path)).arg("-L").arg(platform().library("")).args(["-lrccl", "-o"]).arg(&program),
    );
    program
}

/// A command that finds the library, stays on the host and on loopback, and cannot run for ever.
fn bounded(program: &Path) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--signal=KILL", "60"]).arg(program).env("LD_LIBRARY_PATH", platform().library(""));
    command.env("RCCL_BACKEND", "host").env("NCCL_SOCKET_IFNAME", "lo");
    command
}

/// Builds the C program at `path` and runs two ranks of it, each of which must print `verdict`.
fn run_two_ranks(path: &str, verdict: &str) {
    let mut launcher = bounded(&platform().dist.join("bin/rccl"));
    let printed = output(launcher.args(["run", "--ranks", "2", "--"]).arg(build(path)));
    assert_eq!(printed.matches(verdict).count(), 2, "{printed}");
}

fn listed(list: &str) -> impl Iterator<Item = &str> {
    list.lines().filter(|line| !line.starts_with('#'))
}

/// The listed functions and their profiling twins.
fn exports() -> BTreeSet<String> {
    let twins = listed(EXPORTS).filter(|name| name.starts_with("nccl")).map(|name| format!("p{name}"));
    listed(EXPORTS).map(str::to_owned).chain(twins).collect()
}

#[track_caller]
fn assert_same(found: BTreeSet<String>, listed: BTreeSet<String>) {
    let [extra, missing] = [found.difference(&listed), listed.difference(&found)].map(Vec::from_iter);
    assert!(extra.is_empty() && missing.is_empty(), "not listed: {extra:?}; listed but missing: {missing:?}");
}

fn exports_are_those_listed() {
    let mut nm = Command::new("nm");
    let symbols =
        output(nm.args(["-D", "--defined-only", "--just-symbols"]).arg(platform().library("librccl.so")));
    assert_same(symbols.lines().map(str::to_owned).collect(), exports());
}

/// The values of the entries of one `kind` in the dynamic section of `file`.
fn dynamic_entries(file: &Path, kind: &str) -> BTreeSet<String> {
    let section = output(Command::new("readelf").arg("-d").arg(file));
    let entries = section.lines().filter(|line| line.contains(&format!("({kind})")));
    entries.map(|line| line.rsplit([' ', '[']).next().unwrap().trim_end_matches(']').to_owned()).collect()
}

fn needed_libraries_are_those_listed() {
    let library = platform().library("librccl.so");
    let needed = dynamic_entries(&library, "NEEDED").into_iter().filter(|name| !name.starts_with("ld-linux"));
    assert_same(needed.collect(), listed(NEEDED).map(str::to_owned).collect());
    assert!(dynamic_entries(&library, "SONAME").contains("librccl.so.1"));
    assert!(output(Command::new("readelf").arg("-d").arg(library)).contains("NODELETE"));
}

fn the_header_declares_every_export() {
    let text = output(compiler("cc").args(["-E", "-P"]).arg(platform().dist.join("include/rccl/rccl.h")));
    let called = text.split('(').filter_map(|before| before.split_whitespace().next_back());
    let ours = |name: &&str| {
        ["nccl", "pnccl", "rccl"].iter().any(|prefix| name.starts_with(prefix)) && !name.ends_with("_t")
    };
    assert_same(called.filter(ours).map(str::to_owned).collect(), exports());
}

fn the_header_compiles_with_and_without_rocm() {
    for (name, language) in [("cc", ["-xc", "-std=c99"]), ("c++", ["-xc++", "-std=c++11"])] {
        let check =
            |flags: &[&str]| output(compiler(name).args(language).args(flags).arg(source("c/header.c")));
        check(&["-fsyntax-only", "-pedantic"]);
        check(&["-fsyntax-only", "-D__HIP_PLATFORM_AMD__", &vendor_include("HIP")]);
    }
}

fn the_header_agrees_with_nvidias() {
    let facts = |name: &str, flags: &[&str]| {
        output(compiler("cc").args(flags).arg(source("c/header.c")).arg("-o").arg(scratch(name)));
        output(&mut Command::new(scratch(name)))
    };
    assert_eq!(
        facts("ours", &[]),
        facts("theirs", &["-DNVIDIA", &vendor_include("NCCL"), &vendor_include("CUDA")])
    );
}

fn the_example_runs() {
    run_two_ranks("../../examples/all_reduce.c", "of 2: the sum is 3");
}

/// It is compiled against NVIDIA's header and linked against an empty library with NVIDIA's name.
fn a_program_built_for_nccl_runs() {
    let (stub_source, stub, program) = (scratch("stub.c"), scratch("libstub.so"), scratch("nccl_client"));
    fs::write(
        &stub_source,
        exports().iter().map(|name| format!("void {name}(void) {{}}\n")).collect::<String>(),
    )
    .unwrap();
    output(compiler("cc").args(["-shared", "-Wl,-soname,libnccl.so.2", "-o"]).arg(&stub).arg(&stub_source));
    let includes = [vendor_include("NCCL"), vendor_include("CUDA")];
    output(compiler("cc").args(includes).arg(source("c/nccl_client.c")).arg(&stub).arg("-o").arg(&program));
    assert!(dynamic_entries(&program, "NEEDED").contains("libnccl.so.2"));
    assert_eq!(output(&mut bounded(&program)), "3 ranks passed\n");
}

fn small_calls_do_not_allocate() {
    run_two_ranks("c/allocations.c", "passed");
}

fn only_the_caller_reads_the_environment() {
    run_two_ranks("c/environment.c", "passed");
}
