// Shares the rows of a graph among threads so that every row is reduced in one fixed order, with no
// atomics. The host knows the graph's size and a bound on its longest row, which only spares
// launches.
//
// A team of threads takes one tile of columns of one row. Its *lanes* lie side by side along the
// columns, so their loads coalesce. Where a row is too narrow to fill a warp, several *slices* of
// lanes take its edges in turn, and their states are then merged in a tree.
//
// A row of more than kChunk edges is cut into chunks, counted from its start, and each chunk's
// team leaves its state in a slot. Later launches merge kFanIn states at a time until one is left.
#pragma once

#include "device.cuh"

// Defined by the launcher, which sizes the slots and counts the launches.
constexpr int64 kChunk = GNNREDUCE_CHUNK;
constexpr int64 kFanIn = GNNREDUCE_FAN_IN;
static_assert((kFanIn & (kFanIn - 1)) == 0, "a span is masked, not divided by");

// The row that holds `position`, or -1.
GNNREDUCE_INLINE int64 row_at(const int64* indptr, int64 rows, int64 position) {
  if (position < indptr[0] || position >= indptr[rows]) return -1;
  int64 low = 0, high = rows;
  while (high - low > 1) {
    const int64 middle = (low + high) / 2;
    if (indptr[middle] <= position) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

// When the rows of more than `size` edges are cut into pieces of that size, any `size` consecutive
// edges hold the start of at most one first piece and one later piece: so two slots are enough.
GNNREDUCE_INLINE int64 slot_of(int64 row_begin, int64 piece, int64 size) {
  return 2 * (row_begin / size + piece) + (piece == 0);
}

// The row that has a piece in `slot`, or -1. A later piece is of a row that began before the slot's
// edges, and a first piece is of a row that ends after them, so there is only one candidate.
GNNREDUCE_INLINE int64 row_in_slot(const int64* indptr, int64 rows, int64 slot, int64 size) {
  const int64 row = row_at(indptr, rows, (slot + 1) / 2 * size);
  if (row < 0) return -1;
  const int64 begin = indptr[row], length = indptr[row + 1] - begin;
  const int64 piece = slot / 2 - begin / size;
  const bool exists = length > size && piece >= 0 && piece * size < length;
  return exists && slot_of(begin, piece, size) == slot ? row : -1;
}

// Edges grouped by target: row i owns positions indptr[i] to indptr[i + 1].
struct Rows {
  const int64* indptr;
  int64 count;
  Ids source;              // of each position
  Ids edge;                // each position's place in the caller's order
  const int64* slot_rows;  // the row whose chunk is in each slot, or -1
  int64 slots;             // 0 if no row is cut
};

// What a thread works on. `begin` and `end` are those of the whole row.
struct Place {
  int64 batch, row, begin, end, tile, lane;
};

// Positions whose loads are in flight together. Only the first `count`, which may be negative, are
// to be taken in. The others repeat a position that can be read, so that no load needs a branch.
template <class Index, int kUnroll>
struct Flight {
  Vector<Index, kUnroll> positions;
  int count;
};

// One launch over the rows. A `Task` is made from the kernel and a `Place`, and has
//   State                          with start(first position) and merge(later)
//   Index                          int if every id and position fits in it, else int64
//   kUnroll                        how many edges' loads it keeps in flight
//   kShuffles                      whether `update` does; the whole warp then calls it together
//   update(state, flight)          takes in some positions
//   finish(state)                  writes the row's result
struct Walk {
  int64 span;  // 0 to read edges; else the number of chunks that each state to be merged stands for
  int64 items;  // the slots and then the rows; or, to merge, the slots of pieces of `span` chunks
  int64 slice_bits, lane_bits, tiles;
  void* states;

  template <class Task, int kStateBytes, class Kernel>
  GNNREDUCE_INLINE void run(const Kernel& kernel, const Rows& rows, int64 thread) const {
    using State = typename Task::State;
    using Index = typename Task::Index;
    static_assert(sizeof(State) <= kStateBytes, "the launcher's slots are too small");
    const int lanes = 1 << lane_bits, slices = 1 << slice_bits;
    const int lane = int(thread) & (lanes - 1), slice = int(thread >> lane_bits) & (slices - 1);
    int64 batch = thread >> (lane_bits + slice_bits);
    const int64 tile = take_digit(batch, tiles);
    // Chunks come first: they are the longest jobs.
    const int64 item = take_digit(batch, items);

    // Up to the shuffles, every branch that returns is taken by a whole team or not at all.
    const bool is_chunk = span || item < rows.slots;
    const int64 row = span > 1   ? row_in_slot(rows.indptr, rows.count, item, span * kChunk)
                      : is_chunk ? rows.slot_rows[item]
                                 : item - rows.slots;
    if (row < 0) return;
    const int64 begin = rows.indptr[row], end = rows.indptr[row + 1];
    if (!is_chunk && end - begin > kChunk) return;
    const int64 chunks = (end - begin + kChunk - 1) / kChunk;
    int64 chunk = is_chunk ? item / 2 - begin / kChunk : 0;
    if (span > 1) chunk = (item / 2 - begin / kChunk / span) * span;
    if (span && (chunk & (span * kFanIn - 1))) return;
    const auto state_of = [&](int64 chunk) {
      const int64 slot = batch * rows.slots + slot_of(begin, chunk, kChunk);
      return static_cast<State*>(states) + (((slot * tiles + tile) << lane_bits) + lane);
    };

    const Task task(kernel, Place{batch, row, begin, end, tile, lane});
    State state;
    int parts;  // the edges or states that the slices share
    if (span == 0) {
      const int64 first = begin + chunk * kChunk;
      parts = int(smaller(end - first, kChunk));
      state.start(first + slice);
      // An empty row may have to keep up with another in its warp, so there is an edge 0.
      const Index last = Index(first + parts > 0 ? first + parts - 1 : 0);
      Flight<Index, Task::kUnroll> flight;
      flight.count = (parts - slice + slices - 1) >> slice_bits;
#pragma unroll 1
      for (int part = slice;
           Task::kShuffles ? anywhere_in_warp(flight.count > 0) : flight.count > 0;
           flight.count -= Task::kUnroll) {
#pragma unroll
        for (int k = 0; k < Task::kUnroll; ++k, part += slices) {
          flight.positions.at[k] = k < flight.count ? Index(first) + part : last;
        }
        task.update(state, flight);
      }
    } else {
      parts = int(smaller((chunks - chunk + span - 1) / span, kFanIn));
      state.start(begin);
      // Only the thread that reads a slot here writes to it below.
      if (slice < parts) state = *state_of(chunk + slice * span);
#pragma unroll 4
      for (int part = slice + slices; part < parts; part += slices) {
        const State later = *state_of(chunk + part * span);
        state.merge(later);
      }
    }

    for (int distance = 1; distance < slices; distance *= 2) {
      const State later = exchange(state, distance << lane_bits);
      if (!(slice & distance) && slice + distance < parts) state.merge(later);
    }
    if (slice != 0) return;
    if (!is_chunk || chunks <= span * kFanIn) {
      task.finish(state);
    } else {
      *state_of(chunk) = state;
    }
  }
};
