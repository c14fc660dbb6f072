// The aggregate kernel: one tile of columns of a run of rows, with its accumulators in registers.
#pragma once

#include "../runtime/schedule.h"
#include "../vectors/memory.h"

namespace gnnreduce::GNNREDUCE_ISA {

// How a message is made. The first two are the tuned cases and take int32 ids only.
enum class Message { kPlain, kWeighted, kGeneral };

// How many edges ahead a row's first line is drawn from the second-level cache into the first, and
// how many rows ahead the output is asked for.
constexpr int64_t kSoon = 8;

struct Tile;
using TileKernel = void (*)(const AggregateJob&, const Tile&, const Run&);

struct Tile {
  TileKernel kernel;
  int64_t columns;
  int64_t state_bytes;
  // The last vector starts this far into the tile. It overlaps the one before when the columns
  // do not fill it, which repeats some lanes' work but needs no masks and reads nothing more.
  int64_t last = 0;
  int64_t column = 0, head = 0, state_offset = 0;
  const Output* output = nullptr;
  bool streams = false;  // The tile writes whole cache lines of a very large result.
  bool adds = false;     // The result holds the sums of earlier bands.
};

template <Message M>
GNNREDUCE_INLINE int64_t id_at(Ids ids, int64_t position) {
  if constexpr (M == Message::kGeneral) return ids[position];
  return ids.data ? static_cast<const int32_t*>(ids.data)[position] : position;
}

// A tile is `kCount` vectors of `N` lanes.
template <class T, template <class, class> class Reducer, Message M, int N, int kCount>
struct TileShape {
  using A = Acc<T>;
  using V = Vec<A, N>;
  using L = std::conditional_t<M == Message::kGeneral, Vec<int64_t, N>, Bits<V>>;
  using R = Reducer<V, L>;
  static constexpr bool kHasArg = R::kYields == Yields::kValueAndArg;
  static constexpr bool kSpansLines = N * kCount * sizeof(T) > 64;
  // A loop over one column runs far enough ahead by itself, unless it has an exp to work out.
  static constexpr bool kFetches = N > 1 || R::kYields == Yields::kStatistics;
  static constexpr bool kCanAdd = std::is_same_v<T, float> && M != Message::kGeneral;
  static constexpr bool kCanStream = kCanAdd && kSpansLines && R::kYields != Yields::kStatistics;

  static GNNREDUCE_INLINE int64_t offset(int vector, int64_t last) {
    return vector + 1 < kCount ? vector * N : (kCount == 1 ? 0 : last);
  }

  // Asks for the tile's part of a row, and for its last element if that is `straddle` > 0 along.
  static GNNREDUCE_INLINE void fetch(const T* row, int64_t straddle) {
    prefetch<N * kCount * sizeof(T)>(row);
    if ((kSpansLines || kCount > 1) && straddle) prefetch(row + straddle);
  }

  // On Zen 4, and for the widest tiles, one line leads the hardware on and asking for all is
  // slower.
  static GNNREDUCE_INLINE void fetch_in_order(const T* row, int64_t stride) {
    if (kSpansLines && kCount < 8 && kPrefetchesNear) {
      fetch(row + kAhead * stride, 0);
    } else {
      prefetch(row + 2 * kAhead * stride);
    }
  }

