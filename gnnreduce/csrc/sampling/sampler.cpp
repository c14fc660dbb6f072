// A thread owns a stretch of the frontier. Each row draws from a random stream of its own, keyed by
// the job's seed, the relation and the row's number, and a group's new nodes are numbered by one
// thread, in edge order. So the sample is the same for any number of threads.

#include "sampler.h"

#include <limits>

#include "../cpu/runtime/failures.h"
#include "choice.h"
#include "row_table.h"

namespace gnnreduce {
namespace {

// How many entries ahead a loop asks for the memory that it will read.
constexpr int64_t kLookAhead = 16;
// A read that misses the cache, in the element operations that `threads_for` counts.
constexpr int64_t kMissCost = 16;
constexpr int64_t kRowsPerTask = 128;
// Rows are numbered in 32 bits, and an edge adds at most one.
constexpr int64_t kMostEntries = std::numeric_limits<uint32_t>::max() - 2;

using Pointers = std::vector<int64_t>;

class Sampler {
 public:
  explicit Sampler(const SampleJob& job)
      : job_(job), kinds_(job.kinds.size()), ends_(job.relations.size(), Pointers{0}) {
    out_.kinds.resize(job.kinds.size()), out_.relations.resize(job.relations.size());
    for (const NodeKind& kind : job.kinds) count_entries(kind.seeds.size);
    groups_ = job.disjoint ? entries_ : 1;
  }

  Sample run() {
    for (size_t kind = 0, before = 0; kind < kinds_.size(); ++kind) {
      add_seeds(kind, before);
      before += job_.kinds[kind].seeds.size;
    }
    for (hop_ = 0; hop_ < job_.hops; ++hop_) {
      for (size_t relation = 0; relation < ends_.size(); ++relation) {
        job_.relations[relation].time.is_floating ? draw<double>(relation)
                                                  : draw<int64_t>(relation);
      }
      for (size_t kind = 0; kind < kinds_.size(); ++kind) number_sources(kind);
    }
    for (size_t relation = 0; relation < ends_.size(); ++relation) add_targets(relation);
    for (size_t kind = 0; kind < kinds_.size(); ++kind) finish_nodes(kind);
    return std::move(out_);
  }

 private:
  struct Rows {
    Integers nodes;
    std::vector<Pointers> hops;  // the rows that each group reached after each number of hops
  };

  void count_entries(int64_t more) {
    if (more > kMostEntries - entries_) {
      throw std::length_error("a batch would hold over 2**32 edges; lower its size or its fan-out");
    }
    entries_ += more;
  }

  void add_seeds(size_t kind, int64_t first_group) {
    const auto& [count, seeds] = job_.kinds[kind];
    Rows& rows = kinds_[kind];
    rows.nodes.resize(seeds.size);
    for (int64_t i = 0; i < seeds.size; ++i) {
      rows.nodes[i] = checked_id(seeds.name, seeds.id(i), count);
    }
    Pointers& bounds = rows.hops.emplace_back(groups_ + 1, seeds.size);
    for (int64_t group = 0; group < groups_; ++group) {
      bounds[group] = std::clamp<int64_t>(group - first_group, 0, seeds.size);
    }
  }

  // Calls visit(row, group) for these rows of the frontier of `rows`.
  template <class Visit>
  void each_row(const Rows& rows, int64_t begin, int64_t end, Visit visit) const {
    const Pointers& bounds = rows.hops[hop_];
    int64_t group = std::ranges::upper_bound(bounds, begin) - bounds.begin() - 1;
    for (int64_t row = begin; row < end; ++row) {
      while (bounds[group + 1] <= row) ++group;
      visit(row, group);
    }
  }

  // Gives the frontier its edges of one relation. Their sources are nodes as yet, and not rows.
  template <class Time>
  void draw(size_t index) {
    const Relation& relation = job_.relations[index];
    const Rows& targets = kinds_[relation.target];
    const int64_t fanout = relation.fanouts[hop_], first = targets.hops[hop_].front();
    const int64_t rows = targets.hops[hop_].back() - first;
    const Choice<Time> choice(job_, relation, fanout);
    Pointers& ends = ends_[index];
    const int64_t before = ends.back();
    ends.resize(first + rows + 1);

    std::vector<Span> spans(rows);
    const bool reads_edges = relation.time.data || relation.weight.data;
    int64_t threads = threads_for(rows * kMissCost * (reads_edges ? 16 : 1));
    parallel_pieces(rows, kRowsPerTask, threads, [&](int64_t begin, int64_t end, int64_t) {
      if (fanout == 0) return;
      each_row(targets, first + begin, first + end, [&](int64_t row, int64_t group) {
        const int64_t soon = targets.nodes[std::min(row + kLookAhead, first + rows - 1)];
        relation.edges.indptr.prefetch(std::min(soon, relation.edges.rows()));
        ends[row + 1] =
            choice.count(spans[row - first] = choice.allowed(targets.nodes[row], group));
      });
    });
    for (int64_t row = first; row < first + rows; ++row) {
      count_entries(ends[row + 1]);
      ends[row + 1] += ends[row];
    }

    SampledEdges& out = out_.relations[index];
    out.per_hop.push_back(ends.back() - before);
    out.edge_index.reserve(ends.back() * (hop_ + 1 == job_.hops ? 2 : 1));
    out.edge_index.resize(ends.back()), out.positions.resize(ends.back());
    int64_t *const positions = out.positions.data(), *const sources = out.edge_index.data();
    threads = threads_for(kMissCost * out.per_hop.back());
    std::vector<DrawingRoom> rooms(threads);
    parallel_pieces(rows, kRowsPerTask, threads, [&](int64_t begin, int64_t end, int64_t thread) {
      for (int64_t row = first + begin; row < first + end; ++row) {
        const Random random(job_.seed + index * kGoldenRatio, row);
        const int64_t count = ends[row + 1] - ends[row];
        choice.draw(random, spans[row - first], count, rooms[thread], positions + ends[row]);
      }
      for (int64_t e = ends[first + begin], stop = ends[first + end]; e < stop; ++e) {
        relation.edges.ids.prefetch(positions[std::min(e + 4 * kLookAhead, stop - 1)]);
        sources[e] = relation.edges.id(positions[e]);
      }
      if (!relation.time.data) return;
      each_row(targets, first + begin, first + end, [&](int64_t row, int64_t group) {
        const int64_t count = ends[row + 1] - ends[row];
        choice.check_past(positions + ends[row], count, targets.nodes[row], group);
      });
    });
  }

