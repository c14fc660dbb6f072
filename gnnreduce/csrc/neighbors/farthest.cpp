// Farthest-point sampling. Each child in a cloud's tree knows its point that is farthest from the
// sample, so a new point updates only the boxes that it is nearer to than that. A thread owns a
// cloud.

#include "../cpu/engine.h"
#include "tree.h"

namespace gnnreduce::GNNREDUCE_ISA {
namespace {

template <class T>
class Farthest {
 public:
  // A place with no point starts at 0, where a point ends once it is taken.
  explicit Farthest(const Tree<T>& tree)
      : tree_(tree),
        to_sample_(tree.leaves * kLeafPoints),
        keys_(tree.nodes() * kChildren),
        ids_(tree.nodes() * kChildren) {
    const auto start = [](I id) {
      return id == Tree<T>::kNoId ? 0 : reinterpret<I>(Tree<T>::kFar);
    };
    std::transform(tree.ids, tree.ids + to_sample_.size(), to_sample_.begin(), start);
    std::transform(tree.least, tree.least + keys_.size(), keys_.begin(), start);
  }

  void sample(const T* points, int64_t size, int64_t first, int64_t count, int64_t* out) {
    int64_t done = 1;
    for (out[0] = first; done < count; ++done) {
      const Best best = update(tree_.levels - 1, 0, points + out[done - 1] * tree_.dims);
      if (best.key == 0) break;
      out[done] = best.id;
    }
    // All that is left are copies of points in the sample.
    std::vector<bool> taken(size);
    for (int64_t i = 0; i < done; ++i) taken[out[i]] = true;
    for (int64_t id = 0; done < count; ++id) {
      if (!taken[id]) out[done++] = id;
    }
  }

 private:
  using B = Keys<T>;
  using I = Key<T>;
  static constexpr int N = kLanes<B>;

  struct Best {
    I key, id;
  };

  template <int kCount>
  GNNREDUCE_INLINE static Best best_of(const I* keys, const I* ids) {
    B most{}, lowest = splat<B>(Tree<T>::kNoId);
    GNNREDUCE_UNROLL
    for (int i = 0; i < kCount; i += N) most = greater(most, load_raw<B>(keys + i));
    const I key = -least_lane(-most);
    GNNREDUCE_UNROLL
    for (int i = 0; i < kCount; i += N) {
      lowest = load_raw<B>(keys + i) == key ? lesser(lowest, load_raw<B>(ids + i)) : lowest;
    }
    return {key, least_lane(lowest)};
  }

  GNNREDUCE_INLINE Best update_leaf(int64_t leaf, const T* point) {
    B keys[kLeafPoints / N];
    tree_.template to_points<0>(leaf, point, keys);
    I* const known = to_sample_.data() + leaf * kLeafPoints;
    GNNREDUCE_UNROLL
    for (int v = 0; v < kLeafPoints / N; ++v) {
      store_raw(known + v * N, lesser(keys[v], load_raw<B>(known + v * N)));
    }
    return best_of<kLeafPoints>(known, tree_.ids + leaf * kLeafPoints);
  }

  Best update(int level, int64_t index, const T* point) {
    const int64_t node = tree_.first[level] + index;
    I *const keys = keys_.data() + node * kChildren, *const ids = ids_.data() + node * kChildren;
    B gaps[kChildren / N];
    tree_.template to_boxes<0>(node, point, gaps);
    unsigned lanes = 0;
    GNNREDUCE_UNROLL
    for (int v = 0; v < kChildren / N; ++v) {
      lanes |= lane_bits(gaps[v] < load_raw<B>(keys + v * N)) << v * N;
    }
    for (; lanes; lanes &= lanes - 1) {
      const int64_t lane = std::countr_zero(lanes), child = index * kChildren + lane;
      const Best best = level ? update(level - 1, child, point) : update_leaf(child, point);
      keys[lane] = best.key, ids[lane] = best.id;
    }
    return best_of<kChildren>(keys, ids);
  }

  const Tree<T>& tree_;
  std::vector<I> to_sample_;   // the key of each place
  std::vector<I> keys_, ids_;  // the farthest point under each child
};

template <class T>
void sample_clouds(const FarthestJob& job) {
  const Clouds& x = job.x;
  const Forest<T> forest(x, std::vector<bool>(x.count, true));
  const int64_t threads = threads_for(1024 * job.out_ptr[x.count]);
  parallel_tasks_that_throw(x.count, threads, [&](int64_t cloud, int64_t) {
    const int64_t count = job.out_ptr[cloud + 1] - job.out_ptr[cloud];
    if (count == 0) return;
    int64_t* const out = job.out + job.out_ptr[cloud];
    const T* const points = static_cast<const T*>(x.points) + x.ptr[cloud] * x.dims;
    Farthest<T>(forest.trees[cloud]).sample(points, x.size(cloud), job.first[cloud], count, out);
    for (int64_t i = 0; i < count; ++i) out[i] += x.ptr[cloud];
  });
}

}  // namespace

void farthest(const FarthestJob& job) {
  job.x.is_double ? sample_clouds<double>(job) : sample_clouds<float>(job);
}

}  // namespace gnnreduce::GNNREDUCE_ISA
