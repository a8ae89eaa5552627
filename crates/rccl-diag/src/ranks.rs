//! Sets of ranks, written for people.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A set of ranks, shown as `rank 5` or `ranks 2-7,9`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ranks(Vec<u32>);

impl Ranks {
    /// The ranks, ascending.
    pub fn as_slice(&self) -> &[u32] {
        &self.0
    }
}

impl FromIterator<u32> for Ranks {
    fn from_iter<I: IntoIterator<Item = u32>>(ranks: I) -> Self {
        let mut ranks = Vec::from_iter(ranks);
        ranks.sort_unstable();
        ranks.dedup();
        Self(ranks)
    }
}

impl fmt::Display for Ranks {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self.0.len() {
            0 => "no rank",
            1 => "rank",
            _ => "ranks",
        })?;
        let mut separator = ' ';
        for run in self.0.chunk_by(|rank, next| rank.checked_add(1) == Some(*next)) {
            write!(formatter, "{separator}{}", run[0])?;
            if let [_, .., last] = run {
                write!(formatter, "-{last}")?;
            }
            separator = ',';
        }
        Ok(())
    }
}

#[test]
fn runs_are_folded() {
    let shown = |ranks: &[u32]| Ranks::from_iter(ranks.iter().copied()).to_string();
    assert_eq!(shown(&[]), "no rank");
    assert_eq!(shown(&[5, 5]), "rank 5");
    assert_eq!(shown(&[9, 7, 6, 5, 4, 3, 2]), "ranks 2-7,9");
    assert_eq!(shown(&[0, 1, u32::MAX]), "ranks 0-1,4294967295");
}
