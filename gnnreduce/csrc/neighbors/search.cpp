// The k nearest within a radius. A large cloud in few dims is searched through its tree, and any
// other in blocks of queries and points. Both sum the squares of differences in the order of the
// dims, and both are exact, so the result depends on neither the way nor the threads.

#include <cmath>
#include <numeric>

#include "../cpu/engine.h"
#include "candidates.h"
#include "results.h"
#include "tree.h"

namespace gnnreduce::GNNREDUCE_ISA {
namespace {

// A block's queries, of which a tile is in registers, meet this many bytes of points at a time.
constexpr int64_t kBlockQueries = 32, kTileQueries = 4, kBlockBytes = 16 << 10;
constexpr int64_t kMostTaskQueries = 1024, kMostSwept = 256;

// Building a tree costs as much as a hundred scans, and its boxes exclude little in many dims.
bool is_worth_a_tree(int64_t points, int64_t queries, int64_t dims) {
  return queries > 100 && dims < 27 && points > int64_t{16} << std::max<int64_t>(dims, 3);
}

// One query's walk through a tree.
template <class T, int kDims>
struct Walk {
  using B = Keys<T>;
  static constexpr int N = kLanes<B>, kVectors = kChildren / N;

  const Tree<T>& tree;
  const T* query;
  Candidates<T>& found;

  GNNREDUCE_INLINE B wanted(int64_t node, const B (&keys)[kVectors], int v) const {
    return found.wants(keys[v], load_raw<B>(tree.least + node * kChildren + v * N));
  }

  GNNREDUCE_INLINE void read(int64_t leaf) const {
    B keys[kLeafPoints / N];
    tree.template to_points<kDims>(leaf, query, keys);
    found.offer(keys, tree.ids + leaf * kLeafPoints);
  }

  // Under a close bound, a level's nodes can be taken together, with few branches. False, with
  // nothing offered, if over `most` <= kMostSwept nodes of a level are within it.
  GNNREDUCE_INLINE bool sweep(int64_t most) const {
    Key<T> lists[2][kMostSwept + 2 * kChildren], unused[N];
    Key<T>*nodes = lists[0], *below = lists[1];
    int64_t count = 1;
    nodes[0] = 0;
    for (int level = tree.levels - 1; level >= 0; --level, std::swap(nodes, below)) {
      const int64_t parents = std::exchange(count, 0), first = tree.first[level];
      for (int64_t i = 0; i < parents; ++i) {
        B keys[kVectors];
        tree.template to_boxes<kDims>(first + nodes[i], query, keys);
        GNNREDUCE_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const B children = lane_numbers<B>() + (nodes[i] * kChildren + v * N);
          count += pack(wanted(first + nodes[i], keys, v), children, B{}, below + count, unused);
        }
        if (count > most) return false;
      }
    }
    for (int64_t i = 0; i < count; ++i) read(nodes[i]);
    return true;
  }

  // Under any bound: the nearer children first, as they lower it for the others.
  void visit(int level, int64_t index) const {
    constexpr Key<T> kNone = std::numeric_limits<Key<T>>::max();
    const int64_t node = tree.first[level] + index;
    const B lanes = lane_numbers<B>();
    B keys[kVectors];
    tree.template to_boxes<kDims>(node, query, keys);
    while (true) {
      // A child's number takes the place of its key's last bits.
      B turns = splat<B>(kNone);
      GNNREDUCE_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const B turn = (keys[v] & -kChildren) | (lanes + v * N);
        turns = lesser(turns, wanted(node, keys, v) ? turn : splat<B>(kNone));
      }
      if (!lane_bits(turns < kNone)) return;
      const int child = least_lane(turns) % kChildren;
      GNNREDUCE_UNROLL
      for (int v = 0; v < kVectors; ++v) keys[v] = lanes + v * N == child ? kNone : keys[v];
      level ? visit(level - 1, index * kChildren + child) : read(index * kChildren + child);
    }
  }
};

template <class T>
class Search {
 public:
  explicit Search(const SearchJob& job)
      : job_(job),
        queries_(job.y.ptr[job.y.count]),
        limit_(reinterpret<I>(T(job.limit))),
        chosen_(with_trees(job)),
        forest_(job.x, chosen_),
        starts_(queries_ + 1),
        ids_(queries_),
        order_(query_order()) {}

