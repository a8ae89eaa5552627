//! Sends and receives in both directions at once, which between CPUs draw on one pool of slots.

use kernels::{Address, Buffers, DataType, Fabric, Kind, Operator, Task};
use proptest::test_runner::TestRng;
use rccl_algo::Operation;

use crate::node::Node;

/// Each rank sends every other a message of each length in its list.
pub(crate) fn check<F: Fabric>(node: &Node<F>, lengths: &[Vec<usize>], random: &mut TestRng) {
    let ranks = node.ports.len() as u32;
    let pairs =
        (0..ranks).flat_map(|from| (0..ranks).filter(move |&to| to != from).map(move |to| (from, to)));
    let (mut buffers, mut queues) = (Vec::new(), Vec::new());
    for (from, to) in pairs {
        let (mut sends, mut receives) = (Vec::new(), Vec::new());
        for &length in &lengths[from as usize] {
            let input: Vec<_> = (0..length).map(|index| (31 * buffers.len() + index % 251) as u8).collect();
            let mut output = vec![0; length];
            let both = Buffers {
                input: input.as_ptr() as Address,
                output: output.as_mut_ptr() as Address,
                ..Buffers::default()
            };
            let with = |root| Operation {
                kind: Kind::SendRecv,
                data_type: DataType::U8,
                operator: Operator::Sum,
                root,
                count: length as u64,
            };
            sends.push(Task { schedule: node.planner(from).send(&with(to)), buffers: both });
            receives.push(Task { schedule: node.planner(to).receive(&with(from)), buffers: both });
            buffers.push((input, output));
        }
        queues.extend([(from, sends), (to, receives)]);
    }
    let strands = queues.iter().flat_map(|(rank, tasks)| node.strands(*rank, tasks)).collect();
    // SAFETY: the tasks point into `buffers`.
    assert_eq!(unsafe { node.run(strands, random) }, []);
    assert!(buffers.iter().all(|(input, output)| input == output));
}
