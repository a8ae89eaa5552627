//! Random programs of calls, which proptest draws from a fixed seed and shrinks when one fails.

use std::time::{Duration, Instant};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};

use super::random::hash;
use super::{Call, DataType, Kind, Operator, Placement, Staged};
use crate::client::Rank;
use crate::client::nccl::group_if;
use crate::rig::{Job, platform};

/// The time given to finding a batch that fails by itself, and again to shrinking it.
const SEARCH: Duration = Duration::from_secs(5);

/// Calls that are made one after another, with no wait between them.
#[derive(Clone, Debug)]
pub(crate) struct Batch {
    pub calls: Vec<Call>,
    /// Whether they make one group.
    pub grouped: bool,
}

impl Batch {
    pub(crate) fn of(call: Call) -> Self {
        Self { calls: vec![call], grouped: false }
    }

    /// For each call, the part of each of a thread's `ranks`.
    pub(crate) fn stage<'rank>(&self, ranks: &'rank [Rank]) -> Vec<Vec<Staged<'rank>>> {
        self.calls.iter().map(|call| ranks.iter().map(|rank| call.stage(rank)).collect()).collect()
    }

    /// Makes the calls. A thread with several ranks needs a group for each call, so groups may nest.
    pub(crate) fn issue(&self, staged: &[Vec<Staged<'_>>]) {
        group_if(self.grouped, || {
            for parts in staged {
                group_if(parts.len() > 1, || parts.iter().for_each(|part| part.issue().succeeds()))
                    .succeeds();
            }
        })
        .succeeds();
    }

    /// Makes the calls, waits for them and checks them.
    pub(crate) fn run(&self, ranks: &[Rank]) {
        let staged = self.stage(ranks);
        self.issue(&staged);
        ranks.iter().for_each(|rank| rank.finish().succeeds());
        staged.iter().flatten().for_each(Staged::check);
    }
}

/// What random programs are made of.
#[derive(Clone)]
pub(crate) struct Mix {
    pub kinds: &'static [Kind],
    /// The base-2 logarithm of the bytes in a call's largest buffer is spread evenly over this.
    pub sizes: std::ops::Range<f64>,
    pub placement: BoxedStrategy<Placement>,
    /// The most calls in a batch.
    pub calls: usize,
    /// The batches in all.
    pub batches: usize,
}

impl Mix {
    /// Every kind of call, up to 8 MiB, on ordinary buffers.
    pub(crate) fn everything() -> Self {
        Self {
            kinds: Kind::ALL,
            sizes: 0.0..23.0,
            placement: Just(Placement::Ordinary).boxed(),
            calls: 4,
            batches: platform().by_cost(400, 120, 60),
        }
    }

    /// The same, with `divisor` times fewer batches.
    pub(crate) fn fewer(self, divisor: usize) -> Self {
        Self { batches: self.batches.div_ceil(divisor), ..self }
    }

    /// Runs a random program on `job`.
    #[track_caller]
    pub(crate) fn check(&self, job: &Job) {
        self.check_with(job, Batch::run);
    }

    /// Has each thread of `job` do `step` with each batch of a random program.
    #[track_caller]
    pub(crate) fn check_with(&self, job: &Job, step: impl Fn(&Batch, &[Rank]) + Sync) {
        // The place of the test in the source gives each test its own programs.
        let test = std::panic::Location::caller();
        let seed = hash(&[platform().seed, test.file().len() as u64, test.line().into(), job.ranks() as u64]);
        let mut runner = TestRunner::new(Config {
            rng_seed: RngSeed::Fixed(seed),
            max_shrink_time: SEARCH.as_millis() as u32,
            failure_persistence: None,
            ..Config::default()
        });
        let batch = (vec(self.call(job.ranks()), 1..=self.calls), any::<bool>())
            .prop_map(|(calls, grouped)| Batch { calls, grouped });
        let trees: Vec<_> = (0..self.batches).map(|_| batch.new_tree(&mut runner).unwrap()).collect();
        let run =
            |program: &[Batch]| job.try_drive(|ranks| program.iter().for_each(|batch| step(batch, ranks)));
        let Err(report) = run(&trees.iter().map(ValueTree::current).collect::<Vec<_>>()) else { return };

        let start = Instant::now();
        for tree in trees.into_iter().take_while(|_| start.elapsed() < SEARCH) {
            let alone = |batch| run(&[batch]).map(drop).map_err(TestCaseError::fail);
            if let Err(TestError::Fail(shrunk, batch)) = runner.run_one(tree, alone) {
                panic!("{report}\nThis also fails alone: {batch:?}\n{shrunk}");
            }
        }
        panic!("{report}");
    }

    fn call(&self, ranks: usize) -> impl Strategy<Value = Call> + use<> {
        let what = (select(self.kinds), select(&DataType::ALL[..]), select(&Operator::ALL[..]));
        // Limits of tiers and of pipeline slots are round numbers, so half of the counts are beside one.
        let size = (self.sizes.clone(), prop::option::of((0..4usize, -2..=2isize)));
        let layout = (any::<bool>(), prop_oneof![Just(0), any::<u8>()], self.placement.clone());
        let names = (0..ranks, 0..ranks, 0..6usize, 0..6usize, any::<u32>().no_shrink());
        (what, size, layout, names).prop_map(move |(what, (logarithm, edge), layout, names)| {
            let (kind, data_type, operator) = what;
            let (in_place, skew, placement) = layout;
            let (root, peer, communicator, stream, seed) = names;
            let blocks = if kind.has_blocks() { ranks } else { 1 };
            let count = logarithm.exp2() as usize / data_type.size() / blocks;
            let count = edge.map_or(count, |(quarters, step)| {
                let power = (count + 1).next_power_of_two() / 2;
                (power + [0, 0, 2, 3][quarters] * power / 4).saturating_add_signed(step)
            });
            Call {
                kind,
                data_type,
                operator,
                count,
                root,
                peer,
                in_place,
                skew,
                placement,
                communicator,
                stream,
                seed,
            }
        })
    }
}
