// The steps of attention that run across a head's columns. The steps in attention.cpp deal only
// in one number for each edge and head, so they need no copy for each dtype and vector size.
#pragma once

#include "attention_rows.h"

namespace gnnreduce::GNNREDUCE_ISA {

// One vector of a row. A head's last vector overlaps the one before if it does not fill it.
struct Span {
  int64_t column, head;
};
constexpr int kMostSpans = 8;

// The edges of one run. Each list of ids goes on for kAhead more, for prefetching.
struct Chunk {
  const AttentionJob& job;
  const Run& run;
  int64_t count;
  const int64_t *source, *target, *edge;
  const int64_t* far;  // the end that the edges are not grouped by
  const Span* spans;   // with kMostSpans copies of the last one after it
  int64_t span_count;

  int64_t begin(int64_t row) const { return run.indptr[row] - run.indptr[0]; }
};

// What is summed for an edge, where z = query + key + attr.
enum class Term {
  kRow,         // a row of the given matrix, at the far end
  kRowAndAttr,  // that, plus attr
  kSlope,       // vector * leaky_relu'(z)
  kActivated,   // leaky_relu(z)
};

template <class A>
struct ColumnKernels {
  int lanes;
  // into[e, head] = a[target] . (b[source] + attr)
  void (*dots)(const Chunk&, const Matrix& a, const Matrix& b, const Matrix& attr, A* into);
  // into[e, head] = vector . leaky_relu(z)
  void (*mixes)(const Chunk&, const Matrix& a, const Matrix& b, const Matrix& attr, A* into);
  // sink[row] = the sum over its edges of weights[e, head] * term, by Term
  void (*sums[4])(const Chunk&, const A* weights, const Matrix& rows, Sink sink);
  void (*attr_gradients)(const Chunk&, const A* weights, const A* slopes);
  RowKernels<A> rows;
};

template <class V>
GNNREDUCE_INLINE V leaky_slope(V z, Lane<V> slope) {
  return choose(z > 0, splat<V>(1), splat<V>(slope));
}

template <class T, int N>
struct Columns {
  using A = Acc<T>;
  using V = Vec<A, N>;
  // The hardware follows a long row by itself once its start is under way.
  static constexpr int64_t kMostPrefetched = 1024;

  template <bool kMixed, bool kHasAttr>
  static void products_of(const Chunk& chunk, const Operand<T> as, const Operand<T> bs,
                          const Operand<T> attrs, A* into) {
    const Operand<T> far = chunk.far == chunk.target ? as : bs;
    const int64_t heads = chunk.job.heads, width = chunk.job.width, count = chunk.count;
    const int64_t bytes = std::min<int64_t>(heads * width * sizeof(T), kMostPrefetched);
    const A* const vector = static_cast<const A*>(chunk.job.vector.data);
    const A slope = chunk.job.factor;
    const Cover<A, N> cover(width);
    for (int64_t e = 0; e < count; ++e, into += heads) {
      prefetch(far[e + kAhead], bytes);
      if constexpr (kHasAttr) prefetch(attrs[e + kAhead], bytes);
      const T *const a = as[e], *const b = bs[e], *const attr = kHasAttr ? attrs[e] : nullptr;
      cover.sum_heads(heads, into, [&](int64_t k) GNNREDUCE_LAMBDA {
        auto other = load<N>(b + k);
        if constexpr (kHasAttr) other += load<N>(attr + k);
        if constexpr (kMixed) {
          const auto z = load<N>(a + k) + other;
          return load<N>(vector + k) * (z * leaky_slope(z, slope));
        } else {
          return load<N>(a + k) * other;
        }
      });
    }
  }

  // Dot products where a head is one vector and the heads come in fours, with no loop over a head.
  static void short_dots(const Chunk& chunk, const Operand<T> as, const Operand<T> bs, A* into) {
    const Operand<T> far = chunk.far == chunk.target ? as : bs;
    const int64_t heads = chunk.job.heads, count = chunk.count;
    for (int64_t e = 0; e < count; ++e) {
      const T *a = as[e], *b = bs[e], *soon = far[e + kAhead];
      for (A* const end = into + heads; into < end;
           into += 4, a += 4 * N, b += 4 * N, soon += 4 * N) {
        V products[4];
        GNNREDUCE_UNROLL
        for (int i = 0; i < 4; ++i) {
          if (i * N * sizeof(T) % 64 == 0) prefetch(soon + i * N);
          products[i] = load<N>(a + i * N) * load<N>(b + i * N);
        }
        store(into, sum_lanes_of_four(products));
      }
    }
  }

  template <bool kMixed>
  static void products(const Chunk& chunk, const Matrix& a, const Matrix& b, const Matrix& attr,
                       A* into) {
    if (!kMixed && !attr.data && chunk.job.width == N && chunk.job.heads % 4 == 0) {
      return short_dots(chunk, {a, chunk.target}, {b, chunk.source}, into);
    }
    (attr.data ? products_of<kMixed, true> : products_of<kMixed, false>)(chunk, {a, chunk.target},
                                                                         {b, chunk.source},
                                                                         {attr, chunk.edge}, into);
  }

