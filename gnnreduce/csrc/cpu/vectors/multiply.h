// The product of two matrices on one thread, for the layers' linear maps and for edge programs.
#pragma once

#include <algorithm>

#include "memory.h"

namespace gnnreduce::GNNREDUCE_ISA {

#if defined(__aarch64__) || GNNREDUCE_VECTOR_BYTES == 64
constexpr int kVectorRegisters = 32;
#else
constexpr int kVectorRegisters = 16;
#endif
// A block of sums fills three quarters of the registers.
constexpr int kBlockRows = 6, kBlockVectors = kVectorRegisters / 8;
template <class T>
constexpr int kPanelColumns = kBlockVectors * kFull<T>;

// Moves only the first `count` lanes of a vector.
template <class T>
struct Partial {
  using V = Vec<T, kFull<T>>;
  int count;
#if defined(__AVX512F__)
  __mmask16 mask() const { return (1 << count * sizeof(T) / 4) - 1; }
  V load(const T* from) const { return reinterpret<V>(_mm512_maskz_loadu_ps(mask(), from)); }
  void store(T* to, V value) const {
    _mm512_mask_storeu_ps(to, mask(), reinterpret<__m512>(value));
  }
#elif defined(__AVX2__)
  __m256i mask() const {
    const int words = count * sizeof(T) / 4;
    return reinterpret<__m256i>(Vec<int32_t, 8>{0, 1, 2, 3, 4, 5, 6, 7} < words);
  }
  V load(const T* from) const {
    return reinterpret<V>(_mm256_maskload_ps(reinterpret_cast<const float*>(from), mask()));
  }
  void store(T* to, V value) const {
    _mm256_maskstore_ps(reinterpret_cast<float*>(to), mask(), reinterpret<__m256>(value));
  }
#else
  V load(const T* from) const {
    V value{};
    std::memcpy(&value, from, count * sizeof(T));
    return value;
  }
  void store(T* to, V value) const { std::memcpy(to, &value, count * sizeof(T)); }
#endif
};

// Whether the processor multiplies pairs of bfloat16 numbers, at twice the rate of float32.
inline bool has_bfloat16_products() {
#if defined(__AVX512F__)
  static const bool found = __builtin_cpu_supports("avx512bf16");
  return found;
#else
  return false;
#endif
}

// The nearest bfloat16, as a float.
template <class V>
GNNREDUCE_INLINE V rounded_to_bfloat16(V value) {
  const auto bits = reinterpret<Vec<uint32_t, kLanes<V>>>(value);
  return value != value ? value : reinterpret<V>((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
}

// Each word of `to` gets a number of `low` and one of `high`, as bfloat16. Only `high_count` of
// those are there, and zeros follow them.
inline void pack_pairs(float* to, const float* low, const float* high, int64_t count,
                       int64_t high_count) {
  constexpr int N = kFull<float>;
  using U = Vec<uint32_t, N>;
  for (int64_t k = 0; k < count; k += N) {
    const Partial<float> first{int(std::min<int64_t>(count - k, N))};
    const Partial<float> second{int(std::clamp<int64_t>(high_count - k, 0, N))};
    const U a = reinterpret<U>(rounded_to_bfloat16(first.load(low + k)));
    const U b = reinterpret<U>(rounded_to_bfloat16(second.load(high + k)));
    first.store(to + k, reinterpret<Vec<float, N>>(a >> 16 | (b & 0xffff0000)));
  }
}

namespace multiplying {

// The `kCount` vectors of columns from `column`, in rows `row` to `row + kRows`.
template <int kRows, int kCount, bool kPartial, bool kPairs, class T>
GNNREDUCE_INLINE void block(const MultiplyOf<T>& m, const T* b, int64_t row, int64_t column) {
  constexpr int N = kFull<T>;
  using V = Vec<T, N>;
  const Partial<T> last{int(m.columns - column - (kCount - 1) * N)};
  const auto read = [&](const T* from, int v) GNNREDUCE_LAMBDA {
    return kPartial && v + 1 == kCount ? last.load(from + v * N) : load<N>(from + v * N);
  };
  const T* a = m.a.at(row, 0);
  V sums[kRows][kCount] = {};
  for (int64_t k = 0; k < m.depth; ++k, a += m.a.column_stride, b += m.b.row_stride) {
    V right[kCount];
    GNNREDUCE_UNROLL
    for (int v = 0; v < kCount; ++v) right[v] = read(b, v);
    GNNREDUCE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      if constexpr (kPairs) {
#if defined(__AVX512F__)
        const __m512 left = _mm512_set1_ps(a[r * m.a.row_stride]);
        GNNREDUCE_UNROLL
        for (int v = 0; v < kCount; ++v) {
          V sum = sums[r][v];
          asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(left), "v"(right[v]));
          sums[r][v] = sum;
        }
#endif
      } else {
        const V left = splat<V>(a[r * m.a.row_stride]);
        GNNREDUCE_UNROLL
        for (int v = 0; v < kCount; ++v) sums[r][v] += left * right[v];
      }
    }
  }
  GNNREDUCE_UNROLL
  for (int r = 0; r < kRows; ++r) {
    T* const to = m.out.at(row + r, column);
    GNNREDUCE_UNROLL
    for (int v = 0; v < kCount; ++v) {
      if (m.start.data) sums[r][v] += read(m.start.at(row + r, column), v);
      const bool is_partial = kPartial && v + 1 == kCount;
      is_partial ? last.store(to + v * N, sums[r][v]) : store(to + v * N, sums[r][v]);
    }
  }
}

// Asks for a block's share of the tall matrices' next rows, which arrive during its arithmetic.
template <class T>
GNNREDUCE_INLINE void look_ahead(const MultiplyOf<T>& m, int64_t row, int64_t column,
                                 int64_t bytes) {
  if (m.a.column_stride == 1) {
    for (int r = 2 * kBlockRows; r < 3 * kBlockRows; ++r) {
      if (column == 0) prefetch(m.a.at(row + r, 0), m.depth * sizeof(T));
      prefetch(m.out.at(row + r, column), bytes);
    }
  } else {
    for (int64_t k = row; k < std::min<int64_t>(row + kBlockRows, m.depth); ++k) {
      prefetch(m.b.at(m.depth + k, column), bytes);
    }
  }
}

template <int kCount, bool kPartial, bool kPairs, class T>
void panel(const MultiplyOf<T> m, int64_t column) {
  const T* const b = m.b.data + (m.is_packed ? column * m.depth : column);
  int64_t row = 0;
  for (; row + kBlockRows <= m.rows; row += kBlockRows) {
    if (m.is_in_memory) look_ahead(m, row, column, kCount * GNNREDUCE_VECTOR_BYTES);
    block<kBlockRows, kCount, kPartial, kPairs>(m, b, row, column);
  }
  for (; row + 2 <= m.rows; row += 2) block<2, kCount, kPartial, kPairs>(m, b, row, column);
  if (row < m.rows) block<1, kCount, kPartial, kPairs>(m, b, row, column);
}

template <bool kPairs, int kCount = kBlockVectors, class T>
void widest_panel(const MultiplyOf<T>& m, int64_t column) {
  const int64_t left = m.columns - column;
  if constexpr (kCount > 1) {
    if (left <= (kCount - 1) * kFull<T>) return widest_panel<kPairs, kCount - 1>(m, column);
  }
  if (left >= kCount * kFull<T>) return panel<kCount, false, kPairs>(m, column);
  panel<kCount, true, kPairs>(m, column);
}

}  // namespace multiplying

// It has no gate, and b's columns are contiguous. With kPairs, a and b hold pairs of bfloat16.
template <bool kPairs = false, class T>
void multiply(const MultiplyOf<T>& m) {
  for (int64_t column = 0; column < m.columns; column += kPanelColumns<T>) {
    multiplying::widest_panel<kPairs>(m, column);
  }
}

template <class T>
int64_t packed_size(int64_t depth, int64_t columns) {
  return depth * ((columns + kPanelColumns<T> - 1) / kPanelColumns<T>)*kPanelColumns<T>;
}

// Copies a matrix one panel of columns after another, so that each panel stays in the cache.
template <class T>
StridedOf<T> pack(T* to, const StridedOf<T>& from, int64_t depth, int64_t columns) {
  constexpr int kWide = kPanelColumns<T>, kStep = 16;
  for (int64_t first = 0; first < columns; first += kWide) {
    T* const panel = to + first * depth;
    const int64_t count = std::min<int64_t>(columns - first, kWide);
    if (from.column_stride == 1) {
      for (int64_t k = 0; k < depth; ++k) std::copy_n(from.at(k, first), count, panel + k * kWide);
      continue;
    }
    for (int64_t begin = 0; begin < depth; begin += kStep) {
      const int64_t end = std::min(begin + kStep, depth);
      for (int64_t c = 0; c < count; ++c) {
        for (int64_t k = begin; k < end; ++k) panel[k * kWide + c] = *from.at(k, first + c);
      }
    }
  }
  return {to, kWide, 1};
}

}  // namespace gnnreduce::GNNREDUCE_ISA
