// Moves single elements by an index that differs from column to column. A thread owns one entry.
#pragma once

#include "device.cuh"

// With kPlace, out[b, index[b, e, k], k] = x[b, e, k], into zeros; no two entries meet.
// Otherwise out[b, e, k] = x[b, index[b, e, k], k]. An id outside [0, size) moves a zero or
// nothing.
template <int kBytes, bool kPlace>
struct MoveElements {
  using Element = Packet<kBytes>;

  int64 entries, width, size;
  Matrix<const Element> x;
  Ids index;
  int64 batch_stride, row_stride, column_stride;  // of the index
  Matrix<Element> out;

  GNNREDUCE_INLINE void run(int64 thread) const {
    int64 batch = thread;
    const int64 column = take_digit(batch, width);
    const int64 entry = take_digit(batch, entries);
    const int64 id = index.get(batch * batch_stride + entry * row_stride + column * column_stride);
    const bool in_range = id >= 0 && id < size;
    if constexpr (kPlace) {
      if (in_range) *out.at(batch, id, column) = *x.at(batch, entry, column);
    } else {
      Element element{};
      if (in_range) element = *x.at(batch, id, column);
      *out.at(batch, entry, column) = element;
    }
  }
};
