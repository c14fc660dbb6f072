// Each walk draws from a random stream of its own, so the walks are the same for any threads.

#include "walks.h"

#include <numeric>
#include <unordered_map>
#include <vector>

#include "../cpu/runtime/failures.h"
#include "random.h"

namespace gnnreduce {
namespace {

// A thread takes this many walks in step, so that their cache misses overlap.
constexpr int64_t kWalksInStep = 32;
constexpr int64_t kStepCost = 64, kLongestScan = 32, kTriesAtHub = 8;

class Walker {
 public:
  explicit Walker(const WalkJob& job)
      : job_(job), graph_(job.graph), order_(job.p == 1 && job.q == 1 ? 0 : job.graph.rows()) {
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

  // A row's edges, ranked by the nodes that they lead to.
  struct SortedRow {
    const Adjacency& graph;
    Span span;
    const int64_t* positions;  // or null if the row is sorted

    int64_t position(int64_t rank) const { return positions ? positions[rank] : span.start + rank; }
    int64_t id(int64_t rank) const { return graph.ids.id(position(rank)); }
    int64_t below(int64_t node) const {
      return count_leading(span.degree, [&](int64_t rank) { return id(rank) < node; });
    }
    // The ranks of the edges to a node.
    Span find(int64_t node) const {
      const int64_t first = below(node);
      return {first, std::max<int64_t>(below(node + 1) - first, 0)};
    }
  };

  // A row is looked at, and if need be sorted, once.
  SortedRow sorted(int64_t node) {
    const Span span = graph_.span(node);
    const auto id = [&](int64_t position) { return graph_.ids.id(position); };
    if (read_flag(&order_[node]) == kUnknown) {
      bool descends = false;
      for (int64_t i = 1; i < span.degree; ++i)
        descends |= id(span.start + i) < id(span.start + i - 1);
      set_flag(&order_[node], descends ? kUnsorted : kSorted);
    }
    if (read_flag(&order_[node]) == kSorted) return {graph_, span, nullptr};
    const std::lock_guard lock(mutex_);
    std::vector<int64_t>& positions = sorted_rows_[node];
    if (int64_t(positions.size()) != span.degree) {
      positions.resize(span.degree);
      std::iota(positions.begin(), positions.end(), span.start);
      std::ranges::stable_sort(positions, {}, id);
    }
    return {graph_, span, positions.data()};
  }

  bool leads_to(int64_t from, int64_t to) {
    const auto [start, degree] = graph_.span(from);
    if (degree > kLongestScan) {
      const SortedRow row = sorted(from);
      return row.id(std::min(row.below(to), degree - 1)) == to;
    }
    bool found = false;
    for (int64_t i = 0; i < degree; ++i) found |= graph_.ids.id(start + i) == to;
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
    const bool is_hub = span.degree > kLongestScan;
    for (int64_t tries = is_hub ? kTriesAtHub : span.degree; tries > 0; --tries) {
      const int64_t position = span.start + random.below(span.degree), next = graph_.id(position);
      const double mark = random.fraction();
      const bool is_plain = next != last && (mark < near_) == (mark < away_);
      if (mark < (is_plain ? near_ : weight(last, next))) return position;
    }
    return is_hub ? choose_at_hub(random, last, node) : weigh_all(random, last, span);
  }

  // Where a few edges have most of the weight, nearly every proposal is refused. So the edges back
  // get their excess weight as a choice of its own (Yang et al., 2019). Once the refusals have cost
  // as much as that would, the shorter of the two rows is read, for an exact draw.
  int64_t choose_at_hub(Random& random, int64_t last, int64_t node) {
    const SortedRow row = sorted(node);
    const Span span = row.span, back = row.find(last);
    const double ceiling = std::max(near_, away_);
    const double excess = std::max(back_ - ceiling, 0.0) * back.degree;
    const int64_t shorter = std::min(graph_.span(last).degree, span.degree);
    for (int64_t tries = 0; tries < shorter; ++tries) {
      if (random.fraction() * (excess + ceiling * span.degree) < excess) {
        return row.position(back.start + random.below(back.degree));
      }
      const int64_t position = span.start + random.below(span.degree);
      if (random.fraction() * ceiling < weight(last, graph_.id(position))) return position;
    }
    if (shorter == span.degree) return weigh_all(random, last, span);

    // The edges to `last` and its neighbours cut the row into runs of equal weight.
    std::vector<int64_t> cuts{0, back.start, back.start + back.degree, span.degree};
    for (int64_t i = 0, start = graph_.span(last).start; i < shorter; ++i) {
      const Span run = row.find(graph_.id(start + i));
      cuts.insert(cuts.end(), {run.start, run.start + run.degree});
    }
    std::ranges::sort(cuts);
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
    std::vector<double> sums(cuts.size());
    const auto weight_at = [&](int64_t i) {
      return (cuts[i + 1] - cuts[i]) * weight(last, row.id(cuts[i]));
    };
    int64_t run;
    draw_weighted(random, cuts.size() - 1, weight_at, 1, sums.data(), nullptr, &run);
    return row.position(cuts[run] + random.below(cuts[run + 1] - cuts[run]));
  }

  int64_t weigh_all(Random& random, int64_t last, Span span) {
    std::vector<double> sums(span.degree);
    const auto weight_at = [&](int64_t i) { return weight(last, graph_.id(span.start + i)); };
    int64_t drawn;
    draw_weighted(random, span.degree, weight_at, 1, sums.data(), nullptr, &drawn);
    return span.start + drawn;
  }

  const WalkJob& job_;
  const Adjacency& graph_;
  std::vector<uint8_t> order_;  // of each long row
  std::unordered_map<int64_t, std::vector<int64_t>> sorted_rows_;
  std::mutex mutex_;           // for those
  double back_, near_, away_;  // the largest is 1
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
