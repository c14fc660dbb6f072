// What the attention kernels do with one number for each edge and head.
#pragma once

#include <initializer_list>

#include "../runtime/schedule.h"
#include "../vectors/memory.h"

namespace gnnreduce::GNNREDUCE_ISA {

#include "../../attention.h"

// Calls step<lanes>(head) for vectors that cover the heads without overlapping.
template <class A, class Step>
GNNREDUCE_INLINE void each_head(int64_t heads, Step step) {
  constexpr int kWide = std::min(kFull<A>, 8);
  int64_t head = 0;
  for (; head + kWide <= heads; head += kWide) step.template operator()<kWide>(head);
  if constexpr (kWide > 4) {
    if (head + 4 <= heads) step.template operator()<4>(std::exchange(head, head + 4));
  }
  for (; head < heads; ++head) step.template operator()<1>(head);
}

template <class V>
GNNREDUCE_INLINE V inverse_or_zero(V total) {
  return choose(total == 0, splat<V>(0), Lane<V>(1) / total);
}

// A score is its raw value times this: the leaky ReLU's slope there, the scale, or 1.
template <class A>
struct Gain {
  A above, below;

  template <class V>
  GNNREDUCE_INLINE V operator()(V raw) const {
    return choose(raw > 0, splat<V>(above), splat<V>(below));
  }
};

// What dropout multiplies weights by.
template <class A>
struct Survival {
  A kept;
  int threshold;

  explicit Survival(double dropout)
      : kept(dropout < 1 ? 1 / (1 - dropout) : 0), threshold(dropout_threshold(dropout)) {}

  // For M heads of the edge that has this `dropout_key`.
  template <int M>
  GNNREDUCE_INLINE Vec<A, M> of(unsigned key, int64_t head) const {
    static constexpr unsigned kSteps[] = {0, 1, 2, 3, 4, 5, 6, 7};
    const auto draw = dropout_draw(key, load_raw<Vec<unsigned, M>>(kSteps) + unsigned(head));
    const auto dropped = reinterpret<Vec<int, M>>(draw) < threshold;
    return choose(dropped, Vec<A, M>{}, splat<Vec<A, M>>(kept));
  }
};

// The ids of a run's edges. Each list goes on for kAhead more, for prefetching.
class Listing {
 public:
  // No run has more edges than this, even counting those ahead.
  static int64_t room(const Rows& rows) {
    return std::min<int64_t>(rows.indptr[rows.count], kBlock) + kAhead;
  }

  explicit Listing(const AttentionJob& job)
      : far(new int64_t[room(job.rows)]),
        edge(new int64_t[room(job.rows)]),
        keys(new unsigned[room(job.rows)]) {}

  // Returns the number of edges.
  int64_t fill(const AttentionJob& job, const Run& run) {
    const int64_t first = run.indptr[0], count = run.indptr[run.count] - first;
    const int64_t listed = count ? count + kAhead : 0;
    const int64_t real = std::min(listed, job.rows.indptr[job.rows.count] - first);
    const auto copy = [=](const Ids from, int64_t* to) {
      int64_t e = 0;
      if (from.data && !from.wide) {
        const int32_t* const narrow = static_cast<const int32_t*>(from.data) + first;
        for (; e + 4 <= real; e += 4) store(to + e, load<4>(narrow + e));
      }
      for (; e < listed; ++e) to[e] = from[first + std::min(e, real - 1)];
    };
    copy(job.rows.source, far.get());
    if (job.attr.data || job.scores.data || job.seed) copy(job.rows.edge, edge.get());
    if (job.seed) {
      for (int64_t e = 0; e < count; ++e) keys[e] = dropout_key(*job.seed, edge[e]);
    }
    return count;
  }

  std::unique_ptr<int64_t[]> far;    // the end that the edges are not grouped by
  std::unique_ptr<int64_t[]> edge;   // only if something is read, written or drawn by edge
  std::unique_ptr<unsigned[]> keys;  // only for dropout
};

// Calls visit(state) for each block of a long row.
template <class A, class Visit>
void each_block(const Run& run, Visit visit) {
  for (int64_t block = run.indptr[0]; block < run.indptr[1]; block += kBlock) {
    visit(reinterpret_cast<const A*>(run.state(run.indptr[0], block)));
  }
}

// The sum of `count` numbers from `offset` in the blocks' states.
template <class A>
void merge_sums(const Run& run, int64_t offset, int64_t count, A* merged) {
  std::fill_n(merged, count, 0);
  each_block<A>(run, [&](const A* state) {
    for (int64_t k = 0; k < count; ++k) merged[k] += state[offset + k];
  });
}

// Merges blocks that each have their own softmax. A state is the peaks, the totals, and then means
// under that softmax, with each of `widths` numbers for a head.
template <class A>
void merge_softmax(const Run& run, int64_t heads, std::initializer_list<int64_t> widths,
                   A* merged) {
  for (int64_t h = 0; h < heads; ++h) {
    A peak = lowest<A>(), total = 0;
    each_block<A>(run, [&](const A* state) { peak = std::max(peak, state[h]); });
    const auto mass = [&](const A* state) {
      return state[heads + h] * exp_nonpositive(below_peak(state[h], peak));
    };
    each_block<A>(run, [&](const A* state) { total += mass(state); });
    merged[h] = peak, merged[heads + h] = total;
    int64_t start = 2 * heads;
    for (const int64_t width : widths) {
      const int64_t begin = start + h * width;
      std::fill_n(merged + begin, width, 0);
      each_block<A>(run, [&](const A* state) {
        const A share = mass(state) * inverse_or_zero(total);
        for (int64_t k = begin; k < begin + width; ++k) merged[k] += share * state[k];
      });
      start += heads * width;
    }
  }
}

}  // namespace gnnreduce::GNNREDUCE_ISA