  static void reduce(const AggregateJob& job, const Tile& tile, const Run& run) {
    // Copies, since the compiler must assume that a store to the output changes the job.
    const T* const x = job.x.batch<T>(run.batch) + tile.column;
    const int64_t stride = job.x.row_stride, last = tile.last;
    const int64_t last_position = job.rows.indptr[job.bands * job.rows.count] - 1;
    const Ids source = job.rows.source, edge = job.rows.edge, label = job.label;
    const Ids weight_at = job.weight_at;
    const A* const weight = job.weight.data ? job.weight.batch<A>(run.batch) + tile.head : nullptr;
    const int64_t weight_stride = job.weight.row_stride, attr_stride = job.attr.row_stride;
    const bool attr_is_scalar = job.attr_is_scalar;
    const T* const attr =
        job.attr.data ? job.attr.batch<T>(run.batch) + (attr_is_scalar ? 0 : tile.column) : nullptr;
    const auto op = Combine(job.combine);
    const Output output = *tile.output;
    const int64_t column = tile.column;
    const Run rows = run;
    const bool streams = kCanStream && tile.streams;
    const bool straddles = (reinterpret_cast<uintptr_t>(x) | stride * sizeof(T)) % 64;
    const int64_t straddle = straddles ? last + N - 1 : 0;
    const auto* const ids = static_cast<const int32_t*>(source.data);
    const int64_t usual_end = ids ? last_position + 1 - kAhead : 0;

    for (int64_t i = 0; i < rows.count; ++i) {
      const int64_t begin = rows.indptr[i], end = rows.indptr[i + 1];
      R state[kCount];
      L first{};
      if constexpr (kHasArg)
        first = splat<L>(begin < end ? id_at<M>(label, begin) : job.empty_label);
      GNNREDUCE_UNROLL
      for (int v = 0; v < kCount; ++v) state[v].start(first);

      if (end - begin > kBlock) [[unlikely]] {
        for (int64_t block = begin; block < end; block += kBlock) {
          const char* saved = rows.state(begin, block) + tile.state_offset;
          GNNREDUCE_UNROLL
          for (int v = 0; v < kCount; ++v) state[v].merge(load_raw<R>(saved + v * sizeof(R)));
        }
      } else {
        const auto add = [&](int64_t at, const T* row) GNNREDUCE_LAMBDA {
          V messages[kCount];
          GNNREDUCE_UNROLL
          for (int v = 0; v < kCount; ++v) messages[v] = load<N>(row + offset(v, last));
          if (M == Message::kGeneral && attr) {
            const T* const own = attr + edge[at] * attr_stride;
            GNNREDUCE_UNROLL
            for (int v = 0; v < kCount; ++v) {
              const V other =
                  attr_is_scalar ? splat<V>(load<1>(own)) : load<N>(own + offset(v, last));
              messages[v] = combine(op, messages[v], other);
            }
          }
          V scale = splat<V>(1);
          if (M == Message::kWeighted || (M == Message::kGeneral && weight)) {
            scale = splat<V>(weight[id_at<M>(weight_at, at) * weight_stride]);
          }
          L name{};
          if constexpr (kHasArg) name = splat<L>(id_at<M>(label, at));
          GNNREDUCE_UNROLL
          for (int v = 0; v < kCount; ++v) {
            state[v].update(M == Message::kPlain ? messages[v] : messages[v] * scale, name);
          }
        };
        int64_t at = begin;
        if constexpr (M != Message::kGeneral) {
          // The usual edge, in as few instructions as can be: a busy core runs out of those first.
          for (const int64_t stop = std::min(end, usual_end); at < stop; ++at) {
            if constexpr (kFetches) fetch(x + ids[at + kAhead] * stride, straddle);
            if (kSpansLines && !kPrefetchesNear) __builtin_prefetch(x + ids[at + kSoon] * stride);
            if (N > 1 && M == Message::kWeighted && weight_at.data) {
              prefetch(weight + id_at<M>(weight_at, at + kAhead) * weight_stride);
            }
            add(at, x + ids[at] * stride);
          }
        }
        for (; at < end; ++at) {
          if (N > 1 && !source.data) fetch_in_order(x + at * stride, stride);
          if constexpr (N > 1 && M == Message::kGeneral) {
            const int64_t soon = std::min(at + kAhead, last_position);
            if (source.data) fetch(x + source[soon] * stride, straddle);
            if (weight && weight_at.data) prefetch(weight + weight_at[soon] * weight_stride);
            if (attr) {
              prefetch(attr + edge[soon] * attr_stride,
                       attr_is_scalar ? 1 : N * kCount * sizeof(T));
            }
          }
          add(at, x + id_at<M>(source, at) * stride);
        }
      }

      if (rows.slot) [[unlikely]] {
        GNNREDUCE_UNROLL
        for (int v = 0; v < kCount; ++v) {
          store_raw(rows.slot + tile.state_offset + v * sizeof(R), state[v]);
        }
        return;
      }
      const bool empty = begin == end;
      const int64_t at = rows.batch * output.value.batch_stride +
                         (rows.row + i) * output.value.row_stride + column;
      if (kSpansLines && R::kYields != Yields::kStatistics && !streams) {
        // A store that misses holds up the loads behind it.
        const int64_t soon = at + kSoon * output.value.row_stride;
        prefetch<N * kCount * sizeof(T)>(static_cast<T*>(output.value.data) + soon);
        if (kHasArg && output.extra) {
          const int64_t bytes = job.wide_arg ? 8 : 4;
          prefetch(static_cast<char*>(output.extra) + soon * bytes, N * kCount * bytes);
        }
      }
      if constexpr (std::is_same_v<R, Sum<V, L>>) {
        if (Reduce(output.reduce) == Reduce::kMean) {
          const int64_t count = std::max<int64_t>(end - begin, 1);
          GNNREDUCE_UNROLL
          for (int v = 0; v < kCount; ++v) state[v].total = average(state[v].total, count);
        }
        if (kCanAdd && tile.adds) {
          if (empty) continue;
          const T* const earlier = static_cast<const T*>(output.value.data) + at;
          GNNREDUCE_UNROLL
          for (int v = 0; v < kCount; ++v) state[v].total += load<N>(earlier + offset(v, last));
        }
      }
      GNNREDUCE_UNROLL
      for (int v = 0; v < kCount; ++v) {
        if (streams) {
          finish<kCanStream>(state[v], empty, output, at + offset(v, last), job.wide_arg);
        } else {
          finish<false>(state[v], empty, output, at + offset(v, last), job.wide_arg);
        }
      }
    }
    if (streams) finish_streaming();
  }

  template <bool kStreams>
  static GNNREDUCE_INLINE void finish(const R& state, bool empty, const Output& output, int64_t at,
                                      bool wide_arg) {
    const auto put = [at]<class U>(U* to, auto value) GNNREDUCE_LAMBDA {
      if constexpr (kStreams) {
        stream(to + at, convert<U>(value));
      } else {
        store(to + at, value);
      }
    };
    if constexpr (R::kYields == Yields::kStatistics) {
      put(static_cast<A*>(output.value.data), state.first(empty));
      put(static_cast<A*>(output.extra), state.second(empty));
    } else {
      put(static_cast<T*>(output.value.data), state.value(empty));
    }
    if constexpr (kHasArg) {
      if (!output.extra) return;
      wide_arg ? put(static_cast<int64_t*>(output.extra), state.arg)
               : put(static_cast<int32_t*>(output.extra), state.arg);
    }
  }

  // This shape over at most `wanted` >= N columns.
  static Tile over(int64_t wanted) {
    const int64_t columns = std::min<int64_t>(wanted, N * kCount);
    return {reduce, columns, kCount * sizeof(R), columns - N};
  }
};

}  // namespace gnnreduce::GNNREDUCE_ISA
