//! Collective communication on GPUs and host memory.
