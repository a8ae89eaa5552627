//! Rendezvous and the control service of RCCL in Rust.