  // Calls visit(sources, count) for a group's new edges from one kind of node.
  template <class Visit>
  void each_stretch(const std::vector<size_t>& relations, int64_t group, Visit visit) {
    for (const size_t index : relations) {
      const Pointers& bounds = kinds_[job_.relations[index].target].hops[hop_];
      const int64_t begin = ends_[index][bounds[group]], end = ends_[index][bounds[group + 1]];
      visit(out_.relations[index].edge_index.data() + begin, end - begin);
    }
  }

  // Replaces each new source of one kind by its row. A group numbers its new rows as if it were the
  // first, and they are moved up once all have been counted.
  void number_sources(size_t kind) {
    std::vector<size_t> relations;
    int64_t edges = 0;
    for (size_t index = 0; index < ends_.size(); ++index) {
      const int64_t count = out_.relations[index].per_hop.back();
      if (job_.relations[index].source == int64_t(kind) && count) {
        relations.push_back(index), edges += count;
      }
    }
    Rows& rows = kinds_[kind];
    const int64_t known = rows.nodes.size(), threads = threads_for(kMissCost * edges);
    const int64_t piece = groups_ / (16 * threads) + 1, groups = edges ? groups_ : 0;
    Pointers bounds(groups_ + 1);
    std::vector<Integers> found((groups + piece - 1) / piece);
    parallel_pieces(groups, piece, threads, [&](int64_t begin, int64_t end, int64_t) {
      RowTable table;
      Pointers old_rows;
      for (int64_t group = begin; group < end; ++group) {
        int64_t more = 0;
        each_stretch(relations, group, [&](int64_t*, int64_t count) { more += count; });
        if (more == 0) continue;
        old_rows.clear();
        for (const Pointers& hop : rows.hops) {
          for (int64_t row = hop[group]; row < hop[group + 1]; ++row) old_rows.push_back(row);
        }
        const int64_t old = old_rows.size(), nodes = job_.kinds[kind].count;
        table.reset(old + std::min(more, nodes), nodes);
        for (const int64_t row : old_rows) table.append(rows.nodes[row]);
        old_rows.push_back(known);
        each_stretch(relations, group, [&](int64_t* sources, int64_t count) {
          table.renumber(sources, count, [old, row = old_rows.data()](int64_t number) {
            const int64_t last_old = std::min(number, old);
            return row[last_old] + number - last_old;
          });
        });
        Integers& fresh = found[begin / piece];
        fresh.insert(fresh.end(), table.nodes() + old, table.nodes() + table.size());
        bounds[group + 1] = table.size() - old;
      }
    });

    bounds[0] = known;
    std::partial_sum(bounds.begin(), bounds.end(), bounds.begin());
    rows.nodes.resize(bounds.back());
    parallel_pieces(groups, piece, threads, [&](int64_t begin, int64_t end, int64_t) {
      std::ranges::copy(found[begin / piece], rows.nodes.begin() + bounds[begin]);
      for (int64_t group = begin; group < end; ++group) {
        const int64_t shift = bounds[group] - known;
        each_stretch(relations, group, [=](int64_t* sources, int64_t count) {
          for (int64_t e = 0; shift && e < count; ++e) sources[e] += shift & -(sources[e] >= known);
        });
      }
    });
    rows.hops.push_back(std::move(bounds));
  }

  // Writes i at each place from ends[i] to ends[i + 1].
  static void expand(const Pointers& ends, int64_t* out) {
    const int64_t count = ends.size() - 1, threads = threads_for(2 * (ends.back() - ends.front()));
    parallel_pieces(count, count / (8 * threads) + 1, threads,
                    [&](int64_t i, int64_t end, int64_t) {
                      for (; i < end; ++i) std::fill(out + ends[i], out + ends[i + 1], i);
                    });
  }

  void add_targets(size_t index) {
    Integers& edge_index = out_.relations[index].edge_index;
    edge_index.resize(2 * ends_[index].back());
    expand(ends_[index], edge_index.data() + ends_[index].back());
  }

  void finish_nodes(size_t kind) {
    Rows& rows = kinds_[kind];
    SampledNodes& out = out_.kinds[kind];
    for (const Pointers& hop : rows.hops) out.per_hop.push_back(hop.back() - hop.front());
    if (!job_.disjoint) return out.nodes.swap(rows.nodes);
    out.nodes.resize(2 * rows.nodes.size());
    for (const Pointers& hop : rows.hops) expand(hop, out.nodes.data());
    std::ranges::copy(rows.nodes, out.nodes.begin() + rows.nodes.size());
  }

  const SampleJob& job_;
  Sample out_;
  std::vector<Rows> kinds_;
  std::vector<Pointers> ends_;  // for each relation, the row pointers of the rows expanded so far
  int64_t groups_, hop_ = 0, entries_ = 0;
};

}  // namespace

Sample sample(const SampleJob& job) { return Sampler(job).run(); }

}  // namespace gnnreduce
