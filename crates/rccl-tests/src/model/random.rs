//! Random numbers that every rank can work out for every other.

/// A hash of `words`, through SplitMix64's mixing function.
pub(super) fn hash(words: &[u64]) -> u64 {
    words.iter().fold(0, |state, word| {
        let mut bits = (state ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
        bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    })
}
