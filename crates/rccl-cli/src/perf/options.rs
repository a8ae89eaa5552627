//! The flags of `rccl perf`, which are those of nccl-tests where it has one.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::value_parser;

use super::collective::Collective;
use super::data::{Element, Operator};

#[derive(clap::Args)]
pub(crate) struct Options {
    pub(super) collective: Collective,
    /// How many ranks to start [default: 2, or those of the surrounding `rccl run`].
    #[arg(short = 'g', long, value_name = "N", value_parser = crate::run::ranks_parser())]
    pub(super) ranks: Option<u32>,
    /// Run the ranks as threads of one process, not as processes.
    #[arg(long)]
    pub(super) threads: bool,

    /// The first size. Sizes may end in K, M or G [default: 8].
    #[arg(short = 'b', long, value_name = "SIZE", value_parser = parse_size)]
    minbytes: Option<usize>,
    /// The greatest size [default: 64M, and less above 8 ranks].
    #[arg(short = 'e', long, value_name = "SIZE", value_parser = parse_size)]
    maxbytes: Option<usize>,
    /// Multiply each size by this to get the next.
    #[arg(short = 'f', long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u32).range(2..))]
    stepfactor: u32,
    /// Add this to each size instead.
    #[arg(short = 'i', long, value_name = "SIZE", value_parser = parse_size, conflicts_with = "stepfactor")]
    stepbytes: Option<usize>,

    /// The elements' type.
    #[arg(short, long, value_name = "TYPE", default_value = "float", value_parser = one_or_all::<Element>())]
    datatype: Choice<Element>,
    /// The operator, for collectives that reduce.
    #[arg(short, long, default_value = "sum", value_parser = one_or_all::<Operator>())]
    op: Choice<Operator>,
    /// The root, for collectives that have one: a rank, or `all`.
    #[arg(short, long, default_value = "0", value_parser = parse_root)]
    root: Choice<u32>,

    /// Timed calls at each size [default: from 1000 down to 5, as size and ranks grow].
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    iters: Option<u32>,
    /// Untimed calls before them.
    #[arg(short, long = "warmup_iters", value_name = "N", default_value_t = 5)]
    pub(super) warmup_iters: u32,
    /// Checked calls after them, each on new data.
    #[arg(short, long, value_name = "N", default_value_t = 1)]
    pub(super) check: u32,
    /// On a GPU, capture the calls in a graph and time this many replays of it.
    #[arg(short = 'G', long, alias = "cudagraph", value_name = "N", default_value_t = 0)]
    pub(super) graph: u32,

    /// Take the buffers from ncclMemAlloc.
    #[arg(long)]
    pub(super) mem_alloc: bool,
    /// Time this library, which may be any that has NCCL's interface, instead of the built-in one.
    #[arg(long, value_name = "PATH")]
    pub(super) lib: Option<PathBuf>,
    /// Print one JSON object instead of the table.
    #[arg(long)]
    pub(super) json: bool,
    /// Set by `rccl perf` for the ranks that it starts, whose id comes from the library being timed.
    #[arg(long, hide = true)]
    pub(super) own_rank: bool,
}

#[derive(Clone, Copy)]
enum Choice<T> {
    One(T),
    All,
}

/// What one row of the table measures.
#[derive(Clone, Copy)]
pub(super) struct Case {
    pub(super) collective: Collective,
    /// The size asked for, which is rounded down to fit the type and the ranks.
    pub(super) bytes: usize,
    pub(super) element: Element,
    pub(super) operator: Option<Operator>,
    pub(super) root: Option<u32>,
}

impl Options {
    /// Refuses flags that contradict each other, or the number of ranks.
    pub(super) fn validate(&self, ranks: u32) -> Result<()> {
        let (first, last) = self.size_range(ranks);
        ensure!(first <= last, "the first size (-b {first}) is above the greatest (-e {last})");
        ensure!(self.stepbytes != Some(0), "the step (-i) must be at least 1 byte");
        if let Choice::One(root) = self.root {
            ensure!(root < ranks, "the root (-r {root}) must be below the number of ranks, {ranks}");
        }
        Ok(())
    }

    /// The first and the greatest size.
    pub(super) fn size_range(&self, ranks: u32) -> (usize, usize) {
        let usual = (512 << 20) / ranks.max(8).next_power_of_two() as usize;
        let last = self.maxbytes.unwrap_or(usual.max(self.minbytes.unwrap_or(0)));
        (self.minbytes.unwrap_or(last.min(8)), last)
    }

    /// Every row, in order. It depends on nothing that differs between ranks.
    pub(super) fn cases(&self, ranks: u32) -> impl Iterator<Item = Case> {
        let collective = self.collective;
        let operators = self.op.among(collective.reduces(), Operator::value_variants().iter().copied());
        let roots = self.root.among(collective.has_root(), 0..ranks);
        let elements = self.datatype.among(true, Element::value_variants().iter().copied());
        let mut kinds = Vec::new();
        for element in elements.into_iter().flatten() {
            for &operator in &operators {
                kinds.extend(roots.iter().map(|&root| Case {
                    collective,
                    bytes: 0,
                    element,
                    operator,
                    root,
                }));
            }
        }
        kinds.into_iter().flat_map(move |kind| self.sizes(ranks).map(move |bytes| Case { bytes, ..kind }))
    }

    /// How many calls are timed at one size.
    pub(super) fn iterations(&self, bytes: usize, ranks: u32) -> u32 {
        let most = (2000 / ranks as usize).clamp(20, 1000);
        self.iters.unwrap_or(((128 << 20) / ranks as usize / bytes.max(1)).clamp(5, most) as u32)
    }

    fn sizes(&self, ranks: u32) -> impl Iterator<Item = usize> {
        let (first, last) = self.size_range(ranks);
        let next = |&size: &usize| match self.stepbytes {
            Some(step) => size.checked_add(step),
            None => size.checked_mul(self.stepfactor as usize).map(|next| next.max(1)),
        };
        std::iter::successors(Some(first), next).take_while(move |&size| size <= last)
    }
}

impl<T: Copy> Choice<T> {
    /// The chosen values; or, for a flag that does not apply, a single `None`.
    fn among(self, applies: bool, all: impl Iterator<Item = T>) -> Vec<Option<T>> {
        match self {
            _ if !applies => vec![None],
            Self::One(value) => vec![Some(value)],
            Self::All => all.map(Some).collect(),
        }
    }
}

fn one_or_all<T: ValueEnum + Send + Sync + 'static>() -> impl TypedValueParser<Value = Choice<T>> {
    let names = T::value_variants().iter().filter_map(T::to_possible_value);
    PossibleValuesParser::new(names.chain([PossibleValue::new("all")]))
        .map(|name| T::from_str(&name, false).map_or(Choice::All, Choice::One))
}

fn parse_root(text: &str) -> Result<Choice<u32>> {
    Ok(if text == "all" {
        Choice::All
    } else {
        Choice::One(text.parse().context("expected a rank or `all`")?)
    })
}

fn parse_size(text: &str) -> Result<usize> {
    const EXPECTED: &str = "expected a number of bytes up to 1024G, such as 4096, 64K or 1.5G";
    let (number, shift) = [(['K', 'k'], 10), (['M', 'm'], 20), (['G', 'g'], 30)]
        .into_iter()
        .find_map(|(suffix, shift)| Some((text.strip_suffix(suffix)?, shift)))
        .unwrap_or((text, 0));
    let bytes = number.parse::<f64>().context(EXPECTED)? * f64::from(1 << shift);
    ensure!((0.0..=40f64.exp2()).contains(&bytes), EXPECTED);
    Ok(bytes as usize)
}
