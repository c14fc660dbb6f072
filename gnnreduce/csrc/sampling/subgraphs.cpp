// As in sampler.cpp, each row or seed draws from a random stream of its own, so a sample is the
// same for any number of threads.

#include "subgraphs.h"

#include "../cpu/runtime/failures.h"
#include "choice.h"
#include "row_table.h"

namespace gnnreduce {
namespace {

constexpr int64_t kRowsPerTask = 512, kSeedsPerTask = 16, kRowCost = 256, kLookAhead = 8;
constexpr int64_t kMostDraws = int64_t{1} << 26;

// Calls visit(i, span) for nodes[i], from `begin` to `end`, and asks for the next rows' memory.
template <class Visit>
void each_span(const Adjacency& graph, const int64_t* nodes, int64_t begin, int64_t end,
               Visit visit) {
  for (int64_t i = begin; i < end; ++i) {
    graph.indptr.prefetch(std::min(nodes[std::min(i + 2 * kLookAhead, end - 1)], graph.rows()));
    const Span soon = graph.span(nodes[std::min(i + kLookAhead, end - 1)]);
    for (int64_t at = 0; at < std::min<int64_t>(soon.degree + 7, 32); at += 8) {
      graph.ids.prefetch(soon.start + std::min(at, soon.degree));
    }
    visit(i, graph.span(nodes[i]));
  }
}

// The columns of a subgraph. Most edges lead elsewhere, and a small bitmap rules those out.
class Columns {
 public:
  void reset(const Integers& nodes, int64_t count) {
    table_.reset(nodes.size(), count);
    bits_.assign(std::bit_ceil(nodes.size() + 1), 0);
    for (const int64_t node : nodes) {
      table_.append(node);
      bits_[node >> 6 & (bits_.size() - 1)] |= uint64_t{1} << (node & 63);
    }
  }

  int64_t find(int64_t node) const { return table_.find(node); }

  // Writes those of `count` positions whose edges may lead to a column, and returns their number.
  template <class Id, class Position>
  int64_t sift(const Adjacency& graph, int64_t count, Position position, int64_t* out) const {
    const Id* const ids = static_cast<const Id*>(graph.ids.data);
    const uint64_t *const bits = bits_.data(), mask = bits_.size() - 1, limit = graph.columns;
    int64_t kept = 0;
    for (int64_t i = 0; i < count; ++i) {
      const uint64_t node = ids[out[kept] = position(i)];
      if (node >= limit) [[unlikely]]
        refuse_id(graph.ids.name, node, limit);
      kept += bits[node >> 6 & mask] >> (node & 63) & 1;
    }
    return kept;
  }

 private:
  RowTable table_;
  std::vector<uint64_t> bits_;
};

// Builds a subgraph row by row. Its `indptr` holds the rows' ends, without the leading 0.
class Builder {
 public:
  // Adds a row with those of `count` edges that lead to the columns, which start at `first_column`.
  template <class Position>
  void add_row(const Adjacency& graph, int64_t count, Position position, const Columns& columns,
               int64_t first_column) {
    if (int64_t(sifted_.size()) < count) sifted_.resize(count);
    const int64_t kept = graph.ids.wide
                             ? columns.sift<int64_t>(graph, count, position, sifted_.data())
                             : columns.sift<int32_t>(graph, count, position, sifted_.data());
    for (int64_t i = 0; i < kept; ++i) {
      if (const int64_t number = columns.find(graph.id(sifted_[i])); number >= 0) {
        part_.columns.push_back(first_column + number), part_.positions.push_back(sifted_[i]);
      }
    }
    part_.indptr.push_back(part_.columns.size());
  }

  // Adds the rows of these nodes whole.
  void add_rows(const Adjacency& graph, const int64_t* nodes, int64_t begin, int64_t end,
                const Columns& columns, int64_t first_column) {
    each_span(graph, nodes, begin, end, [&](int64_t, Span span) {
      add_row(graph, span.degree, [=](int64_t i) { return span.start + i; }, columns, first_column);
    });
    sifted_ = Integers();
  }

  // The parts one below the other. With `is_diagonal`, each one's columns follow the last one's.
  static Subgraph join(const std::vector<Builder>& builders, bool is_diagonal) {
    Subgraph out;
    size_t edges = 0;
    for (const Builder& each : builders) edges += each.part_.columns.size();
    out.columns.reserve(edges), out.positions.reserve(edges), out.indptr.push_back(0);
    for (const Builder& each : builders) {
      const Subgraph& part = each.part_;
      const int64_t before = out.columns.size(), shift = is_diagonal ? out.indptr.size() - 1 : 0;
      for (const int64_t end : part.indptr) out.indptr.push_back(before + end);
      for (const int64_t column : part.columns) out.columns.push_back(column + shift);
      out.positions.insert(out.positions.end(), part.positions.begin(), part.positions.end());
    }
    return out;
  }

