// Random streams, and draws from a row's edges.
#pragma once

#include <cstdint>

namespace gnnreduce {

constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;

// SplitMix64 (Steele, Lea and Flood, 2014).
class Random {
 public:
  Random(uint64_t seed, uint64_t stream) : state_(mix(mix(seed) + stream * kGoldenRatio)) {}

  // Uniform on [0, limit), to within limit / 2^64.
  int64_t below(int64_t limit) {
    return static_cast<unsigned __int128>(mix(state_ += kGoldenRatio)) * uint64_t(limit) >> 64;
  }

  // Uniform on [0, 1).
  double fraction() { return below(int64_t{1} << 53) * 0x1p-53; }

 private:
  static uint64_t mix(uint64_t z) {
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
  }

  uint64_t state_;
};

// How many of 0 to count - 1 satisfy `holds`, which is true of the first ones alone. No branch
// depends on it.
template <class Holds>
int64_t count_leading(int64_t count, Holds holds) {
  if (count == 0) return 0;
  int64_t first = 0;
  for (; count > 1; count -= count / 2) first += holds(first + count / 2 - 1) * (count / 2);
  return first + holds(first);
}

// Floyd's algorithm: `count` distinct values below `limit`, every such set as likely as any other.
// `taken` has a bit for each value, and is all zero before and after.
inline void draw_distinct(Random& random, int64_t limit, int64_t count, uint64_t* taken,
                          int64_t* out) {
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t last = limit - count + i, drawn = random.below(last + 1);
    const uint64_t value = drawn + (taken[drawn / 64] >> drawn % 64 & 1) * (last - drawn);
    taken[value / 64] |= uint64_t{1} << value % 64;
    out[i] = value;
  }
  for (int64_t i = 0; i < count; ++i) taken[out[i] / 64] = 0;
}

// Draws `count` values below `limit`, each in proportion to its weight among those that are left:
// all of them if `taken`, which is as above, is null. Enough weights are positive. `sums` has room
// for `limit` numbers.
template <class Weight>
void draw_weighted(Random& random, int64_t limit, Weight weight, int64_t count, double* sums,
                   uint64_t* taken, int64_t* out) {
  const auto is_taken = [&](uint64_t i) { return taken && taken[i / 64] >> i % 64 & 1; };
  for (int64_t done = 0; done < count;) {
    double total = 0;
    for (int64_t i = 0; i < limit; ++i) sums[i] = total += done && is_taken(i) ? 0 : weight(i);
    // Drawing again after a repeat is exact. Once half of the weight is taken, it is summed anew.
    for (double left = total; done < count && left >= total / 2;) {
      const double mark = random.fraction() * total;
      const int64_t drawn = count_leading(limit, [&](int64_t i) { return sums[i] <= mark; });
      if (drawn == limit || is_taken(drawn)) continue;
      out[done++] = drawn;
      if (!taken) continue;
      taken[drawn / 64] |= uint64_t{1} << drawn % 64;
      if ((left -= weight(drawn)) <= 0) break;
    }
  }
  for (int64_t i = 0; taken && i < count; ++i) taken[out[i] / 64] = 0;
}

}  // namespace gnnreduce
