// The reductions, shared by the CPU and CUDA kernels; NVRTC has no standard headers, so neither
// does this file. `V` is a number or a vector of numbers, and `L` the matching type for labels.
//
// A reducer is started, updated with each message of a block in order, merged with the blocks
// that follow it, and finished. The backend declares these before including this file:
//   GNNREDUCE_INLINE             the qualifier of an inlined function
//   Lane<V>                      the type of one lane of V
//   splat<V>(x)                  x in every lane
//   lowest<V>(), highest<V>()    the ends of V's range: infinities for floats
//   choose(mask, a, b)           a where mask holds, else b; the lanes may be wider than the mask's
//   spread_nan(best, message)    NaN where message is NaN, else best
//   exp_nonpositive(x)           exp for x <= 0 or NaN
#pragma once

// In the order of the table in _base/reductions.py.
enum class Reduce : int { kSum, kMean, kMul, kMin, kMax, kVar, kLogSumExp, kEnd };
enum class Combine : int { kAdd, kSub, kMul, kDiv };

// Edges in one block of a long row. Blocks are counted from the row's start, so a result never
// depends on who computes which block. It also bounds the rounding error of long sums.
constexpr long long kBlock = 2048;

// Where the partial state of a long row's block is kept, out of 2 * (edges / kBlock + 1) slots.
// Any kBlock consecutive edges hold the start of at most one first block and one later block.
GNNREDUCE_INLINE long long block_slot(long long row_begin, long long block_begin) {
  return 2 * (block_begin / kBlock) + (block_begin == row_begin ? 1 : 0);
}

// What a reducer writes: a value in the input's dtype, that and the winner's label, or two
// statistics in the accumulator's dtype.
enum class Yields : int { kValue, kValueAndArg, kStatistics };

template <class V>
constexpr bool kIsFloat = Lane<V>(0.5) != Lane<V>(0);

template <class V>
GNNREDUCE_INLINE V combine(Combine op, V a, V b) {
  if (op == Combine::kAdd) return a + b;
  if (op == Combine::kSub) return a - b;
  if constexpr (kIsFloat<V>) {
    if (op == Combine::kDiv) return a / b;
  }
  return a * b;
}

// The mean of `count` > 0 entries. Integers round towards minus infinity.
template <class V>
GNNREDUCE_INLINE V average(V total, long long count) {
  const V n = splat<V>(Lane<V>(count));
  const V quotient = total / n;
  if constexpr (kIsFloat<V>) {
    return quotient;
  } else {
    return quotient * n > total ? quotient - 1 : quotient;
  }
}

template <class V, class L>
struct Sum {
  static constexpr Yields kYields = Yields::kValue;
  V total;
  GNNREDUCE_INLINE void start(L) { total = splat<V>(0); }
  GNNREDUCE_INLINE void update(V message, L) { total += message; }
  GNNREDUCE_INLINE void merge(const Sum& later) { total += later.total; }
  GNNREDUCE_INLINE V value(bool) const { return total; }
};

// A float product is `total` times kStep to the power `steps`, so that no partial product leaves
// the range of V. Scaling by a power of two is exact, and so changes no rounding.
template <class V, class L>
struct Product {
  static constexpr Yields kYields = Yields::kValue;
  static constexpr double kRoot = sizeof(Lane<V>) == 4 ? 0x1p32 : 0x1p256, kStep = kRoot * kRoot;
  V total, steps;
  GNNREDUCE_INLINE void start(L) {
    total = splat<V>(1);
    steps = splat<V>(0);
  }
  GNNREDUCE_INLINE void update(V message, L) {
    total = nearer_one(total * nearer_one(nearer_one(message)));
  }
  GNNREDUCE_INLINE void merge(const Product& later) {
    steps += later.steps;
    total = nearer_one(total * later.total);
  }
  GNNREDUCE_INLINE V value(bool) const {
    V result = total;
    if constexpr (kIsFloat<V>) {
      // Three steps either way leave the range.
      for (int done = 0; done < 3; ++done) {
        result *= factor(steps > splat<V>(done), steps < splat<V>(-done));
      }
    }
    return result;
  }

  template <class Mask>
  GNNREDUCE_INLINE static V factor(Mask up, Mask down) {
    return choose(up, splat<V>(kStep), choose(down, splat<V>(1 / kStep), splat<V>(1)));
  }
  // One step towards [1 / kRoot, kRoot], which two steps reach from any finite number but 0.
  GNNREDUCE_INLINE V nearer_one(V number) {
    if constexpr (kIsFloat<V>) {
      const V size = choose(number < splat<V>(0), -number, number);
      const auto small = size<splat<V>(1 / kRoot), large = size> splat<V>(kRoot);
      steps += choose(small, splat<V>(-1), choose(large, splat<V>(1), splat<V>(0)));
      number *= factor(small, large);
    }
    return number;
  }
};

