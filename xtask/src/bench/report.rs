//! From batches to ratios, and the tables that show them.

use serde::Serialize;

use super::cases::{self, Case, Input, Sweep};
use super::footprint::{Init, Memory};
use super::median;

/// One size against one rival.
#[derive(Clone, Serialize)]
pub(super) struct Measurement {
    pub(super) bytes: u64,
    rival: String,
    our_microseconds: f64,
    rival_microseconds: f64,
    /// The median of the pairs' ratios, which need not be the ratio of the two medians.
    pub(super) ratio: f64,
    pairs: usize,
}

impl Measurement {
    /// Each of `pairs` is our nanoseconds a call and the rival's, in neighbouring batches.
    pub(super) fn new(bytes: u64, rival: String, pairs: &[[f64; 2]]) -> Self {
        Self {
            bytes,
            rival,
            our_microseconds: median(pairs.iter().map(|[ours, _]| ours / 1e3)),
            rival_microseconds: median(pairs.iter().map(|[_, rival]| rival / 1e3)),
            ratio: median(pairs.iter().map(|[ours, rival]| rival / ours)),
            pairs: pairs.len(),
        }
    }
}

/// The results of one sweep.
#[derive(Serialize)]
pub(super) struct Series {
    pub(super) case: Case,
    pub(super) input: Input,
    target: f64,
    pub(super) geometric_mean: f64,
    /// At each size, the rival against which we did worst.
    pub(super) best_rivals: Vec<Measurement>,
    measurements: Vec<Measurement>,
}

impl Series {
    pub(super) fn new(sweep: &Sweep, measurements: Vec<Measurement>) -> Self {
        let mut best_rivals = measurements.clone();
        best_rivals.sort_by(|a, b| a.bytes.cmp(&b.bytes).then(a.ratio.total_cmp(&b.ratio)));
        best_rivals.dedup_by_key(|measurement| measurement.bytes);
        let geometric_mean = geometric_mean(best_rivals.iter().map(|best| best.ratio));
        let Sweep { case, input, target, .. } = *sweep;
        Self { case, input, target, geometric_mean, best_rivals, measurements }
    }

    pub(super) fn print(&self) {
        println!("\n{}", self.title());
        println!("{:>10} {:>12} {:>12} {:>7}  best rival", "size", "ours, µs", "rival, µs", "ratio");
        for Measurement { bytes, rival, our_microseconds, rival_microseconds, ratio, .. } in &self.best_rivals
        {
            let size = size_label(*bytes);
            println!("{size:>10} {our_microseconds:>12.3} {rival_microseconds:>12.3} {ratio:>7.2}  {rival}");
        }
    }

    fn title(&self) -> String {
        cases::title(&cases::name(self.case), self.input)
    }
}

#[derive(Default, Serialize)]
pub(super) struct Report {
    pub(super) series: Vec<Series>,
    pub(super) init: Option<Init>,
    pub(super) memory: Option<Memory>,
}

impl Report {
    pub(super) fn is_empty(&self) -> bool {
        self.series.is_empty() && self.init.is_none() && self.memory.is_none()
    }

    pub(super) fn print_summary(&self) {
        if !self.series.is_empty() {
            println!("\n{:<40} {:>6} {:>6} {:>6}", "case", "target", "mean", "worst");
        }
        for series in &self.series {
            print_row(&series.title(), &[series]);
        }
        for input in [Input::Unchanged, Input::Rewritten] {
            let is_other = |series: &&Series| series.case.is_other_collective() && series.input == input;
            let others: Vec<_> = self.series.iter().filter(is_other).collect();
            if others.len() > 1 {
                print_row(&cases::title("broadcast to ping_pong", input), &others);
            }
        }
        if let Some(Init { ranks, median_milliseconds, worst_milliseconds, target_milliseconds }) = self.init
        {
            println!(
                "\ninit of {ranks} ranks: median {median_milliseconds:.2} ms, \
                 worst {worst_milliseconds:.2} ms, target {target_milliseconds} ms"
            );
        }
        if let Some(Memory { ranks, alltoall_bytes, rss_bytes, pss_bytes }) = self.memory {
            let [rss, pss] = [rss_bytes, pss_bytes].map(|bytes| bytes as f64 / f64::from(1 << 20));
            println!(
                "\nmemory a rank after a {ranks}-rank all-to-all of {}: \
                 {pss:.1} MiB with shared pages divided (PSS), {rss:.1} MiB with each counted in full (RSS)",
                size_label(alltoall_bytes)
            );
        }
    }
}

/// One line for all the sizes of `group`, whose members share a target.
fn print_row(title: &str, group: &[&Series]) {
    let points = || group.iter().flat_map(|series| &series.best_rivals);
    let worst = points().min_by(|a, b| a.ratio.total_cmp(&b.ratio)).expect("a series has a size");
    let (mean, target) = (geometric_mean(points().map(|point| point.ratio)), group[0].target);
    let verdict = if mean < target {
        "below the target"
    } else if worst.ratio < target.min(1.0) {
        "a size is too slow"
    } else {
        "met"
    };
    let size = size_label(worst.bytes);
    println!("{title:<40} {target:>6.2} {mean:>6.2} {:>6.2} at {size:<10} {verdict}", worst.ratio);
}

fn geometric_mean(values: impl Iterator<Item = f64>) -> f64 {
    let (count, sum) = values.fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value.ln()));
    f64::exp(sum / count)
}

pub(super) fn size_label(bytes: u64) -> String {
    match bytes.trailing_zeros() {
        20.. => format!("{} MiB", bytes >> 20),
        10.. => format!("{} KiB", bytes >> 10),
        _ => format!("{bytes} B"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_of_machine_speed_between_pairs_leaves_the_ratio_alone() {
        let pairs = [[100.0, 200.0], [100.0, 800.0], [400.0, 800.0], [400.0, 800.0], [100.0, 200.0]];
        assert_eq!(Measurement::new(8, String::new(), &pairs).ratio, 2.0);
    }

    #[test]
    fn the_best_rival_counts_at_each_size() {
        let times = [(8, "a", 2.0), (64, "a", 9.0), (8, "b", 3.0), (64, "b", 8.0)];
        let measurements =
            times.map(|(bytes, name, time)| Measurement::new(bytes, name.into(), &[[1.0, time]]));
        let series = Series::new(&Case::AllReduce.sweeps().next().unwrap(), measurements.into());
        assert_eq!(series.best_rivals.iter().map(|best| &best.rival).collect::<Vec<_>>(), ["a", "b"]);
        assert!((series.geometric_mean - 4.0).abs() < 1e-9);
    }
}
