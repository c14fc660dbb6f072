// Products of tall float32 matrices with small ones: the linear maps of a layer, and their
// gradients. All the products of a job take a few rows at a time, so memory is read once.

#include "engine.h"
#include "memory.h"
#include "threads.h"

namespace gnnreduce::GNNREDUCE_ISA {
namespace {

constexpr int N = kFull<float>;
using V = Vec<float, N>;

// A tile's sums fill three quarters of the registers.
constexpr int kTileRows = 6, kTileVectors = N == 16 ? 4 : 2;
// Rows in one step. At width 64, those of two matrices stay in the first-level cache.
constexpr int64_t kStepRows = 48;

// Moves only the first `count` lanes of a vector.
struct Partial {
  int count;
#if defined(__AVX512F__)
  V load(const float* from) const { return _mm512_maskz_loadu_ps((1 << count) - 1, from); }
  void store(float* to, V value) const { _mm512_mask_storeu_ps(to, (1 << count) - 1, value); }
#elif defined(__AVX2__)
  __m256i mask() const { return reinterpret<__m256i>(Bits<V>{0, 1, 2, 3, 4, 5, 6, 7} < count); }
  V load(const float* from) const { return _mm256_maskload_ps(from, mask()); }
  void store(float* to, V value) const { _mm256_maskstore_ps(to, mask(), value); }
#else
  V load(const float* from) const {
    V value{};
    std::memcpy(&value, from, count * sizeof(float));
    return value;
  }
  void store(float* to, V value) const { std::memcpy(to, &value, count * sizeof(float)); }
#endif
};

// The `kCount` vectors of columns from `column`, in rows `row` to `row + kRows`.
template <int kRows, int kCount, bool kPartial>
GNNREDUCE_INLINE void tile(const Multiply& m, int64_t row, int64_t column) {
  const Partial last{int(m.columns - column - (kCount - 1) * N)};
  const auto read = [&](const float* from, int v) GNNREDUCE_LAMBDA {
    return kPartial && v + 1 == kCount ? last.load(from + v * N) : load<N>(from + v * N);
  };
  const float *a = m.a.at(row, 0), *b = m.b.at(0, column);
  V sums[kRows][kCount] = {};
  for (int64_t k = 0; k < m.depth; ++k, a += m.a.column_stride, b += m.b.row_stride) {
    V right[kCount];
    GNNREDUCE_UNROLL
    for (int v = 0; v < kCount; ++v) right[v] = read(b, v);
    GNNREDUCE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const V left = splat<V>(a[r * m.a.row_stride]);
      GNNREDUCE_UNROLL
      for (int v = 0; v < kCount; ++v) sums[r][v] += left * right[v];
    }
  }
  GNNREDUCE_UNROLL
  for (int r = 0; r < kRows; ++r) {
    float* const to = m.out.at(row + r, column);
    GNNREDUCE_UNROLL
    for (int v = 0; v < kCount; ++v) {
      if (m.start.data) sums[r][v] += read(m.start.at(row + r, column), v);
      kPartial&& v + 1 == kCount ? last.store(to + v * N, sums[r][v])
                                 : store(to + v * N, sums[r][v]);
    }
  }
}

// Asks for a tile's share of the tall matrices' next rows, which then arrive during its arithmetic.
GNNREDUCE_INLINE void look_ahead(const Multiply& m, int64_t row, int64_t column, int64_t bytes) {
  if (m.a.column_stride == 1) {
    for (int r = 2 * kTileRows; r < 3 * kTileRows; ++r) {
      if (column == 0) prefetch(m.a.at(row + r, 0), m.depth * sizeof(float));
      prefetch(m.out.at(row + r, column), bytes);
    }
  } else {
    for (int64_t k = row; k < std::min<int64_t>(row + kTileRows, m.depth); ++k) {
      prefetch(m.b.at(m.depth + k, column), bytes);
    }
  }
}

template <int kCount, bool kPartial>
void strip(const Multiply m, int64_t column) {
  int64_t row = 0;
  for (; row + kTileRows <= m.rows; row += kTileRows) {
    look_ahead(m, row, column, kCount * sizeof(V));
    tile<kTileRows, kCount, kPartial>(m, row, column);
  }
  for (; row + 2 <= m.rows; row += 2) tile<2, kCount, kPartial>(m, row, column);
  if (row < m.rows) tile<1, kCount, kPartial>(m, row, column);
}

template <int kCount = kTileVectors>
void widest_strip(const Multiply& m, int64_t column) {
  const int64_t left = m.columns - column;
  if constexpr (kCount > 1) {
    if (left <= (kCount - 1) * N) return widest_strip<kCount - 1>(m, column);
  }
  left >= kCount* N ? strip<kCount, false>(m, column) : strip<kCount, true>(m, column);
}

// Room for a matrix whose rows start on vectors.
struct Padded {
  struct alignas(sizeof(V)) Lanes {
    float values[N];
  };
  int64_t stride;
  std::unique_ptr<Lanes[]> memory;

