// Scatter and gather with no sorting, for an index that differs from column to column or a width
// too narrow to repay a sort. Sums are kept in doubles, in place of the blocks of a long row.

#include "../engine.h"
#include "../runtime/threads.h"
#include "../vectors/memory.h"

namespace gnnreduce::GNNREDUCE_ISA {
namespace {

// Columns in one task: a cache line of float32.
constexpr int64_t kColumns = 16;

template <class V, class L>
struct Mean {
  static constexpr Yields kYields = Yields::kValue;
  V total;
  int64_t count;
  void start(L) { total = count = 0; }
  void update(V message, L) { merge({message, 1}); }
  void merge(const Mean& later) {
    total += later.total;
    count += later.count;
  }
  V value(bool) const { return average(total, std::max<int64_t>(count, 1)); }
};

// Where each task's rows and columns lie. The entries are cut into parts with a table each only
// when there is little else to share out, and by shape alone: the parts decide the rounding.
struct Split {
  int64_t tiles, parts, columns;

  explicit Split(const ElementsJob& job)
      : tiles((job.width + kColumns - 1) / kColumns), columns(std::min(job.width, kColumns)) {
    const int64_t worthwhile = job.entries / (3 * job.size + 16384);
    const int64_t most = std::min(worthwhile, 8 / (job.batch * tiles));
    for (parts = 1; 2 * parts <= most;) parts *= 2;
  }
};

template <class T, class I, class R>
struct Scatter {
  using V = decltype(std::declval<R>().value(false));
  static constexpr bool kHasArg = R::kYields == Yields::kValueAndArg;
  static constexpr bool kSumsFloats = std::is_same_v<R, Sum<double, int64_t>>;
  const ElementsJob job;
  const Split split;
  mutable std::atomic<bool> in_range{true};

  static GNNREDUCE_INLINE void update(R& state, V message, int64_t entry) {
    // No one knows a group's first entry in advance; until it comes the arg is -1.
    if constexpr (kHasArg) state.arg = choose(state.arg < 0, entry, state.arg);
    state.update(message, entry);
  }

  // Adds rows of at most `kWidth` columns, each with one id. Returns whether all were in range.
  template <int kWidth>
  bool sum_rows(double* table, int64_t table_stride, const T* x, const I* index, int64_t columns,
                int64_t begin, int64_t end) const {
    if constexpr (kWidth > 1) {
      if (columns < kWidth) {
        return sum_rows<kWidth - 1>(table, table_stride, x, index, columns, begin, end);
      }
    }
    const int64_t stride = job.x.row_stride, id_stride = job.index.row_stride;
    const uint64_t size = job.size;
    bool valid = true;
    for (int64_t e = begin; e < end; ++e) {
      const uint64_t soon = index[std::min(e + kAhead, end - 1) * id_stride];
      if (soon < size) __builtin_prefetch(table + soon * table_stride, 1);
      const uint64_t group = index[e * id_stride];
      if (group >= size) [[unlikely]] {
        valid = false;
        continue;
      }
      double* const totals = table + group * table_stride;
      const auto add = [&]<int N>(int k) GNNREDUCE_LAMBDA {
        store(totals + k, load<N>(totals + k) + convert<double>(load<N>(x + e * stride + k)));
      };
      if constexpr (kWidth >= 4) add.template operator()<4>(0);
      if constexpr (kWidth == 8) add.template operator()<4>(4);
      if constexpr (kWidth & 2) add.template operator()<2>(kWidth & 4);
      if constexpr (kWidth & 1) add.template operator()<1>(kWidth - 1);
    }
    return valid;
  }

