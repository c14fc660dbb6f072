// Searches in batches of point clouds. The caller has checked every pointer and coordinate, and has
// scaled the coordinates so that no squared distance overflows.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>

namespace gnnreduce {

// Of the arrays of a result, which the caller allocates once their length is known; or 0.
using Addresses = std::array<uintptr_t, 3>;
using Allocate = std::function<Addresses(int64_t)>;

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
  Allocate allocate;   // the rows of y, the rows of x, and any shifts
};

// Fills out[out_ptr[c] : out_ptr[c + 1]] with distinct rows of cloud c: its `first[c]`-th, and then
// each time the farthest from all before it, or the lowest of the farthest.
struct FarthestJob {
  Clouds x;
  const int64_t *first, *out_ptr;
  int64_t* out;
};

// The periodic images of atoms in or near their cell: atom by atom, and then by shift.
struct ImageJob {
  Clouds atoms;           // in double
  const double* cells;    // clouds x axes x dims
  const double* duals;    // likewise; a row's product with a position counts cells along its axis
  const double* reach;    // clouds x axes: how near, in cells; 0 on an axis that does not repeat
  double most_shift;      // at most 2^52; std::length_error if a shift would be larger
  int64_t *starts, *own;  // results: pointers to each atom's images, and its image in the cell
  Allocate allocate;      // each image's atom, position and shift
};

void images(const ImageJob& job);

// The paths k -> j -> i of two edges, unless k is i and their shifts cancel.
struct TripletJob {
  int64_t edges;
  const int64_t *source, *target;
  const int64_t *indptr, *order, *grouped_source;  // the edges, grouped by target
  const double* shifts;                            // edges x dims
  int64_t dims;
  Allocate allocate;  // the incoming edges, and the outgoing ones
};

void triplets(const TripletJob& job);

}  // namespace gnnreduce