  Padded(int64_t rows, int64_t columns)
      : stride((columns + N - 1) / N * N), memory(new Lanes[rows * stride / N]) {}
  Strided from(int64_t row) const {
    return {reinterpret_cast<float*>(memory.get()) + row * stride, stride, 1};
  }
};

Padded packed(const Strided& from, int64_t rows, int64_t columns) {
  Padded copy(rows, columns);
  for (int64_t row = 0; row < rows; ++row) {
    float* const to = copy.from(row).data;
    for (int64_t column = 0; column < columns; ++column) to[column] = *from.at(row, column);
  }
  return copy;
}

void close_gates(const Multiply m) {
  const auto gated = [](V gate, V value) { return choose(gate <= 0, V{}, value); };
  const int64_t whole = m.columns / N * N;
  const Partial last{int(m.columns - whole)};
  for (int64_t row = 0; row < m.rows; ++row) {
    float *const gate = m.gate.at(row, 0), *const out = m.out.at(row, 0);
    for (int64_t k = 0; k < whole; k += N)
      store(out + k, gated(load<N>(gate + k), load<N>(out + k)));
    if (last.count) last.store(out + whole, gated(last.load(gate + whole), last.load(out + whole)));
  }
}

// Rows `begin` to `end` of a map.
void map_rows(Multiply m, int64_t begin, int64_t end) {
  for (Strided* tall : {&m.a, &m.start, &m.out, &m.gate}) {
    if (tall->data) tall->data = tall->at(begin, 0);
  }
  m.rows = end - begin;
  multiply(m);
  if (m.gate.data) close_gates(m);
}

// What the tall matrices' rows `begin` to `end` add to a sum.
void sum_rows(Multiply m, int64_t begin, int64_t end, Strided into, bool is_first) {
  m.a.data = m.a.at(0, begin);
  m.b.data = m.b.at(begin, 0);
  m.depth = end - begin;
  m.start = is_first ? Strided{} : into;
  m.out = into;
  multiply(m);
}

}  // namespace

void multiply(const Multiply& m) {
  for (int64_t column = 0; column < m.columns; column += kTileVectors * N) widest_strip(m, column);
}

void dense(const DenseJob& job) {
  std::vector<Multiply> maps = job.maps;
  std::vector<Padded> weights, partial_sums;
  int64_t row_cost = 0;
  for (Multiply& m : maps) {
    if (m.b.column_stride != 1) {
      m.b = weights.emplace_back(packed(m.b, m.depth, m.columns)).from(0);
    }
    prefer_huge_pages(m.out.data, job.rows * m.columns * sizeof(float));
    row_cost += m.depth * m.columns;
  }
  // The parts decide how the sums round, so the shape alone decides the parts.
  int64_t parts = 1;
  while (parts < 64 && job.rows >= 2 * parts * 6 * kStepRows) parts *= 2;
  for (const Multiply& m : job.sums) {
    partial_sums.emplace_back(parts * m.rows, m.columns);
    row_cost += m.rows * m.columns;
  }

  parallel_tasks(parts, threads_for(job.rows * row_cost / 8), [&](int64_t part, int64_t) {
    const int64_t first = cut(job.rows, parts, part), last = cut(job.rows, parts, part + 1);
    for (int64_t begin = first; begin < last; begin += kStepRows) {
      const int64_t end = std::min(begin + kStepRows, last);
      for (const Multiply& m : maps) map_rows(m, begin, end);
      for (size_t i = 0; i < job.sums.size(); ++i) {
        const Multiply& m = job.sums[i];
        sum_rows(m, begin, end, partial_sums[i].from(part * m.rows), begin == first);
      }
    }
  });

  for (size_t i = 0; i < job.sums.size(); ++i) {
    const Multiply& m = job.sums[i];
    parallel_ranges(1, m.rows, parts * m.columns, [&](int64_t, int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t column = 0; column < m.columns; column += N) {
          const Partial lanes{int(std::min<int64_t>(m.columns - column, N))};
          V total{};
          for (int64_t part = 0; part < parts; ++part) {
            total += lanes.load(partial_sums[i].from(part * m.rows).at(row, column));
          }
          lanes.store(m.out.at(row, column), total);
        }
      }
    });
  }
}

}  // namespace gnnreduce::GNNREDUCE_ISA
