//! How many channels a communicator has and how many blocks it launches.
//!
//! Every rank works this out from the same cards, so all get the same layout, or the same error. Blocks wait for
//! one another, so those of all ranks that share a GPU must fit on it together.

use kernels::launch::EXECUTOR_SCRATCH_BYTES;
use kernels::{Budget, Layout, PeerWrites, Status};
use rccl_device::gpu::Description;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The most ranks of a node: a single block must be able to hold a send and a receive with each, and a collective.
pub(super) const MAX_RANKS: u32 = 128;

/// The blocks of a launch, unless the program says otherwise. It leaves most of a large GPU to the program.
const DEFAULT_BLOCKS: u32 = 32;
/// Channels are given up to keep slots this large, below which a turn's barriers outweigh its data.
const LEAST_SLOT: u32 = 8 << 10;
/// A line is 16 bytes and holds one word.
const LINE: (u64, u64) = (16, 1);

/// What a GPU rank tells the others about itself.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Card {
    pub(super) gpu: Description,
    /// The blocks that its GPU runs at once.
    pub(super) resident_blocks: u32,
    pub(super) min_blocks: Option<u32>,
    pub(super) max_blocks: Option<u32>,
}

/// What all ranks agree on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Geometry {
    pub(super) layout: Layout,
    /// The most blocks in a launch.
    pub(super) blocks: u32,
}

impl Geometry {
    /// There is a card for each rank, and no more than [`MAX_RANKS`].
    pub(super) fn new(cards: &[Card]) -> Result<Self> {
        check_encodings(cards)?;
        let ranks = cards.len() as u32;
        let wanted = cards.iter().filter_map(|card| card.min_blocks).max().unwrap_or(1);
        let mut blocks = Status::MAX_BLOCKS;
        for card in cards {
            let sharers = (0..ranks).filter(|&rank| cards[rank as usize].gpu == card.gpu);
            let share = card.resident_blocks / sharers.clone().count() as u32;
            if share == 0 {
                let Card { gpu: Description { bus_id, .. }, resident_blocks, .. } = card;
                let cause = format!("GPU {bus_id} can run at most {resident_blocks} ranks at once");
                return Err(Error::invalid_usage(cause).blaming(sharers));
            }
            // Half of the share leaves room for a second communicator's launch.
            let usual = card.max_blocks.unwrap_or(DEFAULT_BLOCKS).min(share / 2);
            blocks = blocks.min(usual.max(wanted).min(card.max_blocks.unwrap_or(share).min(share)).max(1));
        }
        let layout = |channels: u32| {
            let budget = Budget {
                ranks,
                channels,
                pair_channels: (channels / ranks.saturating_sub(1).max(1)).clamp(1, 8),
                arena: 16 << 20,
                // With its header, a line for each lane of a block.
                inline: 4064,
                slot: 256 << 10,
                scratch: EXECUTOR_SCRATCH_BYTES,
            };
            Layout::new::<PeerWrites>(&budget, LINE.0, LINE.1)
        };
        let mut layouts = (1..=blocks).rev().filter_map(layout);
        let layout = layouts.find(|layout| layout.slot >= LEAST_SLOT || layout.channels <= wanted.max(1));
        let layout = layout.ok_or_else(|| Error::internal(format!("no arena fits {ranks} GPU ranks")))?;
        Ok(Self { layout, blocks })
    }
}

/// The same fp8 bits are other numbers on gfx942 than on any other GPU.
fn check_encodings(cards: &[Card]) -> Result<()> {
    let fnuz = (0..).zip(cards).filter(|(_, card)| card.gpu.architecture == "gfx942");
    let fnuz: Vec<u32> = fnuz.map(|(rank, _)| rank).collect();
    if (1..cards.len()).contains(&fnuz.len()) {
        let cause = "gfx942 GPUs cannot share a communicator with others, since they encode fp8 differently";
        return Err(Error::unsupported(cause).blaming(fnuz));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use kernels::launch::MAX_STRANDS;

    use super::*;

    /// `ranks` ranks, dealt over `gpus` GPUs.
    fn cards(ranks: u32, gpus: u32, resident_blocks: u32) -> Vec<Card> {
        let gpu = |rank| Description {
            name: "test".into(),
            architecture: "gfx950".into(),
            bus_id: format!("{}", rank % gpus),
            uuid: [0; 16],
            multiprocessors: resident_blocks,
        };
        (0..ranks)
            .map(|rank| Card { gpu: gpu(rank), resident_blocks, min_blocks: None, max_blocks: None })
            .collect()
    }

    #[test]
    fn every_job_fits_its_gpus_and_the_kernels_limits() {
        for (ranks, gpus) in (1..=MAX_RANKS).flat_map(|ranks| [(ranks, 1), (ranks, 8)]) {
            for (min_blocks, max_blocks) in
                [(None, None), (Some(1000), None), (None, Some(1)), (Some(9), Some(3))]
            {
                let mut cards = cards(ranks, gpus, 132);
                cards[0] = Card { min_blocks, max_blocks, ..cards[0].clone() };
                let Geometry { layout, blocks } = Geometry::new(&cards).unwrap();
                assert!(
                    blocks * ranks.div_ceil(gpus) <= 132
                        && blocks <= max_blocks.unwrap_or(Status::MAX_BLOCKS)
                );
                assert!(layout.channels + 2 * ranks * layout.pair_channels <= blocks * MAX_STRANDS);
                assert!(layout.scratch_bytes() <= EXECUTOR_SCRATCH_BYTES && layout.bytes <= 16 << 20);
            }
        }
    }

    #[test]
    fn a_floor_on_blocks_raises_the_channels() {
        assert_eq!(Geometry::new(&cards(2, 2, 132)).unwrap().layout.channels, DEFAULT_BLOCKS);
        let mut cards = cards(8, 8, 132);
        assert!(Geometry::new(&cards).unwrap().layout.slot >= LEAST_SLOT);
        cards[5].min_blocks = Some(48);
        assert_eq!(Geometry::new(&cards).unwrap().layout.channels, 48);
    }

    #[test]
    fn jobs_that_would_hang_or_misread_are_refused() {
        assert!(Geometry::new(&cards(5, 1, 4)).unwrap_err().cause().contains("at most 4 ranks"));
        let mut mixed = cards(3, 3, 132);
        mixed[1].gpu.architecture = "gfx942".into();
        assert!(Geometry::new(&mixed).unwrap_err().to_string().ends_with("(culprit: rank 1)"));
    }
}
