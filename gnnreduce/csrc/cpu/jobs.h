// What Python asks the CPU engine to do. Strides count elements, and columns are contiguous.
// Arguments were checked at the public boundary: the kernels trust them.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <vector>

namespace gnnreduce {

struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

// In the order of DTYPES in _base/tensors.py.
enum class DType : int { kF32, kF64, kF16, kBF16, kI64, kI32, kI16, kI8, kU8 };

// Calls `visit` with a value of the element type.
template <class Visit>
auto with_dtype(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::kF32:
      return visit(float{});
    case DType::kF64:
      return visit(double{});
    case DType::kF16:
      return visit(Half{});
    case DType::kBF16:
      return visit(BFloat16{});
    case DType::kI64:
      return visit(int64_t{});
    case DType::kI32:
      return visit(int32_t{});
    case DType::kI16:
      return visit(int16_t{});
    case DType::kI8:
      return visit(int8_t{});
    case DType::kU8:
      return visit(uint8_t{});
  }
  throw std::invalid_argument("unknown dtype code");
}

// A tensor folded to batch x rows x width.
struct Matrix {
  void* data = nullptr;
  int64_t batch_stride = 0;
  int64_t row_stride = 0;

  template <class T>
  T* batch(int64_t index) const {
    return static_cast<T*>(data) + index * batch_stride;
  }
  // Of the first batch.
  template <class T>
  T* row(int64_t index) const {
    return static_cast<T*>(data) + index * row_stride;
  }
};

// An int32 or int64 array. With no data it stands for 0, 1, 2, ...
struct Ids {
  const void* data = nullptr;
  bool wide = false;

  int64_t operator[](int64_t at) const {
    if (!data) return at;
    return wide ? static_cast<const int64_t*>(data)[at] : static_cast<const int32_t*>(data)[at];
  }
};

// Edges grouped by target: row i owns positions indptr[i] to indptr[i + 1].
struct Rows {
  const int64_t* indptr;
  int64_t count;
  Ids source;  // of each position
  Ids edge;    // each position's place in the caller's order
};

// One reduction's results. `extra` is the arg of min and max, or the second statistic.
struct Output {
  int reduce;
  Matrix value;
  void* extra;  // with the strides of `value`
};

// out[i] = reduce over e in row i of weight[e, head] * combine(x[source[e]], attr[e])
struct AggregateJob {
  DType dtype;
  int64_t batch, width, heads;
  Rows rows;
  Matrix x;
  Matrix weight;  // in the accumulator's dtype; optional
  Ids weight_at;  // each position's row of `weight`
  Matrix attr;    // optional
  bool attr_is_scalar;
  int combine;
  Ids label;  // what the arg records for each position
  int64_t empty_label;
  bool wide_arg;
  bool wide;  // some position or label does not fit in int32
  std::vector<Output> outputs;
  // A float32 sum may come in several sets of `rows.count` rows, whose results are added in order.
  int64_t bands = 1;
};

// The first four are those of Combine.
enum class PairOp : int { kAdd, kSub, kMul, kDiv, kDot, kSoftmax, kLogSoftmax };

// out[out_at[e]] = op(a[a_at[e]], b[b_at[e]]). A dot product is taken per head and written in the
// accumulator's dtype. For a softmax a row of b holds the peaks, then the totals or their logs.
struct PairwiseJob {
  DType dtype;
  PairOp op;
  int64_t batch, edges, width, heads;
  Matrix a, b, out;
  Ids a_at, b_at, out_at;
};

// out[e] = x[at[e]], or zeros where at[e] is not one of x's `rows`. Strides and width count bytes.
struct GatherJob {
  int64_t batch, edges, width;
  Matrix x, out;
  Ids at;
  int64_t rows;
};

// An index of any strides over batch x entries x width. Entries out of range are passed over.
struct ElementIndex {
  Ids ids;
  int64_t batch_stride, row_stride, column_stride;
};

// scatter: out[b, index[b, e, k], k] = reduce of x[b, e, k]
// gather:  out[b, e, k] = x[b, index[b, e, k], k]
struct ElementsJob {
  DType dtype;
  int64_t batch, entries, width, size;
  Matrix x;
  ElementIndex index;
  Output output;
  bool wide_arg;
};

