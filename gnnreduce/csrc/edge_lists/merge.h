// Sorts listed edges, merges the repeated ones and writes undirected ones in both directions.
#pragma once

#include <cstdint>
#include <memory>

namespace gnnreduce {

struct MergeJob {
  const int32_t *source, *target;
  const double* weight;  // or null
  int64_t rows, nodes;
  bool directed;
};

// Edges are sorted by source and target. Undirected ones come with the lower end first, and then
// once more, turned round, except for self-loops.
struct Merged {
  int64_t edges;
  std::unique_ptr<int64_t[]> edge_index;  // the sources, then the targets
  std::unique_ptr<float[]> weight;
  int64_t repeats;  // the rows that were merged into others
};

// Rows that list every undirected edge both ways, with equal weights, mean each edge once.
// Throws std::out_of_range for an end that is not a node.
Merged merge_edges(const MergeJob& job);

}  // namespace gnnreduce
