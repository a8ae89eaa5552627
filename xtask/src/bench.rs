//! Times the library on host memory beside Open MPI and Intel MPI.
//!
//! The C programs in `bench/` take the measurements; this side chooses them, starts the jobs and does the
//! statistics. A ratio is always the rival's time over ours, so above 1 we are faster.

mod cases;
mod chart;
mod footprint;
mod peers;
mod report;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

use self::cases::{Case, Input, Rival, Sweep};
use self::peers::Peer;
use self::report::{Measurement, Report, Series};
use crate::{dist, shell};

/// Powers of two, and between them sizes that fill no chunk or cache line evenly.
const SIZES: &str = "8,24,64,200,512,1400,4K,12000,32K,100000,256K,750000,2M,6000000,16M,50000000,256M";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Only these cases, separated by commas.
    #[arg(long, value_delimiter = ',')]
    case: Vec<Case>,
    /// Only with input that is left unchanged, or rewritten before each call.
    #[arg(long)]
    input: Option<Input>,
    /// Only against these peers.
    #[arg(long, value_delimiter = ',')]
    peer: Vec<Peer>,
    /// The sizes to time: multiples of 8 bytes, with K or M for KiB or MiB.
    #[arg(long, value_delimiter = ',', value_parser = parse_size, default_value = SIZES)]
    sizes: Vec<u64>,
    /// Skip smaller sizes.
    #[arg(long, value_parser = parse_size)]
    min: Option<u64>,
    /// Skip larger sizes.
    #[arg(long, value_parser = parse_size)]
    max: Option<u64>,
    /// Time this library instead of building one.
    #[arg(long, value_name = "PATH")]
    lib: Option<PathBuf>,
    /// Fewer and shorter batches.
    #[arg(long)]
    quick: bool,
    /// Also draw docs/performance.svg.
    #[arg(long, conflicts_with_all = ["case", "input", "peer", "sizes", "min", "max"])]
    docs: bool,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let library = match &options.lib {
        Some(path) => path.canonicalize().with_context(|| format!("cannot find {}", path.display()))?,
        None => dist::build().map(|()| dist::built("librccl.so"))?,
    };
    fs::create_dir_all(folder())?;
    warn_if_busy();
    let (cases, peers) = (chosen_or_all(&options.case), chosen_or_all(&options.peer));

    let mut report = Report::default();
    for &case in &cases {
        match case {
            Case::Init => report.init = Some(footprint::init(&library, options.quick)?),
            Case::Memory => report.memory = Some(footprint::memory(&library)?),
            _ => {}
        }
        for sweep in case.sweeps().filter(|sweep| options.input.is_none_or(|input| input == sweep.input)) {
            if let Some(series) = measure(&sweep, &peers, &library, options)? {
                series.print();
                report.series.push(series);
            }
        }
    }
    ensure!(!report.is_empty(), "the options select nothing to measure");
    report.print_summary();

    let json = folder().join("results.json");
    fs::write(&json, serde_json::to_string_pretty(&report)?)?;
    println!("\nwrote {}", json.display());
    if options.docs {
        let chart = shell::root().join("docs/performance.svg");
        chart::draw(&report, &chart)?;
        println!("wrote {}", chart.display());
    }
    Ok(())
}

/// Runs `sweep` in one job for each peer. There is no series if the options leave it no size.
fn measure(sweep: &Sweep, peers: &[Peer], library: &Path, options: &Options) -> Result<Option<Series>> {
    let range = options.min.unwrap_or(0).max(sweep.smallest)..=options.max.unwrap_or(u64::MAX);
    let sizes = options.sizes.iter().copied().filter(|size| range.contains(size));
    let points: Vec<_> = sizes.flat_map(|size| sweep.rivals.iter().map(move |rival| (size, rival))).collect();
    if points.is_empty() {
        return Ok(None);
    }
    let (pairs, batch_microseconds) = if options.quick { (7, 400) } else { (21, 1000) };
    // Crowded ranks take turns, so a batch must span several of the scheduler's decisions.
    let batch_microseconds = batch_microseconds * sweep.ranks / 2;
    // Against ourselves, the peer only starts the ranks.
    let peers = if matches!(sweep.rivals, [Rival::OurFloat]) { &peers[..1] } else { peers };

    let mut measurements = Vec::new();
    for &peer in peers {
        let mut job = peer.job(sweep.ranks)?;
        job.arg(library).args([pairs, batch_microseconds].map(|number| number.to_string()));
        job.args(points.iter().map(|&(size, rival)| sweep.point(size, rival)));
        let output = shell::output(&mut job).with_context(|| format!("{} beside {peer}", sweep.title()))?;
        // An MPI library may print remarks of its own.
        let lines: Vec<_> = output.lines().filter(|line| line.starts_with("[[")).collect();
        ensure!(lines.len() == points.len(), "expected {} results from {peer}, got:\n{output}", points.len());
        for (&(size, rival), line) in points.iter().zip(lines) {
            measurements.push(Measurement::new(
                size,
                rival.name(peer),
                &serde_json::from_str::<Vec<_>>(line)?,
            ));
        }
    }
    Ok(Some(Series::new(sweep, measurements)))
}

/// A pinned rank that shares its core with another program measures the scheduler, and pairing cannot undo that.
fn warn_if_busy() {
    // The fourth field is `runnable/all`, and counts this thread.
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let runnable = load.split([' ', '/']).nth(3).and_then(|count| count.parse::<usize>().ok()).unwrap_or(1);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    if runnable + 1 > cores.max(2) {
        eprintln!("warning: other programs are keeping the cores busy, so the ratios may mean nothing");
    }
}

/// Where the programs and the results go.
fn folder() -> PathBuf {
    shell::target().join("bench")
}

/// Builds `bench/<source>.c` into `name`, unless that is newer than everything in `bench/`.
fn compile(source: &str, name: &str, flags: &[String]) -> Result<PathBuf> {
    let (sources, program) = (shell::root().join("bench"), folder().join(name));
    let modified = |path: &Path| fs::metadata(path).and_then(|metadata| metadata.modified()).ok();
    if fs::read_dir(&sources)?.flatten().any(|file| modified(&file.path()) >= modified(&program)) {
        let mut compiler = Command::new("cc");
        compiler.args(["-O3", "-march=native", "-Wall", "-Wextra", "-pthread", "-o"]).arg(&program);
        shell::run(compiler.arg(sources.join(format!("{source}.c"))).args(flags).arg("-ldl"))?;
    }
    Ok(program)
}

fn chosen_or_all<T: ValueEnum>(chosen: &[T]) -> Vec<T> {
    if chosen.is_empty() { T::value_variants() } else { chosen }.to_vec()
}

fn parse_size(text: &str) -> Result<u64> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = match unit {
        "" => 1,
        "K" | "k" => 1 << 10,
        "M" | "m" => 1 << 20,
        _ => bail!("the suffix must be K or M"),
    };
    let size = digits.parse::<u64>()?.saturating_mul(unit);
    ensure!(size % 8 == 0 && (8..=1 << 30).contains(&size), "a size is a multiple of 8 bytes, up to 1024M");
    Ok(size)
}

/// The middle value; of two in the middle, the lower.
fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2]
}
