//! Copies and reductions give the promised bits on every machine, and touch nothing else.

mod block;
mod case;
mod edges;
mod reference;

use case::{Case, Runner, check_copy};
use kernels::{DataType, Operator};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const FP8: [(DataType, bool); 4] = [
    (DataType::F8E4M3, false),
    (DataType::F8E5M2, false),
    (DataType::F8E4M3, true),
    (DataType::F8E5M2, true),
];

/// Scrambles a counter.
fn noise(counter: u64) -> u64 {
    let mixed = counter.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    mixed ^ mixed >> 29
}

/// Bits for an element. Uniform ones would seldom be special, or near enough to each other to round.
fn element(data_type: DataType, seed: u64) -> u64 {
    let (unused, bits) = (64 - 8 * data_type.size(), noise(seed));
    let sign = bits & 1 << 63;
    let top = match noise(!seed) % 16 {
        0 => bits,
        // Zeros, and the least integer.
        1 => sign,
        // Denormals and small integers.
        2 => sign | bits >> 12 | (bits & 3) << unused,
        // The infinities of each float, the largest finite values, and NaNs.
        3 => sign | [0x7c00u64, 0x7f80, 0x7ff0][bits as usize % 3].wrapping_add(bits >> 8 & 1) << 48,
        4 => sign | ([0x7c00 << 48, 0x7f80 << 48, 0x7ff0 << 48, 1 << 63][bits as usize % 4] - 1),
        // Floats near 2.
        _ => sign | ((0x3f << 56) + (bits << 1 >> if data_type.size() == 1 { 4 } else { 7 })),
    };
    top >> unused
}

fn elements(data_type: DataType, seed: u64, count: usize) -> Vec<u64> {
    (0..count as u64).map(|at| element(data_type, noise(seed).wrapping_add(at))).collect()
}

prop_compose! {
    fn any_case()(
        data_type in select(&DataType::ALL[..]),
        operator in prop_oneof![1 => Just(Operator::Sum), 2 => select(&Operator::ALL[..])],
        sources in prop_oneof![Just(2usize), 1..20usize],
        bytes in prop_oneof![0..130usize, 0..1500usize],
        (fnuz, bias, seed) in (prop::bool::weighted(0.3), prop::bool::weighted(0.3), any::<u32>()),
        (in_place, others) in (any::<Option<usize>>(), 0..3usize),
        skews in prop_oneof![Just(vec![0]), vec(0..64usize, 1..4)],
        streaming in prop_oneof![Just(0), 0..4u32],
    ) -> Case {
        let range = |index: usize| elements(data_type, u64::from(seed) + index as u64, bytes / data_type.size());
        let mut destinations = vec![None; others];
        destinations.insert(seed as usize % (others + 1), in_place.map(|at| at % (sources + usize::from(bias))));
        Case {
            fnuz: fnuz && FP8.contains(&(data_type, true)),
            scales: elements(data_type, !u64::from(seed), sources),
            bias: bias.then(|| range(sources)),
            streaming: streaming.min(destinations.len() as u32),
            destinations,
            skews,
            ..Case::new(data_type, operator, (0..sources).map(range).collect())
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn reductions_match_the_reference(case in any_case()) {
        case.check();
    }

    #[test]
    fn copies_are_exact(
        bytes in prop_oneof![0..130u64, 0..5000u64], from in 0..64usize, to in 0..64usize, streaming: bool,
    ) {
        check_copy(&(0..bytes).map(|at| noise(at) as u8).collect::<Vec<_>>(), from, to, streaming);
    }
}

#[test]
fn every_length_of_every_type_is_summed() {
    for data_type in DataType::ALL {
        let sources = [1, 2].map(|seed| elements(data_type, seed, 400 / data_type.size()));
        let expected = Case::new(data_type, Operator::Sum, sources.to_vec()).expected();
        for count in 0..expected.len() {
            let case = Case::new(
                data_type,
                Operator::Sum,
                sources.iter().map(|all| all[..count].to_vec()).collect(),
            );
            Case { destinations: vec![Some(0)], ..case }.check_on(&Runner::all(false), &expected[..count]);
        }
    }
}

#[test]
fn every_pair_of_8_bit_elements_is_combined() {
    let pairs: Vec<Vec<u64>> =
        [0, 8].map(|shift| (0..1 << 16).map(|pair| pair >> shift & 0xff).collect()).into();
    for (data_type, fnuz) in FP8.into_iter().chain([(DataType::I8, false), (DataType::U8, false)]) {
        for operator in Operator::ALL {
            Case { fnuz, scales: vec![0x3b, 0xc1], ..Case::new(data_type, operator, pairs.clone()) }.check();
        }
    }
}

#[test]
fn every_16_bit_float_is_combined() {
    let codes: Vec<u64> = (0..1 << 16).collect();
    for data_type in [DataType::F16, DataType::Bf16] {
        Case::new(data_type, Operator::Sum, vec![codes.clone()]).check();
        // Close in size, so that sums round, and of either sign, so that they cancel.
        let near: Vec<u64> = codes.iter().map(|code| code ^ noise(*code) & 0x87ff).collect();
        for operator in Operator::ALL {
            let sources = vec![codes.clone(), near.clone()];
            Case { scales: vec![0x3c01, 0xbf81], ..Case::new(data_type, operator, sources) }.check();
        }
    }
}

#[test]
fn integer_averages_divide_by_any_rank_count() {
    for data_type in &DataType::ALL[..6] {
        for ranks in [3, 7, 127, 128, 129, 255, 256, 257, 1000] {
            let mut sources = vec![vec![0; 256]; ranks];
            // All the sums that 8 bits hold; the extremes of the wider types.
            sources[0] = (0..=255u8)
                .map(|low| (low as i8 as u64) ^ u64::from(low & 1) << (8 * data_type.size() - 1))
                .collect();
            Case::new(*data_type, Operator::Avg, sources).check();
        }
    }
}

#[test]
fn narrow_floats_are_rounded_once() {
    // In bf16, 256 + 1 is 256.
    let sources = [0x4380].into_iter().chain([0x3f80; 64]).map(|bits| vec![bits; 100]).collect();
    Case::new(DataType::Bf16, Operator::Sum, sources).check_on(&Runner::all(false), &[0x43a0; 100]);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_callers_float_mode_is_ignored_and_kept() {
    use kernels::{Cpu, Simd};

    fn swap_mode(mode: u32) -> u32 {
        let mut old = 0;
        // SAFETY: the test does no floating-point arithmetic of its own until it has put the old mode back.
        unsafe {
            std::arch::asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut old, in(reg) &raw const mode)
        };
        old
    }

    let runners = [Simd::Portable, Simd::Avx512].map(|limit| Runner::Cpu(Cpu::new(limit)));
    // Flush to zero with denormals read as zero; round upwards; trap on everything.
    for mode in [0x9fc0, 0x5f80, 0] {
        for data_type in DataType::ALL {
            let case = Case::new(
                data_type,
                Operator::Avg,
                (0..3).map(|seed| elements(data_type, seed, 4000)).collect(),
            );
            let expected = case.expected();
            let standard = swap_mode(mode);
            case.check_on(&runners, &expected);
            assert_eq!(swap_mode(standard), mode);
        }
    }
}
