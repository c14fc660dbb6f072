// Checks and copies indices, and finds the rows that positions lie in.
#pragma once

#include "rows.cuh"

// All that the host learns of one index, or of both ends of some edges, while they are cast into
// their copies. A thread takes every `threads`-th position. The atomics are on integers, so the
// findings do not depend on their order.
template <int kEnds>
struct Scan {
  using Word = unsigned long long;
  static constexpr Word kSign = Word(1) << 63;

  struct End {
    Ids ids;
    int64 stride;
    Ids copy;
    // Zeros, to count each id's repeats in at `id & mask`; ids that meet only loosen the bound.
    // Without it, the longest row is that of pointers: their largest step.
    unsigned* tally;
    int64 mask;
  };

  // Each only rises from 0. `high` is the largest id with kSign flipped, which keeps the order of
  // signed numbers, and `low` is the complement of that for the least.
  struct Findings {
    Word low, high, descends, longest;
  };

  int64 count, threads;
  End ends[kEnds];
  Word* found;  // zeros: the Findings of each end, and then the number of self-loops

  GNNREDUCE_INLINE static Word larger(Word a, Word b) { return a > b ? a : b; }

  GNNREDUCE_INLINE void run(int64 thread) const {
    Findings own[kEnds] = {};
    Word loops = 0;
    for (int64 at = thread; at < count; at += threads) {
      int64 id[kEnds];
#pragma unroll
      for (int e = 0; e < kEnds; ++e) {
        const End& end = ends[e];
        id[e] = end.ids.get(at * end.stride);
        const int64 before = at > 0 ? end.ids.get((at - 1) * end.stride) : id[e];
        if (end.copy.data) end.copy.set(at, id[e]);
        own[e].low = larger(own[e].low, ~(Word(id[e]) ^ kSign));
        own[e].high = larger(own[e].high, Word(id[e]) ^ kSign);
        own[e].descends |= id[e] < before;
        if (!end.tally) {
          own[e].longest = larger(own[e].longest, Word(id[e]) - Word(before));
        } else if (own[e].longest <= kChunk * kFanIn) {  // A hub's atomics would queue up.
          own[e].longest =
              larger(own[e].longest, atomicAdd(end.tally + (id[e] & end.mask), 1u) + 1);
        }
      }
      loops += kEnds == 2 && id[0] == id[kEnds - 1];
    }
    const auto report = [&](Word value, int at) {
      for (int flip = 1; flip < 32; flip *= 2) value = larger(value, exchange(value, flip));
      if (thread % 32 == 0 && value > found[at]) atomicMax(found + at, value);
    };
#pragma unroll
    for (int e = 0; e < kEnds; ++e) {
      report(own[e].low, 4 * e);
      report(own[e].high, 4 * e + 1);
      report(own[e].descends, 4 * e + 2);
      report(own[e].longest, 4 * e + 3);
    }
    loops = team_sum(loops, 32);
    if (thread % 32 == 0 && loops) atomicAdd(found + 4 * kEnds, loops);
  }
};

// Each position's row. A thread owns one position.
struct Expand {
  const int64* indptr;
  int64 rows;
  Ids out;

  GNNREDUCE_INLINE void run(int64 position) const {
    out.set(position, row_at(indptr, rows, position));
  }
};

// The row whose chunk is in each slot, or -1. A thread owns one slot.
struct FindChunks {
  const int64* indptr;
  int64 rows;
  int64* slot_rows;

  GNNREDUCE_INLINE void run(int64 slot) const {
    slot_rows[slot] = row_in_slot(indptr, rows, slot, kChunk);
  }
};