 private:
  Subgraph part_;
  Integers sifted_;
};

Integers checked_nodes(const Numbers& given, int64_t count) {
  Integers nodes(given.size);
  for (int64_t i = 0; i < given.size; ++i) nodes[i] = checked_id(given.name, given.id(i), count);
  return nodes;
}

// The positions of all of a row's edges if it has at most `most`, and else of that many at random.
void draw_at_most(Random& random, Span span, int64_t most, bool replace, DrawingRoom& room,
                  Integers& out) {
  const bool takes_all = most < 0 || span.degree <= most;
  out.resize(takes_all ? span.degree : most);
  if (takes_all) return std::iota(out.begin(), out.end(), span.start);
  if (replace) {
    std::ranges::generate(out, [&] { return random.below(span.degree); });
  } else {
    if (int64_t(room.taken.size()) <= span.degree / 64) room.taken.resize(span.degree / 64 + 1);
    draw_distinct(random, span.degree, most, room.taken.data(), out.data());
  }
  for (int64_t& position : out) position += span.start;
}

// The sorted nodes that one seed reaches.
void reach(const EgoJob& job, int64_t index, DrawingRoom& room, Integers& nodes) {
  Random random(job.seed, index);
  Integers positions;
  nodes.assign(1, checked_id(job.seeds.name, job.seeds.id(index), job.graph.rows()));
  const auto drop_repeats = [&](int64_t from) {
    std::sort(nodes.begin() + from, nodes.end());
    nodes.erase(std::unique(nodes.begin() + from, nodes.end()), nodes.end());
  };
  for (int64_t hop = 0, first = 0; hop < job.hops && first < int64_t(nodes.size()); ++hop) {
    const int64_t last = nodes.size();
    for (; first < last; ++first) {
      draw_at_most(random, job.graph.span(nodes[first]), job.fanout, job.replace, room, positions);
      for (const int64_t position : positions) {
        job.graph.indptr.prefetch(nodes.emplace_back(job.graph.id(position)));
      }
      if (int64_t(nodes.size()) > kMostDraws) {
        throw std::length_error("a seed draws over 2**26 edges; lower depth or num_neighbors");
      }
    }
    if (job.fanout < 0) drop_repeats(last);
  }
  drop_repeats(0);
}

class BudgetSampler {
 public:
  explicit BudgetSampler(const BudgetJob& job) : job_(job), kinds_(job.kinds.size()) {}

  BudgetSample run() {
    for (size_t kind = 0; kind < kinds_.size(); ++kind) {
      Kind& own = kinds_[kind];
      own.chosen = checked_nodes(job_.kinds[kind].seeds, job_.kinds[kind].count);
      own.met.reset(0, job_.kinds[kind].count);
      Integers numbers = own.chosen;
      meet(kind, numbers);
      for (const int64_t number : numbers) own.budget[number] = kChosen;
    }
    for (int64_t hop = 0; hop < job_.hops; ++hop) {
      for (const Relation& relation : job_.relations) spread(relation);
      for (size_t kind = 0; kind < kinds_.size(); ++kind) choose(kind, job_.counts[kind][hop]);
    }
    BudgetSample out;
    std::vector<Columns> tables(kinds_.size());
    for (size_t kind = 0; kind < kinds_.size(); ++kind) {
      tables[kind].reset(kinds_[kind].chosen, job_.kinds[kind].count);
    }
    for (const Relation& relation : job_.relations) {
      out.relations.push_back(edges_of(relation, tables[relation.source]));
    }
    for (Kind& kind : kinds_) out.nodes.push_back(std::move(kind.chosen));
    return out;
  }

 private:
  // No share that is added to it makes it positive.
  static constexpr double kChosen = -INFINITY;

  struct Kind {
    Integers chosen;
    int64_t spent = 0;  // how many of those have spread their budget
    RowTable met;
    int64_t room = 0;            // in that table
    std::vector<double> budget;  // of each node in it
  };

  // Replaces nodes by their numbers among those that were met.
  void meet(size_t kind, Integers& nodes) {
    Kind& own = kinds_[kind];
    const auto same = [](int64_t number) { return number; };
    if (const int64_t needed = own.met.size() + nodes.size(); needed > own.room) {
      Integers known(own.met.nodes(), own.met.nodes() + own.met.size());
      own.met.reset(own.room = 2 * needed, job_.kinds[kind].count);
      own.met.renumber(known.data(), known.size(), same);
    }
    own.met.renumber(nodes.data(), nodes.size(), same);
    own.budget.resize(own.met.size());
  }

