"""The C++ kernels in csrc/cpu, on torch's thread pool."""
