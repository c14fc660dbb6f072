// Samplers that choose nodes, and then take the edges between them.
#pragma once

#include "sampler.h"

namespace gnnreduce {

// Compressed rows over the chosen nodes, with each edge's position in the whole graph.
struct Subgraph {
  Integers indptr, columns, positions;
};

// The edges from the nodes `rows` to the nodes `columns`, in the graph's order. A node that is
// listed twice among the columns takes its first number.
Subgraph induce(const Adjacency& graph, const Numbers& rows, const Numbers& columns);

// ShaDow (Zeng et al., 2021). Each seed gets a subgraph of its own, over the sorted nodes that
// `hops` rounds of drawing reach. A node draws once for each time that it was drawn, and takes all
// of its edges if it has no more than `fanout`.
struct EgoJob {
  Adjacency graph;
  Numbers seeds;
  int64_t hops, fanout;
  bool replace;
  uint64_t seed;
};

struct EgoGraphs {
  Subgraph edges;
  Integers nodes, starts, roots;  // the node in each row; each seed's first row, and its own
};

EgoGraphs ego_graphs(const EgoJob& job);

// HGSampling (Hu et al., 2020). Each chosen node spreads a budget of 1 over its sources in each
// relation, and each hop draws counts[kind][hop] new nodes in proportion to their squared budgets.
// A node reads at most `most_edges` random edges of a relation, there and for the result.
struct BudgetJob {
  std::vector<NodeKind> kinds;
  std::vector<Relation> relations;
  std::vector<std::vector<int64_t>> counts;
  int64_t hops, most_edges;
  uint64_t seed;
};

struct BudgetSample {
  std::vector<Integers> nodes;
  std::vector<Subgraph> relations;
};

BudgetSample sample_by_budget(const BudgetJob& job);

}  // namespace gnnreduce
