// Samples the neighbourhoods of seed nodes, hop by hop, in a graph with any kinds of node and edge.
#pragma once

#include <vector>

#include "../cpu/runtime/threads.h"
#include "adjacency.h"

namespace gnnreduce {

// One kind of edge, grouped by target.
struct Relation {
  int64_t source, target;  // kinds of node
  Adjacency edges;
  std::vector<int64_t> fanouts;  // for each hop; -1 takes every edge
  Numbers weight;                // optional, for each edge
  Numbers time;                  // optional, for each edge or each source; it rises along a row
  bool is_time_at_source;
  uint8_t* is_in_order;  // with `time`: for each row, whether a job has checked that it rises
};

struct NodeKind {
  int64_t count;  // INT64_MAX if it is not known
  Numbers seeds;
};

// If `disjoint`, each seed has a group of rows of its own; they are numbered kind after kind.
// Otherwise there is one group.
struct SampleJob {
  std::vector<NodeKind> kinds;
  std::vector<Relation> relations;
  int64_t hops;
  bool replace, disjoint;
  // If any relation has a time, the latest that each group may reach: as an integer, and as a
  // float.
  Numbers group_time[2];
  bool latest;  // whether to take the latest edges up to then
  uint64_t seed;
};

// Leaves new values unset, as they are about to be written.
template <class T>
struct Unset : std::allocator<T> {
  template <class U>
  struct rebind {
    using other = Unset<U>;
  };
  T* allocate(size_t count) {
    T* const data = std::allocator<T>::allocate(count);
    prefer_huge_pages(data, count * sizeof(T));
    return data;
  }
  void construct(T*) {}
  void construct(T* at, const T& value) { *at = value; }
};
using Integers = std::vector<int64_t, Unset<int64_t>>;

// Rows are numbered hop by hop, then group by group, and then by their first appearance.
struct SampledNodes {
  Integers nodes;  // the node in each row; if disjoint, the group of each row comes first
  std::vector<int64_t> per_hop;
};

// They are sorted by target.
struct SampledEdges {
  Integers edge_index;  // the source rows, then the target rows
  Integers positions;   // of each edge in its relation
  std::vector<int64_t> per_hop;
};

struct Sample {
  std::vector<SampledNodes> kinds;
  std::vector<SampledEdges> relations;
};

// Throws std::invalid_argument for a bad time or weight.
Sample sample(const SampleJob& job);

}  // namespace gnnreduce
