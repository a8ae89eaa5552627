//! Counts and offsets beyond 32 bits. It takes about 9 GB of memory.

use std::slice;

use crate::client::nccl::*;
use crate::client::{Buffer, Source};
use crate::model::DataType;
use crate::rig::Job;

tests! {
    OnRequest: counts_beyond_32_bits;
}

const BYTE: i32 = DataType::Uint8 as i32;
const COUNT: usize = (1 << 32) + 6;

/// Bytes that repeat with a prime period, which a count cut to 32 bits would put out of step.
fn pattern(factor: u8) -> Vec<u8> {
    (0..251u8).map(|byte| byte.wrapping_mul(factor)).cycle().take(251 << 12).collect()
}

fn holds(bytes: &[u8], factor: u8) -> bool {
    let pattern = pattern(factor);
    bytes.chunks(pattern.len()).all(|chunk| chunk == &pattern[..chunk.len()])
}

fn fill(bytes: &mut [u8], factor: u8) {
    let pattern = pattern(factor);
    bytes.chunks_mut(pattern.len()).for_each(|chunk| chunk.copy_from_slice(&pattern[..chunk.len()]));
}

fn counts_beyond_32_bits() {
    Job::processes(2).each(|rank| {
        let buffer = Buffer::new(rank, COUNT, Source::BeforeFence);
        // SAFETY: the buffer is host memory, and each slice is used only between blocking calls.
        let bytes = || unsafe { slice::from_raw_parts_mut(buffer.address as *mut u8, COUNT) };
        let (at, comm, half) = (buffer.address, rank.comm(), COUNT / 2);

        fill(bytes(), rank.index as u8 + 1);
        ncclAllReduce(at, at, COUNT, BYTE, SUM, comm, 0).succeeds();
        assert!(holds(bytes(), 3), "all-reduce");

        fill(&mut bytes()[rank.index * half..][..half], rank.index as u8 + 5);
        ncclAllGather(at + rank.index * half, at, half, BYTE, comm, 0).succeeds();
        assert!(holds(&bytes()[..half], 5) && holds(&bytes()[half..], 6), "all-gather");

        if rank.index == 0 {
            fill(bytes(), 7);
            ncclSend(at, COUNT, BYTE, 1, comm, 0).succeeds();
        } else {
            ncclRecv(at, COUNT, BYTE, 0, comm, 0).succeeds();
            assert!(holds(bytes(), 7), "send");
        }
    });
}
