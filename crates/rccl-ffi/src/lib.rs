//! The NCCL and RCCL C interface: librccl.so.
