//! Memory, streams and peer mapping on the host, HIP and CUDA.
