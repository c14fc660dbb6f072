// Elementary functions of float32 and float64 vectors, each within a few units in the last place.
#pragma once

#include <cmath>

#include "simd.h"

namespace gnnreduce::GNNREDUCE_ISA::elementary {

template <class V>
constexpr bool kIsSingle = sizeof(Lane<V>) == 4;
template <class V>
constexpr int kMantissa = kIsSingle<V> ? 23 : 52;
// Adding this leaves the nearest integer in the low bits.
template <class V>
constexpr Lane<V> kRounder = 3LL << (kMantissa<V> - 1);

// The first of two numbers in float32, and the second in float64.
template <class V>
GNNREDUCE_INLINE V number(double single, double wide) {
  return splat<V>(Lane<V>(kIsSingle<V> ? single : wide));
}
template <class V>
GNNREDUCE_INLINE V number(double value) {
  return splat<V>(Lane<V>(value));
}

template <class V>
GNNREDUCE_INLINE Bits<V> sign_bit() {
  return reinterpret<Bits<V>>(number<V>(-0.0));
}
template <class V>
GNNREDUCE_INLINE V abs(V x) {
  return reinterpret<V>(reinterpret<Bits<V>>(x) & ~sign_bit<V>());
}
template <class V>
GNNREDUCE_INLINE V with_sign_of(V size, V x) {
  return reinterpret<V>(reinterpret<Bits<V>>(size) | (reinterpret<Bits<V>>(x) & sign_bit<V>()));
}

constexpr double factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }

// c(0) + c(1) x + ..., with as many terms as float32 or float64 needs.
template <int kSingleTerms, int kWideTerms, class V, class Coefficient>
GNNREDUCE_INLINE V series(V x, Coefficient) {
  constexpr int kLast = (kIsSingle<V> ? kSingleTerms : kWideTerms) - 1;
  return [&]<int... K>(std::integer_sequence<int, K...>) GNNREDUCE_LAMBDA {
    constexpr double kAll[] = {Coefficient{}(kLast - 1 - K)...}, kTop = Coefficient{}(kLast);
    V sum = number<V>(kTop);
    ((sum = sum * x + Lane<V>(kAll[K])), ...);
    return sum;
  }(std::make_integer_sequence<int, kLast>{});
}

template <class V>
GNNREDUCE_INLINE V sqrt(V x) {
#if defined(__AVX512F__)
  if constexpr (kIsSingle<V>) return _mm512_maskz_sqrt_ps(0xffff, x);
  if constexpr (!kIsSingle<V>) return _mm512_maskz_sqrt_pd(0xff, x);
#elif defined(__AVX2__)
  if constexpr (kIsSingle<V>) return _mm256_sqrt_ps(x);
  if constexpr (!kIsSingle<V>) return _mm256_sqrt_pd(x);
#elif defined(__aarch64__) && GNNREDUCE_VECTOR_BYTES == 16
  if constexpr (kIsSingle<V>) return vsqrtq_f32(x);
  if constexpr (!kIsSingle<V>) return vsqrtq_f64(x);
#else
  for (int i = 0; i < kLanes<V>; ++i) x[i] = std::sqrt(x[i]);
  return x;
#endif
}

// exp(r) - 1, for |r| up to ln(2) / 2.
template <class V>
GNNREDUCE_INLINE V small_expm1(V r) {
  return r + r * r * series<6, 12>(r, [](int k) { return 1 / factorial(k + 2); });
}

// 2^n exp(r). ln 2 is taken in two parts, the first short enough that its product with n is exact.
template <class V>
GNNREDUCE_INLINE V exp(V x) {
  const V low = number<V>(-105, -746), high = number<V>(90, 711);
  x = x < low ? low : x > high ? high : x;
  const V rounded = x * number<V>(1.44269504088896340736) + kRounder<V>, n = rounded - kRounder<V>;
  const V r = x - n * number<V>(0.693145751953125) - n * number<V>(1.42860682030941723212e-6);
  const V mantissa = small_expm1(r) + 1;
#if defined(__AVX512F__)
  if constexpr (kIsSingle<V>) return _mm512_maskz_scalef_ps(0xffff, mantissa, n);
  if constexpr (!kIsSingle<V>) return _mm512_maskz_scalef_pd(0xff, mantissa, n);
#else
  // The power is applied in two halves, so that it can overflow or be subnormal.
  using I = Bits<V>;
  const I whole = reinterpret<I>(rounded) - reinterpret<I>(splat<V>(kRounder<V>)),
          half = whole >> 1;
  const auto power = [](I of) GNNREDUCE_LAMBDA {
    return reinterpret<V>((of + (kIsSingle<V> ? 127 : 1023)) << kMantissa<V>);
  };
  return mantissa * power(half) * power(whole - half);
#endif
}

