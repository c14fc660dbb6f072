// The vectors of a search. A squared distance is never negative, so its bits, read as an integer,
// are in the order of its value: that is its key. Ids are as wide, so that one mask serves both.
#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "../cpu/vectors/simd.h"

namespace gnnreduce::GNNREDUCE_ISA {

// A tree's node has eight children, which half of a 512-bit register would hold.
template <class T>
using Coordinates = Vec<T, std::min<int>(GNNREDUCE_VECTOR_BYTES, 32) / sizeof(T)>;
template <class T>
using Keys = Bits<Coordinates<T>>;
template <class T>
using Key = Lane<Keys<T>>;

// Boxes and points both round through this, so no point seems nearer than its box.
template <class V>
GNNREDUCE_INLINE V add_square(V sum, V step) {
#ifdef __AVX2__
  if constexpr (sizeof(Lane<V>) == 4) {
    return _mm256_fmadd_ps(step, step, sum);
  } else {
    return _mm256_fmadd_pd(step, step, sum);
  }
#else
  return sum + step * step;
#endif
}

// Where (key, id) comes before (other_key, other_id).
template <class B>
GNNREDUCE_INLINE B precedes(B key, B id, B other_key, B other_id) {
  return key < other_key - (id < other_id);
}

template <class V>
GNNREDUCE_INLINE V lesser(V a, V b) {
  return a < b ? a : b;
}

template <class V>
GNNREDUCE_INLINE V greater(V a, V b) {
  return a > b ? a : b;
}

template <class V>
GNNREDUCE_INLINE Lane<V> least_lane(V value) {
  if constexpr (kLanes<V> == 1) {
    return value;
  } else {
    return [&]<size_t... I>(std::index_sequence<I...>) GNNREDUCE_LAMBDA {
      using Part = Vec<Lane<V>, sizeof...(I)>;
      return least_lane(lesser(Part{value[I]...}, Part{value[I + sizeof...(I)]...}));
    }(std::make_index_sequence<kLanes<V> / 2>{});
  }
}

template <class B>
GNNREDUCE_INLINE B lane_numbers() {
  return []<size_t... I>(std::index_sequence<I...>)
             GNNREDUCE_LAMBDA { return B{I...}; }(std::make_index_sequence<kLanes<B>>{});
}

// A bit for each lane of a mask.
template <class B>
GNNREDUCE_INLINE unsigned lane_bits(B mask) {
#ifdef __AVX2__
  if constexpr (kLanes<B> == 8) {
    return _mm256_movemask_ps(reinterpret<__m256>(mask));
  } else {
    return _mm256_movemask_pd(reinterpret<__m256d>(mask));
  }
#else
  unsigned bits = 0;
  GNNREDUCE_UNROLL
  for (int lane = 0; lane < kLanes<B>; ++lane) bits |= mask[lane] & 1 << lane;
  return bits;
#endif
}

#ifdef __AVX2__
// For each mask of eight lanes, the numbers of its lanes, a byte each.
inline constexpr auto kPackedLanes = [] {
  std::array<uint64_t, 256> table{};
  for (int mask = 0; mask < 256; ++mask) {
    for (int lane = 7; lane >= 0; --lane) {
      if (mask >> lane & 1) table[mask] = table[mask] << 8 | lane;
    }
  }
  return table;
}();
#endif

// Writes the masked lanes of a and b side by side, and counts them. It may write a whole vector.
template <class B>
GNNREDUCE_INLINE int pack(B mask, B a, B b, Lane<B>* to_a, Lane<B>* to_b) {
#ifdef __AVX2__
  const unsigned words = _mm256_movemask_ps(reinterpret<__m256>(mask));
  const __m256i order = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(kPackedLanes[words]));
  store_raw(to_a, _mm256_permutevar8x32_epi32(reinterpret<__m256i>(a), order));
  store_raw(to_b, _mm256_permutevar8x32_epi32(reinterpret<__m256i>(b), order));
  return unsigned(std::popcount(words)) / (8 / kLanes<B>);
#else
  int count = 0;
  GNNREDUCE_UNROLL
  for (int lane = 0; lane < kLanes<B>; ++lane) {
    to_a[count] = a[lane], to_b[count] = b[lane];
    count -= mask[lane];
  }
  return count;
#endif
}

}  // namespace gnnreduce::GNNREDUCE_ISA
