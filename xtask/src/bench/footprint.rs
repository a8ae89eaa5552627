//! The cases that need no rival: time to start, and memory a rank. `bench/footprint.c` defines both.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{compile, median, peers};
use crate::shell;

#[derive(Serialize)]
pub(super) struct Init {
    pub(super) ranks: u32,
    pub(super) median_milliseconds: f64,
    pub(super) worst_milliseconds: f64,
    pub(super) target_milliseconds: f64,
}

#[derive(Serialize)]
pub(super) struct Memory {
    pub(super) ranks: u32,
    pub(super) alltoall_bytes: u64,
    pub(super) rss_bytes: i64,
    pub(super) pss_bytes: i64,
}

#[derive(Deserialize)]
struct Reading {
    init_nanoseconds: f64,
    rss_bytes: i64,
    pss_bytes: i64,
}

pub(super) fn init(library: &Path, quick: bool) -> Result<Init> {
    const RANKS: u32 = 8;
    let times = (0..if quick { 5 } else { 31 })
        .map(|_| Ok(read(library, RANKS, 1024)?.init_nanoseconds / 1e6))
        .collect::<Result<Vec<_>>>()?;
    Ok(Init {
        ranks: RANKS,
        worst_milliseconds: times.iter().copied().fold(0.0, f64::max),
        median_milliseconds: median(times),
        target_milliseconds: 10.0,
    })
}

pub(super) fn memory(library: &Path) -> Result<Memory> {
    // Twice the default staging budget, so that every page that can be touched is.
    let (ranks, alltoall_bytes) = (64, 32 << 20);
    let Reading { rss_bytes, pss_bytes, .. } = read(library, ranks, alltoall_bytes)?;
    Ok(Memory { ranks, alltoall_bytes, rss_bytes, pss_bytes })
}

fn read(library: &Path, ranks: u32, bytes: u64) -> Result<Reading> {
    let mut job = peers::isolated();
    job.arg(compile("footprint", "footprint", &[])?)
        .arg(library)
        .args([ranks.to_string(), bytes.to_string()]);
    Ok(serde_json::from_str(shell::output(&mut job)?.lines().last().unwrap_or_default())?)
}
