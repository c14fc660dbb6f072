// Softmax over each target's edges, fused with the weighted sum, and its gradients.
//
// A thread takes a few rows at a time and keeps their edges' scores in a buffer that stays in
// cache, so memory is read once and exp is vectorised for any number of heads. Each block of a long
// row has its own softmax, and the blocks are rescaled as they are merged. The backward passes work
// the weights out again: nothing is kept for each edge.
//
// An additive score comes here only for the gradients that additive.cpp does not give.

#include "../engine.h"
#include "attention_columns.h"
#include "attention_heads.h"

namespace gnnreduce::GNNREDUCE_ISA {
namespace {

// Gathers what the backward passes need of targets `begin` to `end`.
template <class A>
void recap(const AttentionJob& job, const ColumnKernels<A>& columns, const Matrix to, int64_t begin,
           int64_t end) {
  const int64_t heads = job.heads;
  for (int64_t row = begin; row < end; ++row) {
    const A* const statistics = job.statistics.row<A>(row);
    A* const into = to.row<A>(row);
    each_head<A>(heads, [&]<int M>(int64_t h) GNNREDUCE_LAMBDA {
      store(into + h, load<M>(statistics + h));
      store(into + heads + h, inverse_or_zero(load<M>(statistics + heads + h)));
    });
    columns.rows.alignment(job, row, into + 2 * heads);
  }
}

// One thread's buffers, and the passes over a run.
template <class A>
class Worker {
 public:
  Worker(const AttentionJob& job, const ColumnKernels<A>& columns, const std::vector<Span>& spans)
      : job(job),
        columns(columns),
        spans(spans),
        heads(job.heads),
        width(heads * job.width),
        survival(job.dropout),
        listing(job) {
    const bool additive = job.score == Score::kAdditive, dot = job.score == Score::kDot;
    end_width = additive ? heads : width;
    gain = {A(dot ? job.factor : 1), A(additive || dot ? job.factor : 1)};
    const int64_t edges = Listing::room(job.rows);
    nears.reset(new int64_t[edges]);
    near = nears.get(), far = listing.far.get(), edge = listing.edge.get();
    numbers.reset(new A[3 * edges * heads + state_size(job) + 3 * heads]);
    raw = numbers.get(), weights = raw + edges * heads, slopes = weights + edges * heads;
    merged = slopes + edges * heads, own_recap = merged + state_size(job);
  }

  // A block's state is peaks, totals and the result; or two gradients, `width` apart.
  static int64_t state_size(const AttentionJob& job) { return 2 * job.heads * (job.width + 1); }

  void operator()(const Run& run) {
    const bool is_long = run.indptr[1] - run.indptr[0] > kBlock;
    if (job.pass == Pass::kForward) return is_long ? merge_forward(run) : forward(list(run));
    if (job.pass == Pass::kTargets) recap(job, columns, recaps(run), run.row, run.row + run.count);
    is_long ? merge_gradients(run) : backward(list(run));
  }

 private:
  Chunk list(const Run& run) {
    const int64_t first = run.indptr[0], count = listing.fill(job, run);
    for (int64_t row = 0; row < run.count; ++row) {
      // Eight at a time, into the room at the end: most rows then take one step.
      const auto id = splat<Vec<int64_t, 4>>(run.row + row);
      int64_t *at = near + run.indptr[row] - first, *const end = near + run.indptr[row + 1] - first;
      do {
        store(at, id);
        store(at + 4, id);
      } while ((at += 8) < end);
    }
    const bool by_source = job.pass == Pass::kSources;
    return {job,
            run,
            count,
            by_source ? near : far,
            by_source ? far : near,
            edge,
            far,
            spans.data(),
            int64_t(spans.size()) - kMostSpans};
  }

  void find_raw_scores(const Chunk& chunk) {
    if (job.score != Score::kAdditive) {
      const auto kernel = job.score == Score::kDot ? columns.dots : columns.mixes;
      return kernel(chunk, job.query, job.key, job.attr, raw);
    }
    const Operand<A> queries(job.query, chunk.target), keys(job.key, chunk.source);
    const Operand<A> attrs(job.attr, edge), distant = far == chunk.source ? keys : queries;
    const int64_t heads = this->heads, count = chunk.count;
    A* const into = raw;
    each_head<A>(heads, [=]<int M>(int64_t h) GNNREDUCE_LAMBDA {
      for (int64_t e = 0; e < count; ++e) {
        __builtin_prefetch(distant[e + kAhead] + h);
        auto sum = load<M>(keys[e] + h) + load<M>(queries[e] + h);
        if (attrs.data) {
          __builtin_prefetch(attrs[e + kAhead] + h);
          sum += load<M>(attrs[e] + h);
        }
        store(into + e * heads + h, sum);
      }
    });
  }

  // The buffer has room past its edges to round this up to whole vectors.
  void exponentiate(int64_t count) {
    constexpr int N = kFull<A>;
    A* const values = weights;
    store(values + count, Vec<A, N>{});
    for (int64_t i = 0; i < count; i += N) store(values + i, exp_nonpositive(load<N>(values + i)));
  }