template <class V>
GNNREDUCE_INLINE V expm1(V x) {
  return abs(x) < number<V>(0.34) ? small_expm1(x) : exp(x) - 1;
}
template <class V>
GNNREDUCE_INLINE V sigmoid(V x) {
  return 1 / (exp(-x) + 1);
}

template <class V>
GNNREDUCE_INLINE V tanh(V x) {
  const V grown = expm1(abs(x) > 20 ? number<V>(40) : 2 * abs(x));
  return with_sign_of(grown / (grown + 2), x);
}

// ln((1 + s) / (1 - s)), for |s| up to 1/3.
template <class V>
GNNREDUCE_INLINE V log_of_ratio(V s) {
  return s * series<7, 16>(s * s, [](int k) { return 2. / (2 * k + 1); });
}

// x = 2^n m, with m between the roots of 1/2 and of 2.
template <class V>
GNNREDUCE_INLINE V log(V x) {
  using I = Bits<V>;
  const auto is_subnormal = x < std::numeric_limits<Lane<V>>::min();
  const I bits = reinterpret<I>(is_subnormal ? x * number<V>(0x1p60) : x);
  const I n = (bits - reinterpret<I>(number<V>(0.7071067811865475))) >> kMantissa<V>;
  const V m = reinterpret<V>(bits - (n << kMantissa<V>));
  const V count = convert<Lane<V>>(n) - (is_subnormal ? number<V>(60) : V{});
  const V found = count * number<V>(0.6931471805599453) + log_of_ratio((m - 1) / (m + 1));
  return x > 0 ? (x == highest<V>() ? x : found) : x == 0 ? lowest<V>() : number<V>(NAN);
}

template <class V>
GNNREDUCE_INLINE V log1p(V x) {
  return abs(x) < number<V>(0.5) ? log_of_ratio(x / (x + 2)) : log(x + 1);
}

template <class V>
GNNREDUCE_INLINE V softplus(V x) {
  const V small = exp(-abs(x));
  return (x > 0 ? x : V{}) + log_of_ratio(small / (small + 2));
}

// In float32, its Taylor series near 0, and formula 7.1.26 of Abramowitz and Stegun elsewhere.
template <class V>
GNNREDUCE_INLINE V erf(V x) {
  if constexpr (kIsSingle<V>) {
    const V square = x * x, t = 1 / (1 + 0.3275911f * abs(x));
    const V near = series<7, 7>(-square, [](int k) { return 1 / factorial(k) / (2 * k + 1); });
    const V tail = t * series<5, 5>(t, [](int k) {
                     constexpr double kTerms[] = {.254829592, -.284496736, 1.421413741,
                                                  -1.453152027, 1.061405429};
                     return kTerms[k];
                   });
    return square < 0.36f ? 1.12837917f * x * near : with_sign_of(1 - tail * exp(-square), x);
  } else {
    for (int i = 0; i < kLanes<V>; ++i) x[i] = std::erf(x[i]);
    return x;
  }
}

// The sine of x plus kQuarters quarter turns. Pi is taken in parts whose multiples are exact.
template <int kQuarters, class V>
GNNREDUCE_INLINE V sine(V x) {
  constexpr Lane<V> kLargest = 4096;
  const V rounded = x * number<V>(0.6366197723675814) + kRounder<V>, n = rounded - kRounder<V>;
  const V r = x - n * number<V>(1.5703125, 1.57079632673412561417) -
              n * number<V>(4.837512969970703125e-4, 6.07710050630396597660e-11) -
              n * number<V>(7.54978995489188216e-8, 2.02226624879595063154e-21);
  const V s = -r * r;
  const V odd = r + r * s * series<4, 8>(s, [](int k) { return 1 / factorial(2 * k + 3); });
  const V even = series<6, 9>(s, [](int k) { return 1 / factorial(2 * k); });
  const Bits<V> quarter = reinterpret<Bits<V>>(rounded) + kQuarters;
  V found = (quarter & 1) != 0 ? even : odd;
  found = (quarter & 2) != 0 ? -found : found;
  if (sum_lanes(abs(x) > kLargest ? number<V>(1) : V{}) > 0) {
    for (int i = 0; i < kLanes<V>; ++i) {
      if (std::fabs(x[i]) > kLargest) found[i] = kQuarters ? std::cos(x[i]) : std::sin(x[i]);
    }
  }
  return found;
}

}  // namespace gnnreduce::GNNREDUCE_ISA::elementary
