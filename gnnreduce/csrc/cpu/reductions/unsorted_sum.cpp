// Sums of float32 rows along edges that have not been sorted. They add in the order and in the
// blocks that a plan would.

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "../engine.h"
#include "../vectors/memory.h"

namespace gnnreduce::GNNREDUCE_ISA {
namespace {

// For narrow rows, and ids that have not been checked either.
template <class I, int kWidth = 4>
bool sum_as(const UnsortedSumJob job) {
  if (job.width != kWidth) {
    if constexpr (kWidth > 1) return sum_as<I, kWidth - 1>(job);
    throw std::invalid_argument("this width has no unsorted kernel");
  }
  // A target's unfinished block. The result holds the sum of its finished ones.
  struct Block {
    float total[kWidth];
    int32_t count;
  };
  std::vector<Block> blocks(job.nodes);
  std::fill_n(job.out, job.nodes * kWidth, 0.0f);
  const auto finish = [&](uint64_t node) {
    for (int k = 0; k < kWidth; ++k) job.out[node * kWidth + k] += blocks[node].total[k];
    blocks[node] = {};
  };
  const I* const ids = static_cast<const I*>(job.edge_index.data);
  const uint64_t nodes = job.nodes;
  for (int64_t e = 0; e < job.edges; ++e) {
    const uint64_t source = ids[e], target = ids[job.edges + e];
    if (source >= nodes || target >= nodes) return false;
    Block& block = blocks[target];
    GNNREDUCE_UNROLL
    for (int k = 0; k < kWidth; ++k) block.total[k] += job.x[source * kWidth + k];
    if (++block.count == kBlock) [[unlikely]] {
      finish(target);
    }
  }
  for (uint64_t node = 0; node < nodes; ++node) finish(node);
  // Which NaN a sum of two keeps is the compiler's choice, so the plan's kernel decides.
  return std::none_of(job.out, job.out + nodes * kWidth, [](float sum) { return sum != sum; });
}

}  // namespace

// False if an id is out of range or a sum is NaN.
bool unsorted_sum(const UnsortedSumJob& job) {
  return job.edge_index.wide ? sum_as<int64_t>(job) : sum_as<int32_t>(job);
}

bool sum_few_edges(const FewEdgesJob& given) {
  const FewEdgesJob job = given;  // The compiler must assume that a store changes the caller's.
  const int64_t width = job.width;
  std::vector<int32_t> counts(job.targets);
  for (int64_t e = 0; e < job.edges; ++e) {
    if (++counts[job.target[e]] > kBlock) return false;
  }
  std::fill_n(job.out, job.targets * width, 0.0f);
  for (int64_t e = 0; e < job.edges; ++e) {
    const float* const row = job.x.row<float>(job.source ? job.source[e] : e);
    const float scale = job.weight.data ? *job.weight.row<float>(e) : 1;
    float* const sums = job.out + job.target[e] * width;
    across(width, [=]<int L>(int64_t k) GNNREDUCE_LAMBDA {
      store(sums + k, load<L>(sums + k) + load<L>(row + k) * scale);
    });
  }
  for (int64_t node = 0; job.is_mean && node < job.targets; ++node) {
    const int64_t count = counts[node];
    float* const sums = job.out + node * width;
    across(count > 1 ? width : 0, [=]<int L>(int64_t k) GNNREDUCE_LAMBDA {
      store(sums + k, average(load<L>(sums + k), count));
    });
  }
  return true;
}

}  // namespace gnnreduce::GNNREDUCE_ISA