  void run() {
    int64_t work = 0;
    for (int64_t cloud = 0; cloud < job_.x.count; ++cloud) {
      const int64_t met = chosen_[cloud] ? 0 : job_.x.size(cloud) * job_.x.dims;
      work += job_.y.size(cloud) * (512 + std::min<int64_t>(met, 1 << 20));
    }
    const int64_t threads = threads_for(work);
    const int64_t share = (queries_ / (8 * threads) / kTileQueries + 1) * kTileQueries;
    const int64_t piece = std::min(share, kMostTaskQueries);
    std::vector<std::vector<int32_t>> results((queries_ + piece - 1) / piece);
    std::vector<Worker> workers(threads);
    parallel_pieces(queries_, piece, threads, [&](int64_t begin, int64_t end, int64_t thread) {
      Worker& worker = workers[thread];
      worker.ids.clear();
      job_.y.each_part(begin, end, [&](int64_t cloud, int64_t from, int64_t to) {
        if (std::min(job_.most, job_.x.size(cloud)) == 0) {
          for (int64_t place = from; place < to; ++place) count(row_at(cloud, place), 0);
        } else if (!chosen_[cloud]) {
          in_blocks(worker, cloud, from, to);
        } else if (job_.x.dims == 3) {
          by_tree<3>(worker, cloud, from, to);
        } else {
          by_tree<0>(worker, cloud, from, to);
        }
      });
      const int32_t* ids = (results[begin / piece] = worker.ids).data();
      job_.y.each_part(begin, end, [&](int64_t cloud, int64_t from, int64_t to) {
        for (int64_t place = from; place < to; ++place) {
          const int64_t row = row_at(cloud, place);
          ids_[row] = std::exchange(ids, ids + starts_[row + 1] - job_.own_first);
        }
      });
    });

    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    write_results(job_, starts_, ids_);
  }

 private:
  using V = Coordinates<T>;
  using B = Keys<T>;
  using I = Key<T>;
  static constexpr int N = kLanes<V>;

  struct alignas(128) Worker {
    Candidates<T> found[kBlockQueries];
    std::vector<int32_t> ids;
  };

  static std::vector<bool> with_trees(const SearchJob& job) {
    std::vector<bool> chosen(job.x.count);
    for (int64_t cloud = 0; cloud < job.x.count; ++cloud) {
      chosen[cloud] = is_worth_a_tree(job.x.size(cloud), job.y.size(cloud), job.x.dims);
    }
    return chosen;
  }

  // Queries that are their own points take those points' order, which spares a second sort.
  std::unique_ptr<uint64_t[]> query_order() const {
    const Clouds &x = job_.x, &y = job_.y;
    if (!job_.own) return order_in_space(y, chosen_);
    auto order = scratch<uint64_t>(queries_ + 1);
    std::vector<int32_t> query_at;
    for (int64_t cloud = 0; cloud < x.count; ++cloud) {
      query_at.assign(x.size(cloud), -1);
      for (int64_t row = y.ptr[cloud]; row < y.ptr[cloud + 1]; ++row) {
        const int64_t id = own(cloud, row);
        const bool is_new = 0 <= id && id < x.size(cloud) && query_at[id] < 0;
        if (!is_new || *query(row) != static_cast<const T*>(x.points)[job_.own[row] * x.dims]) {
          return order_in_space(y, chosen_);
        }
        query_at[id] = row - y.ptr[cloud];
      }
      for (int64_t place = x.ptr[cloud], next = y.ptr[cloud]; place < x.ptr[cloud + 1]; ++place) {
        const int32_t found = query_at[forest_.order[place]];
        order[next] = found, next += found >= 0;
      }
    }
    return order;
  }

  int64_t row_at(int64_t cloud, int64_t place) const { return job_.y.ptr[cloud] + order_[place]; }
  const T* query(int64_t row) const {
    return static_cast<const T*>(job_.y.points) + row * job_.y.dims;
  }
  I own(int64_t cloud, int64_t row) const {
    if (!job_.own) return -1;
    return std::clamp<int64_t>(job_.own[row] - job_.x.ptr[cloud], -1, Tree<T>::kNoId);
  }
  void count(int64_t row, int64_t found) { starts_[row + 1] = found + job_.own_first; }

  void keep(Worker& worker, Candidates<T>& found, int64_t row) {
    found.settle();
    worker.ids.insert(worker.ids.end(), found.ids(), found.ids() + found.count());
    count(row, found.count());
  }

