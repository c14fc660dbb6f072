// Samples the neighbourhoods of seed nodes, hop by hop.
#pragma once

#include <cstdint>
#include <vector>

namespace gnnreduce {

// The edges into node v are positions [indptr[v], indptr[v + 1]) of `sources`. Unlike a plan, these
// arrays may be the caller's, or a mapped file, so every value is checked as it is read.
struct SampleJob {
  const int64_t* indptr;
  int64_t nodes;
  const void* sources;
  bool wide;
  int64_t edges;
  const int64_t* seeds;
  int64_t count;
  std::vector<int64_t> fanouts;  // -1 takes every edge
  bool replace;
  uint64_t seed;
};

// Rows are numbered in the order of their first appearance, the seeds first. Edges are sorted by
// target.
struct Sample {
  std::vector<int64_t> nodes;       // the node in each row
  std::vector<int64_t> edge_index;  // the source rows, then the target rows
  std::vector<int64_t> positions;   // of each edge in `sources`
  std::vector<int64_t> nodes_per_hop, edges_per_hop;
};

// Throws std::out_of_range for a bad seed, pointer or source.
Sample sample(const SampleJob& job);

}  // namespace gnnreduce
