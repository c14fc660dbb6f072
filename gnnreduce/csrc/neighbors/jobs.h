// Searches in batches of point clouds. The caller has checked every pointer and coordinate, and has
// scaled the coordinates so that no squared distance overflows.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>

namespace gnnreduce {

// Cloud c is rows [ptr[c], ptr[c + 1]) of a contiguous matrix, and has fewer than 2^31 of them.
struct Clouds {
  const void* points;
  const int64_t* ptr;
  int64_t count, dims;
  bool is_double;

  int64_t size(int64_t cloud) const { return ptr[cloud + 1] - ptr[cloud]; }

  // Calls visit(cloud, from, to) for each cloud's part of a range of rows.
  template <class Visit>
  void each_part(int64_t begin, int64_t end, Visit visit) const {
    int64_t cloud = std::upper_bound(ptr, ptr + count, begin) - ptr - 1;
    for (; begin < end; begin = ptr[++cloud]) visit(cloud, begin, std::min(end, ptr[cloud + 1]));
  }
};

// The rows of x may be periodic images. A result then names an image's atom, and has the image's
// shift less that of the query's own image.
struct Images {
  const int64_t* atoms;
  const void* shifts;  // rows x dims
  bool is_double;
};

// For each row of y, the `most` nearest rows of x in its cloud whose squared distance is below
// `limit`: nearest first, and of equally near ones the lower first.
struct SearchJob {
  Clouds x, y;
  int64_t most;
  double limit;
  const int64_t* own;  // optional: for each row of y, a row of x that the search passes over
  bool own_first;      // whether that row then leads the result, besides the `most`
  Images images;       // optional; it needs `own`, which does not lead
  // The addresses for this many results: their rows of y, their rows of x, and any shifts.
  std::function<std::array<uintptr_t, 3>(int64_t)> allocate;
};

// Fills out[out_ptr[c] : out_ptr[c + 1]] with distinct rows of cloud c: its `first[c]`-th, and then
// each time the farthest from all before it, or the lowest of the farthest.
struct FarthestJob {
  Clouds x;
  const int64_t *first, *out_ptr;
  int64_t* out;
};

}  // namespace gnnreduce
