// CUDA's built-ins for a host compiler: all that the kernels see of the emulation. It includes no
// standard header, so that a kernel that needs one fails here as it would under NVRTC.
#pragma once

#define __device__
#define __global__
#define __forceinline__ inline

#define memcpy __builtin_memcpy
#define expf __builtin_expf
#define exp __builtin_exp
#define fmaf __builtin_fmaf
#define fma __builtin_fma
#define fabsf __builtin_fabsf
#define sqrtf __builtin_sqrtf
#define expm1f __builtin_expm1f
#define logf __builtin_logf
#define log1pf __builtin_log1pf
#define tanhf __builtin_tanhf
#define erff __builtin_erff
#define sinf __builtin_sinf
#define cosf __builtin_cosf

// One warp runs at a time.
#define __shared__ static
#define __syncwarp() __any_sync(0xffffffffu, 0)

extern "C" {
struct Index {
  unsigned x;
};
extern Index blockIdx, blockDim, threadIdx;

unsigned __shfl_xor_sync(unsigned mask, unsigned value, int flip);
int __any_sync(unsigned mask, int holds);
float half_to_float(unsigned short bits);
unsigned short float_to_half(float value);
void stop_device(const char* message);
}

// One lane runs at a time.
template <class T>
T atomicAdd(T* to, T value) {
  return (*to += value) - value;
}
template <class T>
void atomicMax(T* to, T value) {
  if (value > *to) *to = value;
}
