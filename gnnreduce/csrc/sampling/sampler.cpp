// A thread owns a stretch of the frontier. Each row draws from a random stream of its own, keyed by
// the job's seed and the row's number, and new nodes are numbered by one thread, in edge order. So
// the sample is the same for any number of threads.

#include "sampler.h"

#include <bit>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <string>

#include "../cpu/threads.h"

namespace gnnreduce {
namespace {

// How many entries ahead a loop asks for the memory that it will read.
constexpr int64_t kLookAhead = 16;
// A read that misses the cache, in the element operations that `threads_for` counts.
constexpr int64_t kMissCost = 16;
constexpr int64_t kRowsPerTask = 256;
// Rows are numbered in 32 bits, and an edge adds at most one.
constexpr int64_t kMostEntries = std::numeric_limits<uint32_t>::max() - 1;
constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;

// SplitMix64 (Steele, Lea and Flood, 2014).
class Random {
 public:
  Random(uint64_t seed, uint64_t stream) : state_(mix(mix(seed) + stream * kGoldenRatio)) {}

  // Uniform on [0, limit), to within limit / 2^64.
  int64_t below(int64_t limit) {
    return static_cast<unsigned __int128>(mix(state_ += kGoldenRatio)) * uint64_t(limit) >> 64;
  }

 private:
  static uint64_t mix(uint64_t z) {
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
  }

  uint64_t state_;
};

// Floyd's algorithm: `count` distinct values below `limit`, every such set as likely as any other.
// `taken` has a bit for each value, and is all zero before and after.
void draw_distinct(Random& random, int64_t limit, int64_t count, uint64_t* taken, int64_t* out) {
  for (int64_t i = 0; i < count; ++i) {
    const int64_t last = limit - count + i, drawn = random.below(last + 1);
    out[i] = taken[drawn / 64] >> drawn % 64 & 1 ? last : drawn;
    taken[out[i] / 64] |= uint64_t{1} << out[i] % 64;
  }
  for (int64_t i = 0; i < count; ++i) taken[out[i] / 64] = 0;
}

// Finds the row of a node. It is a hash table and not an array over the nodes, so that a batch
// costs the same in a graph of any size.
class RowTable {
 public:
  // Holds the rows of `nodes`, with room for `more`. Of repeated seeds, the first is the one found.
  RowTable(std::vector<int64_t>& nodes, int64_t more)
      : nodes_(nodes), slots_(std::bit_ceil(2 * (nodes.size() + more) + 2)) {
    nodes.reserve(nodes.size() + more);
    for (size_t row = 0; row < nodes.size(); ++row) {
      uint32_t& slot = find(nodes[row]);
      if (slot == 0) slot = row + 1;
    }
  }

  void prefetch(int64_t node) const { __builtin_prefetch(&slots_[home(node)]); }

  // A node that is new gets the next row.
  int64_t row_of(int64_t node) {
    uint32_t& slot = find(node);
    if (slot == 0) {
      nodes_.push_back(node);
      slot = nodes_.size();
    }
    return slot - 1;
  }

 private:
  size_t home(int64_t node) const {
    return node * kGoldenRatio >> (64 - std::countr_zero(slots_.size()));
  }

  uint32_t& find(int64_t node) {
    size_t at = home(node);
    while (slots_[at] != 0 && nodes_[slots_[at] - 1] != node) at = (at + 1) & (slots_.size() - 1);
    return slots_[at];
  }

  std::vector<int64_t>& nodes_;
  std::vector<uint32_t> slots_;  // a row plus one, or 0 when free
};

void check_node(const char* what, int64_t node, int64_t nodes) {
  if (node < 0 || node >= nodes) {
    throw std::out_of_range(std::string(what) + " holds " + std::to_string(node) +
                            "; expected ids from 0 to " + std::to_string(nodes - 1));
  }
}

// A node's stretch of `sources`.
struct Span {
  int64_t start, degree;
};

class Sampler {
 public:
  explicit Sampler(const SampleJob& job) : job_(job) {}

  Sample run() {
    check_size(job_.count);
    out_.nodes.assign(job_.seeds, job_.seeds + job_.count);
    for (const int64_t node : out_.nodes) check_node("input_nodes", node, job_.nodes);
    out_.nodes_per_hop.push_back(job_.count);
    for (const int64_t fanout : job_.fanouts) {
      const int64_t first_row = ends_.size() - 1, first_edge = ends_.back();
      const int64_t known = out_.nodes.size();
      draw(first_row, measure(fanout), fanout);
      job_.wide ? read_sources<int64_t>(first_edge) : read_sources<int32_t>(first_edge);
      number_sources(first_edge);
      out_.nodes_per_hop.push_back(out_.nodes.size() - known);
      out_.edges_per_hop.push_back(ends_.back() - first_edge);
    }
    out_.edge_index.reserve(2 * ends_.back());
    for (size_t row = 0; row + 1 < ends_.size(); ++row) {
      out_.edge_index.insert(out_.edge_index.end(), ends_[row + 1] - ends_[row], row);
    }
    return std::move(out_);
  }

