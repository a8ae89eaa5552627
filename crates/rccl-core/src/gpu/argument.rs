//! Packs work into the arguments that [`kernels::launch`] describes.

use std::mem::MaybeUninit;

use kernels::launch::{Header, INLINE_WORK_BYTES, Queue, RUN_WORDS, STAGE_WORDS};
use kernels::{Address, Extent, Task};

use crate::work::Work;

/// Eight bytes of an argument, which may be a structure's padding.
pub(super) type Word = MaybeUninit<u64>;

const HEADER_WORDS: usize = size_of::<Header>() / 8;

/// A header and then work, in one buffer that is kept from launch to launch.
#[derive(Default)]
pub(super) struct Argument {
    /// Never shorter than the kernel's argument, once packed.
    words: Vec<Word>,
    work_bytes: usize,
}

impl Argument {
    /// Lays `work` out as its queues, its tasks and its extents, and turns their indices into offsets.
    pub(super) fn pack(&mut self, work: &Work) {
        let tasks = size_of_val(&work.queues[..]);
        let extents = tasks + size_of_val(&work.tasks[..]);
        self.work_bytes = extents + size_of_val(&work.extents[..]);
        self.words.resize((HEADER_WORDS + self.work_bytes / 8).max(RUN_WORDS), Word::new(0));

        let task_at = |index: usize| tasks + index * size_of::<Task>();
        let extent_at = |index: usize| extents + index * size_of::<Extent>();
        let body = &mut self.words[HEADER_WORDS..];
        for (index, &queue) in work.queues.iter().enumerate() {
            put(
                body,
                index * size_of::<Queue>(),
                Queue { first: task_at(queue.first as usize) as u32, ..queue },
            );
        }
        for (index, mut task) in work.tasks.iter().copied().enumerate() {
            task.buffers.extents = (extent_at(task.buffers.extents as usize) - task_at(index)) as u64;
            put(body, task_at(index), task);
        }
        for (index, &extent) in work.extents.iter().enumerate() {
            put(body, extent_at(index), extent);
        }
    }

    /// The work, if it is too long to ride behind the header.
    pub(super) fn overflow(&self) -> Option<&[Word]> {
        (self.work_bytes > INLINE_WORK_BYTES).then(|| &self.words[HEADER_WORDS..][..self.work_bytes / 8])
    }

    /// The argument of the kernel that runs the packed work.
    pub(super) fn with_header(&mut self, header: Header) -> &[Word] {
        put(&mut self.words, 0, header);
        &self.words[..RUN_WORDS]
    }
}

fn put<T: Copy>(words: &mut [Word], offset: usize, value: T) {
    const { assert!(size_of::<T>().is_multiple_of(8)) };
    let place = &mut words[offset / 8..][..size_of::<T>() / 8];
    // SAFETY: the place is as long as the value, and its words need not be initialized.
    unsafe { place.as_mut_ptr().cast::<T>().write_unaligned(value) }
}

/// The arguments of the launches that copy `words` to `to`.
pub(super) fn stages(to: Address, words: &[Word]) -> impl Iterator<Item = [Word; STAGE_WORDS]> {
    const CARRIED: usize = STAGE_WORDS - 2;
    words.chunks(CARRIED).zip((to..).step_by(8 * CARRIED)).map(|(piece, at)| {
        let mut argument = [Word::new(0); STAGE_WORDS];
        argument[..2].copy_from_slice(&[at, piece.len() as u64].map(Word::new));
        argument[2..][..piece.len()].copy_from_slice(piece);
        argument
    })
}
