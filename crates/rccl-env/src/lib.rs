//! Settings and logging of RCCL in Rust.
