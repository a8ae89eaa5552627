//! Fault codes and typed errors of RCCL in Rust.
