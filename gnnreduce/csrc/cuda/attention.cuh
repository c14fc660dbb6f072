// Softmax over each target's edges, fused with the weighted sum, and its gradients.
//
// A thread owns N columns of one head, and a head's lanes add up its dot products by shuffles. The
// softmax is rescaled as its peak rises, so the edges are read once, in the order of rows.cuh. The
// backward passes work the weights out again: nothing is kept for each edge.
//
// With an additive score, the gradient of a target's query is grad . (its result's derivative by
// the query). A forward pass with kSums keeps that derivative, and AdditiveTargets then takes the
// place of the pass over the targets' edges.
#pragma once

#include "rows.cuh"

#include "../attention.h"

// As in cpu/jobs.h, which also says what each of the kernel's matrices holds.
enum class Score : int { kAdditive, kMixed, kDot };
enum class Pass : int { kForward, kTargets, kSources };

// Spelled out, so that every pass rounds a score as the forward pass did.
GNNREDUCE_INLINE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
GNNREDUCE_INLINE double multiply_add(double a, double b, double c) { return fma(a, b, c); }

template <class A>
GNNREDUCE_INLINE A inverse_or_zero(A total) {
  return total == 0 ? A(0) : A(1) / total;
}

GNNREDUCE_INLINE float power_of_two_above(int64 count) {
  return reinterpret<float>(reinterpret<unsigned>(float(2 * count + 1)) & 0x7f800000u);
}

// The peak score, and the sums of exp(score - peak) and of that times each of the values.
template <class A, int N>
struct SoftSum {
  A peak, total;
  Vector<A, N> values;

  GNNREDUCE_INLINE void start(int64) { *this = {lowest<A>(), 0, {}}; }
  GNNREDUCE_INLINE void merge(const SoftSum& later) {
    const bool rises = later.peak > peak;
    const A scale =
        exp_nonpositive(rises ? below_peak(peak, later.peak) : below_peak(later.peak, peak));
    const A own = rises ? scale : A(1), other = rises ? A(1) : scale;
    peak = rises ? later.peak : peak;
    total = total * own + later.total * other;
#pragma unroll
    for (int i = 0; i < N; ++i) values.at[i] = values.at[i] * own + later.values.at[i] * other;
  }
};

// The sums for `grad_end` and `grad_rows`.
template <class A, int kEnd, int kRows>
struct Gradients {
  Vector<A, kEnd> end;
  Vector<A, kRows> rows;

  GNNREDUCE_INLINE void start(int64) { *this = {}; }
  GNNREDUCE_INLINE void merge(const Gradients& later) {
#pragma unroll
    for (int i = 0; i < kEnd; ++i) end.at[i] += later.end.at[i];
#pragma unroll
    for (int i = 0; i < kRows; ++i) rows.at[i] += later.rows.at[i];
  }
};

// What the backward passes need to know of a target's head. Only with kSums is the query kept here,
// and the four are then side by side for one load.
template <class A>
struct Recap {
  A peak, inverse, alignment, query;
};

// Where a target's `statistics` hold the derivative of its result by its query.
template <class A>
GNNREDUCE_INLINE A* derivative_at(const Matrix<A>& statistics, int64 row, int64 heads,
                                  int64 column) {
  return statistics.at(0, row, 3 * heads + column);
}

// A head that is wider than a warp's vectors is cut into `pieces` tiles, and each of them works out
// the whole score; kWhole says that there is one piece. Without kWide, every id fits in int32.
template <class T, int N, bool kAligned, bool kWide, int kLanes, bool kWhole, bool kHasAttr,
          bool kSums, int kStateBytes, int kScore, int kPass>
struct Attention {
  using A = Acc<T>;
  using Numbers = Vector<A, N>;
  static constexpr bool kAdditive = Score(kScore) == Score::kAdditive;
  static constexpr bool kMixed = Score(kScore) == Score::kMixed;
  static constexpr bool kDot = Score(kScore) == Score::kDot;
  static constexpr bool kForward = Pass(kPass) == Pass::kForward;
  static constexpr bool kTargets = Pass(kPass) == Pass::kTargets;
  static constexpr bool kSources = Pass(kPass) == Pass::kSources;
  using End = Either<kAdditive, A, T>;  // of a query, a key or an attr
  static constexpr int kEnd = kAdditive ? 1 : N;
  static constexpr bool kHasRows = kSources || kMixed;
  // With kSums, the values are followed by their products with the score's gain, and by the gain.
  static constexpr int kSummed = kSums ? 2 * N + 1 : N;