  void spread(const Relation& relation) {
    const Kind& targets = kinds_[relation.target];
    Integers sources, counts;
    each_span(relation.edges, targets.chosen.data(), targets.spent, targets.chosen.size(),
              [&](int64_t, Span span) {
                draw_at_most(random_, span, job_.most_edges, false, room_, positions_);
                for (const int64_t at : positions_) sources.push_back(relation.edges.id(at));
                counts.push_back(positions_.size());
              });
    meet(relation.source, sources);
    double* const budget = kinds_[relation.source].budget.data();
    const int64_t* source = sources.data();
    for (const int64_t count : counts) {
      const double share = 1.0 / std::max<int64_t>(count, 1);
      for (int64_t i = 0; i < count; ++i) budget[*source++] += share;
    }
  }

  void choose(size_t kind, int64_t wanted) {
    Kind& own = kinds_[kind];
    own.spent = own.chosen.size();
    const int64_t met = own.met.size();
    const int64_t free = std::ranges::count_if(own.budget, [](double each) { return each > 0; });
    Integers drawn(std::min(wanted, free));
    const auto sums = scratch<double>(met);
    std::vector<uint64_t> taken(met / 64 + 1);
    const auto weight = [&](int64_t i) {
      return own.budget[i] > 0 ? own.budget[i] * own.budget[i] : 0;
    };
    draw_weighted(random_, met, weight, drawn.size(), sums.get(), taken.data(), drawn.data());
    for (const int64_t number : drawn) {
      own.chosen.push_back(own.met.nodes()[number]), own.budget[number] = kChosen;
    }
  }

  Subgraph edges_of(const Relation& relation, const Columns& sources) {
    const Integers& targets = kinds_[relation.target].chosen;
    std::vector<Builder> parts(1);
    each_span(relation.edges, targets.data(), 0, targets.size(), [&](int64_t, Span span) {
      draw_at_most(random_, span, job_.most_edges, false, room_, positions_);
      parts[0].add_row(
          relation.edges, positions_.size(), [&](int64_t i) { return positions_[i]; }, sources, 0);
    });
    return Builder::join(parts, false);
  }

  const BudgetJob& job_;
  std::vector<Kind> kinds_;
  Random random_{job_.seed, 0};
  DrawingRoom room_;
  Integers positions_;
};

}  // namespace

Subgraph induce(const Adjacency& graph, const Numbers& rows, const Numbers& columns) {
  const Integers nodes = checked_nodes(rows, graph.rows());
  Columns table;
  table.reset(checked_nodes(columns, graph.columns), graph.columns);
  std::vector<Builder> parts((rows.size + kRowsPerTask - 1) / kRowsPerTask);
  parallel_pieces(rows.size, kRowsPerTask, threads_for(kRowCost * rows.size),
                  [&](int64_t begin, int64_t end, int64_t) {
                    parts[begin / kRowsPerTask].add_rows(graph, nodes.data(), begin, end, table, 0);
                  });
  return Builder::join(parts, false);
}

EgoGraphs ego_graphs(const EgoJob& job) {
  const int64_t seeds = job.seeds.size, tasks = (seeds + kSeedsPerTask - 1) / kSeedsPerTask;
  std::vector<Builder> parts(tasks);
  std::vector<Integers> found(tasks);
  EgoGraphs out;
  out.starts.assign(seeds + 1, 0), out.roots.resize(seeds);
  const auto run = [&](int64_t begin, int64_t end, int64_t) {
    DrawingRoom room;
    Columns table;
    Integers nodes, &all = found[begin / kSeedsPerTask];
    for (int64_t i = begin; i < end; ++i) {
      reach(job, i, room, nodes);
      table.reset(nodes, job.graph.columns);
      parts[begin / kSeedsPerTask].add_rows(job.graph, nodes.data(), 0, nodes.size(), table,
                                            all.size());
      all.insert(all.end(), nodes.begin(), nodes.end());
      out.starts[i + 1] = nodes.size(), out.roots[i] = table.find(job.seeds.id(i));
    }
  };
  parallel_pieces(seeds, kSeedsPerTask, threads_for(16 * kRowCost * seeds), run);
  std::partial_sum(out.starts.begin(), out.starts.end(), out.starts.begin());
  for (int64_t i = 0; i < seeds; ++i) out.roots[i] += out.starts[i];
  for (const Integers& some : found) out.nodes.insert(out.nodes.end(), some.begin(), some.end());
  out.edges = Builder::join(parts, true);
  return out;
}

BudgetSample sample_by_budget(const BudgetJob& job) { return BudgetSampler(job).run(); }

}  // namespace gnnreduce
