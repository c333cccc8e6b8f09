"""Compile CUDA kernels and libraries, cache the binaries, and check each launch's arguments."""
