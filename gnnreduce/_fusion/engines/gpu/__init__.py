"""Runs edge programs on a GPU, as generated Triton kernels."""
