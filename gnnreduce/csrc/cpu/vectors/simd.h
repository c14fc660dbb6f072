// Vectors of any number of lanes, where one lane is a plain number, so that narrow widths share
// the code of wide ones. Everything here and in the kernels is compiled once per instruction set,
// into the namespace GNNREDUCE_ISA, with GNNREDUCE_VECTOR_BYTES to a register.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "../jobs.h"

#define GNNREDUCE_INLINE inline __attribute__((always_inline))
#define GNNREDUCE_LAMBDA __attribute__((always_inline))
#define GNNREDUCE_UNROLL _Pragma("GCC unroll 16")

namespace gnnreduce::GNNREDUCE_ISA {

template <class S, int N>
struct VecOf {
  typedef S type __attribute__((vector_size(N * sizeof(S))));
};
template <class S>
struct VecOf<S, 1> {
  using type = S;
};
template <class S, int N>
using Vec = typename VecOf<S, N>::type;

template <class V, bool = std::is_arithmetic_v<V>>
struct LaneOf {
  using type = V;
};
template <class V>
struct LaneOf<V, false> {
  using type = std::remove_cvref_t<decltype(std::declval<V>()[0])>;
};
template <class V>
using Lane = typename LaneOf<V>::type;

template <class V>
constexpr int kLanes = sizeof(V) / sizeof(Lane<V>);

// The signed integers as wide as V's lanes.
template <class V>
using Bits = Vec<std::conditional_t<sizeof(Lane<V>) == 4, int32_t, int64_t>, kLanes<V>>;

// What elements of type T are summed in.
template <class T>
using Acc = std::conditional_t<std::is_integral_v<T>, int64_t,
                               std::conditional_t<std::is_same_v<T, double>, double, float>>;

// The lanes of a full register.
template <class T>
constexpr int kFull = GNNREDUCE_VECTOR_BYTES / sizeof(Acc<T>);

template <class To, class From>
GNNREDUCE_INLINE To reinterpret(From from) {
  return __builtin_bit_cast(To, from);
}

template <class S, class V>
GNNREDUCE_INLINE Vec<S, kLanes<V>> convert(V from) {
  if constexpr (kLanes<V> == 1) {
    return static_cast<S>(from);
#ifdef __AVX2__
    // GCC 12 widens in two halves and joins them.
  } else if constexpr (std::is_same_v<V, Vec<uint16_t, 8>> && sizeof(S) == 4) {
    return reinterpret<Vec<S, 8>>(_mm256_cvtepu16_epi32(reinterpret<__m128i>(from)));
#endif
  } else {
    return __builtin_convertvector(from, Vec<S, kLanes<V>>);
  }
}

template <class V>
GNNREDUCE_INLINE V splat(Lane<V> value) {
  return value - V{};  // Unlike adding zero, this keeps -0 and so costs no instruction.
}

template <class V>
GNNREDUCE_INLINE V highest() {
  using Limits = std::numeric_limits<Lane<V>>;
  return splat<V>(Limits::has_infinity ? Limits::infinity() : Limits::max());
}

template <class V>
GNNREDUCE_INLINE V lowest() {
  using Limits = std::numeric_limits<Lane<V>>;
  return splat<V>(Limits::has_infinity ? -Limits::infinity() : Limits::min());
}

template <class Mask, class V>
GNNREDUCE_INLINE V choose(Mask mask, V a, V b) {
  if constexpr (kLanes<V> > 1 && sizeof(Mask) == sizeof(V)) {
    return mask ? a : b;
  } else {
    // In bits, as a branch on the data would be mispredicted.
    auto where = convert<Lane<Bits<V>>>(mask);
    if constexpr (kLanes<V> == 1) where = -where;
    return reinterpret<V>((reinterpret<Bits<V>>(a) & where) | (reinterpret<Bits<V>>(b) & ~where));
  }
}

template <class V>
GNNREDUCE_INLINE V spread_nan(V best, V message) {
  if constexpr (kLanes<V> == 1) {
    return message != message ? message : best;
  } else {
    return reinterpret<V>(reinterpret<Bits<V>>(best) | (message != message));  // All ones is a NaN.
  }
}

// exp(x) = 2^n exp(r), with n the integer nearest x / ln 2 and exp(r) from its Taylor series,
// which is cut where the next term is below half an ulp. Subnormal results become 0.
template <class V>
GNNREDUCE_INLINE V exp_nonpositive(V x) {
  using S = Lane<V>;
  constexpr bool kSingle = sizeof(S) == 4;
  constexpr int kMantissa = kSingle ? 23 : 52, kTerms = kSingle ? 7 : 13;
  // Adding this leaves n plus the exponent's bias in the low bits.
  constexpr S kRounder = S(3LL << (kMantissa - 1)) + (kSingle ? 127 : 1023);
  // ln 2 in two parts, the first short enough that its product with n is exact.
  constexpr S kLn2High = 0.693145751953125, kLn2Low = 1.42860682030941723212e-6;

  const V rounded = x * S(1.44269504088896340736) + kRounder;
  const V n = rounded - kRounder;
  const V r = x - n * kLn2High - n * kLn2Low;
  double factorial = 1;
  GNNREDUCE_UNROLL
  for (int k = 2; k <= kTerms; ++k) factorial *= k;
  V series = splat<V>(S(1 / factorial));
  GNNREDUCE_UNROLL
  for (int k = kTerms; k > 0; --k) {
    factorial /= k;
    series = series * r + S(1 / factorial);
  }
  const V power = reinterpret<V>(reinterpret<Bits<V>>(rounded) << kMantissa);
  return choose(x < S(kSingle ? -87 : -708), splat<V>(0), series * power);
}

template <class V>
GNNREDUCE_INLINE V load_raw(const void* from) {
  V value;
  std::memcpy(&value, from, sizeof(V));
  return value;
}

template <class V>
GNNREDUCE_INLINE void store_raw(void* to, V value) {
  std::memcpy(to, &value, sizeof(V));
}

// Adds the halves of `value` until `kLeft` lanes are left. Like the function below, it names each
// lane, which becomes a shuffle; a cast to two halves would go through memory.
template <int kLeft = 1, class V>
GNNREDUCE_INLINE Vec<Lane<V>, kLeft> sum_lanes(V value) {
  if constexpr (kLanes<V> == kLeft) {
    return value;
  } else {
    return [&]<size_t... I>(std::index_sequence<I...>) GNNREDUCE_LAMBDA {
      using Part = Vec<Lane<V>, sizeof...(I)>;
      return sum_lanes<kLeft>(Part{value[I]...} + Part{value[I + sizeof...(I)]...});
    }(std::make_index_sequence<kLanes<V> / 2>{});
  }
}

// Within every four lanes: the sums of a's two pairs, then of b's.
template <class V, size_t... I>
GNNREDUCE_INLINE V sum_pairs(V a, V b, std::index_sequence<I...>) {
  return V{(I & 2 ? b : a)[(I & ~3) + 2 * (I & 1)]...} +
         V{(I & 2 ? b : a)[(I & ~3) + 2 * (I & 1) + 1]...};
}

// The sums of four vectors' lanes, in a third of the steps that they take one by one.
template <class V>
GNNREDUCE_INLINE Vec<Lane<V>, 4> sum_lanes_of_four(const V (&v)[4]) {
  if constexpr (kLanes<V> < 4) {
    return Vec<Lane<V>, 4>{sum_lanes(v[0]), sum_lanes(v[1]), sum_lanes(v[2]), sum_lanes(v[3])};
  } else {
    constexpr auto all = std::make_index_sequence<kLanes<V>>{};
    return sum_lanes<4>(sum_pairs(sum_pairs(v[0], v[1], all), sum_pairs(v[2], v[3], all), all));
  }
}

#include "../../reducers.h"

}  // namespace gnnreduce::GNNREDUCE_ISA
