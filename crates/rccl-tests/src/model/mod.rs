//! What each call must give, worked out with no help from the library, and the checking of it.

mod call;
mod number;
mod random;
mod script;
mod staged;

pub(crate) use call::{Call, Kind, Placement};
pub(crate) use number::{Arithmetic, DataType, Operator};
pub(crate) use script::{Batch, Mix};
pub(crate) use staged::Staged;
