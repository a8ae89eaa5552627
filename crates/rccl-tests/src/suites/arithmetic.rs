//! The promise of the same bits: rank order, one rounding, and no dependence on size, offset or processor.

use crate::client::nccl::ncclAllReduce;
use crate::client::{Buffer, Rank};
use crate::model::{Arithmetic, Batch, Call, DataType, Kind, Mix, Operator};
use crate::rig::{Job, platform};

tests! {
    Everywhere: every_type_and_operator, the_same_bits_at_every_size_and_offset, bfloat16_is_rounded_once,
        every_pair_of_fp8_codes;
    Host: every_level_of_cpu_features;
    SimulatedHip: fp8_is_fnuz_on_gfx942;
}

fn sweep(job: &Job, counts: &[usize]) {
    job.drive(|ranks| {
        for data_type in DataType::ALL {
            for operator in Operator::ALL {
                let call = |kind, count| Call {
                    data_type,
                    operator,
                    skew: count as u8 & 1,
                    ..Call::new(kind, count)
                };
                let calls = Kind::REDUCTIONS
                    .iter()
                    .flat_map(|&kind| counts.iter().map(move |&count| call(kind, count)));
                Batch { calls: calls.collect(), grouped: false }.run(ranks);
            }
        }
    });
}

fn every_type_and_operator() {
    sweep(&Job::init_all(3), platform().by_cost(&[7, 1100, 150_001], &[7, 1100], &[7, 1100, 150_001]));
}

fn every_level_of_cpu_features() {
    for level in ["portable", "avx2", "avx512"] {
        let job = Job::processes(3).variable("RCCL_CPU_FEATURES", level);
        sweep(&job, &[63, 2100]);
        Mix::everything().fewer(8).check(&job);
    }
}

/// With one seed, an element has the same inputs in every call, and so the same expected bits.
fn the_same_bits_at_every_size_and_offset() {
    Job::init_all(4).drive(|ranks| {
        for (skew, count) in [1, 3, 100, 1000, 4097, 30_000, 300_001, 2_500_000].into_iter().enumerate() {
            for kind in [Kind::AllReduce, Kind::Reduce] {
                let call = Call {
                    data_type: DataType::Bfloat16,
                    skew: skew as u8,
                    seed: 1,
                    ..Call::new(kind, count)
                };
                Batch::of(call).run(ranks);
            }
        }
    });
}

/// The all-reduce of `input`, whose bytes this test chose itself.
fn all_reduce(rank: &Rank, input: &[u8], data_type: DataType, operator: Operator) -> Vec<u8> {
    let (buffer, count) = (Buffer::holding(rank, input), input.len() / data_type.size());
    let at = buffer.address;
    ncclAllReduce(at, at, count, data_type as i32, operator as i32, rank.comm(), rank.stream()).succeeds();
    rank.finish().succeeds();
    buffer.read()
}

/// 256 + 1 is 256 in bfloat16, so a sum that rounds at each step loses every one.
fn bfloat16_is_rounded_once() {
    let repeated = |value: f32, count| value.to_le_bytes()[2..].repeat(count);
    Job::threads(9).each(|rank| {
        for count in [1, 5000, 600_000] {
            let input = repeated(if rank.index == 0 { 256.0 } else { 1.0 }, count);
            assert!(all_reduce(rank, &input, DataType::Bfloat16, Operator::Sum) == repeated(264.0, count));
        }
    });
}

fn check_fp8_pairs(rank: &Rank) {
    let input: Vec<u8> = (0..=u16::MAX).map(|pair| pair.to_le_bytes()[rank.index]).collect();
    for data_type in [DataType::Float8e4m3, DataType::Float8e5m2] {
        let arithmetic = Arithmetic { data_type, fnuz: rank.fnuz };
        for operator in Operator::ALL.into_iter().filter(|operator| !operator.is_scaled()) {
            for (pair, found) in (0..).zip(all_reduce(rank, &input, data_type, operator)) {
                let expected = arithmetic.reduce(operator, &[(pair & 0xff, 0), (pair >> 8, 0)], None);
                let right = arithmetic.same(found.into(), expected);
                assert!(right, "{operator:?} of {data_type:?} {pair:#06x} is {found:#x}, not {expected:#x}");
            }
        }
    }
}

fn every_pair_of_fp8_codes() {
    Job::threads(2).each(check_fp8_pairs);
}

fn fp8_is_fnuz_on_gfx942() {
    let job = Job::processes(2).variable("RCCL_SIM_ARCH", "gfx942");
    job.each(|rank| {
        assert!(rank.fnuz);
        check_fp8_pairs(rank);
    });
    Mix { kinds: Kind::REDUCTIONS, ..Mix::everything().fewer(2) }.check(&job);
}
