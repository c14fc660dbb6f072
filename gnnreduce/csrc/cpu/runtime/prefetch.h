// Asks for memory before it is read, into the cache that suits the processor.
#pragma once

#include <cstdint>

namespace gnnreduce {

// How many edges ahead a kernel asks for the rows that it is going to read.
constexpr int64_t kAhead = 32;

// On Zen 4 the second-level cache can wait for more misses at once than the first, and asking into
// it halves the time of a gather from memory. On Zen 5 and on a Skylake Xeon it is up to a third
// slower than the first.
__attribute__((visibility("hidden"))) extern const bool kPrefetchesNear;

// Asks for every cache line of `kBytes` bytes.
template <int64_t kBytes = 1>
inline __attribute__((always_inline)) void prefetch(const void* from) {
  const char* const at = static_cast<const char*>(from);
  if (kPrefetchesNear) {
#pragma GCC unroll 16
    for (int64_t offset = 0; offset < kBytes; offset += 64) __builtin_prefetch(at + offset);
  } else {
#pragma GCC unroll 16
    for (int64_t offset = 0; offset < kBytes; offset += 64) __builtin_prefetch(at + offset, 0, 2);
  }
}

inline __attribute__((always_inline)) void prefetch(const void* from, int64_t bytes) {
  const char* const at = static_cast<const char*>(from);
  if (kPrefetchesNear) {
    for (int64_t offset = 0; offset < bytes; offset += 64) __builtin_prefetch(at + offset);
  } else {
    for (int64_t offset = 0; offset < bytes; offset += 64) __builtin_prefetch(at + offset, 0, 2);
  }
}

}  // namespace gnnreduce