  // Neighbouring queries reach about as far. So each first tries a radius that should hold a few
  // more points than it wants, by the ones before it, and a wider one if that held too few.
  template <int kDims>
  void by_tree(Worker& worker, int64_t cloud, int64_t from, int64_t to) {
    const Tree<T>& tree = forest_.trees[cloud];
    const int64_t most = std::min(job_.most, job_.x.size(cloud));
    const T margin = std::pow((most + 2.5 * std::sqrt(most) + 2) / most, 2.0 / tree.dims);
    Candidates<T>& found = worker.found[0];
    I usual = limit_;
    for (int64_t place = from; place < to; ++place) {
      const int64_t row = row_at(cloud, place);
      __builtin_prefetch(query(row_at(cloud, std::min(place + 4, to - 1))));
      T guess = reinterpret<T>(usual) * margin;
      for (int tries = 0;; ++tries, guess *= margin * margin) {
        const bool is_last = tries == 3 || reinterpret<I>(guess) >= limit_;
        const I bound = is_last ? limit_ : reinterpret<I>(guess);
        found.start(most, bound, is_last ? 0 : Tree<T>::kNoId, own(cloud, row));
        const Walk<T, kDims> walk{tree, query(row), found};
        if (!walk.sweep(std::min(32 + most, kMostSwept))) walk.visit(tree.levels - 1, 0);
        if (is_last || found.count() >= most) break;
      }
      keep(worker, found, row);
      // The mean of two keys is about the geometric mean of their distances.
      const I reached = found.count() == most ? found.last_key() : limit_;
      usual = usual == limit_ || reached == limit_ ? reached : usual / 2 + reached / 2;
    }
  }

  // Offers two vectors of a leaf's points to each query of a tile.
  GNNREDUCE_INLINE static void tile(const T* points, const I* ids, int64_t dims,
                                    const T* const* queries, Candidates<T>* found, int64_t count) {
    V sums[kTileQueries][2] = {};
    for (int64_t dim = 0; dim < dims; ++dim, points += kLeafPoints) {
      const V left = load_raw<V>(points), right = load_raw<V>(points + N);
      GNNREDUCE_UNROLL
      for (int q = 0; q < kTileQueries; ++q) {
        sums[q][0] = add_square(sums[q][0], left - queries[q][dim]);
        sums[q][1] = add_square(sums[q][1], right - queries[q][dim]);
      }
    }
    GNNREDUCE_UNROLL
    for (int q = 0; q < kTileQueries; ++q) {
      const B keys[] = {reinterpret<B>(sums[q][0]), reinterpret<B>(sums[q][1])};
      if (q < count) found[q].offer(keys, ids);
    }
  }

  void in_blocks(Worker& worker, int64_t cloud, int64_t from, int64_t to) {
    const Tree<T>& tree = forest_.trees[cloud];
    const int64_t most = std::min(job_.most, job_.x.size(cloud)), dims = tree.dims;
    const int64_t step = kBlockBytes / (dims * kLeafPoints * sizeof(T)) + 1;
    for (; from < to; from += kBlockQueries) {
      const int64_t count = std::min(kBlockQueries, to - from);
      const T* queries[kBlockQueries];
      for (int64_t q = 0; q < kBlockQueries; ++q) {
        const int64_t row = row_at(cloud, from + std::min(q, count - 1));
        queries[q] = query(row);
        if (q < count) worker.found[q].start(most, limit_, 0, own(cloud, row));
      }
      for (int64_t first = 0; first < tree.leaves; first += step) {
        for (int64_t q = 0; q < count; q += kTileQueries) {
          for (int64_t leaf = first; leaf < std::min(first + step, tree.leaves); ++leaf) {
            for (int lane = 0; lane < kLeafPoints; lane += 2 * N) {
              tile(tree.points + leaf * dims * kLeafPoints + lane,
                   tree.ids + leaf * kLeafPoints + lane, dims, queries + q, worker.found + q,
                   count - q);
            }
          }
        }
      }
      for (int64_t q = 0; q < count; ++q) keep(worker, worker.found[q], row_at(cloud, from + q));
    }
  }

  const SearchJob& job_;
  const int64_t queries_;
  const I limit_;
  const std::vector<bool> chosen_;
  const Forest<T> forest_;
  std::vector<int64_t> starts_;      // of each query's results; at first, their numbers
  std::vector<const int32_t*> ids_;  // where each query's results wait, numbered within the cloud
  const std::unique_ptr<uint64_t[]> order_;
};

}  // namespace

void search(const SearchJob& job) {
  job.x.is_double ? Search<double>(job).run() : Search<float>(job).run();
}

}  // namespace gnnreduce::GNNREDUCE_ISA
