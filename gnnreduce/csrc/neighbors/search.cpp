// The k nearest within a radius. A large cloud in few dims is searched through its tree, and any
// other in blocks of queries and points. Both sum the squares of differences in the order of the
// dims, and both are exact, so the result depends on neither the way nor the threads.

#include <cmath>
#include <numeric>

#include "../cpu/engine.h"
#include "candidates.h"
#include "tree.h"

namespace gnnreduce::GNNREDUCE_ISA {
namespace {

// A block's queries, of which a tile is in registers, meet this many bytes of points at a time.
constexpr int64_t kBlockQueries = 32, kTileQueries = 4, kBlockBytes = 16 << 10;
constexpr int64_t kMostTaskQueries = 1024;

// Building a tree costs as much as a hundred scans, and its boxes exclude little in many dims.
bool is_worth_a_tree(int64_t points, int64_t queries, int64_t dims) {
  return queries > 100 && dims < 27 && points > int64_t{16} << std::max<int64_t>(dims, 3);
}

// One query's walk through a tree, nearer children first.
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

  GNNREDUCE_INLINE void leaves_of(int64_t node) const {
    B keys[kVectors];
    tree.template to_boxes<kDims>(node, query, keys);
    unsigned lanes = 0;
    GNNREDUCE_UNROLL
    for (int v = 0; v < kVectors; ++v) lanes |= lane_bits(wanted(node, keys, v)) << v * N;
    for (; lanes; lanes &= lanes - 1) {
      const int64_t leaf = node * kChildren + std::countr_zero(lanes);
      B near[kLeafPoints / N];
      tree.template to_points<kDims>(leaf, query, near);
      found.offer(near, tree.ids + leaf * kLeafPoints);
    }
  }

  void visit(int level, int64_t index) const {
    if (level == 0) return leaves_of(index);
    constexpr Key<T> kNone = std::numeric_limits<Key<T>>::max();
    const int64_t node = tree.first[level] + index;
    B keys[kVectors], lanes;
    for (int lane = 0; lane < N; ++lane) lanes[lane] = lane;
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
      level == 1 ? leaves_of(index * kChildren + child)
                 : visit(level - 1, index * kChildren + child);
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
        starts_(queries_ + 1) {
    const bool is_same = job.x.points == job.y.points &&
                         std::equal(job.x.ptr, job.x.ptr + job.x.count + 1, job.y.ptr);
    if (!is_same) own_order_ = order_in_space(job.y, chosen_);
    order_ = is_same ? forest_.order.get() : own_order_.get();
  }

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
      each_cloud(begin, end, [&](int64_t cloud, int64_t from, int64_t to) {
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
      results[begin / piece] = worker.ids;
    });

    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    const auto out = job_.allocate(starts_.back());
    for (int64_t* row : {out.first, out.second}) prefer_huge_pages(row, 8 * starts_.back());
    parallel_pieces(queries_, piece, threads, [&](int64_t begin, int64_t end, int64_t) {
      write(begin, end, results[begin / piece].data(), out.first, out.second);
    });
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

  // Calls visit(cloud, from, to) for each cloud's part of some places in the queries' order.
  template <class Visit>
  void each_cloud(int64_t begin, int64_t end, Visit visit) const {
    const int64_t* const ptr = job_.y.ptr;
    int64_t cloud = std::upper_bound(ptr, ptr + job_.y.count, begin) - ptr - 1;
    for (; begin < end; begin = ptr[++cloud]) visit(cloud, begin, std::min(end, ptr[cloud + 1]));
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
        Walk<T, kDims>{tree, query(row), found}.visit(tree.levels - 1, 0);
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

  void write(int64_t begin, int64_t end, const int32_t* ids, int64_t* rows, int64_t* points) const {
    each_cloud(begin, end, [&](int64_t cloud, int64_t from, int64_t to) {
      const int64_t first = job_.x.ptr[cloud];
      for (int64_t place = from; place < to; ++place) {
        const int64_t row = row_at(cloud, place), stop = starts_[row + 1];
        int64_t at = starts_[row];
        std::fill(rows + at, rows + stop, row);
        if (job_.own_first) points[at++] = job_.own[row];
        std::transform(ids, ids + (stop - at), points + at, [=](int32_t id) { return first + id; });
        ids += stop - at;
      }
    });
  }

  const SearchJob& job_;
  const int64_t queries_;
  const I limit_;
  const std::vector<bool> chosen_;
  const Forest<T> forest_;
  std::vector<int64_t> starts_;  // of each query's results; at first, their numbers
  std::unique_ptr<uint64_t[]> own_order_;
  const uint64_t* order_;
};

}  // namespace

void search(const SearchJob& job) {
  job.x.is_double ? Search<double>(job).run() : Search<float>(job).run();
}

}  // namespace gnnreduce::GNNREDUCE_ISA
