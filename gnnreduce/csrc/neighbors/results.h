// Writes a search's results, in the order of the queries.
#pragma once

#include <vector>

#include "../cpu/runtime/threads.h"
#include "../cpu/vectors/memory.h"
#include "jobs.h"

namespace gnnreduce::GNNREDUCE_ISA {

// Query q's results go from starts[q] on, and wait at ids[q], numbered within their cloud.
template <bool kStreamed>
struct Results {
  const SearchJob& job;
  const int64_t* starts;
  const int32_t* const* ids;
  int64_t *rows, *points;
  void* shifts;

  template <class T>
  GNNREDUCE_INLINE static void put(T* to, T value) {
#ifdef __AVX2__
    if constexpr (kStreamed && sizeof(T) == 8) {
      return _mm_stream_si64(reinterpret_cast<long long*>(to), reinterpret<long long>(value));
    } else if constexpr (kStreamed) {
      return _mm_stream_si32(reinterpret_cast<int*>(to), reinterpret<int>(value));
    }
#endif
    *to = value;
  }

  // kDims is the job's, or 0 for any.
  template <class T, int kDims>
  void write_images(int64_t row, int64_t first, int64_t count) const {
    const int64_t dims = kDims ? kDims : job.x.dims, *const atoms = job.images.atoms + first;
    const T* const all = static_cast<const T*>(job.images.shifts);
    const T *const own = all + job.own[row] * dims, *const theirs = all + first * dims;
    const int32_t* const found = ids[row];
    int64_t* const to = points + starts[row];
    T* __restrict const out = static_cast<T*>(shifts) + starts[row] * dims;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t image = found[i];
      put(to + i, atoms[image]);
      for (int64_t d = 0; d < dims; ++d) put(out + i * dims + d, theirs[image * dims + d] - own[d]);
    }
  }

  void write(int64_t cloud, int64_t from, int64_t to) const {
    const int64_t first = job.x.ptr[cloud];
    const bool is_3d = job.x.dims == 3;
    for (int64_t row = from; row < to; ++row) {
      const int32_t *const found = ids[row], *const soon = ids[std::min(row + 8, to - 1)];
      for (int line = 0; soon && line < 3; ++line) __builtin_prefetch(soon + 16 * line);
      const int64_t begin = starts[row], end = starts[row + 1], count = end - begin - job.own_first;
      int64_t *const queries = rows, *const out = points + end - count;
      for (int64_t at = begin; at < end; ++at) put(queries + at, row);
      if (job.own_first) put(points + begin, job.own[row]);
      if (!job.images.atoms) {
        for (int64_t i = 0; i < count; ++i) put(out + i, first + found[i]);
      } else if (job.images.is_double) {
        is_3d ? write_images<double, 3>(row, first, count)
              : write_images<double, 0>(row, first, count);
      } else {
        is_3d ? write_images<float, 3>(row, first, count)
              : write_images<float, 0>(row, first, count);
      }
    }
    finish_streaming();
  }
};

inline void write_results(const SearchJob& job, const std::vector<int64_t>& starts,
                          const std::vector<const int32_t*>& ids) {
  const int64_t total = starts.back(), queries = ids.size();
  const int64_t shift_bytes = job.images.atoms ? (job.images.is_double ? 8 : 4) * job.x.dims : 0;
  const Addresses out = job.allocate(total);
  int64_t* const rows = reinterpret_cast<int64_t*>(out[0]);
  int64_t* const points = reinterpret_cast<int64_t*>(out[1]);
  void* const shifts = reinterpret_cast<void*>(out[2]);
  prefer_huge_pages(rows, 8 * total), prefer_huge_pages(points, 8 * total);
  prefer_huge_pages(shifts, shift_bytes * total);
  const auto run = [&](auto results) {
    parallel_ranges(1, queries, 2 * total / queries + 8, [&](int64_t, int64_t begin, int64_t end) {
      job.y.each_part(begin, end, [&](auto... part) { results.write(part...); });
    });
  };
  if ((16 + shift_bytes) * total < kFewestStreamedBytes) {
    run(Results<false>{job, starts.data(), ids.data(), rows, points, shifts});
  } else {
    run(Results<true>{job, starts.data(), ids.data(), rows, points, shifts});
  }
}

}  // namespace gnnreduce::GNNREDUCE_ISA
