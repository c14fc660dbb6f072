// Sums of products over each head's columns, for sddmm and attention.
#pragma once

#include "memory.h"

namespace gnnreduce::GNNREDUCE_ISA {

// How vectors of N cover `width` >= N columns: whole ones, and then one that ends at the last
// column, of which only the new lanes count.
template <class A, int N>
struct Cover {
  using V = Vec<A, N>;
  int64_t width, whole;
  decltype(V{} > V{}) is_new;

  explicit Cover(int64_t width) : width(width), whole(width / N * N) {
    static constexpr A kLane[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    is_new = load<N>(kLane) >= A(N - (width - whole));
  }

  GNNREDUCE_INLINE V tail(V product) const { return choose(is_new, product, V{}); }

  // The sums of product(i, column) for i from 0 to 3. Taking four at once shares the loop and the
  // sums across lanes, and no result depends on its place among the four.
  template <class Product>
  GNNREDUCE_INLINE Vec<A, 4> four(Product product) const {
    V totals[4];
    GNNREDUCE_UNROLL
    for (int i = 0; i < 4; ++i) totals[i] = V{} + product(i, 0);
    for (int64_t k = N; k < whole; k += N) {
      GNNREDUCE_UNROLL
      for (int i = 0; i < 4; ++i) totals[i] += product(i, k);
    }
    if (whole < width) {
      GNNREDUCE_UNROLL
      for (int i = 0; i < 4; ++i) totals[i] += tail(product(i, width - N));
    }
    return sum_lanes_of_four(totals);
  }

  // into[head] = the sum of product(column) over that head's columns.
  template <class Product>
  GNNREDUCE_INLINE void sum_heads(int64_t heads, A* into, Product product) const {
    int64_t head = 0;
    for (; head + 4 <= heads; head += 4) {
      store(into + head, four([&](int i, int64_t k)
                                  GNNREDUCE_LAMBDA { return product((head + i) * width + k); }));
    }
    for (; head < heads; ++head) {
      const int64_t at = head * width;
      V even = product(at), odd{};
      int64_t k = N;
      for (; k + N < whole; k += 2 * N) {
        odd += product(at + k);
        even += product(at + k + N);
      }
      if (k < whole) odd += product(at + k);
      if (whole < width) even += tail(product(at + width - N));
      into[head] = sum_lanes(even + odd);
    }
  }
};

}  // namespace gnnreduce::GNNREDUCE_ISA
