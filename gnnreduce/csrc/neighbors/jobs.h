// Searches in batches of point clouds. The caller has checked every pointer and coordinate, and has
// scaled the coordinates so that no squared distance overflows.
#pragma once

#include <cstdint>
#include <functional>
#include <utility>

namespace gnnreduce {

// Cloud c is rows [ptr[c], ptr[c + 1]) of a contiguous matrix, and has fewer than 2^31 of them.
struct Clouds {
  const void* points;
  const int64_t* ptr;
  int64_t count, dims;
  bool is_double;

  int64_t size(int64_t cloud) const { return ptr[cloud + 1] - ptr[cloud]; }
};

// For each row of y, the `most` nearest rows of x in its cloud whose squared distance is below
// `limit`: nearest first, and of equally near ones the lower first.
struct SearchJob {
  Clouds x, y;
  int64_t most;
  double limit;
  const int64_t* own;  // optional: for each row of y, a row of x that the search passes over
  bool own_first;      // whether that row then leads the result, besides the `most`
  // Gives room for this many rows of y, and as many of x.
  std::function<std::pair<int64_t*, int64_t*>(int64_t)> allocate;
};

// Fills out[out_ptr[c] : out_ptr[c + 1]] with distinct rows of cloud c: its `first[c]`-th, and then
// each time the farthest from all before it, or the lowest of the farthest.
struct FarthestJob {
  Clouds x;
  const int64_t *first, *out_ptr;
  int64_t* out;
};

}  // namespace gnnreduce