  Walk walk;
  Rows rows;
  int64 heads, width, pieces;
  double factor, dropout, kept;
  const int64* seed;
  Matrix<const T> value;
  Matrix<const End> query, key, attr;
  Matrix<const A> vector;
  Matrix<T> out;
  Matrix<A> statistics, scores;
  Matrix<const T> grad;
  Matrix<A> recap;
  Matrix<End> grad_end;
  Matrix<Either<kSources, T, A>> grad_rows;
  Matrix<End> grad_attr;

  struct Edge {
    int64 source, target, edge;
  };

  // N columns of an edge's operands. What a pass does not use is never loaded.
  struct Operands {
    Numbers value, grad, vector;
    Vector<A, kEnd> query;
    Vector<A, kEnd> key;  // plus attr; and unless the score is a dot product, plus the query
  };

  // An edge's score before its gain, and grad . value.
  struct Products {
    A raw, pull;
  };

  struct Task {
    using Index = Either<kWide, int64, int>;
    using State = Either<kForward, SoftSum<A, kSummed>, Gradients<A, kEnd, kHasRows ? N : 1>>;
    // As many edges as leave room in the registers for two blocks to a multiprocessor.
    static constexpr int kUnroll = !kWhole ? 1 : (kAdditive ? 4 : 2) / (N > 4 ? 2 : 1);
    static constexpr bool kShuffles = kLanes > 1 && !(kAdditive && kForward);

    const Attention& kernel;
    const int64 row;
    const int lane;
    const A factor;
    // Terms are divided by this, so that a sum overflows only if the result does.
    const A count, shrink;
    int64 head, column;  // the column is counted from the start of the row
    bool is_spare;       // past the head's last column: it stays for the shuffles
    bool is_leader;      // it writes what there is one of for each head
    Recap<A> recap;      // for kTargets

    GNNREDUCE_INLINE Task(const Attention& kernel, const Place& place)
        : kernel(kernel),
          row(place.row),
          lane(int(place.lane)),
          factor(A(kernel.factor)),
          count(power_of_two_above(place.end - place.begin)),
          shrink(1 / count),
          head(place.tile) {
      const int64 within = ((kWhole ? 0 : take_digit(head, kernel.pieces)) * kLanes + lane) * N;
      is_spare = within >= kernel.width;
      is_leader = within == 0;
      column = head * kernel.width + (is_spare ? 0 : within);
      if constexpr (kTargets) {
        A alignment = 0;
        across([&](int64 at) {
          const auto grads = load<N, kAligned>(kernel.grad.at(0, row, at));
          const auto outs = load<N, kAligned>(kernel.out.at(0, row, at));
#pragma unroll
          for (int i = 0; i < N; ++i) alignment = multiply_add(grads.at[i], outs.at[i], alignment);
        });
        const A* const own = kernel.statistics.at(0, row, head);
        recap = {own[0], inverse_or_zero(own[kernel.heads]), team_sum(alignment, kLanes), 0};
      }
    }

    // Visits this lane's share of the whole head's columns.
    template <class Visit>
    GNNREDUCE_INLINE void across(Visit visit) const {
      if constexpr (kWhole) {
        if (!is_spare) visit(column);
      } else {
        for (int64 at = lane * N; at < kernel.width; at += kLanes * N) {
          visit(head * kernel.width + at);
        }
      }
    }

    GNNREDUCE_INLINE Operands read(const Edge& edge, int64 at, const Recap<A>& target = {}) const {
      Operands o{};
      const int64 end_at = kAdditive ? head : at;
      o.value = load<N, kAligned>(kernel.value.at(0, edge.source, at));
      if constexpr (kSums && kSources) {
        o.query.at[0] = target.query;
      } else {
        o.query = load<kEnd, kAligned>(kernel.query.at(0, edge.target, end_at));
      }
      o.key = load<kEnd, kAligned>(kernel.key.at(0, edge.source, end_at));
      if constexpr (!kForward) o.grad = load<N, kAligned>(kernel.grad.at(0, edge.target, at));
      if constexpr (kMixed) o.vector = load<N, kAligned>(kernel.vector.at(0, 0, at));
      if constexpr (!kDot) {
#pragma unroll
        for (int i = 0; i < kEnd; ++i) o.key.at[i] += o.query.at[i];
      }
      if constexpr (kHasAttr) {
        const auto attrs = load<kEnd, kAligned>(kernel.attr.at(0, edge.edge, end_at));
#pragma unroll
        for (int i = 0; i < kEnd; ++i) {
          o.key.at[i] += attrs.at[i];
          if constexpr (kDot) o.value.at[i] += attrs.at[i];
        }
      }
      return o;
    }

