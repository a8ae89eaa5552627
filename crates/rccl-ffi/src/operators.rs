//! Reduction operators: the built-in ones, and those that a program creates for a communicator.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rccl_core::{DataType, Error, Operator, Reduction, Result, Scalar};

use crate::arguments::{self, Handle, Output, present};
use crate::handles::COMMUNICATORS;

/// `ncclNumOps`: the first number for a created operator.
const BUILT_IN: u32 = 5;

/// One communicator's created operators.
#[derive(Default)]
pub(crate) struct Operators(Mutex<BTreeMap<c_int, (DataType, Scalar)>>);

impl Operators {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<c_int, (DataType, Scalar)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What operator `number` means for elements of `data_type`.
    #[inline(always)]
    pub(crate) fn get(&self, number: c_int, data_type: DataType) -> Result<Reduction> {
        match Operator::ALL[..BUILT_IN as usize].get(number as usize) {
            Some(&operator) => Ok(operator.into()),
            None => self.created(number, data_type),
        }
    }

    #[inline(never)]
    fn created(&self, number: c_int, data_type: DataType) -> Result<Reduction> {
        let (made_for, scalar) = self.lock().get(&number).copied().ok_or_else(|| unknown(number))?;
        if made_for != data_type {
            let (made_for, used_with) = (made_for.name(), data_type.name());
            return Err(Error::invalid_argument(format!(
                "operator {number} was created for {made_for}, not {used_with}"
            )));
        }
        Ok(Reduction::PreMulSum(scalar))
    }

    /// Numbers are counted across communicators, so that one used with the wrong communicator is refused.
    fn create(&self, data_type: DataType, scalar: Scalar) -> c_int {
        static CREATED: AtomicU32 = AtomicU32::new(0);
        let numbers =
            || (BUILT_IN + CREATED.fetch_add(1, Ordering::Relaxed) % (c_int::MAX as u32 - BUILT_IN)) as c_int;
        let mut operators = self.lock();
        let mut number = numbers();
        while operators.contains_key(&number) {
            number = numbers();
        }
        operators.insert(number, (data_type, scalar));
        number
    }
}

fn unknown(number: c_int) -> Error {
    Error::invalid_argument(format!(
        "operator {number} is not one that this communicator has created and not destroyed"
    ))
}

export! {
    fn ncclRedOpCreatePreMulSum | pncclRedOpCreatePreMulSum (
        op: *mut c_int, scalar: *mut c_void, data_type: c_int, residence: c_int, comm: Handle,
    ) {
        let (entry, data_type) = (COMMUNICATORS.get(comm)?, arguments::data_type(data_type)?);
        // SAFETY: the header asks for a place to write.
        let output = unsafe { Output::new(op, "op") }?;
        present(scalar, "scalar")?;
        let scalar = match residence {
            0 => Scalar::At(scalar as usize),
            1 => {
                let mut bits = [0; 8];
                // SAFETY: the header asks for one element in host memory.
                unsafe { scalar.cast::<u8>().copy_to_nonoverlapping(bits.as_mut_ptr(), data_type.size()) };
                Scalar::Bits(u64::from_le_bytes(bits))
            }
            other => return Err(Error::invalid_argument(format!("scalar residence {other} is not 0 or 1"))),
        };
        output.set(entry.operators.create(data_type, scalar));
        Ok(())
    }

    fn ncclRedOpDestroy | pncclRedOpDestroy (op: c_int, comm: Handle) {
        COMMUNICATORS.get(comm)?.operators.lock().remove(&op).map(drop).ok_or_else(|| unknown(op))
    }
}
