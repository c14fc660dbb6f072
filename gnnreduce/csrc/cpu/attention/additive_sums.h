// The weighted sums of additive attention. A tile is a few full vectors, whatever the heads' width:
// one shuffle gives each lane its head's weight.
#pragma once

#include "attention_rows.h"

namespace gnnreduce::GNNREDUCE_ISA {

// For each row of a run: `scale` times the sum of weight * x[far], and optionally that of
// weight * gain * x[far]. A weight's sign only tells its gain: 1 if positive, else `slope`.
// `gained` gets a row for every `piece` edges of a row or fewer, and one for an empty row.
template <class A>
struct SignedSums {
  const Run& run;
  int64_t heads;
  Matrix x;
  const int64_t* far;
  const A *weights, *scales;  // edges x heads and rows x heads, each with a vector of slack
  A slope;
  int64_t piece;
  Sink plain, gained;
};

template <class A>
struct SignedTile {
  static constexpr int kMost = 4;
  using Lanes = Bits<Vec<A, kFull<A>>>;

  void (*kernel)(const SignedTile&, const SignedSums<A>&);
  int64_t columns;
  int64_t last;  // where the last vector starts; it may overlap the one before
  int64_t column = 0, head = 0;
  Lanes heads[kMost] = {};  // of each lane, counted from `head`
};

// The first N lanes of `from[at]`.
template <int N, class V>
GNNREDUCE_INLINE Vec<Lane<V>, N> shuffled(V from, Bits<V> at) {
  if constexpr (N == 1) {
    return from[0];
  } else {
    return [&]<size_t... I>(std::index_sequence<I...>) GNNREDUCE_LAMBDA {
#if __has_builtin(__builtin_shuffle)
      const V all = __builtin_shuffle(from, at);
      return Vec<Lane<V>, N>{all[I]...};
#else
      return Vec<Lane<V>, N>{from[at[I]]...};
#endif
    }(std::make_index_sequence<N>{});
  }
}

template <class V>
GNNREDUCE_INLINE V magnitude(V value) {
  return reinterpret<V>(reinterpret<Bits<V>>(value) & std::numeric_limits<Lane<Bits<V>>>::max());
}

template <class T, int N, int kCount, bool kGained>
void signed_sums(const SignedTile<Acc<T>>& tile, const SignedSums<Acc<T>>& job) {
  using A = Acc<T>;
  using V = Vec<A, N>;
  const Operand<T> xs({job.x.template row<T>(0) + tile.column, 0, job.x.row_stride}, job.far);
  const int64_t heads = job.heads, last = tile.last, column = tile.column, rows = job.run.count;
  const int64_t* const indptr = job.run.indptr;
  const Sink plain = job.plain, gained = job.gained;
  const A *weights = job.weights + tile.head, *const scales = job.scales + tile.head;
  const A slope = job.slope;
  const int64_t piece = job.piece;
  const bool straddles = (reinterpret_cast<uintptr_t>(xs.data) | xs.stride * sizeof(T)) % 64;
  typename SignedTile<A>::Lanes lanes[kCount];
  std::copy_n(tile.heads, kCount, lanes);
  const auto offset = [=](int v) { return v + 1 < kCount ? v * N : (kCount == 1 ? 0 : last); };

  for (int64_t row = 0, e = 0, pieces = 0; row < rows; ++row) {
    const int64_t end = indptr[row + 1] - indptr[0];
    const auto row_scales = load<kFull<A>>(scales + row * heads);
    V totals[kCount] = {};
    do {
      V sums[kCount] = {}, positive_sums[kCount] = {};
      for (const int64_t stop = std::min(e + piece, end); e < stop; ++e, weights += heads) {
        const T *const x = xs[e], *const soon = xs[e + kAhead];
        prefetch<N * kCount * sizeof(T)>(soon);
        if (N * kCount * sizeof(T) > 64 && straddles) prefetch(soon + last + N - 1);
        const auto all = load<kFull<A>>(weights);
        GNNREDUCE_UNROLL
        for (int v = 0; v < kCount; ++v) {
          const V term = load<N>(x + offset(v));
          const V weight = shuffled<N>(kGained ? all : magnitude(all), lanes[v]);
          sums[v] += term * (kGained ? magnitude(weight) : weight);
          if constexpr (kGained) positive_sums[v] += term * (weight > 0 ? weight : V{});
        }
      }
      GNNREDUCE_UNROLL
      for (int v = 0; v < kCount; ++v) {
        totals[v] += sums[v];
        if constexpr (kGained) {
          const V sum = sums[v] * slope + positive_sums[v] * (1 - slope);
          store(gained.template row<A>(pieces) + column + offset(v),
                sum * shuffled<N>(row_scales, lanes[v]));
        }
      }
      ++pieces;
    } while (e < end);
    GNNREDUCE_UNROLL
    for (int v = 0; v < kCount; ++v) {
      plain.template put<T>(row, column + offset(v), totals[v] * shuffled<N>(row_scales, lanes[v]));
    }
  }
}

// The largest tile that starts `wanted` columns, and its number of lanes.
template <class T, int N, int kCount>
std::pair<SignedTile<Acc<T>>, int> signed_tile(int64_t wanted, bool gained) {
  if constexpr (kCount > 1) {
    // Narrow vectors come in twos, which may coincide.
    if (N == kFull<T> ? wanted <= (kCount - 1) * N : wanted < N) {
      if constexpr (N == kFull<T>)
        return signed_tile<T, N, kCount - 1>(wanted, gained);
      else
        return signed_tile<T, N / 2, N == 2 ? 1 : 2>(wanted, gained);
    }
  } else if constexpr (N > 1) {
    if (wanted < N) return signed_tile<T, N / 2, N == 2 ? 1 : 2>(wanted, gained);
  }
  const int64_t columns = std::min<int64_t>(wanted, N * kCount);
  return {{gained ? signed_sums<T, N, kCount, true> : signed_sums<T, N, kCount, false>, columns,
           columns - N},
          N};
}

template <class T>
std::vector<SignedTile<Acc<T>>> signed_tiles(int64_t heads, int64_t width, bool gained) {
  using Tile = SignedTile<Acc<T>>;
  std::vector<Tile> tiles;
  for (int64_t column = 0; column < heads * width; column += tiles.back().columns) {
    // A tile's weights fit in one vector.
    const int64_t head = column / width, end = std::min(head + kFull<T>, heads) * width;
    auto [tile, lanes] = signed_tile<T, kFull<T>, Tile::kMost>(end - column, gained);
    tile.column = column, tile.head = head;
    for (int v = 0; v < Tile::kMost; ++v) {
      const int64_t first = column + std::min<int64_t>(v * lanes, tile.last);
      for (int i = 0; i < lanes; ++i) tile.heads[v][i] = (first + i) / width - head;
    }
    tiles.push_back(tile);
  }
  return tiles;
}

}  // namespace gnnreduce::GNNREDUCE_ISA