    GNNREDUCE_INLINE A leaky_gain(A z) const { return z > 0 ? A(1) : factor; }

    // A score is raw * gain(raw).
    GNNREDUCE_INLINE A gain(A raw) const { return kAdditive ? leaky_gain(raw) : kDot ? factor : 1; }

    GNNREDUCE_INLINE Products products(const Edge& edge, const Operands& own) const {
      Products sums{};
      across([&](int64 at) {
        const Operands o = kWhole ? own : read(edge, at);
#pragma unroll
        for (int i = 0; i < N; ++i) {
          if constexpr (kDot) sums.raw = multiply_add(o.query.at[i], o.key.at[i], sums.raw);
          if constexpr (kMixed) {
            sums.raw =
                multiply_add(o.vector.at[i], o.key.at[i] * leaky_gain(o.key.at[i]), sums.raw);
          }
          if constexpr (!kForward) sums.pull = multiply_add(o.grad.at[i], o.value.at[i], sums.pull);
        }
      });
      return {kAdditive ? own.key.at[0] : team_sum(sums.raw, kLanes),
              kForward ? 0 : team_sum(sums.pull, kLanes)};
    }

    // What dropout multiplies an edge's weight by.
    GNNREDUCE_INLINE A survival(int64 edge) const {
      if (!kernel.seed) return 1;
      const unsigned draw = dropout_draw(dropout_key(*kernel.seed, edge), unsigned(head));
      return draw < dropout_threshold(kernel.dropout) ? A(0) : A(kernel.kept);
    }

    // All the loads come first, so that they are in flight together.
    template <int kCount>
    GNNREDUCE_INLINE void update(State& state, const Flight<Index, kCount>& flight) const {
      const bool names_edges = kHasAttr || kernel.seed || kernel.scores.data;
      const auto ends = kernel.rows.source.get_each(flight.positions);
      const auto names = names_edges ? kernel.rows.edge.get_each(flight.positions) : ends;
      Edge edges[kCount];
      Operands operands[kCount];
      Recap<A> recaps[kCount] = {};
#pragma unroll
      for (int k = 0; k < kCount; ++k) {
        const int64 far = ends.at[k];
        edges[k] = {kSources ? row : far, kSources ? far : row, names.at[k]};
        if constexpr (kTargets) recaps[k] = recap;
        if constexpr (kSources && kSums) {
          recaps[k] = reinterpret<Recap<A>>(load<4, true>(kernel.recap.at(0, far, 4 * head)));
        } else if constexpr (kSources) {
          const A* const theirs = kernel.recap.at(0, far, head);
          recaps[k] = {theirs[0], theirs[kernel.heads], theirs[2 * kernel.heads], 0};
        }
        operands[k] = read(edges[k], column, recaps[k]);
      }
      Products sums[kCount];
#pragma unroll
      for (int k = 0; k < kCount; ++k) sums[k] = products(edges[k], operands[k]);
#pragma unroll
      for (int k = 0; k < kCount; ++k) {
        if (k >= flight.count) continue;
        if constexpr (kForward) {
          attend(state, edges[k].edge, operands[k].value, sums[k].raw);
        } else {
          differentiate(state, edges[k].edge, operands[k], sums[k], recaps[k]);
        }
      }
    }

    GNNREDUCE_INLINE void attend(SoftSum<A, kSummed>& state, int64 edge, Numbers values,
                                 A raw) const {
      const A slope = gain(raw), kept = survival(edge) * shrink;
      SoftSum<A, kSummed> own{raw * slope, shrink, {}};
      if (kernel.scores.data && is_leader) *kernel.scores.at(0, edge, head) = own.peak;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        own.values.at[i] = values.at[i] * kept;
        if constexpr (kSums) own.values.at[N + i] = own.values.at[i] * slope;
      }
      if constexpr (kSums) own.values.at[2 * N] = slope * shrink;
      state.merge(own);
    }

