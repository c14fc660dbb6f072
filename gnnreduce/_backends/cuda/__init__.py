"""The kernels in csrc/cuda, compiled by NVRTC at first use."""
