// Additive attention (GAT), and its gradients in a single pass with no dot product for each edge.
//
// With weights a, the leaky ReLU's slopes s, the result's gradient g and values v, a raw score has
// the gradient a s (g.v - g.out). Summed over a target's edges that is g.(sum of a s v) - g.out
// (sum of a s), whose two sums the forward pass keeps. Summed over a source's edges it is
// v.(sum of a s g) - sum of a s g.out, which comes with the value's gradient, the sum of a g.
//
// A run of rows has its weights worked out first, into a buffer that stays in cache.

#include <bit>

#include "../engine.h"
#include "additive_heads.h"
#include "additive_sums.h"
#include "attention_heads.h"

namespace gnnreduce::GNNREDUCE_ISA {
namespace {

constexpr int64_t kRunEdges = 512;
// A source's two sums nearly cancel, so they are subtracted this often, before they grow large.
constexpr int64_t kPieceEdges = 32;

// The parts that depend on the element type.
template <class A>
struct Kernels {
  std::vector<SignedTile<A>> tiles;
  RowKernels<A> rows;
};

bool keeps_sums(const AttentionJob& job) { return job.statistics.row_stride > 2 * job.heads; }

// One thread's buffers, and the passes over a run.
template <class A>
class AdditiveWorker {
 public:
  AdditiveWorker(const AttentionJob& job, const Kernels<A>& kernels)
      : job(job),
        kernels(kernels),
        heads(job.heads),
        width(heads * job.width),
        ids(job),
        weights(new A[Listing::room(job.rows) * heads + kFull<A>]()),
        scales((kRunEdges + 1) * heads + kFull<A>, 1),
        aligned(new A[most_pieces(job) * heads]),
        spare(new A[state_size(job) + most_pieces(job) * width]) {}

  // A block's state is a row of `statistics` and one of `out`; or the key's and value's gradients.
  static int64_t state_size(const AttentionJob& job) { return job.heads * (3 + 2 * job.width); }

  void operator()(const Run& run) {
    const bool is_forward = job.pass == Pass::kForward;
    if (run.indptr[1] - run.indptr[0] > kBlock) {
      return is_forward ? merge_forward(run) : merge_backward(run);
    }
    ids.fill(job, run);
    is_forward ? forward(run) : backward(run);
  }

 private:
  static int64_t most_pieces(const AttentionJob& job) {
    if (job.pass == Pass::kForward) return 0;
    return std::min(kRunEdges + 1, job.rows.count) + Listing::room(job.rows) / kPieceEdges;
  }

  void sum(const Run& run, const Matrix& x, int64_t piece, Sink plain, Sink gained) const {
    const SignedSums<A> sums{run,           heads,         x,     ids.far.get(), weights.get(),
                             scales.data(), A(job.factor), piece, plain,         gained};
    for (const auto& tile : kernels.tiles) tile.kernel(tile, sums);
  }

  void forward(const Run& run) {
    const Sink statistics = sink<A>(run, job.statistics, 0);
    each_group<A>(heads, [&]<int M>(int64_t h) { weigh<M>(run, h, statistics); });
    sum(run, job.value, kBlock, sink<A>(run, job.out, job.statistics.row_stride, kernels.rows),
        {statistics.row<A>(0) + 3 * heads, statistics.stride, true});
  }

