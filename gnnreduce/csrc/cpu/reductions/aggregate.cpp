// Covers an aggregate job's columns with tiles and runs them. Only the shapes that pay are
// instantiated: the choices here set the build time.

#include "../engine.h"
#include "aggregate_tile.h"

namespace gnnreduce::GNNREDUCE_ISA {
namespace {

// Which tile shapes exist for a kernel.
enum class Shapes {
  kFew,     // 1 or kMost registers, or one column
  kHalves,  // a power of two of registers, and narrower vectors
  kAll,     // any number of registers, and narrower vectors
};

// The tile for N to 2 N - 1 columns. Only sums and softmaxes get one for exactly N.
template <class T, template <class, class> class R, Message M, int N>
Tile narrow_tile(int64_t wanted) {
  using Sample = R<float, int>;
  if constexpr (std::is_same_v<Sample, Sum<float, int>> ||
                std::is_same_v<Sample, ExpSum<float, int>>) {
    if (wanted == N) return TileShape<T, R, M, N, 1>::over(wanted);
  }
  return TileShape<T, R, M, N, 2>::over(wanted);
}

// The largest tile that starts `wanted` columns.
template <class T, template <class, class> class R, Message M, Shapes S, int kMost>
Tile tile_for(int64_t wanted) {
  constexpr int N = kFull<T>;
  if constexpr (kMost > 1) {
    if (wanted > (kMost - 1) * N) return TileShape<T, R, M, N, kMost>::over(wanted);
    constexpr int kFewer = S == Shapes::kAll ? kMost - 1 : S == Shapes::kHalves ? kMost / 2 : 1;
    return tile_for<T, R, M, S, kFewer>(wanted);
  } else {
    if (wanted >= N) return TileShape<T, R, M, N, 1>::over(wanted);
    if constexpr (S != Shapes::kFew) {
      if constexpr (N > 8) {
        if (wanted >= 8) return narrow_tile<T, R, M, 8>(wanted);
      }
      if constexpr (N > 4) {
        if (wanted >= 4) return narrow_tile<T, R, M, 4>(wanted);
      }
      if constexpr (N > 2) {
        if (wanted >= 2) return narrow_tile<T, R, M, 2>(wanted);
      }
    }
    return TileShape<T, R, M, 1, 1>::over(wanted);
  }
}

template <Reduce kReduce>
struct Named {
  template <class V, class L>
  using Reducer = ReducerOf<kReduce, V, L, true>;
};

// Any reduction from kReduce on, of any message. Statistics are of floats alone.
template <class T, Reduce kReduce = Reduce::kMean>
Tile general_tile(Reduce reduce, int64_t wanted) {
  if constexpr (kReduce == Reduce::kEnd) {
    throw std::invalid_argument("this reduction has no kernel for this dtype");
  } else {
    constexpr Yields kYields = ReducerOf<kReduce, float, int, true>::kYields;
    if constexpr (kIsFloat<Acc<T>> || kYields != Yields::kStatistics) {
      // As many vectors as leave the states in registers; an exponential needs them all.
      constexpr int kMost = kYields == Yields::kValue ? 4 : kReduce == Reduce::kLogSumExp ? 1 : 2;
      if (std::max(reduce, Reduce::kMean) == kReduce) {  // A sum takes a mean's tile.
        return tile_for<T, Named<kReduce>::template Reducer, Message::kGeneral, Shapes::kFew,
                        kMost>(wanted);
      }
    }
    return general_tile<T, static_cast<Reduce>(static_cast<int>(kReduce) + 1)>(reduce, wanted);
  }
}

template <class T>
Tile choose_tile(const AggregateJob& job, const Output& output, int64_t wanted) {
  const auto reduce = Reduce(output.reduce);
  if constexpr (kIsFloat<Acc<T>>) {
    constexpr auto M = Message::kPlain;
    constexpr bool kCommon = std::is_same_v<T, float> || std::is_same_v<T, BFloat16>;
    constexpr auto S = kCommon ? Shapes::kHalves : Shapes::kFew;
    constexpr auto kSums = std::is_same_v<T, float> ? Shapes::kAll : Shapes::kHalves;
    const bool tuned = !job.wide && !job.attr.data;
    if (tuned && (reduce == Reduce::kSum || reduce == Reduce::kMean)) {
      return job.weight.data ? tile_for<T, Sum, Message::kWeighted, kSums, 8>(wanted)
                             : tile_for<T, Sum, M, kSums, 8>(wanted);
    }
    if (tuned && !job.weight.data) {
      const bool arg = output.extra;
      if (reduce == Reduce::kMin) {
        return arg ? tile_for<T, ArgMin, M, S, 4>(wanted) : tile_for<T, Min, M, S, 8>(wanted);
      }
      if (reduce == Reduce::kMax) {
        return arg ? tile_for<T, ArgMax, M, S, 4>(wanted) : tile_for<T, Max, M, S, 8>(wanted);
      }
      if (reduce == Reduce::kLogSumExp) return tile_for<T, ExpSum, M, S, 2>(wanted);
    }
  }
  return general_tile<T>(reduce, wanted);
}

template <class T>
void aggregate_as(const AggregateJob& job) {
  std::vector<Tile> tiles;
  int64_t slot_bytes = 0;
  const int64_t head_width = job.width / job.heads;
  for (const Output& output : job.outputs) {
    const int64_t elements = job.batch * output.value.batch_stride;
    const bool streams = elements * int64_t(sizeof(T)) >= kFewestStreamedBytes &&
                         (reinterpret_cast<uintptr_t>(output.value.data) |
                          reinterpret_cast<uintptr_t>(output.extra) | head_width * sizeof(T)) %
                                 64 ==
                             0;
    for (int64_t head = 0; head < job.heads; ++head) {
      for (int64_t done = 0; done < head_width;) {
        // A short tail steps back over finished columns to fill a vector, unless it adds to them.
        if (head_width >= kFull<T> && job.bands == 1) done = std::min(done, head_width - kFull<T>);
        Tile tile = choose_tile<T>(job, output, head_width - done);
        tile.column = head * head_width + done;
        tile.head = head;
        tile.output = &output;
        tile.streams = streams && job.bands == 1;
        tile.state_offset = slot_bytes;
        slot_bytes += tile.state_bytes;
        done += tile.columns;
        tiles.push_back(tile);
      }
    }
    prefer_huge_pages(output.value.data, elements * sizeof(T));
    if (Reduce(output.reduce) == Reduce::kMin || Reduce(output.reduce) == Reduce::kMax) {
      prefer_huge_pages(output.extra, elements * (job.wide_arg ? 8 : 4));
    }
  }
  // With several tiles a run is kept short, so that all but the first find its rows in cache:
  // several reductions read memory once.
  constexpr int64_t kRunBytes = 64 << 10;
  const int64_t run_edges = tiles.size() == 1 ? kBlock : kRunBytes / (job.width * sizeof(T));
  Schedule schedule{job.rows, job.batch, std::max<int64_t>(job.width, 16), slot_bytes, run_edges};
  for (int64_t band = 0; band < job.bands; ++band) {
    schedule.rows.indptr = job.rows.indptr + band * job.rows.count;
    for (Tile& tile : tiles) tile.adds = band > 0;
    schedule.run(schedule.threads(), [&](const Run& run) {
      for (const Tile& tile : tiles) tile.kernel(job, tile, run);
    });
  }
}

}  // namespace

void aggregate(const AggregateJob& job) {
  if (job.width > 0) with_dtype(job.dtype, [&]<class T>(T) { aggregate_as<T>(job); });
}

}  // namespace gnnreduce::GNNREDUCE_ISA
