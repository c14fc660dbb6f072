// What the attention kernels of the CPU and of CUDA must agree on. As in reducers.h, there are no
// standard headers, and the backend declares GNNREDUCE_INLINE first.
#pragma once

// Scrambles 32-bit words, or a vector of them. _backends/dropout.py does the same with tensors.
template <class U>
GNNREDUCE_INLINE U scramble(U x) {
  x = (x ^ x >> 16) * 0x21f0aaadu;
  x = (x ^ x >> 15) * 0x735a2d97u;
  return x ^ x >> 15;
}

// Dropout keeps no mask: each pass draws it again from the seed, the edge's place in the caller's
// order and the head.
GNNREDUCE_INLINE unsigned dropout_key(unsigned long long seed, unsigned long long edge) {
  return scramble(scramble(unsigned(edge ^ seed)) + unsigned(seed >> 32) + unsigned(edge >> 32));
}

// A weight is dropped if this is below dropout_threshold.
template <class U>
GNNREDUCE_INLINE U dropout_draw(unsigned key, U head) {
  return scramble<U>(head * 0x61c88647u + key) >> 8;
}

GNNREDUCE_INLINE unsigned dropout_threshold(double dropout) {
  return unsigned(dropout * (1 << 24));
}
