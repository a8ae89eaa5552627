//! An AlltoAllv's list of extents, whose memory each thread reuses so that a call need not allocate.

use std::cell::Cell;
use std::ops::Deref;

use kernels::Extent;

thread_local! {
    /// The memory of the last list that this thread dropped. It is gone while the thread exits.
    static SPARE: Cell<Vec<Extent>> = const { Cell::new(Vec::new()) };
}

/// An extent for each rank, or none for any other call.
#[derive(Debug, Default)]
pub(crate) struct Extents(Vec<Extent>);

impl FromIterator<Extent> for Extents {
    fn from_iter<I: IntoIterator<Item = Extent>>(extents: I) -> Self {
        let mut list = SPARE.try_with(Cell::take).unwrap_or_default();
        list.clear();
        list.extend(extents);
        Self(list)
    }
}

impl Clone for Extents {
    #[inline(always)]
    fn clone(&self) -> Self {
        if self.0.is_empty() { Self::default() } else { self.0.iter().copied().collect() }
    }
}

impl Deref for Extents {
    type Target = [Extent];

    #[inline(always)]
    fn deref(&self) -> &[Extent] {
        &self.0
    }
}

impl Drop for Extents {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        fn keep(list: Vec<Extent>) {
            let _ = SPARE.try_with(|spare| spare.set(list));
        }
        if self.0.capacity() > 0 {
            keep(std::mem::take(&mut self.0));
        }
    }
}
