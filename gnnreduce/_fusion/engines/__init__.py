"""Runs edge programs: on the CPU, as generated CUDA kernels, or as torch operations."""
