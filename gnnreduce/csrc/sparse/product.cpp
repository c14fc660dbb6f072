// One thread computes a whole row of the result, in the order of the entries, so the sums are the
// same for any number of threads.

#include "product.h"

#include <bit>
#include <numeric>
#include <utility>
#include <vector>

#include "../cpu/runtime/failures.h"

namespace gnnreduce {
namespace {

constexpr int64_t kRowsPerTask = 256, kTermCost = 8;
// How many entries of A ahead the row of B that one leads to is asked for.
constexpr int64_t kLookAhead = 6;

// Calls visit(row, room) for each row. A thread's room is a vector of `length` zeros at first.
template <class Room, class Visit>
void each_row(const ProductJob& job, int64_t threads, int64_t length, Visit visit) {
  std::vector<std::vector<Room>> rooms(threads);
  parallel_pieces(job.rows, kRowsPerTask, threads, [&](int64_t row, int64_t end, int64_t thread) {
    rooms[thread].resize(length);
    for (; row < end; ++row) visit(row, rooms[thread].data());
  });
}

// Calls visit(entry of A, first entry of B, end of those) for a row. `b_values` is only prefetched.
template <class T, class Visit>
void each_entry(const ProductJob& job, int64_t row, const T* b_values, Visit visit) {
  const int64_t *const inner = job.a.columns, *const starts = job.b.indptr;
  const int64_t last = job.a.indptr[job.rows] - 1;
  for (int64_t at = job.a.indptr[row], end = job.a.indptr[row + 1]; at < end; ++at) {
    __builtin_prefetch(starts + inner[std::min(at + 2 * kLookAhead, last)]);
    const int64_t* const soon = starts + inner[std::min(at + kLookAhead, last)];
    __builtin_prefetch(job.b.columns + soon[0]);
    __builtin_prefetch(job.b.columns + std::min(soon[0] + 8, soon[1]));
    if (b_values) __builtin_prefetch(b_values + soon[0]);
    visit(at, starts[inner[at]], starts[inner[at] + 1]);
  }
}

template <class Visit>
void each_column(const ProductJob& job, int64_t row, Visit visit) {
  const int64_t* const columns = job.b.columns;
  each_entry<char>(job, row, nullptr, [&](int64_t, int64_t at, int64_t end) {
    for (; at < end; ++at) visit(uint64_t(columns[at]));
  });
}

// Calls visit(number) for each set bit of a word, from the lowest up, and clears it.
template <class Visit>
void take_bits(uint64_t* words, uint64_t index, Visit visit) {
  for (uint64_t word = std::exchange(words[index], 0); word; word &= word - 1) {
    visit(index * 64 + std::countr_zero(word));
  }
}

}  // namespace

void count_product(const ProductJob& job) {
  const int64_t threads = threads_for(kTermCost * job.terms);
  each_row<int64_t>(job, threads, job.columns, [&](int64_t row, int64_t* last_row) {
    int64_t count = 0;
    each_column(job, row, [&](uint64_t j) { count += std::exchange(last_row[j], ~row) != ~row; });
    job.c.indptr[row + 1] = count;
  });
  job.c.indptr[0] = 0;
  std::partial_sum(job.c.indptr, job.c.indptr + job.rows + 1, job.c.indptr);
}

// A row's columns are set in a bitmap, and read back in order, which is quicker than sorting them.
// Two more bitmaps each mark the words of the one before that are not empty.
void fill_product(const ProductJob& job) {
  const int64_t fine = job.columns / 64 + 1, middle = fine / 64 + 1, coarse = middle / 64 + 1;
  const int64_t threads = threads_for(kTermCost * job.terms);
  prefer_huge_pages(job.c.columns, 8 * job.c.indptr[job.rows]);
  each_row<uint64_t>(job, threads, fine + middle + coarse, [&](int64_t row, uint64_t* bits) {
    if (job.c.indptr[row] == job.c.indptr[row + 1]) return;
    uint64_t *const words = bits + fine, *const blocks = words + middle;
    each_column(job, row, [=](uint64_t j) {
      bits[j >> 6] |= uint64_t{1} << (j & 63);
      words[j >> 12] |= uint64_t{1} << (j >> 6 & 63);
      blocks[j >> 18] |= uint64_t{1} << (j >> 12 & 63);
    });
    // The words that are not empty are listed at the row's end, ahead of the columns that they
    // give.
    int64_t *const first = job.c.columns + job.c.indptr[row], *out = first;
    int64_t* const end = job.c.columns + job.c.indptr[row + 1];
    for (int64_t i = 0; i < coarse; ++i) {
      take_bits(blocks, i, [&](uint64_t block) {
        take_bits(words, block, [&](uint64_t word) { *out++ = word; });
      });
    }
    const int64_t* word = out == end ? first : std::copy_backward(first, out, end);
    for (out = first; word < end; ++word) take_bits(bits, *word, [&](uint64_t j) { *out++ = j; });
  });
}

template <class T>
void contract_product(const ProductJob& job, int unknown, T* a, T* b, T* c) {
  const int64_t *const of_b = job.b.columns, *const of_c = job.c.columns;
  prefer_huge_pages(c, unknown == 2 ? job.c.indptr[job.rows] * sizeof(T) : 0);
  // Many rows add to one entry of B, so one thread computes its gradient.
  const int64_t threads = unknown == 1 ? 1 : threads_for(kTermCost * job.terms);
  each_row<T>(job, threads, job.columns, [&](int64_t row, T* dense) {
    const int64_t first = job.c.indptr[row], last = job.c.indptr[row + 1];
    if (unknown == 2) {
      each_entry(job, row, b, [&](int64_t entry, int64_t at, int64_t end) {
        for (const T factor = a[entry]; at < end; ++at) dense[of_b[at]] += factor * b[at];
      });
      for (int64_t at = first; at < last; ++at) c[at] = std::exchange(dense[of_c[at]], 0);
      return;
    }
    for (int64_t at = first; at < last; ++at) dense[of_c[at]] = c[at];
    each_entry(job, row, b, [&](int64_t entry, int64_t at, int64_t end) {
      if (unknown == 0) {
        for (; at < end; ++at) a[entry] += b[at] * dense[of_b[at]];
      } else {
        for (; at < end; ++at) b[at] += a[entry] * dense[of_b[at]];
      }
    });
  });
}

template void contract_product(const ProductJob&, int, float*, float*, float*);
template void contract_product(const ProductJob&, int, double*, double*, double*);
template void contract_product(const ProductJob&, int, uint64_t*, uint64_t*, uint64_t*);

}  // namespace gnnreduce
