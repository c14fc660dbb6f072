// Checks that a caller's tensor still holds what was copied from it, with no wait on the host.
#pragma once

#include "device.cuh"

#ifdef __CUDA_ARCH__
__device__ unsigned failed_threads;

// A device-side assertion: the next wait for the GPU raises. Only one thread prints `message`.
GNNREDUCE_INLINE void stop_device(const char* message) {
  if (atomicAdd(&failed_threads, 1u) == 0) __assertfail(message, "gnnreduce", 0, "Unchanged", 1);
}
#endif

#define GNNREDUCE_CHANGED(name)                                                                   \
  name " was changed since gnnreduce last read it, by a write that torch does not count, such as" \
       " one through .data. Write to the tensor itself, or call"                                  \
       " torch.autograd.graph.increment_version(tensor) after such a write."

// A thread takes every `threads`-th position of each row.
struct Unchanged {
  // Elements of 1, 2, 4 or 8 bytes. They are read as signed integers, so an id equals its narrower
  // copy, and a NaN equals itself.
  struct Row {
    const void* data;
    int64 bytes, stride;

    GNNREDUCE_INLINE int64 get(int64 at) const {
      if (bytes == 8) return static_cast<const int64*>(data)[at * stride];
      if (bytes == 4) return static_cast<const int*>(data)[at * stride];
      if (bytes == 2) return static_cast<const short*>(data)[at * stride];
      return static_cast<const signed char*>(data)[at * stride];
    }
  };

  struct Pair {
    Row given, copy;

    GNNREDUCE_INLINE bool differs(int64 at) const { return given.get(at) != copy.get(at); }
  };

  int64 count, threads;
  int64 name;          // as _ROLE_CODES in _backends/cuda/engine.py numbers it
  Pair first, second;  // Only an edge_index has data in the second.

  GNNREDUCE_INLINE void run(int64 thread) const {
    bool differs = false;
    for (int64 at = thread; at < count; at += threads) {
      differs |= first.differs(at);
      if (second.given.data) differs |= second.differs(at);
    }
    if (!differs) return;
    stop_device(name == 1   ? GNNREDUCE_CHANGED("edge_index")
                : name == 2 ? GNNREDUCE_CHANGED("edge_type")
                : name == 3 ? GNNREDUCE_CHANGED("edge_weight")
                : name == 4 ? GNNREDUCE_CHANGED("a pointer (indptr, ptr or offsets)")
                            : GNNREDUCE_CHANGED("an index"));
  }
};
