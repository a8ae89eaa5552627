//! The results, as nccl-tests' table, a row at a time, or as one JSON object at the end.

use std::io::{self, Write};

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

use super::collective::Call;
use super::{Job, rank};

/// A case, either in place or out of place.
#[derive(Serialize)]
pub(super) struct Measurement {
    /// The mean over calls and ranks.
    time_us: f64,
    /// In 10^9 bytes a second.
    algbw_gbs: f64,
    busbw_gbs: f64,
    /// Wrong elements, over all ranks and checks; none if nothing was checked.
    wrong: Option<u64>,
}

impl Measurement {
    pub(super) fn new(call: &Call, ranks: u32, seconds: f64, wrong: Option<u64>) -> Self {
        let algbw_gbs = call.bytes() as f64 / seconds / 1e9;
        let busbw_gbs = algbw_gbs * call.case.collective.bus_factor(ranks);
        Self { time_us: seconds * 1e6, algbw_gbs, busbw_gbs, wrong }
    }
}

#[derive(Serialize)]
struct Row {
    size: usize,
    count: usize,
    #[serde(rename = "type")]
    element: String,
    redop: Option<String>,
    root: Option<u32>,
    out_of_place: Measurement,
    in_place: Option<Measurement>,
}

#[derive(Serialize)]
struct Place {
    pid: u64,
    device: String,
}

#[derive(Serialize)]
pub(super) struct Report<'a> {
    #[serde(skip)]
    job: &'a Job<'a>,
    collective: String,
    library: &'a str,
    nccl_version: String,
    backend: &'static str,
    ranks: Vec<Place>,
    rows: Vec<Row>,
    wrong: Option<u64>,
    average_busbw_gbs: f64,
}

impl<'a> Report<'a> {
    pub(super) fn new(job: &'a Job, pids: impl Iterator<Item = u64>) -> Result<Self> {
        let place = |(rank, pid)| {
            let device = match rank::gpu_of(job.backend, rank)? {
                Some((ordinal, gpu)) => format!("device {ordinal} [{}] {}", gpu.bus_id, gpu.name),
                None => "host memory".into(),
            };
            Ok(Place { pid, device })
        };
        Ok(Self {
            job,
            collective: name(job.options.collective),
            library: &job.library.name,
            nccl_version: job.library.version()?,
            backend: job.backend.name(),
            ranks: (0..).zip(pids).map(place).collect::<Result<_>>()?,
            rows: Vec::new(),
            wrong: None,
            average_busbw_gbs: 0.0,
        })
    }

    pub(super) fn print_heading(&self) -> io::Result<()> {
        let Self { collective, library, nccl_version, backend, .. } = self;
        let mut text =
            format!("# {collective}: library {library:?} (NCCL {nccl_version}), back end {backend}\n");
        for (rank, Place { pid, device }) in self.ranks.iter().enumerate() {
            text += &format!("#  Rank {rank:2} Pid {pid:6} on {device}\n");
        }
        text += &format!("#\n#{:53}{:^36}{:^36}", "", "out-of-place", "in-place");
        for (case, measurement) in [
            (["size", "count", "type", "redop", "root"], ["time", "algbw", "busbw", "#wrong"]),
            (["(B)", "(elements)", "", "", ""], ["(us)", "(GB/s)", "(GB/s)", ""]),
        ] {
            let measurement = measurement.map(String::from);
            text = format!("{}\n#{}", text.trim_end(), &line(case.map(String::from), [&measurement; 2])[1..]);
        }
        self.print_text(text.trim_end())
    }

    pub(super) fn add_row(
        &mut self,
        call: &Call,
        out_of_place: Measurement,
        in_place: Option<Measurement>,
    ) -> io::Result<()> {
        let case = call.case;
        let (size, count, element, redop) =
            (call.bytes(), call.count, name(case.element), case.operator.map(name));
        let text = line(
            [
                size.to_string(),
                count.to_string(),
                element.clone(),
                redop.clone().unwrap_or("none".into()),
                case.root.map_or(-1, i64::from).to_string(),
            ],
            [&cells(Some(&out_of_place)), &cells(in_place.as_ref())],
        );
        self.rows.push(Row { size, count, element, redop, root: case.root, out_of_place, in_place });
        self.print_text(&text)
    }

    pub(super) fn print_ending(&mut self) -> io::Result<()> {
        let all = || self.rows.iter().flat_map(|row| [&row.out_of_place].into_iter().chain(&row.in_place));
        self.wrong = all().map(|measurement| measurement.wrong).sum();
        self.average_busbw_gbs =
            all().map(|measurement| measurement.busbw_gbs).sum::<f64>() / all().count() as f64;
        if self.job.options.json {
            return self.print(&serde_json::to_string(self)?);
        }
        let verdict = match self.wrong {
            None => "not checked".into(),
            Some(0) => "0 OK".into(),
            Some(wrong) => format!("{wrong} FAILED"),
        };
        // Scripts written for nccl-tests look for these two labels.
        let bandwidth = self.average_busbw_gbs;
        self.print(&format!("# Out of bounds values : {verdict}\n# Avg bus bandwidth    : {bandwidth:.4}"))
    }

    fn print_text(&self, text: &str) -> io::Result<()> {
        if self.job.options.json { Ok(()) } else { self.print(text) }
    }

    /// In one write, so that no line of a library's log lands inside it.
    fn print(&self, text: &str) -> io::Result<()> {
        (&self.job.results).write_all(format!("{text}\n").as_bytes())
    }
}

fn line([size, count, element, redop, root]: [String; 5], measurements: [&[String; 4]; 2]) -> String {
    let measurements = measurements
        .map(|[time, algbw, busbw, wrong]| format!(" {time:>10} {algbw:>7} {busbw:>7} {wrong:>8}"));
    format!("{size:>12}  {count:>12}  {element:>8}  {redop:>6}  {root:>6}{}", measurements.concat())
}

fn cells(measurement: Option<&Measurement>) -> [String; 4] {
    let absent = || "N/A".to_owned();
    let Some(Measurement { time_us, algbw_gbs, busbw_gbs, wrong }) = measurement else {
        return std::array::from_fn(|_| absent());
    };
    let wrong = wrong.map_or_else(absent, |wrong| wrong.to_string());
    [format!("{time_us:.2}"), format!("{algbw_gbs:.2}"), format!("{busbw_gbs:.2}"), wrong]
}

/// A value as the command line spells it.
fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().into()
}