  // The weights of M heads from `h`, to be scaled by the inverses of their totals.
  template <int M>
  void weigh(const Run run, int64_t h, const Sink statistics) {
    using V = Heads<A, M>;
    const Operand<A> keys(job.key, ids.far.get()), attrs(job.attr, ids.edge.get());
    const Matrix queries = job.query, scores = job.scores;
    const Gain<A> gain{1, A(job.factor)};
    const Survival<A> survival(job.dropout);
    const int64_t heads = this->heads;
    const bool keeps = keeps_sums(job), drops = job.seed;
    A *const weights = this->weights.get() + h, *const scales = this->scales.data() + h;
    for (int64_t row = 0; row < run.count; ++row) {
      const int64_t begin = run.indptr[row] - run.indptr[0];
      const int64_t end = run.indptr[row + 1] - run.indptr[0];
      const V query = load_heads<M>(queries.row<A>(run.row + row) + h);
      V peak = lowest<V>(), total{}, gained{};
      // The weights then add up to at most 1, so a sum overflows only if the result does.
      const A count = A(std::bit_ceil(uint64_t(end - begin))), shrink = 1 / count;
      for (int64_t e = begin; e < end; ++e) {
        __builtin_prefetch(keys[e + kAhead] + h);
        V raw = load_heads<M>(keys[e] + h) + query;
        if (attrs.data) {
          __builtin_prefetch(attrs[e + kAhead] + h);
          raw += load_heads<M>(attrs[e] + h);
        }
        const V score = raw * gain(raw);
        if (scores.data) store_heads<M>(scores.row<A>(ids.edge[e]) + h, score);
        peak = score > peak ? score : peak;
        store_heads<M>(weights + e * heads, raw);
      }
      for (int64_t e = begin; e < end; ++e) {
        const V raw = load_heads<M>(weights + e * heads);
        V weight = exp_nonpositive(below_peak(raw * gain(raw), peak));
        total += weight;
        gained += weight * gain(raw);
        weight *= shrink;
        if (drops) weight *= survival.template of<kLanes<V>>(ids.keys[e], h);
        store_heads<M>(weights + e * heads, choose(raw > 0, weight, -weight));
      }
      const V inverse = inverse_or_zero(total);
      A* const own = statistics.row<A>(row) + h;
      store_heads<M>(own, peak);
      store_heads<M>(own + heads, total);
      if (keeps) store_heads<M>(own + 2 * heads, gained * inverse);
      store_heads<M>(scales + row * heads, inverse * count);
    }
  }

  void merge_forward(const Run& run) {
    const int64_t kept = job.statistics.row_stride;
    if (keeps_sums(job)) {
      merge_softmax(run, heads, {1, job.width, job.width}, spare.get());
    } else {
      merge_softmax(run, heads, {job.width}, spare.get());
    }
    std::copy_n(spare.get(), kept, job.statistics.row<A>(run.row));
    kernels.rows.round(spare.get() + kept, width, job.out, run.row);
  }

  void backward(const Run& run) {
    const Sink of_keys = sink<A>(run, job.grad_end, 0);
    each_group<A>(heads, [&]<int M>(int64_t h) { reweigh<M>(run, h); });
    A *const dots = spare.get(), *const gained = dots + heads;
    const Sink of_values = sink<A>(run, job.grad_rows, heads, kernels.rows);
    sum(run, job.grad, kPieceEdges, of_values, {gained, width, true});
    for (int64_t row = 0, piece = 0; row < run.count; ++row) {
      const int64_t begin = run.indptr[row], end = run.indptr[row + 1];
      A* const own = of_keys.row<A>(row);
      if (begin == end) std::fill_n(own, heads, 0), ++piece;  // Its value may be anything.
      for (int64_t e = begin; e < end; e += kPieceEdges, ++piece) {
        kernels.rows.wide_dots(job, job.value, run.row + row, gained + piece * width, dots);
        each_group<A>(heads, [&]<int M>(int64_t h) GNNREDUCE_LAMBDA {
          const auto slope = load_heads<M>(dots + h) - load_heads<M>(&aligned[piece * heads + h]);
          store_heads<M>(own + h, e == begin ? slope : slope + load_heads<M>(own + h));
        });
      }
    }
  }

  // The weights again, by source, and into `aligned` each piece's sum of a s g.out.
  template <int M>
  void reweigh(const Run run, int64_t h) {
    using V = Heads<A, M>;
    const Operand<A> recaps(job.recap, ids.far.get()), attrs(job.attr, ids.edge.get());
    const Matrix keys = job.key;
    const Gain<A> gain{1, A(job.factor)};
    const Survival<A> survival(job.dropout);
    const int64_t heads = this->heads;
    const bool drops = job.seed;
    A *const weights = this->weights.get() + h, *const aligned = this->aligned.get() + h;
    for (int64_t row = 0, e = 0, piece = 0; row < run.count; ++piece) {
      const int64_t end = run.indptr[row + 1] - run.indptr[0];
      const V key = load_heads<M>(keys.row<A>(run.row + row) + h);
      V total{};
      for (const int64_t stop = std::min(e + kPieceEdges, end); e < stop; ++e) {
        // The heads that share a vector have their four parts side by side.
        prefetch<4 * M * sizeof(A)>(recaps[e + kAhead] + 4 * h);
        const A* const recap = recaps[e] + 4 * h;
        V raw = key + load_heads<M>(recap);
        if (attrs.data) {
          __builtin_prefetch(attrs[e + kAhead] + h);
          raw += load_heads<M>(attrs[e] + h);
        }
        V weight = exp_nonpositive(below_peak(raw * gain(raw), load_heads<M>(recap + M)));
        weight *= load_heads<M>(recap + 2 * M);
        total += weight * gain(raw) * load_heads<M>(recap + 3 * M);
        if (drops) weight *= survival.template of<kLanes<V>>(ids.keys[e], h);
        store_heads<M>(weights + e * heads, choose(raw > 0, weight, -weight));
      }
      store_heads<M>(aligned + piece * heads, total);
      row += e == end;
    }
  }

