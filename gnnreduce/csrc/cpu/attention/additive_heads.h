// Groups of heads as vectors. The last one to three heads fill part of a vector, since a plain
// number is slower to select from and takes a pass for each head.
#pragma once

#include <algorithm>

#include "../vectors/memory.h"

namespace gnnreduce::GNNREDUCE_ISA {

template <class A>
constexpr int kFewestLanes = std::min(kFull<A>, 4);

// M heads in the first lanes. What the other lanes hold is never stored.
template <class A, int M>
using Heads = Vec<A, std::max(M, kFewestLanes<A>)>;

// Calls step<count>(head) for groups that cover the heads without overlapping.
template <class A, class Step>
GNNREDUCE_INLINE void each_group(int64_t heads, Step step) {
  constexpr int kWide = std::min(kFull<A>, 8);
  int64_t head = 0;
  for (; head + kWide <= heads; head += kWide) step.template operator()<kWide>(head);
  if constexpr (kWide > 4) {
    if (head + 4 <= heads) step.template operator()<4>(std::exchange(head, head + 4));
  }
  if constexpr (kWide > 2) {
    if (heads - head == 3) step.template operator()<3>(head);
    if (heads - head == 2) step.template operator()<2>(head);
  }
  if (heads - head == 1) step.template operator()<1>(head);
}

template <int M, class A>
GNNREDUCE_INLINE Heads<A, M> load_heads(const A* from) {
  if constexpr (M >= kFewestLanes<A>) {
    return load<M>(from);
  } else {
    return [&]<size_t... I>(std::index_sequence<I...>)
               GNNREDUCE_LAMBDA { return Heads<A, M>{from[I]...}; }(std::make_index_sequence<M>{});
  }
}

template <int M, class A>
GNNREDUCE_INLINE void store_heads(A* to, Heads<A, M> value) {
  if constexpr (M >= kFewestLanes<A>) {
    store(to, value);
  } else {
    GNNREDUCE_UNROLL
    for (int i = 0; i < M; ++i) to[i] = value[i];
  }
}

}  // namespace gnnreduce::GNNREDUCE_ISA