    template <class Sums>
    GNNREDUCE_INLINE void differentiate(Sums& state, int64 edge, const Operands& o, Products sums,
                                        Recap<A> target) const {
      const A gap = below_peak(sums.raw * gain(sums.raw), target.peak);
      const A share = exp_nonpositive(gap) * target.inverse, weight = share * survival(edge);
      A slope = weight * sums.pull - share * target.alignment;
      if (kernel.scores.data) slope += *kernel.scores.at(0, edge, head);
      slope *= gain(sums.raw);

      Sums terms{};
#pragma unroll
      for (int i = 0; i < kEnd; ++i) {
        if constexpr (kAdditive) terms.end.at[i] = slope;
        if constexpr (kDot) terms.end.at[i] = slope * (kSources ? o.query : o.key).at[i];
        if constexpr (kMixed) {
          const A leaked = slope * leaky_gain(o.key.at[i]);
          terms.end.at[i] = leaked * o.vector.at[i];
          if constexpr (kTargets) terms.rows.at[i] = leaked * o.key.at[i];
        }
      }
      if constexpr (kSources) {
#pragma unroll
        for (int i = 0; i < N; ++i) terms.rows.at[i] = weight * o.grad.at[i];
      }
      state.merge(terms);

      if constexpr (kTargets && kHasAttr) {
        if constexpr (kDot) {
#pragma unroll
          for (int i = 0; i < N; ++i)
            terms.end.at[i] = slope * o.query.at[i] + weight * o.grad.at[i];
        }
        if (kernel.grad_attr.data) store_end(kernel.grad_attr, edge, terms.end);
      }
    }

    GNNREDUCE_INLINE void store_end(const Matrix<End>& to, int64 at,
                                    const Vector<A, kEnd>& values) const {
      if (kAdditive ? is_leader : !is_spare) store(to.at(0, at, kAdditive ? head : column), values);
    }

    GNNREDUCE_INLINE void finish(State state) const {
      if (is_spare) return;
      if constexpr (kForward) {
        const A inverse = inverse_or_zero(state.total);
#pragma unroll
        for (int i = 0; i < kSummed; ++i) state.values.at[i] *= inverse;
        Numbers result;
#pragma unroll
        for (int i = 0; i < N; ++i) result.at[i] = state.values.at[i];
        store(kernel.out.at(0, row, column), result);
        if constexpr (kSums) {
#pragma unroll
          for (int i = 0; i < N; ++i) {
            result.at[i] = state.values.at[N + i] - state.values.at[2 * N] * result.at[i];
          }
          A* const to = derivative_at(kernel.statistics, row, kernel.heads, column);
          if (kernel.heads % N == 0) {
            store(to, result);
          } else {
#pragma unroll
            for (int i = 0; i < N; ++i) to[i] = result.at[i];
          }
        }
        if (is_leader) {
          A* const own = kernel.statistics.at(0, row, head);
          own[0] = state.peak;
          own[kernel.heads] = state.total * count;
        }
      } else {
        store_end(kernel.grad_end, row, state.end);
        if constexpr (kHasRows) store(kernel.grad_rows.at(0, row, column), state.rows);
        if (kTargets && is_leader) {
          A* const own = kernel.recap.at(0, row, head);
          own[0] = recap.peak;
          own[kernel.heads] = recap.inverse;
          own[2 * kernel.heads] = recap.alignment;
        }
      }
    }
  };

  GNNREDUCE_INLINE void run(int64 thread) const {
    walk.template run<Task, kStateBytes>(*this, rows, thread);
  }
};

// The gradient of an additive score's queries and the recap, after a forward pass with kSums. A
// team owns one head of one target, and visits no edge.
template <class T, int N, bool kAligned>
struct AdditiveTargets {
  using A = Acc<T>;

  int64 lane_bits, heads, width;
  Matrix<const A> query, statistics;
  Matrix<const T> out, grad;
  Matrix<A> recap, grad_query;

  GNNREDUCE_INLINE void run(int64 thread) const {
    const int lanes = 1 << lane_bits, lane = int(thread) & (lanes - 1);
    int64 row = thread >> lane_bits;
    const int64 head = take_digit(row, heads);
    A alignment = 0, slope = 0;
    for (int64 at = head * width + lane * N; at < (head + 1) * width; at += lanes * N) {
      const auto grads = load<N, kAligned>(grad.at(0, row, at));
      const auto outs = load<N, kAligned>(out.at(0, row, at));
      const auto changes = load<N, false>(derivative_at(statistics, row, heads, at));
#pragma unroll
      for (int i = 0; i < N; ++i) {
        alignment = multiply_add(grads.at[i], outs.at[i], alignment);
        slope = multiply_add(grads.at[i], changes.at[i], slope);
      }
    }
    const A* const own = statistics.at(0, row, head);
    const Recap<A> known{own[0], inverse_or_zero(own[heads]), team_sum(alignment, lanes),
                         *query.at(0, row, head)};
    slope = team_sum(slope, lanes);
    if (lane != 0) return;
    store(recap.at(0, row, 4 * head), reinterpret<Vector<A, 4>>(known));
    // No weight depends on the query of a target without edges, whatever its `grad` is.
    *grad_query.at(0, row, head) = known.inverse == 0 ? A(0) : slope;
  }
};