  void fill(R* table, int64_t batch, int64_t tile, int64_t part) const {
    const int64_t first = tile * kColumns, columns = std::min(kColumns, job.width - first);
    const int64_t table_stride = split.columns, stride = job.x.row_stride;
    const int64_t row_stride = job.index.row_stride, column_stride = job.index.column_stride;
    const uint64_t size = job.size;
    for (int64_t i = 0; i < job.size * table_stride; ++i) table[i].start(-1);
    const T* const x = job.x.batch<T>(batch) + first;
    const I* const index = static_cast<const I*>(job.index.ids.data) +
                           batch * job.index.batch_stride + first * column_stride;
    const int64_t begin = cut(job.entries, split.parts, part);
    const int64_t end = cut(job.entries, split.parts, part + 1);
    bool valid = true;
    const auto add = [&](uint64_t group, int64_t e, int64_t k) GNNREDUCE_LAMBDA {
      if (group >= size) [[unlikely]] {
        valid = false;
      } else {
        update(table[group * table_stride + k], load<1>(x + e * stride + k), e);
      }
    };
    if (table_stride == 1) {
      constexpr int64_t kStretch = 64;
      for (int64_t e = begin; e < end;) {
        const int64_t stop = std::min(e + kStretch, end);
        const I hub = index[e * row_stride];
        if (hub == index[(stop - 1) * row_stride] && uint64_t(hub) < size) {
          // Likely a run of one id, whose state is best kept in a register.
          R state = table[hub];
          for (; e < stop && index[e * row_stride] == hub; ++e) {
            update(state, load<1>(x + e * stride), e);
          }
          table[hub] = state;
        } else if (kSumsFloats && row_stride == 1 && stride == 1 && stop - e == kStretch) {
          // With a fixed count and no strides, the loop costs little beside its additions.
#pragma GCC unroll 8
          for (int64_t k = 0; k < kStretch; ++k) add(index[e + k], e + k, 0);
          e = stop;
        }
        for (; e < stop; ++e) add(index[e * row_stride], e, 0);
      }
    } else if (kSumsFloats && column_stride == 0 && columns <= 8) {
      if constexpr (kSumsFloats) {
        valid = sum_rows<8>(&table->total, table_stride, x, index, columns, begin, end);
      }
    } else {
      for (int64_t e = begin; e < end; ++e) {
        const uint64_t soon = index[std::min(e + kAhead, end - 1) * row_stride];
        if (soon < size) __builtin_prefetch(table + soon * table_stride, 1);
        for (int64_t k = 0; k < columns; ++k) add(index[e * row_stride + k * column_stride], e, k);
      }
    }
    if (!valid) in_range = false;
  }

  // Merges groups `begin` to `end` of the parts' tables, which lie one after another.
  void finish(const R* tables, int64_t batch, int64_t tile, int64_t begin, int64_t end) const {
    const int64_t first = tile * kColumns, columns = std::min(kColumns, job.width - first);
    const Output output = job.output;
    if constexpr (kSumsFloats) {
      // With one tile, the tables are laid out as the result is.
      for (; split.tiles == 1 && begin + 4 <= end; begin += 4) {
        for (int64_t at = begin * columns; at < (begin + 4) * columns; at += 4) {
          auto total = load<4>(&tables[at].total);
          for (int64_t part = 1; part < split.parts; ++part) {
            total += load<4>(&tables[part * job.size * columns + at].total);
          }
          store(static_cast<T*>(output.value.data) + batch * job.size * columns + at, total);
        }
      }
    }
    for (int64_t group = begin; group < end; ++group) {
      const int64_t row = (batch * job.size + group) * job.width + first;
      for (int64_t k = 0; k < columns; ++k) {
        R state = tables[group * split.columns + k];
        for (int64_t part = 1; part < split.parts; ++part) {
          const R& later = tables[(part * job.size + group) * split.columns + k];
          if constexpr (kHasArg) state.arg = choose(state.arg < 0, later.arg, state.arg);
          state.merge(later);
        }
        bool empty = false;
        if constexpr (kHasArg) {
          empty = state.arg < 0;
          const int64_t arg = empty ? job.entries : state.arg;
          if (output.extra && job.wide_arg) {
            static_cast<int64_t*>(output.extra)[row + k] = arg;
          } else if (output.extra) {
            static_cast<int32_t*>(output.extra)[row + k] = arg;
          }
        }
        store(static_cast<T*>(output.value.data) + row + k, state.value(empty));
      }
    }
  }