  Sink sink_of(const Run& run, const Matrix& to, int64_t offset, bool accumulator) const {
    return accumulator ? sink<A>(run, to, offset) : sink<A>(run, to, offset, columns.rows);
  }

  void sum(Term term, const Chunk& chunk, const A* by, const Matrix& rows, Sink to) const {
    columns.sums[int(term)](chunk, by, rows, to);
  }

  Term source_term() const {
    return job.score == Score::kDot && job.attr.data ? Term::kRowAndAttr : Term::kRow;
  }

  void forward(const Chunk& chunk) {
    const int64_t heads = this->heads;
    const Sink statistics = sink_of(chunk.run, job.statistics, 0, true);
    const A* const raw = this->raw;
    A* const weights = this->weights;
    const Gain<A> gain = this->gain;
    const bool drops = job.seed;
    find_raw_scores(chunk);
    if (job.scores.data) {
      for (int64_t e = 0; e < chunk.count; ++e) {
        A* const to = job.scores.row<A>(edge[e]);
        for (int64_t h = 0; h < heads; ++h) to[h] = raw[e * heads + h] * gain(raw[e * heads + h]);
      }
    }
    each_head<A>(heads, [&]<int M>(int64_t h) GNNREDUCE_LAMBDA {
      for (int64_t row = 0; row < chunk.run.count; ++row) {
        const int64_t begin = chunk.begin(row) * heads + h, end = chunk.begin(row + 1) * heads;
        auto peak = lowest<Vec<A, M>>();
        for (int64_t at = begin; at < end; at += heads) {
          const auto z = load<M>(raw + at), score = z * gain(z);
          peak = score > peak ? score : peak;
          store(weights + at, score);
        }
        for (int64_t at = begin; at < end; at += heads) {
          store(weights + at, below_peak(load<M>(weights + at), peak));
        }
        store(static_cast<A*>(statistics.data) + row * statistics.stride + h, peak);
      }
    });
    exponentiate(chunk.count * heads);
    each_head<A>(heads, [&]<int M>(int64_t h) GNNREDUCE_LAMBDA {
      for (int64_t row = 0; row < chunk.run.count; ++row) {
        const int64_t begin = chunk.begin(row), end = chunk.begin(row + 1);
        Vec<A, M> total{};
        for (int64_t e = begin; e < end; ++e) total += load<M>(weights + e * heads + h);
        store(static_cast<A*>(statistics.data) + row * statistics.stride + heads + h, total);
        const auto inverse = inverse_or_zero(total);
        for (int64_t e = begin; e < end; ++e) {
          const auto weight = load<M>(weights + e * heads + h) * inverse;
          store(weights + e * heads + h,
                drops ? weight * survival.template of<M>(listing.keys[e], h) : weight);
        }
      }
    });
    sum(source_term(), chunk, weights, job.value, sink_of(chunk.run, job.out, 2 * heads, false));
  }

  void merge_forward(const Run& run) {
    merge_softmax(run, heads, {job.width}, merged);
    std::copy_n(merged, 2 * heads, job.statistics.row<A>(run.row));
    columns.rows.round(merged + 2 * heads, width, job.out, run.row);
  }

  // Several threads may hold blocks of one row, so a block keeps its recap to itself.
  Matrix recaps(const Run& run) const {
    return run.slot && job.pass == Pass::kTargets ? Matrix{own_recap, 0, 0} : job.recap;
  }

  // Fills `weights` as the forward pass did, and `slopes` with the gradients of the raw scores.
  void find_slopes(const Chunk& chunk) {
    const int64_t heads = this->heads;
    const Operand<A> recap(recaps(chunk.run), chunk.target), direct(job.scores, edge);
    const A* const raw = this->raw;
    A *const weights = this->weights, *const slopes = this->slopes;
    const int64_t count = chunk.count;
    const Gain<A> gain = this->gain;
    const bool drops = job.seed, jumps = chunk.target == far;
    find_raw_scores(chunk);
    each_head<A>(heads, [=]<int M>(int64_t h) GNNREDUCE_LAMBDA {
      for (int64_t e = 0; e < count; ++e) {
        if (jumps) {
          GNNREDUCE_UNROLL
          for (int part = 0; part < 3; ++part)
            __builtin_prefetch(recap[e + kAhead] + part * heads + h);
        }
        const auto z = load<M>(raw + e * heads + h);
        store(weights + e * heads + h, below_peak(z * gain(z), load<M>(recap[e] + h)));
      }
    });
    exponentiate(count * heads);
    const Matrix attr = job.score == Score::kDot ? job.attr : Matrix{};
    columns.dots(chunk, job.grad, job.value, attr, slopes);
    each_head<A>(heads, [=, this]<int M>(int64_t h) GNNREDUCE_LAMBDA {
      for (int64_t e = 0, at = h; e < count; ++e, at += heads) {
        const A* const own = recap[e] + h;
        const auto share = load<M>(weights + at) * load<M>(own + heads);
        const auto weight = drops ? share * survival.template of<M>(listing.keys[e], h) : share;
        auto slope = weight * load<M>(slopes + at) - share * load<M>(own + 2 * heads);
        if (direct.data) slope += load<M>(direct[e] + h);
        store(weights + at, weight);
        store(slopes + at, slope * gain(load<M>(raw + at)));
      }
    });
  }

