// Loads that widen elements to their accumulator, and stores that round back to nearest even.
#pragma once

#include "../runtime/prefetch.h"
#include "simd.h"

namespace gnnreduce::GNNREDUCE_ISA {

template <int N>
GNNREDUCE_INLINE Vec<float, N> half_to_float(Vec<uint16_t, N> half) {
  using F = Vec<float, N>;
  using U = Vec<uint32_t, N>;
#ifdef __AVX2__
  if constexpr (N == 1) return _cvtsh_ss(half);
  if constexpr (N == 4) return _mm_cvtph_ps(_mm_cvtsi64_si128(reinterpret<int64_t>(half)));
  if constexpr (N == 8) return _mm256_cvtph_ps(reinterpret<__m128i>(half));
#endif
#ifdef __AVX512F__
  if constexpr (N == 16) return _mm512_maskz_cvtph_ps(0xffff, reinterpret<__m256i>(half));
#endif
  const U bits = convert<uint32_t>(half);
  // Multiplying moves the exponent to float's bias, and normalises subnormals too.
  const F magnitude = reinterpret<F>((bits & 0x7fff) << 13) * 0x1p112f;
  const U special = choose(magnitude >= 65536.0f, splat<U>(0x7f800000), splat<U>(0));
  return reinterpret<F>(reinterpret<U>(magnitude) | special | (bits & 0x8000) << 16);
}

template <int N>
GNNREDUCE_INLINE Vec<uint16_t, N> float_to_half(Vec<float, N> value) {
  using F = Vec<float, N>;
  using U = Vec<uint32_t, N>;
#ifdef __AVX2__
  if constexpr (N == 8) return reinterpret<Vec<uint16_t, 8>>(_mm256_cvtps_ph(value, 0));
#endif
#ifdef __AVX512F__
  if constexpr (N == 16) {
    return reinterpret<Vec<uint16_t, 16>>(_mm512_maskz_cvtps_ph(0xffff, value, 0));
  }
#endif
  const U bits = reinterpret<U>(value) & 0x7fffffff;
  const F magnitude = reinterpret<F>(bits);
  // A float's spacing at 0.5 is a subnormal half's, so this addition rounds as wanted.
  const U subnormal = reinterpret<U>(magnitude + 0.5f) - 0x3f000000;
  const U normal = (bits - (112u << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
  U half = choose(magnitude < 0x1p-14f, subnormal, normal);
  half = choose(magnitude >= 65536.0f, splat<U>(0x7c00), half);
  half = choose(value != value, splat<U>(0x7e00), half);
  return convert<uint16_t>(half | (reinterpret<U>(value) >> 16 & 0x8000));
}

template <int N, class T>
GNNREDUCE_INLINE Vec<Acc<T>, N> load(const T* from) {
  if constexpr (std::is_same_v<T, Half>) {
    return half_to_float<N>(load_raw<Vec<uint16_t, N>>(from));
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return reinterpret<Vec<float, N>>(convert<uint32_t>(load_raw<Vec<uint16_t, N>>(from)) << 16);
  } else {
    return convert<Acc<T>>(load_raw<Vec<T, N>>(from));
  }
}

template <class T, class V>
GNNREDUCE_INLINE void store(T* to, V value) {
  constexpr int N = kLanes<V>;
  if constexpr (std::is_same_v<T, Half>) {
    store_raw(to, float_to_half<N>(convert<float>(value)));
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    using U = Vec<uint32_t, N>;
    const auto single = convert<float>(value);
    const U bits = reinterpret<U>(single);
    const U rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    store_raw(to, convert<uint16_t>(choose(single != single, splat<U>(0x7fc0), rounded)));
  } else {
    store_raw(to, convert<T>(value));
  }
}

// A result this large will have left the cache before it is read.
constexpr int64_t kFewestStreamedBytes = 32 << 20;

// Stores whole, aligned registers past the cache, where the processor can. `finish_streaming` must
// follow before another thread reads them.
template <class V>
GNNREDUCE_INLINE void stream(void* to, V value) {
  static_assert(sizeof(V) % GNNREDUCE_VECTOR_BYTES == 0);
#if defined(__AVX2__)
  using Register = Vec<long long, GNNREDUCE_VECTOR_BYTES / 8>;
  GNNREDUCE_UNROLL
  for (size_t i = 0; i < sizeof(V) / sizeof(Register); ++i) {
    const auto part = load_raw<Register>(reinterpret_cast<const Register*>(&value) + i);
#ifdef __AVX512F__
    _mm512_stream_si512(static_cast<__m512i*>(to) + i, part);
#else
    _mm256_stream_si256(static_cast<__m256i*>(to) + i, part);
#endif
  }
#else
  store_raw(to, value);
#endif
}

GNNREDUCE_INLINE void finish_streaming() {
#ifdef __AVX2__
  _mm_sfence();
#endif
}

// Calls visit<lanes>(k) for whole vectors of floats, and then for narrower ones, up to exactly
// `count`.
template <class Visit>
GNNREDUCE_INLINE void across(int64_t count, Visit visit) {
  constexpr int N = kFull<float>;
  int64_t k = 0;
  for (; k + N <= count; k += N) visit.template operator()<N>(k);
  for (; k + 4 <= count; k += 4) visit.template operator()<4>(k);
  for (; k < count; ++k) visit.template operator()<1>(k);
}

}  // namespace gnnreduce::GNNREDUCE_ISA
