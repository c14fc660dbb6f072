// Random walks, and the random matching that halves a graph. Rows are the nodes that edges leave.
#pragma once

#include "adjacency.h"

namespace gnnreduce {

// After a step from t, an edge back to t weighs 1 / p, one to a node that t leads to weighs 1, and
// any other 1 / q (Grover and Leskovec, 2016). At a node with no edge a walk stays, by edge -1.
struct WalkJob {
  Adjacency graph;
  Numbers starts;
  int64_t steps;
  double p, q;
  uint64_t seed;
  int64_t* nodes;      // starts x (steps + 1)
  int64_t* positions;  // starts x steps
};

void walk(const WalkJob& job);

// Visits the nodes in a random order, and pairs each free one with a free neighbour: across its
// heaviest edge, of weight 0 or more, or else a random one. Both get the lower of their ids.
void match(const Adjacency& graph, const Numbers& weight, uint64_t seed, int64_t* clusters);

}  // namespace gnnreduce