  void sum_slopes(const Chunk& chunk, const Sink to) const {
    each_head<A>(heads, [&]<int M>(int64_t h) GNNREDUCE_LAMBDA {
      for (int64_t row = 0; row < chunk.run.count; ++row) {
        Vec<A, M> total{};
        for (int64_t e = chunk.begin(row), end = chunk.begin(row + 1); e < end; ++e) {
          total += load<M>(slopes + e * heads + h);
        }
        store(static_cast<A*>(to.data) + row * to.stride + h, total);
      }
    });
  }

  void backward(const Chunk& chunk) {
    const bool by_source = job.pass == Pass::kSources, additive = job.score == Score::kAdditive;
    find_slopes(chunk);
    const Sink end = sink_of(chunk.run, job.grad_end, 0, additive);
    if (additive) {
      sum_slopes(chunk, end);
    } else if (job.score == Score::kMixed) {
      sum(Term::kSlope, chunk, slopes, {}, end);
    } else {
      sum(by_source ? Term::kRow : source_term(), chunk, slopes, by_source ? job.query : job.key,
          end);
    }
    if (job.grad_rows.data) {
      sum(by_source ? Term::kRow : Term::kActivated, chunk, by_source ? weights : slopes, job.grad,
          sink_of(chunk.run, job.grad_rows, width, !by_source));
    }
    if (!job.grad_attr.data) return;
    if (!additive) return columns.attr_gradients(chunk, weights, slopes);
    for (int64_t e = 0; e < chunk.count; ++e) {
      std::copy_n(slopes + e * heads, heads, job.grad_attr.row<A>(edge[e]));
    }
  }

  void merge_gradients(const Run& run) {
    const auto merge = [&](const Matrix& to, int64_t offset, int64_t count, bool accumulator) {
      merge_sums(run, offset, count, merged);
      if (!accumulator) return columns.rows.round(merged, count, to, run.row);
      std::copy_n(merged, count, to.row<A>(run.row));
    };
    merge(job.grad_end, 0, end_width, job.score == Score::kAdditive);
    if (job.grad_rows.data) merge(job.grad_rows, width, width, job.pass == Pass::kTargets);
  }

  const AttentionJob& job;
  const ColumnKernels<A>& columns;
  const std::vector<Span>& spans;
  const int64_t heads, width;
  int64_t end_width;  // of a query or a key
  Gain<A> gain;
  const Survival<A> survival;
  Listing listing;
  std::unique_ptr<int64_t[]> nears;
  std::unique_ptr<A[]> numbers;
  int64_t *near, *far, *edge;
  A *raw, *weights, *slopes, *merged, *own_recap;
};

template <class A>
void attend(const AttentionJob& job, const ColumnKernels<A>& columns) {
  std::vector<Span> spans;
  for (int64_t head = 0; head < job.heads; ++head) {
    for (int64_t done = 0; done < job.width; done += columns.lanes) {
      spans.push_back({head * job.width + std::min(done, job.width - columns.lanes), head});
    }
  }
  spans.resize(spans.size() + kMostSpans, Span(spans.back()));

  const int64_t width = job.heads * job.width, rows = job.rows.count;
  for (const Matrix& result :
       {job.pass == Pass::kForward ? job.out : job.grad_end, job.grad_rows}) {
    prefer_huge_rows(result, rows, columns.rows.element_bytes);
  }
  if (job.pass != Pass::kSources) {
    prefer_huge_rows(job.pass == Pass::kForward ? job.statistics : job.recap, rows, sizeof(A));
  }
  // The rows that one step reads are still in cache for the next.
  constexpr int64_t kRunBytes = 16 << 10;
  const Schedule schedule{job.rows, 1, 2 * std::max<int64_t>(width, 32),
                          int64_t(Worker<A>::state_size(job) * sizeof(A)),
                          std::max<int64_t>(kRunBytes / (width * columns.rows.element_bytes), 16)};
  const int64_t threads = schedule.threads();
  std::vector<Worker<A>> workers;
  workers.reserve(threads);
  while (std::ssize(workers) < threads) workers.emplace_back(job, columns, spans);
  schedule.run(threads, [&](const Run& run) { workers[run.thread](run); });
}

}  // namespace

void attention(const AttentionJob& job) {
  if (job.score == Score::kAdditive && job.pass == Pass::kForward) return additive_forward(job);
  with_float_columns(job, [&]<class T>(T) { attend(job, column_kernels<T>(job.width)); });
}

}  // namespace gnnreduce::GNNREDUCE_ISA
