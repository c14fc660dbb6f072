// Shares the rows of a graph among threads by edges, cutting long rows into blocks.
#pragma once

#include "../vectors/simd.h"
#include "threads.h"

namespace gnnreduce::GNNREDUCE_ISA {

// What a row kernel is asked for. It reads row i's edges from indptr[i] to indptr[i + 1], and
//  - with a `slot`, leaves its state there: the one "row" is a block of the long row `row`;
//  - else finishes rows `row` to `row + count`, merging the blocks' states of a long one.
struct Run {
  int64_t batch, row, count;
  const int64_t* indptr;  // of the first row
  char* slot;
  const char* slots;  // of this batch, `slot_bytes` apart
  int64_t slot_bytes;
  int64_t thread;

  const char* state(int64_t row_begin, int64_t block_begin) const {
    return slots + block_slot(row_begin, block_begin) * slot_bytes;
  }
};

struct Schedule {
  Rows rows;
  int64_t batch;
  int64_t edge_cost;  // in element operations
  int64_t slot_bytes;
  int64_t run_edges;  // a run ends once it has this many edges and rows

  // A row costs as much as one of its edges, so that stretches of empty rows are shared too.
  int64_t cost_before(int64_t row) const { return rows.indptr[row] - rows.indptr[0] + row; }
  int64_t work() const { return batch * cost_before(rows.count) * edge_cost; }
  int64_t threads() const { return threads_for(work()); }

  // The row whose cost covers `cost`.
  int64_t row_at(int64_t cost) const {
    int64_t low = 0, high = rows.count;
    while (high - low > 1) {
      const int64_t middle = (low + high) / 2;
      (cost_before(middle) <= cost ? low : high) = middle;
    }
    return low;
  }

  // Calls kernel(run) until every row is finished, on at most `threads` threads.
  template <class Kernel>
  void run(int64_t threads, Kernel kernel) const {
    if (rows.count == 0 || batch == 0) return;
    const int64_t* indptr = rows.indptr;
    const int64_t total = cost_before(rows.count);
    const int64_t pieces = pieces_for(threads, batch, work());
    const int64_t most_long = indptr[rows.count] / kBlock;
    const int64_t batch_bytes = most_long ? 2 * (most_long + 1) * slot_bytes : 0;
    // Not `scratch`: most of these pages are never touched.
    const std::unique_ptr<char[]> slots(new char[batch * batch_bytes]);
    const std::unique_ptr<int64_t[]> long_rows(new int64_t[most_long]);
    std::atomic<int64_t> long_count{0};

    // A piece takes the short rows and the blocks that start inside it.
    parallel_tasks(batch * pieces, threads, [&](int64_t task, int64_t thread) {
      const int64_t b = task / pieces, piece = task % pieces;
      const int64_t low = cut(total, pieces, piece), high = cut(total, pieces, piece + 1);
      if (low == high) return;
      char* const states = slots.get() + b * batch_bytes;
      const int64_t last = row_at(high - 1) + 1;
      for (int64_t row = row_at(low); row < last;) {
        const int64_t begin = indptr[row], end = indptr[row + 1], cost = cost_before(row);
        int64_t next = row + 1;
        if (end - begin > kBlock) {
          if (b == 0 && cost >= low) long_rows[long_count++] = row;
          int64_t at = std::max<int64_t>(low - cost + kBlock - 1, 0) / kBlock * kBlock;
          for (; begin + at < end && cost + at < high; at += kBlock) {
            const int64_t block[] = {begin + at, std::min<int64_t>(begin + at + kBlock, end)};
            char* const slot = states + block_slot(begin, block[0]) * slot_bytes;
            kernel(Run{b, row, 1, block, slot, states, slot_bytes, thread});
          }
        } else if (cost >= low) {
          // Within kBlock edges of the start, no row can be long.
          const int64_t limit = begin + std::min<int64_t>(run_edges, kBlock);
          while (next < last && indptr[next + 1] + (next - row) <= limit) ++next;
          kernel(Run{b, row, next - row, indptr + row, nullptr, states, slot_bytes, thread});
        }
        row = next;
      }
    });

    const int64_t count = long_count;
    const int64_t mergers = std::min(threads, threads_for(batch * most_long * edge_cost));
    parallel_tasks(batch * count, mergers, [&](int64_t task, int64_t thread) {
      const int64_t b = task / count, row = long_rows[task % count];
      const char* states = slots.get() + b * batch_bytes;
      kernel(Run{b, row, 1, indptr + row, nullptr, states, slot_bytes, thread});
    });
  }
};

}  // namespace gnnreduce::GNNREDUCE_ISA