  void merge_backward(const Run& run) {
    merge_sums(run, 0, heads, job.grad_end.row<A>(run.row));
    merge_sums(run, heads, width, spare.get());
    kernels.rows.round(spare.get(), width, job.grad_rows, run.row);
  }

  const AttentionJob& job;
  const Kernels<A>& kernels;
  const int64_t heads, width;
  Listing ids;
  std::unique_ptr<A[]> weights;
  std::vector<A> scales;
  std::unique_ptr<A[]> aligned, spare;
};

template <class A>
void run_rows(const AttentionJob& job, const Kernels<A>& kernels) {
  const Schedule schedule{job.rows, 1, 2 * std::max<int64_t>(job.heads * job.width, 32),
                          int64_t(AdditiveWorker<A>::state_size(job) * sizeof(A)), kRunEdges};
  const int64_t threads = schedule.threads();
  std::vector<AdditiveWorker<A>> workers;
  workers.reserve(threads);
  while (std::ssize(workers) < threads) workers.emplace_back(job, kernels);
  schedule.run(threads, [&](const Run& run) { workers[run.thread](run); });
}

// Gives each target its query's gradient and its recap: query, peak, 1 / total and g.out.
template <class A>
void finish_targets(const AttentionJob& job, const RowKernels<A>& kernels, const Matrix of_queries,
                    int64_t targets) {
  const int64_t heads = job.heads;
  parallel_ranges(1, targets, 3 * heads * job.width, [&](int64_t, int64_t begin, int64_t end) {
    std::vector<A> dots(2 * heads);
    for (int64_t row = begin; row < end; ++row) {
      const A* const statistics = job.statistics.row<A>(row);
      kernels.alignment(job, row, dots.data());
      kernels.wide_dots(job, job.grad, row, statistics + 3 * heads, dots.data() + heads);
      each_group<A>(heads, [&]<int M>(int64_t h) GNNREDUCE_LAMBDA {
        A* const recap = job.recap.row<A>(row) + 4 * h;
        const auto total = load_heads<M>(statistics + heads + h), aligned = load_heads<M>(&dots[h]);
        store_heads<M>(recap, load_heads<M>(job.query.row<A>(row) + h));
        store_heads<M>(recap + M, load_heads<M>(statistics + h));
        store_heads<M>(recap + 2 * M, inverse_or_zero(total));
        store_heads<M>(recap + 3 * M, aligned);
        const auto slope =
            load_heads<M>(&dots[heads + h]) - aligned * load_heads<M>(statistics + 2 * heads + h);
        // A target with no edges has none, whatever g is.
        store_heads<M>(of_queries.row<A>(row) + h, choose(total == 0, Heads<A, M>{}, slope));
      });
    }
  });
}

// Calls body(kernels) with those of the job's dtype.
template <class Body>
void with_kernels(const AttentionJob& job, bool gained, Body body) {
  with_float_columns(job, [&]<class T>(T) {
    body(Kernels<Acc<T>>{signed_tiles<T>(job.heads, job.width, gained), row_kernels<T>(job.width)});
  });
}

}  // namespace

void additive_forward(const AttentionJob& job) {
  with_kernels(job, keeps_sums(job), [&]<class A>(const Kernels<A>& kernels) {
    prefer_huge_rows(job.out, job.rows.count, kernels.rows.element_bytes);
    prefer_huge_rows(job.statistics, job.rows.count, sizeof(A));
    run_rows(job, kernels);
  });
}

void additive_backward(const AttentionJob& job, const Matrix& of_queries, int64_t targets) {
  with_kernels(job, true, [&]<class A>(const Kernels<A>& kernels) {
    prefer_huge_rows(job.recap, targets, sizeof(A));
    prefer_huge_rows(of_queries, targets, sizeof(A));
    prefer_huge_rows(job.grad_end, job.rows.count, sizeof(A));
    prefer_huge_rows(job.grad_rows, job.rows.count, kernels.rows.element_bytes);
    finish_targets(job, kernels.rows, of_queries, targets);
    run_rows(job, kernels);
  });
}

}  // namespace gnnreduce::GNNREDUCE_ISA