  // With kAdjacent, the tile's vectors lie side by side, and their offsets need no registers.
  template <Term kTerm, int kCount, bool kAdjacent = false>
  static void sum_tile(const Chunk& chunk, const Span* tile, const A* weights, const Matrix& rows,
                       const Sink sink) {
    constexpr bool kMixed = kTerm == Term::kSlope || kTerm == Term::kActivated;
    const AttentionJob& job = chunk.job;
    const Operand<T> xs(kMixed ? job.key : rows, kMixed ? chunk.source : chunk.far);
    const Operand<T> queries(job.query, chunk.target), attrs(job.attr, chunk.edge);
    const A* const vector = static_cast<const A*>(job.vector.data);
    const A slope = job.factor;
    const int64_t heads = job.heads, first = tile[0].column;
    const int64_t bytes = (tile[kCount - 1].column + N - first) * sizeof(T);
    // Otherwise an earlier step has read these rows.
    const bool fetches = job.pass == Pass::kForward && rows.data != job.key.data;
    for (int64_t row = 0; row < chunk.run.count; ++row) {
      V totals[kCount] = {};
      for (int64_t e = chunk.begin(row), end = chunk.begin(row + 1); e < end; ++e) {
        if (fetches) prefetch(xs[e + kAhead] + first, kAdjacent ? kCount * N * sizeof(T) : bytes);
        const T* const x = xs[e];
        const A* const weight = weights + e * heads;
        GNNREDUCE_UNROLL
        for (int v = 0; v < kCount; ++v) {
          const int64_t k = kAdjacent ? first + v * N : tile[v].column;
          V term = load<N>(x + k);
          if (kTerm == Term::kRowAndAttr || (kMixed && attrs.data)) term += load<N>(attrs[e] + k);
          if constexpr (kMixed) {
            const V z = load<N>(queries[e] + k) + term;
            term = (kTerm == Term::kSlope ? load<N>(vector + k) : z) * leaky_slope(z, slope);
          }
          totals[v] += term * weight[tile[v].head];
        }
      }
      GNNREDUCE_UNROLL
      for (int v = 0; v < kCount; ++v) sink.put<T>(row, tile[v].column, totals[v]);
    }
  }

  template <Term kTerm>
  static void sums(const Chunk& chunk, const A* weights, const Matrix& rows, Sink sink) {
    constexpr int kMost = kTerm == Term::kRow ? kMostSpans : 4;
    for (int64_t done = 0; done < chunk.span_count;) {
      const Span* const tile = chunk.spans + done;
      const int64_t left = chunk.span_count - done;
      if (N > 1 && left >= kMost && tile[kMost - 1].column == tile[0].column + (kMost - 1) * N) {
        if constexpr (N > 1) sum_tile<kTerm, kMost, true>(chunk, tile, weights, rows, sink);
        done += kMost;
      } else if (kTerm == Term::kRow && left > 2) {
        if constexpr (kTerm == Term::kRow) sum_tile<kTerm, 4>(chunk, tile, weights, rows, sink);
        done += 4;
      } else {
        sum_tile<kTerm, 2>(chunk, tile, weights, rows, sink);
        done += 2;
      }
    }
  }

  static void attr_gradients(const Chunk& chunk, const A* weights, const A* slopes) {
    const AttentionJob& job = chunk.job;
    const Operand<T> queries(job.query, chunk.target), keys(job.key, chunk.source);
    const Operand<T> attrs(job.attr, chunk.edge), grads(job.grad, chunk.target);
    for (int64_t e = 0; e < chunk.count; ++e) {
      T* const to = job.grad_attr.row<T>(chunk.edge[e]);
      for (int64_t v = 0; v < chunk.span_count; ++v) {
        const int64_t k = chunk.spans[v].column, at = e * job.heads + chunk.spans[v].head;
        const V query = load<N>(queries[e] + k);
        if (job.score == Score::kDot) {
          store(to + k, query * slopes[at] + load<N>(grads[e] + k) * weights[at]);
        } else {
          const V z = query + (load<N>(keys[e] + k) + load<N>(attrs[e] + k));
          const V vector = load<N>(job.vector.row<A>(0) + k);
          store(to + k, vector * leaky_slope(z, A(job.factor)) * slopes[at]);
        }
      }
    }
  }

  static ColumnKernels<A> kernels(int64_t width) {
    return {N,
            products<false>,
            products<true>,
            {sums<Term::kRow>, sums<Term::kRowAndAttr>, sums<Term::kSlope>, sums<Term::kActivated>},
            attr_gradients,
            row_kernels<T>(width)};
  }
};

template <class T>
ColumnKernels<Acc<T>> column_kernels(int64_t width) {
  return with_head_lanes<T>(width, [=]<int N>() { return Columns<T, N>::kernels(width); });
}

}  // namespace gnnreduce::GNNREDUCE_ISA