// Min or max with no record of the winner. NaN propagates.
template <class V, class L, bool kLargest>
struct Extreme {
  static constexpr Yields kYields = Yields::kValue;
  V best;
  GNNREDUCE_INLINE void start(L) { best = kLargest ? lowest<V>() : highest<V>(); }
  GNNREDUCE_INLINE void update(V message, L) {
    if constexpr (kLargest) {
      best = spread_nan(message > best ? message : best, message);
    } else {
      best = spread_nan(message < best ? message : best, message);
    }
  }
  GNNREDUCE_INLINE void merge(const Extreme& later) { update(later.best, L{}); }
  GNNREDUCE_INLINE V value(bool empty) const { return empty ? splat<V>(0) : best; }
};

// Min or max with the winner's label. The first of equal entries wins, and so does the first NaN.
// `start` takes the first entry's label, which stands if no entry beats the starting infinity.
template <class V, class L, bool kLargest>
struct ArgExtreme {
  static constexpr Yields kYields = Yields::kValueAndArg;
  V best;
  L arg;
  GNNREDUCE_INLINE void start(L first) {
    best = kLargest ? lowest<V>() : highest<V>();
    arg = first;
  }
  GNNREDUCE_INLINE void update(V message, L label) {
    const auto keep = (kLargest ? message <= best : message >= best) | (best != best);
    best = choose(keep, best, message);
    arg = choose(keep, arg, label);
  }
  GNNREDUCE_INLINE void merge(const ArgExtreme& later) { update(later.best, later.arg); }
  GNNREDUCE_INLINE V value(bool empty) const { return empty ? splat<V>(0) : best; }
};

// The mean and the biased variance, by Welford's update and Chan's merge.
template <class V, class L>
struct Moments {
  static constexpr Yields kYields = Yields::kStatistics;
  V count, mean, squares;
  GNNREDUCE_INLINE void start(L) { count = mean = squares = splat<V>(0); }
  GNNREDUCE_INLINE void update(V message, L) {
    const V delta = message - mean;
    count += splat<V>(1);
    mean += delta / count;
    squares += delta * (message - mean);
  }
  // `later` is not empty.
  GNNREDUCE_INLINE void merge(const Moments& later) {
    const V delta = later.mean - mean;
    const V step = delta * (later.count / (count + later.count));
    squares += later.squares + delta * (step * count);
    mean += step;
    count += later.count;
  }
  GNNREDUCE_INLINE V first(bool) const { return mean; }
  GNNREDUCE_INLINE V second(bool empty) const { return empty ? squares : squares / count; }
};

// The largest entry and the sum of exp(entry - largest), in one pass with one exp an entry.
// An empty row gives a total of 0, and a NaN entry a total of NaN.
template <class V, class L>
struct ExpSum {
  static constexpr Yields kYields = Yields::kStatistics;
  V peak, total;
  GNNREDUCE_INLINE void start(L) {
    peak = lowest<V>();
    total = splat<V>(0);
  }
  GNNREDUCE_INLINE void update(V message, L) { add(message, splat<V>(1)); }
  GNNREDUCE_INLINE void merge(const ExpSum& later) { add(later.peak, later.total); }
  GNNREDUCE_INLINE V first(bool) const { return peak; }
  GNNREDUCE_INLINE V second(bool) const { return total; }

  GNNREDUCE_INLINE void add(V other_peak, V other_total) {
    const auto rises = other_peak > peak;
    const V gap = rises ? peak - other_peak : other_peak - peak;
    // Equal infinities are no gap apart.
    const V scale = exp_nonpositive(other_peak == peak ? splat<V>(0) : gap);
    total = rises ? total * scale + other_total : other_total * scale + total;
    peak = rises ? other_peak : peak;
  }
};

// score - peak for a softmax: a masked score stays -inf even when the whole row is masked.
template <class V>
GNNREDUCE_INLINE V below_peak(V score, V peak) {
  return score == lowest<V>() ? score : (score == peak ? splat<V>(0) : score - peak);
}

template <class V, class L>
using Min = Extreme<V, L, false>;
template <class V, class L>
using Max = Extreme<V, L, true>;
template <class V, class L>
using ArgMin = ArgExtreme<V, L, false>;
template <class V, class L>
using ArgMax = ArgExtreme<V, L, true>;

// Each reduction's reducer. A mean is a sum that the kernel divides.
template <Reduce kReduce, class V, class L, bool kArgs>
GNNREDUCE_INLINE auto reducer_of() {
  if constexpr (kReduce == Reduce::kSum || kReduce == Reduce::kMean) return Sum<V, L>{};
  if constexpr (kReduce == Reduce::kMul) return Product<V, L>{};
  if constexpr (kReduce == Reduce::kMin && kArgs) return ArgMin<V, L>{};
  if constexpr (kReduce == Reduce::kMin && !kArgs) return Min<V, L>{};
  if constexpr (kReduce == Reduce::kMax && kArgs) return ArgMax<V, L>{};
  if constexpr (kReduce == Reduce::kMax && !kArgs) return Max<V, L>{};
  if constexpr (kReduce == Reduce::kVar) return Moments<V, L>{};
  if constexpr (kReduce == Reduce::kLogSumExp) return ExpSum<V, L>{};
}

template <Reduce kReduce, class V, class L, bool kArgs>
using ReducerOf = decltype(reducer_of<kReduce, V, L, kArgs>());
