//! The safe interface: calls on slices of host memory, which return once they are complete.

use std::ffi::c_void;
use std::ops::Range;

use crate::{Backend, Call, Communicator, DataType, Error, Group, Reduction, Result, Stream};

/// A type that collectives can carry.
///
/// # Safety
/// It has the size of [`Element::TYPE`], no padding, and every bit pattern is a value.
pub unsafe trait Element: Copy {
    /// How the bits are to be read.
    const TYPE: DataType;
}

macro_rules! elements {
    ($($element:ty => $data_type:ident),*) => {$(
        // SAFETY: each is a plain number of that type's size.
        unsafe impl Element for $element {
            const TYPE: DataType = DataType::$data_type;
        }
    )*};
}

elements! {
    i8 => I8, u8 => U8, i32 => I32, u32 => U32, i64 => I64, u64 => U64,
    half::f16 => F16, half::bf16 => Bf16, f32 => F32, f64 => F64
}

fn read<T>(slice: &[T]) -> *const c_void {
    slice.as_ptr().cast()
}

fn write<T>(slice: &mut [T]) -> *mut c_void {
    slice.as_mut_ptr().cast()
}

fn check_len<T>(name: &str, slice: &[T], expected: usize) -> Result<()> {
    if slice.len() == expected {
        return Ok(());
    }
    Err(Error::invalid_argument(format!(
        "the {name} has {} elements, but the call needs {expected}",
        slice.len()
    )))
}

/// Every rank must make the same collective calls, in the same order. A slice of the wrong length is an error.
impl Communicator {
    fn check_host(&self) -> Result<()> {
        if self.backend() == Backend::Host {
            return Ok(());
        }
        Err(Error::invalid_usage("slices are host memory, but this communicator works on a GPU"))
    }

    /// Runs a call whose buffers are slices that the caller has borrowed, and whose lengths it has checked.
    #[inline(always)]
    fn run(&self, call: Call) -> Result<()> {
        self.check_host()?;
        if call.buffers.scalar_at != 0 {
            return Err(Error::invalid_argument("a call on slices takes its scalar as Scalar::Bits"));
        }
        // SAFETY: the buffers are host memory, borrowed until the call has run, which it has on return.
        unsafe { self.submit(&call, &Stream::Null) }
    }

    /// The length of a buffer with a block of `count` for each rank, if this rank is `root`; else 0.
    fn blocks_at(&self, root: u32, count: usize) -> usize {
        if root == self.rank() { count.saturating_mul(self.size() as usize) } else { 0 }
    }

    /// Gives every rank the reduction of all inputs.
    #[inline]
    pub fn all_reduce<T: Element>(
        &self,
        input: &[T],
        output: &mut [T],
        by: impl Into<Reduction>,
    ) -> Result<()> {
        check_len("output", output, input.len())?;
        self.run(Call::all_reduce(read(input), write(output), input.len(), T::TYPE, by.into()))
    }

    /// [`Communicator::all_reduce`] with one buffer.
    #[inline]
    pub fn all_reduce_in_place<T: Element>(&self, buffer: &mut [T], by: impl Into<Reduction>) -> Result<()> {
        let start = write(buffer);
        self.run(Call::all_reduce(start, start, buffer.len(), T::TYPE, by.into()))
    }

    /// [`Communicator::all_reduce`], with this rank's `bias` joined to its result before that is rounded.
    pub fn all_reduce_with_bias<T: Element>(
        &self,
        input: &[T],
        bias: &[T],
        output: &mut [T],
        by: impl Into<Reduction>,
    ) -> Result<()> {
        check_len("bias", bias, input.len())?;
        check_len("output", output, input.len())?;
        self.run(Call::all_reduce_with_bias(
            read(input),
            write(output),
            input.len(),
            T::TYPE,
            by.into(),
            read(bias),
        ))
    }

    /// Gives the root the reduction of all inputs. The other ranks' `output` is not used.
    pub fn reduce<T: Element>(
        &self,
        input: &[T],
        output: &mut [T],
        by: impl Into<Reduction>,
        root: u32,
    ) -> Result<()> {
        if root == self.rank() {
            check_len("output", output, input.len())?;
        }
        self.run(Call::reduce(read(input), write(output), input.len(), T::TYPE, by.into(), root))
    }

    /// Gives rank `r` the reduction of block `r` of all inputs.
    pub fn reduce_scatter<T: Element>(
        &self,
        input: &[T],
        output: &mut [T],
        by: impl Into<Reduction>,
    ) -> Result<()> {
        check_len("input", input, self.blocks_at(self.rank(), output.len()))?;
        self.run(Call::reduce_scatter(read(input), write(output), output.len(), T::TYPE, by.into()))
    }

    /// Copies the root's `buffer` into every other rank's.
    pub fn broadcast<T: Element>(&self, buffer: &mut [T], root: u32) -> Result<()> {
        let start = write(buffer);
        self.run(Call::broadcast(start, start, buffer.len(), T::TYPE, root))
    }

