// Checks, copies, compares and groups indices.

#include <mutex>

#include "../engine.h"
#include "../runtime/threads.h"
#include "../vectors/simd.h"

namespace gnnreduce::GNNREDUCE_ISA {
namespace {

// Short enough to stay in the first-level cache between passes.
constexpr int64_t kPiece = 2048;
// An order this long stays in the second-level cache, where prefetching only costs time.
constexpr int64_t kMostInCache = 1 << 16;

template <class Body>
auto with_id_type(bool wide, Body body) {
  return wide ? body(int64_t{}) : body(int32_t{});
}

// Lets the compiler vectorise the contiguous case.
template <class Body>
GNNREDUCE_INLINE void with_stride(int64_t stride, Body body) {
  stride == 1 ? body(std::integral_constant<int64_t, 1>{}) : body(stride);
}

template <class I>
GNNREDUCE_INLINE void widen(Bounds& bounds, const I* ids, int64_t begin, int64_t end, auto stride) {
  I low = ids[begin * stride], high = low, descents = 0;
  for (int64_t i = begin + 1; i < end; ++i) {
    const I id = ids[i * stride];
    low = std::min(low, id);
    high = std::max(high, id);
    descents |= id < ids[(i - 1) * stride];
  }
  bounds.include({low, high, descents == 0});
}

template <class From, class To>
Bounds scan_as(const From* from, int64_t count, int64_t stride, To* to) {
  Bounds all;
  std::mutex mutex;
  parallel_ranges(1, count, 2, [&](int64_t, int64_t first, int64_t last) {
    Bounds own;
    with_stride(stride, [&](auto step) {
      for (int64_t begin = first; begin < last; begin += kPiece) {
        const int64_t end = std::min(begin + kPiece, last);
        if (begin > 0 && from[begin * step] < from[(begin - 1) * step]) own.sorted = false;
        // The copy is what the kernels will trust, and it is narrower, so it is what is scanned.
        uint64_t lost = !to;
        if (to) {
          for (int64_t i = begin; i < end; ++i) {
            const From id = from[i * step];
            to[i] = id;
            if constexpr (sizeof(To) < sizeof(From)) lost |= uint64_t(id) >> 31;
          }
        }
        lost ? widen(own, from, begin, end, step)
             : widen(own, to, begin, end, std::integral_constant<int64_t, 1>{});
      }
    });
    const std::lock_guard lock(mutex);
    all.include(own);
  });
  return all;
}

template <class A, class B>
bool equal_as(const A* a, int64_t count, int64_t stride, const B* b) {
  std::atomic<bool> same{true};
  parallel_ranges(1, count, 2, [&](int64_t, int64_t first, int64_t last) {
    with_stride(stride, [&](auto step) {
      for (int64_t begin = first; begin < last && same; begin += kPiece) {
        decltype(A{} ^ B{}) differences = 0;
        const int64_t end = std::min(begin + kPiece, last);
        for (int64_t i = begin; i < end; ++i) differences |= a[i * step] ^ b[i];
        if (differences) same = false;
      }
    });
  });
  return same;
}

// Sorted keys need no counting: a row starts where the key first reaches it.
template <class I>
void pointers_of_sorted(const GroupJob& job) {
  const I* const keys = static_cast<const I*>(job.keys);
  int64_t* const indptr = job.indptr;
  const int64_t edges = job.edges;
  parallel_ranges(1, job.rows + 1, 8 + edges / (job.rows + 1),
                  [=](int64_t, int64_t begin, int64_t end) {
                    int64_t at = std::lower_bound(keys, keys + edges, begin) - keys;
                    for (int64_t row = begin; row < end; ++row) {
                      constexpr int kStep = 16;
                      // Counting the smaller keys among the next few spares a mispredicted branch a
                      // row.
                      int smaller = kStep;
                      while (smaller == kStep && at + kStep <= edges) {
                        smaller = 0;
                        for (int i = 0; i < kStep; ++i) smaller += keys[at + i] < I(row);
                        at += smaller;
                      }
                      while (at < edges && keys[at] < row) ++at;
                      indptr[row] = at;
                    }
                  });
}

// Calls visit(e, keys[e]). Reading a few keys ahead of what `visit` writes lets the steps overlap.
template <class I, class Visit>
GNNREDUCE_INLINE void each_key(const I* keys, int64_t e, int64_t end, Visit visit) {
  constexpr int kStep = 8;
  for (; e + kStep <= end; e += kStep) {
    I read[kStep];
    GNNREDUCE_UNROLL
    for (int i = 0; i < kStep; ++i) read[i] = keys[e + i];
    GNNREDUCE_UNROLL
    for (int i = 0; i < kStep; ++i) visit(e + i, read[i]);
  }
  for (; e < end; ++e) visit(e, keys[e]);
}

// A stable counting sort. Each thread counts and then places its own stretch of the edges, so the
// order is the same for any number of threads.
template <class I>
void counting_sort(const GroupJob& job) {
  const I* const keys = static_cast<const I*>(job.keys);
  I* const edge = static_cast<I*>(job.edge);
  const int64_t rows = job.rows, edges = job.edges;
  // A thread's table of counts is only worth filling when it has more edges than rows.
  const int64_t parts = std::clamp<int64_t>(edges / (rows + 1), 1, threads_for(4 * edges));
  const auto tables = scratch<I>(parts * rows);
  parallel_tasks(parts, parts, [&](int64_t part, int64_t) {
    I* const counts = tables.get() + part * rows;
    std::fill_n(counts, rows, 0);
    each_key(keys, cut(edges, parts, part), cut(edges, parts, part + 1),
             [=](int64_t, I key) { ++counts[key]; });
  });
  I total = 0;
  for (int64_t row = 0; row < rows; ++row) {
    job.indptr[row] = total;
    for (int64_t part = 0; part < parts; ++part) {
      total += std::exchange(tables[part * rows + row], total);
    }
  }
  job.indptr[rows] = total;
  prefer_huge_pages(edge, edges * sizeof(I));
  parallel_tasks(parts, parts, [&](int64_t part, int64_t) {
    I* const next = tables.get() + part * rows;
    const int64_t begin = cut(edges, parts, part), end = cut(edges, parts, part + 1);
    if (edges <= kMostInCache) {
      return each_key(keys, begin, end, [=](int64_t e, I key) { edge[next[key]++] = e; });
    }
    for (int64_t e = begin; e < end; ++e) {
      __builtin_prefetch(edge + next[keys[std::min(e + 24, end - 1)]], 1);
      edge[next[keys[e]]++] = e;
    }
  });
}

}  // namespace

Bounds scan(const StridedIds& from, void* copy, bool wide_copy) {
  prefer_huge_pages(copy, from.count * (wide_copy ? 8 : 4));
  return with_id_type(from.ids.wide, [&]<class From>(From) {
    return with_id_type(wide_copy, [&]<class To>(To) {
      return scan_as(static_cast<const From*>(from.ids.data), from.count, from.stride,
                     static_cast<To*>(copy));
    });
  });
}

bool equal(const StridedIds& a, Ids b) {
  return with_id_type(a.ids.wide, [&]<class A>(A) {
    return with_id_type(b.wide, [&]<class B>(B) {
      return equal_as(static_cast<const A*>(a.ids.data), a.count, a.stride,
                      static_cast<const B*>(b.data));
    });
  });
}

void group(const GroupJob& job) {
  with_id_type(job.wide,
               [&]<class I>(I) { job.edge ? counting_sort<I>(job) : pointers_of_sorted<I>(job); });
}

void expand(const int64_t* indptr, int64_t rows, int64_t edges, void* ids, bool wide) {
  with_id_type(wide, [&]<class I>(I) {
    I* const out = static_cast<I*>(ids);
    prefer_huge_pages(out, edges * sizeof(I));
    parallel_ranges(1, edges, 2, [=](int64_t, int64_t at, int64_t end) {
      for (int64_t row = std::upper_bound(indptr, indptr + rows + 1, at) - indptr - 1; at < end;
           ++row) {
        const int64_t stop = row == rows ? end : std::min(indptr[row + 1], end);
        std::fill(out + at, out + stop, row == rows ? -1 : row);
        at = stop;
      }
    });
  });
}

}  // namespace gnnreduce::GNNREDUCE_ISA
