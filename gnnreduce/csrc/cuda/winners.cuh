// The gradient of min and max: out[index[r, k], k] += x[r, k], where index[r, k] is a source of r's
// target or is out of range. Each source looks through its targets for the elements that name it,
// so there is neither a sort of the elements nor an atomic.
#pragma once

#include "aggregate.cuh"

// `rows` groups the edges by source, with each source's targets in ascending order. A thread owns N
// columns of one source.
template <class T, class Winner, int N, bool kAligned, bool kWide>
struct ClaimBySource {
  Walk walk;
  Rows rows;
  int64 width;
  Matrix<const T> x;
  Matrix<const Winner> index;
  Output outputs[1];

  struct Task {
    using Index = Either<kWide, int64, int>;
    using State = Columns<T, N, Index, false, Reduce::kSum>;
    static constexpr int kUnroll = 4;
    static constexpr bool kShuffles = false;

    const ClaimBySource& kernel;
    const Place place;
    const int64 column;

    GNNREDUCE_INLINE Task(const ClaimBySource& kernel, const Place& place)
        : kernel(kernel),
          place(place),
          column(((place.tile << kernel.walk.lane_bits) + place.lane) * N) {}

    GNNREDUCE_INLINE void update(State& state, const Flight<Index, kUnroll>& flight) const {
      if (column >= kernel.width) return;
      auto earlier = flight.positions;
#pragma unroll
      for (int k = 0; k < kUnroll; ++k) earlier.at[k] -= earlier.at[k] > place.begin;
      const auto targets = kernel.rows.source.get_each(flight.positions);
      const auto previous = kernel.rows.source.get_each(earlier);
      unsigned wins[kUnroll] = {};  // a bit for each column
#pragma unroll
      for (int k = 0; k < kUnroll; ++k) {
        const auto winners = load<N, kAligned>(kernel.index.at(place.batch, targets.at[k], column));
#pragma unroll
        for (int i = 0; i < N; ++i) wins[k] |= unsigned(winners.at[i] == place.row) << i;
        // Of repeated edges, only the first claims.
        const bool repeats =
            flight.positions.at[k] > place.begin && targets.at[k] == previous.at[k];
        if (repeats || k >= flight.count) wins[k] = 0;
      }
      Vector<Acc<T>, N> values[kUnroll] = {};
#pragma unroll
      for (int k = 0; k < kUnroll; ++k) {
        if (wins[k]) values[k] = load<N, kAligned>(kernel.x.at(place.batch, targets.at[k], column));
      }
#pragma unroll
      for (int k = 0; k < kUnroll; ++k) {
#pragma unroll
        for (int i = 0; i < N; ++i) values[k].at[i] = wins[k] >> i & 1 ? values[k].at[i] : 0;
        state.update(values[k], 0);
      }
    }

    GNNREDUCE_INLINE void finish(const State& state) const {
      if (column < kernel.width) state.template finish<0>(kernel, place, column);
    }
  };

  GNNREDUCE_INLINE void run(int64 thread) const {
    walk.template run<Task, N * sizeof(Acc<T>)>(*this, rows, thread);
  }
};

// Each edge is its own source, and row r of x is of target r % targets. A thread owns one column of
// one edge, and takes the edges in grouped order, so that neighbours read the same rows.
template <class T, class Winner>
struct ClaimByEdge {
  int64 edges, width, targets, entries;
  Ids target, edge;  // of each position; a target of -1 is none
  Matrix<const T> x;
  Matrix<const Winner> index;
  Matrix<T> out;

  GNNREDUCE_INLINE void run(int64 thread) const {
    int64 batch = thread;
    const int64 column = take_digit(batch, width);
    const int64 position = take_digit(batch, edges), own = edge.get(position);
    Acc<T> total = 0;
    for (int64 row = target.get(position); row >= 0 && row < entries; row += targets) {
      if (*index.at(batch, row, column) == own) total += widen(*x.at(batch, row, column));
    }
    *out.at(batch, own, column) = narrow<T>(total);
  }
};