// An edge's score for one head, where `factor` is the leaky ReLU's slope or the scale:
enum class Score : int {
  kAdditive,  // leaky_relu(query + key + attr), each one number in the accumulator's dtype
  kMixed,     // vector . leaky_relu(query + key + attr)
  kDot,       // factor * query . (key + attr); attr is added to the value too
};

// The backward passes run in this order.
enum class Pass : int { kForward, kTargets, kSources };

// out[i] = the sum over e in row i of dropout(softmax(score))[e, head] * value[source[e]].
// There is no batch. Matrices marked (A) have the accumulator's dtype.
struct AttentionJob {
  DType dtype;
  Score score;
  Pass pass;
  int64_t heads, width;  // the width of one head
  Rows rows;             // for kSources, grouped by source, and `rows.source` holds the targets
  double factor, dropout;
  const int64_t* seed;  // null for no dropout
  Matrix value, query, key;
  Matrix attr;    // optional
  Matrix vector;  // (A) one row, for kMixed
  Matrix out;     // written by kForward and read by kTargets, as is `statistics`
  // (A) A target's peak scores, then its sums of exp(score - peak). If an additive kForward finds
  // its rows longer, it adds heads x (1 + width) sums for `additive_backward`.
  Matrix statistics;
  Matrix scores;     // (A) optional: kForward writes them, and the others read their gradient
  Matrix grad;       // of out
  Matrix recap;      // (A) from kTargets to kSources: peaks, 1 / sums or 0, and grad . out
  Matrix grad_end;   // of query for kTargets, of key for kSources
  Matrix grad_rows;  // of value for kSources; for kTargets and kMixed, (A) each row's of vector
  Matrix grad_attr;  // optional, for kTargets
};

template <class T>
struct StridedOf {
  T* data = nullptr;
  int64_t row_stride = 0, column_stride = 0;

  T* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
};
using Strided = StridedOf<float>;

// out = start + a b, where a is rows x depth. `start` is optional, and may be `out`. With a `gate`,
// which may be `out` too, the result is 0 wherever that is <= 0. The columns of those three are
// contiguous.
template <class T>
struct MultiplyOf {
  int64_t rows, columns, depth;
  StridedOf<T> a = {}, b = {}, start = {}, out = {}, gate = {};
  bool is_packed = false;    // b is as `pack` leaves it.
  bool is_in_memory = true;  // The tall matrices are not in the cache, and are prefetched.
};
using Multiply = MultiplyOf<float>;

// Products over the same `rows` > 0 rows of tall matrices, done in order.
struct DenseJob {
  int64_t rows;
  std::vector<Multiply> maps;  // whose rows those are
  std::vector<Multiply> sums;  // whose depth they are; b's columns are contiguous; a and b only
};

struct StridedIds {
  Ids ids;
  int64_t count, stride;
};

struct Bounds {
  int64_t low = INT64_MAX, high = INT64_MIN;
  bool sorted = true;

  void include(const Bounds& other) {
    low = other.low < low ? other.low : low;
    high = other.high > high ? other.high : high;
    sorted = sorted && other.sorted;
  }
};

// A float32 sum of at most four columns. `edge_index` holds the sources and then the targets.
struct UnsortedSumJob {
  int64_t nodes, edges, width;
  Ids edge_index;
  const float* x;
  float* out;
};

// A float32 sum or mean over few edges, whose int32 ids have been checked. With no `source`, edge e
// reads row e. Any `weight` has one number for each edge.
struct FewEdgesJob {
  int64_t targets, edges, width;
  const int32_t *source, *target;
  Matrix x, weight;
  bool is_mean;
  float* out;
};

// Groups edges by their keys, which lie in [0, rows). With no `edge` the keys are sorted and only
// `indptr` is written.
struct GroupJob {
  int64_t edges, rows;
  bool wide;
  const void* keys;
  int64_t* indptr;
  void* edge;
};

}  // namespace gnnreduce