 private:
  static void check_size(int64_t entries) {
    if (entries > kMostEntries) {
      throw std::length_error("a batch would hold over 2**32 edges; lower its size or its fan-out");
    }
  }

  // The spans of the rows that have not been expanded yet, each given its share of the output.
  std::vector<Span> measure(int64_t fanout) {
    const int64_t rows = out_.nodes.size();
    std::vector<Span> spans;
    spans.reserve(rows + 1 - ends_.size());
    for (int64_t row = ends_.size() - 1; row < rows; ++row) {
      __builtin_prefetch(job_.indptr + out_.nodes[std::min(row + kLookAhead, rows - 1)]);
      const int64_t node = out_.nodes[row], start = job_.indptr[node], end = job_.indptr[node + 1];
      if (start < 0 || end < start || end > job_.edges) {
        throw std::out_of_range("indptr is out of order at node " + std::to_string(node));
      }
      const int64_t degree = end - start;
      const bool all = fanout < 0 || degree == 0 || (!job_.replace && degree <= fanout);
      const int64_t count = all ? degree : fanout;
      check_size(count);
      check_size(job_.count + ends_.back() + count);
      spans.push_back({start, degree});
      ends_.push_back(ends_.back() + count);
    }
    return spans;
  }

  void draw(int64_t first_row, const std::vector<Span>& spans, int64_t fanout) {
    const int64_t rows = spans.size();
    const int64_t threads = threads_for(kMissCost * (ends_.back() - ends_[first_row]));
    const bool independent = job_.replace && fanout >= 0;
    int64_t widest = 0;
    for (const Span& span : spans) widest = std::max(widest, span.degree);
    // A spare cache line keeps the threads' bits apart.
    const int64_t words = widest / 64 + 16;
    std::vector<uint64_t> taken(threads * words);
    out_.positions.resize(ends_.back());

    const int64_t tasks = (rows + kRowsPerTask - 1) / kRowsPerTask;
    parallel_tasks(tasks, threads, [&](int64_t task, int64_t thread) {
      for (int64_t i = cut(rows, tasks, task), end = cut(rows, tasks, task + 1); i < end; ++i) {
        const int64_t row = first_row + i, count = ends_[row + 1] - ends_[row];
        const int64_t degree = spans[i].degree;
        int64_t* const out = out_.positions.data() + ends_[row];
        Random random(job_.seed, row);
        if (independent) {
          std::generate_n(out, count, [&] { return random.below(degree); });
        } else if (count == degree) {
          std::iota(out, out + count, int64_t{0});
        } else {
          draw_distinct(random, degree, count, taken.data() + thread * words, out);
        }
        for (int64_t j = 0; j < count; ++j) out[j] += spans[i].start;
      }
    });
  }

  template <class I>
  void read_sources(int64_t first_edge) {
    out_.edge_index.resize(ends_.back());
    const I* const sources = static_cast<const I*>(job_.sources);
    const int64_t* const positions = out_.positions.data() + first_edge;
    int64_t* const out = out_.edge_index.data() + first_edge;
    const int64_t edges = ends_.back() - first_edge;
    parallel_ranges(1, edges, kMissCost, [=](int64_t, int64_t begin, int64_t end) {
      for (int64_t e = begin; e < end; ++e) {
        __builtin_prefetch(sources + positions[std::min(e + 4 * kLookAhead, end - 1)]);
        out[e] = sources[positions[e]];
      }
    });
  }

  // Replaces each source by its row.
  void number_sources(int64_t first_edge) {
    const int64_t end = ends_.back();
    RowTable table(out_.nodes, std::min(end - first_edge, job_.nodes));
    int64_t* const sources = out_.edge_index.data();
    for (int64_t e = first_edge; e < end; ++e) {
      table.prefetch(sources[std::min(e + kLookAhead, end - 1)]);
      check_node("edge_index", sources[e], job_.nodes);
      sources[e] = table.row_of(sources[e]);
    }
  }

  const SampleJob& job_;
  Sample out_;
  std::vector<int64_t> ends_{0};  // row pointers of the rows expanded so far
};

}  // namespace

Sample sample(const SampleJob& job) { return Sampler(job).run(); }

}  // namespace gnnreduce
