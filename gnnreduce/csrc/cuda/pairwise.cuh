// Kernels with one result per edge: gather, and operations on an edge's two ends.
#pragma once

#include "device.cuh"

// out[e] = x[at[e]], or zeros where at[e] is negative. A thread moves one packet. Strides count
// bytes.
template <int kBytes>
struct Gather {
  int64 edges, packets;
  Matrix<const char> x;
  Matrix<char> out;
  Ids at;

  GNNREDUCE_INLINE void run(int64 thread) const {
    int64 batch = thread;
    const int64 byte = take_digit(batch, packets) * kBytes;
    const int64 edge = take_digit(batch, edges), row = at.get(edge);
    Packet<kBytes> packet{};
    if (row >= 0) packet = *reinterpret_cast<const Packet<kBytes>*>(x.at(batch, row, byte));
    *reinterpret_cast<Packet<kBytes>*>(out.at(batch, edge, byte)) = packet;
  }
};

// In the order of PAIR_OPS in _backends/interface.py. The first four are those of Combine.
enum class PairOp : int { kAdd, kSub, kMul, kDiv, kDot, kSoftmax, kLogSoftmax };

// out[out_at[e]] = op(a[a_at[e]], b[b_at[e]]). A thread owns N columns of one edge. For a softmax
// a row of b holds the peaks, then the totals or their logs.
template <class T, int N, bool kAligned, bool kSoftmax>
struct Pairwise {
  using A = Acc<T>;

  int64 op, edges, width;
  Matrix<const T> a;
  Matrix<const Either<kSoftmax, A, T>> b;
  Matrix<T> out;
  Ids a_at, b_at, out_at;

  GNNREDUCE_INLINE void run(int64 thread) const {
    int64 batch = thread;
    const int64 column = take_digit(batch, width / N) * N;
    const int64 edge = take_digit(batch, edges);
    const auto* const other = b.at(batch, b_at.get(edge), column);
    auto values = load<N, kAligned>(a.at(batch, a_at.get(edge), column));
    const auto others = load<N, kAligned>(other);
    if constexpr (kSoftmax) {
      const auto totals = load<N, kAligned>(other + width);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const A gap = below_peak(values.at[i], others.at[i]);
        values.at[i] = PairOp(op) == PairOp::kSoftmax ? exp_nonpositive(gap) / totals.at[i]
                                                      : gap - totals.at[i];
      }
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) values.at[i] = combine(Combine(op), values.at[i], others.at[i]);
    }
    store(out.at(batch, out_at.get(edge), column), values);
  }
};

// out[out_at[e], head] = a[a_at[e], head] . b[b_at[e], head]. A team owns one head of one edge:
// each lane adds up every team-th vector in order, and the lanes are added in a tree.
template <class T, int N, bool kAligned>
struct Dot {
  using A = Acc<T>;

  int64 lane_bits, edges, heads, head_width;
  Matrix<const T> a, b;
  Matrix<A> out;
  Ids a_at, b_at, out_at;

  GNNREDUCE_INLINE void run(int64 thread) const {
    const int lanes = 1 << lane_bits, lane = int(thread) & (lanes - 1);
    int64 batch = thread >> lane_bits;
    const int64 head = take_digit(batch, heads);
    const int64 edge = take_digit(batch, edges);
    const T* const left = a.at(batch, a_at.get(edge), head * head_width);
    const T* const right = b.at(batch, b_at.get(edge), head * head_width);
    A total = 0;
    for (int64 column = lane * N; column < head_width; column += lanes * N) {
      const auto u = load<N, kAligned>(left + column), v = load<N, kAligned>(right + column);
#pragma unroll
      for (int i = 0; i < N; ++i) total += u.at[i] * v.at[i];
    }
    total = team_sum(total, lanes);
    if (lane == 0) *out.at(batch, out_at.get(edge), head) = total;
  }
};
