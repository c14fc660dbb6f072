// Each walk draws from a random stream of its own, so the walks are the same for any threads.

#include "walks.h"

#include <numeric>
#include <vector>

#include "../cpu/failures.h"
#include "random.h"

namespace gnnreduce {
namespace {

// A thread takes this many walks in step, so that their cache misses overlap.
constexpr int64_t kWalksInStep = 32;
constexpr int64_t kStepCost = 64, kLongestScan = 32;

class Walker {
 public:
  explicit Walker(const WalkJob& job)
      : job_(job), graph_(job.graph), order_(job.q == 1 ? 0 : job.graph.rows()) {
    const double least = std::min({job.p, 1.0, job.q}), tiny = 0x1p-1000;
    back_ = std::max(least / job.p, tiny), near_ = std::max(least, tiny);
    away_ = std::max(least / job.q, tiny);
  }

  void run(int64_t begin, int64_t end) {
    const int64_t length = job_.steps + 1;
    std::vector<Random> streams;
    for (int64_t i = begin; i < end; ++i) {
      streams.emplace_back(job_.seed, i);
      job_.nodes[i * length] = checked_id(job_.starts.name, job_.starts.id(i), graph_.rows());
    }
    for (int64_t step = 0; step < job_.steps; ++step) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t* const at = job_.nodes + i * length + step;
        const int64_t position = choose(streams[i - begin], step ? at[-1] : -1, *at);
        job_.positions[i * job_.steps + step] = position;
        graph_.ids.prefetch(std::max<int64_t>(position, 0));
      }
      for (int64_t i = begin; i < end; ++i) {
        int64_t* const at = job_.nodes + i * length + step;
        const int64_t position = job_.positions[i * job_.steps + step];
        graph_.indptr.prefetch(at[1] = position < 0 ? *at : graph_.id(position));
      }
    }
  }

 private:
  enum : uint8_t { kUnknown, kSorted, kUnsorted };

  bool leads_to(int64_t from, int64_t to) {
    const auto [start, degree] = graph_.span(from);
    const auto id = [&, start = start](int64_t i) { return graph_.ids.id(start + i); };
    if (degree > kLongestScan && read_flag(&order_[from]) == kUnknown) {
      bool descends = false;
      for (int64_t i = 1; i < degree; ++i) descends |= id(i) < id(i - 1);
      set_flag(&order_[from], descends ? kUnsorted : kSorted);
    }
    if (degree > kLongestScan && read_flag(&order_[from]) == kSorted) {
      return id(count_leading(degree - 1, [&](int64_t i) { return id(i) < to; })) == to;
    }
    bool found = false;
    for (int64_t i = 0; i < degree; ++i) found |= id(i) == to;
    return found;
  }

  double weight(int64_t last, int64_t next) {
    return next == last ? back_ : job_.q == 1 || leads_to(last, next) ? near_ : away_;
  }

  int64_t choose(Random& random, int64_t last, int64_t node) {
    const Span span = graph_.span(node);
    if (span.degree == 0) return -1;
    if (last < 0 || span.degree == 1 || (job_.p == 1 && job_.q == 1)) {
      return span.start + random.below(span.degree);
    }
    // Once the refusals have cost as much as that would, all the edges are weighed.
    for (int64_t tries = 0; tries < span.degree; ++tries) {
      const int64_t position = span.start + random.below(span.degree), next = graph_.id(position);
      const double mark = random.fraction();
      const bool is_plain = next != last && (mark < near_) == (mark < away_);
      if (mark < (is_plain ? near_ : weight(last, next))) return position;
    }
    std::vector<double> sums(span.degree);
    const auto weight_at = [&](int64_t i) { return weight(last, graph_.id(span.start + i)); };
    int64_t drawn;
    draw_weighted(random, span.degree, weight_at, 1, sums.data(), nullptr, &drawn);
    return span.start + drawn;
  }

  const WalkJob& job_;
  const Adjacency& graph_;
  std::vector<uint8_t> order_;  // of each long row
  double back_, near_, away_;   // the largest is 1
};

}  // namespace

void walk(const WalkJob& job) {
  Walker walker(job);
  const int64_t threads = threads_for(job.starts.size * job.steps * kStepCost);
  parallel_pieces(job.starts.size, kWalksInStep, threads,
                  [&](int64_t begin, int64_t end, int64_t) { walker.run(begin, end); });
}

void match(const Adjacency& graph, const Numbers& weight, uint64_t seed, int64_t* clusters) {
  Random random(seed, 0);
  std::vector<int64_t> order(graph.rows());
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = graph.rows(); i > 1; --i) std::swap(order[i - 1], order[random.below(i)]);
  std::fill_n(clusters, graph.rows(), -1);
  for (const int64_t node : order) {
    if (clusters[node] >= 0) continue;
    const Span span = graph.span(node);
    int64_t partner = clusters[node] = node, ties = 0;
    double heaviest = 0;
    for (int64_t at = span.start; at < span.start + span.degree; ++at) {
      const int64_t other = graph.id(at);
      const double own = weight.data ? weight.get<double>(at) : 0;
      if (clusters[other] >= 0 || !(own >= heaviest)) continue;
      ties = own > heaviest ? 1 : ties + 1, heaviest = own;
      if (random.below(ties) == 0) partner = other;
    }
    clusters[node] = clusters[partner] = std::min(node, partner);
  }
}

}  // namespace gnnreduce
