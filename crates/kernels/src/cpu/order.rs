//! The order in which a loop visits a range.
//!
//! Lines that another core has just written arrive slowly, and a processor fetches only so far ahead of one run of
//! addresses. Taking turns between the two halves of a range keeps twice as many on their way. Stores that bypass
//! the caches must stay in one run: a load from one half at a page offset just stored to in the other waits for
//! that store to reach memory, which is up to nine times slower.

/// The least bytes for which two runs pay.
pub(super) const TWO_RUNS: u64 = 16_000;

/// Visits the offsets of whole tiles from `start` on, in two runs if they `may_split` and are enough. Returns where
/// they end: less than two tiles before `end`.
#[inline(always)]
pub(super) fn each_tile(start: u64, end: u64, tile: u64, may_split: bool, mut visit: impl FnMut(u64)) -> u64 {
    let (mut tiles, mut step, mut next) = ((end - start) / tile, tile, tile);
    if may_split && end - start >= TWO_RUNS {
        tiles &= !1;
        step = tiles / 2 * tile;
        next = tile.wrapping_sub(step);
    }
    let mut at = start;
    for _ in 0..tiles {
        visit(at);
        (at, step, next) = (at.wrapping_add(step), next, step);
    }
    start + tiles * tile
}
