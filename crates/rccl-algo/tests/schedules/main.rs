//! Every schedule, run by the real executor in seeded random orders, on both kinds of fabric: the results are right,
//! nothing deadlocks, and a mismatch or a departure is always found.

mod node;
mod orderings;
mod pairs;
mod program;

use kernels::{Fabric, Fault, Kind, PeerWrites, Stall};
use node::{Alternating, Node};
use program::{Collective, Part, collective};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRng};

/// Runs each rank's calls. Returns their memory, and the diagnoses of the strands that did not finish.
fn run<F: Fabric>(
    node: &Node<F>,
    calls: &[Vec<Collective>],
    random: &mut TestRng,
) -> (Vec<Vec<Part>>, Vec<(u32, Stall)>) {
    let part = |rank, calls_of_rank: &[Collective]| {
        calls_of_rank.iter().map(|call| call.part(rank, calls.len())).collect()
    };
    let mut parts: Vec<Vec<_>> = calls.iter().enumerate().map(|(rank, calls)| part(rank, calls)).collect();
    let tasks: Vec<_> =
        (0..).zip(&mut parts).map(|(rank, parts)| program::tasks(&node.planner(rank), parts)).collect();
    let strands = (0..).zip(&tasks).flat_map(|(rank, tasks)| node.strands(rank, tasks)).collect();
    // SAFETY: the tasks point into `parts`.
    let stalls = unsafe { node.run(strands, random) };
    (parts, stalls)
}

fn check_results<F: Fabric>(node: &Node<F>, calls: &[Collective], random: &mut TestRng) {
    let (parts, stalls) = run(node, &vec![calls.to_vec(); node.ports.len()], random);
    assert_eq!(stalls, []);
    for (rank, parts) in parts.iter().enumerate() {
        for (part, call) in parts.iter().zip(calls) {
            assert!(part.output == part.expected, "rank {rank} has a wrong result of {call:?}");
        }
    }
}

fn random() -> impl Strategy<Value = TestRng> {
    Just(()).prop_perturb(|(), random| random)
}

const BARRIER: Collective = Collective { kind: Kind::AllReduce, count: 1, root: 0 };

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_sequence_of_collectives_is_right(
        ranks in 1..9u32,
        channels in 1..4u32,
        runs in prop::collection::vec((collective(), prop_oneof![Just(1), 1..14usize]), 1..8),
        mut random in random(),
    ) {
        let calls: Vec<_> = runs.into_iter().flat_map(|(call, repeats)| vec![call; repeats]).collect();
        check_results(&Node::new(Alternating, ranks, channels), &calls, &mut random);
        check_results(&Node::new(PeerWrites, ranks, channels), &calls, &mut random);
    }

    #[test]
    fn sends_of_any_lengths_cross_intact(
        lengths in prop::collection::vec(prop::collection::vec(prop_oneof![0..100usize, 0..3000usize], 0..30), 2..4),
        channels in 1..3u32,
        mut random in random(),
    ) {
        let ranks = lengths.len() as u32;
        pairs::check(&Node::new(Alternating, ranks, channels), &lengths, &mut random);
        pairs::check(&Node::new(PeerWrites, ranks, channels), &lengths, &mut random);
    }

    #[test]
    fn one_odd_call_is_found_and_blames_its_rank(
        ranks in 2..6u32,
        channels in 1..3u32,
        odd_rank in 0..6u32,
        before in prop::collection::vec(collective(), 0..3),
        (usual, other, field) in (collective(), collective(), 0..3),
        mut random in random(),
    ) {
        let odd_rank = odd_rank % ranks;
        let odd = match field {
            0 => Collective { kind: other.kind, ..usual },
            1 => Collective { count: other.count, ..usual },
            _ => Collective { root: other.root, ..usual },
        };
        prop_assume!(odd.operation(ranks) != usual.operation(ranks));
        // A rank that only sends learns of the mismatch in its next call.
        let calls = |rank| [&before[..], &[if rank == odd_rank { odd } else { usual }, BARRIER]].concat();
        let calls: Vec<_> = (0..ranks).map(calls).collect();
        let (parts, stalls) = run(&Node::new(Alternating, ranks, channels), &calls, &mut random);

        let faults: Vec<_> = stalls.iter().filter_map(|&(rank, stall)| match stall {
            Stall::Fault(fault) => Some((rank, fault)),
            _ => None,
        }).collect();
        prop_assert!(!faults.is_empty(), "{stalls:?}");
        for (rank, Fault { peer, ours, theirs }) in faults {
            prop_assert!(rank == odd_rank || peer == odd_rank);
            prop_assert_eq!(ours.sequence() as usize, before.len() + 1);
            prop_assert!(theirs.is_some_and(|theirs| theirs != ours));
        }
        for (rank, parts) in (0..).zip(&parts) {
            prop_assert!(stalls.iter().any(|stall| stall.0 == rank), "rank {rank} passed the barrier");
            prop_assert!(parts[..before.len()].iter().all(|part| part.output == part.expected));
        }
    }

    #[test]
    fn a_departure_is_a_fault_only_for_calls_that_it_missed(
        ranks in 2..6u32,
        calls in prop::collection::vec(collective(), 0..4),
        mut random in random(),
    ) {
        let node = Node::new(Alternating, ranks, 1);
        node.depart(0);
        let mut all = vec![[&calls[..], &[BARRIER]].concat(); ranks as usize];
        all[0].pop();
        let (parts, stalls) = run(&node, &all, &mut random);
        prop_assert_eq!(stalls.len(), ranks as usize - 1);
        for (_, stall) in stalls {
            let sequence = calls.len() as u32 + 1;
            let lost = matches!(stall, Stall::Fault(Fault { peer: 0, ours, theirs: None }) if ours.sequence() == sequence);
            prop_assert!(lost, "{stall:?}");
        }
        prop_assert!(parts.iter().flat_map(|parts| &parts[..calls.len()]).all(|part| part.output == part.expected));
    }
}