    /// Gives every rank all inputs, in rank order.
    ///
    /// ```
    /// use rccl_core::{Communicator, Config};
    ///
    /// let ranks = Communicator::init_all(&vec![Config::host(); 3])?;
    /// std::thread::scope(|scope| {
    ///     for communicator in &ranks {
    ///         scope.spawn(move || {
    ///             let mut all = [0; 3];
    ///             communicator.all_gather(&[10 * communicator.rank()], &mut all).unwrap();
    ///             assert_eq!(all, [0, 10, 20]);
    ///         });
    ///     }
    /// });
    /// # Ok::<(), rccl_core::Error>(())
    /// ```
    pub fn all_gather<T: Element>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        check_len("output", output, self.blocks_at(self.rank(), input.len()))?;
        self.run(Call::all_gather(read(input), write(output), input.len(), T::TYPE))
    }

    /// Gives the root all inputs, in rank order. The other ranks' `output` is not used.
    pub fn gather<T: Element>(&self, input: &[T], output: &mut [T], root: u32) -> Result<()> {
        if root == self.rank() {
            check_len("output", output, self.blocks_at(root, input.len()))?;
        }
        self.run(Call::gather(read(input), write(output), input.len(), T::TYPE, root))
    }

    /// Gives rank `r` block `r` of the root's input. The other ranks' `input` is not used.
    pub fn scatter<T: Element>(&self, input: &[T], output: &mut [T], root: u32) -> Result<()> {
        if root == self.rank() {
            check_len("input", input, self.blocks_at(root, output.len()))?;
        }
        self.run(Call::scatter(read(input), write(output), output.len(), T::TYPE, root))
    }

    /// Gives rank `r` block `r` of every input, in rank order.
    pub fn all_to_all<T: Element>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        let count = input.len().div_ceil(self.size() as usize);
        check_len("input", input, self.blocks_at(self.rank(), count))?;
        check_len("output", output, input.len())?;
        self.run(Call::all_to_all(read(input), write(output), count, T::TYPE))
    }

    /// Sends `input[sent[r]]` to each rank `r`, and receives its part into `output[received[r]]`.
    pub fn all_to_all_v<T: Element>(
        &self,
        input: &[T],
        sent: &[Range<usize>],
        output: &mut [T],
        received: &[Range<usize>],
    ) -> Result<()> {
        for (name, buffer, parts) in [("input", input, sent), ("output", output, received)] {
            check_len("list of ranges", parts, self.size() as usize)?;
            if let Some(part) = parts.iter().find(|&part| buffer.get(part.clone()).is_none()) {
                return Err(Error::invalid_argument(format!(
                    "{part:?} is outside the {name} of {}",
                    buffer.len()
                )));
            }
        }
        let part = |part: &Range<usize>| (part.start, part.len());
        let (sent, received) = (sent.iter().map(part), received.iter().map(part));
        self.run(Call::all_to_all_v(read(input), sent, write(output), received, T::TYPE))
    }

    /// Sends to `peer`. It may wait for the receive, so ranks that send to each other use
    /// [`Communicator::exchange`].
    pub fn send<T: Element>(&self, input: &[T], peer: u32) -> Result<()> {
        self.run(Call::send(read(input), input.len(), T::TYPE, peer))
    }

    /// Receives `peer`'s next send to this rank, which must have the same length and type.
    pub fn receive<T: Element>(&self, output: &mut [T], peer: u32) -> Result<()> {
        self.run(Call::receive(write(output), output.len(), T::TYPE, peer))
    }

    /// Makes several sends and receives, each with its peer, side by side.
    ///
    /// ```
    /// use rccl_core::{Communicator, Config};
    ///
    /// let ranks = Communicator::init_all(&vec![Config::host(); 3])?;
    /// std::thread::scope(|scope| {
    ///     for communicator in &ranks {
    ///         scope.spawn(move || {
    ///             let rank = communicator.rank();
    ///             let (next, previous, mut got) = ((rank + 1) % 3, (rank + 2) % 3, [0]);
    ///             communicator.exchange(&[(next, &[rank])], &mut [(previous, &mut got)]).unwrap();
    ///             assert_eq!(got, [previous]);
    ///         });
    ///     }
    /// });
    /// # Ok::<(), rccl_core::Error>(())
    /// ```
    pub fn exchange<T: Element>(
        &self,
        sends: &[(u32, &[T])],
        receives: &mut [(u32, &mut [T])],
    ) -> Result<()> {
        self.check_host()?;
        let mut group = Group::default();
        for &(peer, input) in sends {
            group.add(self, &Call::send(read(input), input.len(), T::TYPE, peer), &Stream::Null)?;
        }
        for (peer, output) in receives {
            group.add(self, &Call::receive(write(output), output.len(), T::TYPE, *peer), &Stream::Null)?;
        }
        // SAFETY: the buffers are host memory, borrowed until the group has run, which it has on return.
        unsafe { group.submit() }
    }
}
