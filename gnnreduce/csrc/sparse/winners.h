// The gradient of a min or max over weighted sources. Each source reads its targets' winners and
// gradients as whole rows, which is several times quicker than moving single elements.
#pragma once

#include <cstdint>

namespace gnnreduce {

// All is contiguous, and comes from a checked plan.
template <class T>
struct WinnersJob {
  int64_t sources, width;
  const int64_t* indptr;   // the edges, grouped by source
  const int32_t* targets;  // in that order
  const int32_t* order;    // the edge at each position, or null if that is the position
  // Targets x width. With weights these name edges. Without, they name sources, and edges between
  // the same two nodes are neighbours in that order.
  const int32_t* winners;
  const T *grad, *weight, *x;
  T *grad_x, *grad_weight;  // the second, which needs x, may be null
};

template <class T>
void gradient_of_winners(const WinnersJob<T>& job);

}  // namespace gnnreduce