  // Whether every id was in range.
  bool run() const {
    const int64_t blocks = job.batch * split.tiles, cells = job.size * split.columns;
    const int64_t work = 8 * job.batch * (job.entries + job.size) * job.width;
    const int64_t threads = std::min(threads_for(work), blocks * split.parts);
    if (split.parts == 1) {
      const auto tables = scratch<R>(threads * cells);
      parallel_tasks(blocks, threads, [&](int64_t block, int64_t thread) {
        R* const table = tables.get() + thread * cells;
        fill(table, block / split.tiles, block % split.tiles, 0);
        finish(table, block / split.tiles, block % split.tiles, 0, job.size);
      });
      return in_range;
    }
    const auto tables = scratch<R>(blocks * split.parts * cells);
    parallel_tasks(blocks * split.parts, threads, [&](int64_t task, int64_t) {
      const int64_t block = task / split.parts;
      fill(tables.get() + task * cells, block / split.tiles, block % split.tiles,
           task % split.parts);
    });
    parallel_ranges(blocks, job.size, 4 * split.parts * split.columns,
                    [&](int64_t block, int64_t begin, int64_t end) {
                      finish(tables.get() + block * split.parts * cells, block / split.tiles,
                             block % split.tiles, begin, end);
                    });
    return in_range;
  }
};

template <class T, class I>
bool scatter_as(const ElementsJob& job) {
  using Wide = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
  const Split split(job);
  if (Reduce(job.output.reduce) == Reduce::kSum) {
    return Scatter<T, I, Sum<Wide, int64_t>>{job, split}.run();
  }
  // The other reductions come with a plan's int32 index.
  if constexpr (sizeof(I) == 4) {
    switch (Reduce(job.output.reduce)) {
      case Reduce::kMean:
        return Scatter<T, I, Mean<Wide, int64_t>>{job, split}.run();
      case Reduce::kMul:
        return Scatter<T, I, Product<Acc<T>, int64_t>>{job, split}.run();
      case Reduce::kMin:
        return Scatter<T, I, ArgMin<Acc<T>, int64_t>>{job, split}.run();
      case Reduce::kMax:
        return Scatter<T, I, ArgMax<Acc<T>, int64_t>>{job, split}.run();
      default:
        break;
    }
  }
  throw std::invalid_argument("this reduction has no direct kernel");
}

// Moves single elements: to the index's place when kPlace, else from it.
template <class U, class I, bool kPlace>
void move_elements(const ElementsJob job) {
  U* const outs = static_cast<U*>(job.output.value.data);
  const int64_t width = job.width, rows = kPlace ? job.size : job.entries;
  if constexpr (kPlace) {
    parallel_ranges(1, job.batch * rows * width, 1, [&](int64_t, int64_t begin, int64_t end) {
      std::memset(outs + begin, 0, (end - begin) * sizeof(U));
    });
  }
  parallel_ranges(
      job.batch, job.entries, 4 * width, [=](int64_t batch, int64_t begin, int64_t end) {
        const U* const x = job.x.batch<U>(batch);
        U* const out = outs + batch * rows * width;
        const I* index = static_cast<const I*>(job.index.ids.data) + batch * job.index.batch_stride;
        const uint64_t size = job.size;
        for (int64_t e = begin; e < end; ++e) {
          for (int64_t k = 0; k < width; ++k) {
            const uint64_t at = index[e * job.index.row_stride + k * job.index.column_stride];
            if constexpr (kPlace) {
              if (at < size) out[at * width + k] = x[e * job.x.row_stride + k];
            } else {
              out[e * width + k] = at < size ? x[at * job.x.row_stride + k] : U{};
            }
          }
        }
      });
}

template <class Body>
void with_types(const ElementsJob& job, int64_t out_rows, Body body) {
  if (job.batch * out_rows * job.width == 0) return;
  with_dtype(job.dtype, [&]<class T>(T element) {
    prefer_huge_pages(job.output.value.data, job.batch * out_rows * job.width * sizeof(T));
    job.index.ids.wide ? body(element, int64_t{}) : body(element, int32_t{});
  });
}

template <class T>
using SameSize =
    std::conditional_t<sizeof(T) == 8, uint64_t,
                       std::conditional_t<sizeof(T) == 4, uint32_t,
                                          std::conditional_t<sizeof(T) == 2, uint16_t, uint8_t>>>;

}  // namespace

bool scatter_elements(const ElementsJob& job) {
  bool in_range = false;
  with_types(job, job.size, [&]<class T, class I>(T, I) { in_range = scatter_as<T, I>(job); });
  return in_range;
}

void place_elements(const ElementsJob& job) {
  with_types(job, job.size,
             [&]<class T, class I>(T, I) { move_elements<SameSize<T>, I, true>(job); });
}

void gather_elements(const ElementsJob& job) {
  with_types(job, job.entries,
             [&]<class T, class I>(T, I) { move_elements<SameSize<T>, I, false>(job); });
}

}  // namespace gnnreduce::GNNREDUCE_ISA
