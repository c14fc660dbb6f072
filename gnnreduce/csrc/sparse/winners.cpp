// A thread owns a stretch of the sources. As in every sum, a long row is added up in blocks.

#include "winners.h"

#include <vector>

#include "../cpu/runtime/failures.h"
#include "../cpu/runtime/prefetch.h"

namespace gnnreduce {
namespace {

constexpr int64_t kSourcesPerTask = 256, kBlockEdges = 2048, kMostPrefetched = 128;

// Writes the gradient that a source gets from the edges at these positions.
template <class T>
void add_block(const WinnersJob<T>& job, int64_t source, int64_t at, int64_t end,
               T* __restrict out) {
  const int64_t width = job.width, last = job.indptr[job.sources] - 1;
  const int64_t lead = std::min(width, kMostPrefetched);
  std::fill_n(out, width, T{0});
  for (; at < end; ++at) {
    const int64_t soon = std::min(at + kAhead / 2, last), target = job.targets[at];
    prefetch(job.winners + job.targets[soon] * width, lead * sizeof(int32_t));
    prefetch(job.grad + job.targets[soon] * width, lead * sizeof(T));
    if (job.weight && job.order) __builtin_prefetch(job.weight + job.order[soon]);
    if (!job.weight && at > job.indptr[source] && job.targets[at - 1] == target) continue;
    const int32_t label = !job.weight ? source : job.order ? job.order[at] : at;
    const int32_t* const winners = job.winners + target * width;
    const T *const grad = job.grad + target * width, weight = job.weight ? job.weight[label] : 1;
    for (int64_t k = 0; k < width; ++k) {
      const T share = weight * grad[k];
      out[k] += winners[k] == label ? share : 0;
    }
    if (!job.grad_weight) continue;
    T sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t k = 0; k < width; ++k) {
      const T share = job.x[source * width + k] * grad[k];
      sum += winners[k] == label ? share : 0;
    }
    job.grad_weight[label] = sum;
  }
}

}  // namespace

template <class T>
void gradient_of_winners(const WinnersJob<T>& job) {
  prefer_huge_pages(job.grad_x, job.sources * job.width * sizeof(T));
  const int64_t threads = threads_for((job.indptr[job.sources] + job.sources) * job.width);
  parallel_pieces(job.sources, kSourcesPerTask, threads,
                  [&](int64_t source, int64_t stop, int64_t) {
                    std::vector<T> block;
                    for (; source < stop; ++source) {
                      const int64_t first = job.indptr[source], end = job.indptr[source + 1];
                      T* const out = job.grad_x + source * job.width;
                      add_block(job, source, first, std::min(first + kBlockEdges, end), out);
                      for (int64_t at = first + kBlockEdges; at < end; at += kBlockEdges) {
                        block.resize(job.width);
                        add_block(job, source, at, std::min(at + kBlockEdges, end), block.data());
                        for (int64_t k = 0; k < job.width; ++k) out[k] += block[k];
                      }
                    }
                  });
}

template void gradient_of_winners(const WinnersJob<float>&);
template void gradient_of_winners(const WinnersJob<double>&);

}  // namespace gnnreduce
