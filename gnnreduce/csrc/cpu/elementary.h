// Elementary functions of float32 vectors, each within a few units in the last place.
#pragma once

#include <cmath>

#include "simd.h"

namespace gnnreduce::GNNREDUCE_ISA::elementary {

using V = Vec<float, kFull<float>>;
using I = Bits<V>;

GNNREDUCE_INLINE V all(float value) { return splat<V>(value); }
GNNREDUCE_INLINE V abs(V x) { return reinterpret<V>(reinterpret<I>(x) & INT32_MAX); }
GNNREDUCE_INLINE V with_sign_of(V size, V x) {
  return reinterpret<V>(reinterpret<I>(size) | (reinterpret<I>(x) & INT32_MIN));
}

// c0 + c1 x + c2 x^2 + ...
template <class... Rest>
GNNREDUCE_INLINE V polynomial(V x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return all(first);
  } else {
    return polynomial(x, rest...) * x + float(first);
  }
}

GNNREDUCE_INLINE V sqrt(V x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#else
  for (int i = 0; i < kLanes<V>; ++i) x[i] = std::sqrt(x[i]);
  return x;
#endif
}

// exp(r) - 1, for |r| up to ln(2) / 2.
GNNREDUCE_INLINE V small_expm1(V r) {
  return r + r * r * polynomial(r, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040);
}

// 2^n exp(r). The power is applied in two halves, so that it can overflow or be subnormal.
GNNREDUCE_INLINE V exp(V x) {
  constexpr float kRounder = 3 << 22;
  x = x < -105.0f ? all(-105) : x > 90.0f ? all(90) : x;
  const V rounded = x * 1.44269504f + kRounder, n = rounded - kRounder;
  const V r = x - n * 0.693145751953125f - n * 1.42860682e-6f;
  const I whole = reinterpret<I>(rounded) - reinterpret<int32_t>(kRounder), half = whole >> 1;
  const auto power = [](I of) GNNREDUCE_LAMBDA { return reinterpret<V>((of + 127) << 23); };
  return (small_expm1(r) + 1.0f) * power(half) * power(whole - half);
}

GNNREDUCE_INLINE V expm1(V x) { return abs(x) < 0.34f ? small_expm1(x) : exp(x) - 1.0f; }
GNNREDUCE_INLINE V sigmoid(V x) { return 1.0f / (exp(-x) + 1.0f); }

GNNREDUCE_INLINE V tanh(V x) {
  const V grown = expm1(abs(x) > 10.0f ? all(20) : 2.0f * abs(x));
  return with_sign_of(grown / (grown + 2.0f), x);
}

// ln((1 + s) / (1 - s)), for |s| up to 1/3.
GNNREDUCE_INLINE V log_of_ratio(V s) {
  return s * polynomial(s * s, 2, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13);
}

// x = 2^n m, with m between the roots of 1/2 and of 2.
GNNREDUCE_INLINE V log(V x) {
  const auto is_subnormal = x < 0x1p-126f;
  const I bits = reinterpret<I>(is_subnormal ? x * 0x1p24f : x);
  const I n = (bits - reinterpret<int32_t>(0.70710678f)) >> 23;
  const V m = reinterpret<V>(bits - (n << 23));
  const V count = convert<float>(n) - (is_subnormal ? all(24) : all(0));
  const V found = count * 0.69314718f + log_of_ratio((m - 1.0f) / (m + 1.0f));
  return x > 0.0f ? (x == highest<V>() ? x : found) : x == 0.0f ? lowest<V>() : all(NAN);
}

GNNREDUCE_INLINE V log1p(V x) {
  return abs(x) < 0.5f ? log_of_ratio(x / (x + 2.0f)) : log(x + 1.0f);
}

GNNREDUCE_INLINE V softplus(V x) {
  const V small = exp(-abs(x));
  return (x > 0.0f ? x : all(0)) + log_of_ratio(small / (small + 2.0f));
}

// Its Taylor series near 0, and formula 7.1.26 of Abramowitz and Stegun elsewhere.
GNNREDUCE_INLINE V erf(V x) {
  const V square = x * x, t = 1.0f / (1.0f + 0.3275911f * abs(x));
  const V near = polynomial(square, 1, -1. / 3, 1. / 10, -1. / 42, 1. / 216, -1. / 1320, 1. / 9360);
  const V tail = t * polynomial(t, .254829592, -.284496736, 1.421413741, -1.453152027, 1.061405429);
  return square < 0.36f ? 1.12837917f * x * near : with_sign_of(1.0f - tail * exp(-square), x);
}

// The sine of x plus kQuarters quarter turns. Pi is taken in parts whose multiples are exact.
template <int kQuarters>
GNNREDUCE_INLINE V sine(V x) {
  constexpr float kRounder = 3 << 22, kLargest = 4096;
  const V rounded = x * 0.63661977f + kRounder, n = rounded - kRounder;
  const V r = x - n * 1.5703125f - n * 4.837512969970703125e-4f - n * 7.54978995489188216e-8f;
  const V s = r * r;
  const V odd = r + r * s * polynomial(s, -1. / 6, 1. / 120, -1. / 5040, 1. / 362880);
  const V even = polynomial(s, 1, -1. / 2, 1. / 24, -1. / 720, 1. / 40320, -1. / 3628800);
  const I quarter = reinterpret<I>(rounded) + kQuarters;
  V found = (quarter & 1) != 0 ? even : odd;
  found = (quarter & 2) != 0 ? -found : found;
  if (sum_lanes(abs(x) > kLargest ? all(1) : all(0)) > 0) {
    for (int i = 0; i < kLanes<V>; ++i) {
      if (std::fabs(x[i]) > kLargest) found[i] = kQuarters ? std::cos(x[i]) : std::sin(x[i]);
    }
  }
  return found;
}

}  // namespace gnnreduce::GNNREDUCE_ISA::elementary
