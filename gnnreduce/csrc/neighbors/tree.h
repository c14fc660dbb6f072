// Clouds laid out for vectors: leaves of 16 points, under a tree of boxes with 8 children a node.
// The tree is implicit. Node n of level 0 has leaves 8n to 8n + 7, and so on up to one root.
#pragma once

#include "../cpu/runtime/failures.h"
#include "lanes.h"
#include "order.h"

namespace gnnreduce::GNNREDUCE_ISA {

constexpr int kChildren = 8;

// A place with no point, or a child with no box, lies at infinity.
template <class T>
struct Tree {
  using V = Coordinates<T>;
  using B = Keys<T>;
  static constexpr int N = kLanes<V>, kMostLevels = 9;
  static constexpr T kFar = std::numeric_limits<T>::infinity();
  static constexpr Key<T> kNoId = std::numeric_limits<int32_t>::max();

  int64_t dims, leaves;
  T* points;      // leaves x dims x 16
  Key<T>* ids;    // leaves x 16
  T* boxes;       // nodes x dims x (low, high) x 8
  Key<T>* least;  // nodes x 8: the lowest id under each child
  int levels = 0;
  int32_t first[kMostLevels + 1] = {};  // the first node of each level, and then their number

  Tree(int64_t dims, int64_t count, bool has_boxes)
      : dims(dims), leaves((count + kLeafPoints - 1) / kLeafPoints) {
    for (int64_t below = leaves; has_boxes && (below > 1 || levels == 0); ++levels) {
      below = (below + kChildren - 1) / kChildren;
      first[levels + 1] = first[levels] + below;
    }
  }

  int64_t nodes() const { return first[levels]; }

  // The keys from `query` to the points of a leaf. kDims is `dims`, or 0 for any.
  template <int kDims>
  GNNREDUCE_INLINE void to_points(int64_t leaf, const T* query, B (&keys)[kLeafPoints / N]) const {
    const int64_t count = kDims ? kDims : dims;
    const T* row = points + leaf * count * kLeafPoints;
    V sums[kLeafPoints / N] = {};
    _Pragma("GCC unroll 3") for (int64_t dim = 0; dim < count; ++dim, row += kLeafPoints) {
      GNNREDUCE_UNROLL
      for (int v = 0; v < kLeafPoints / N; ++v) {
        sums[v] = add_square(sums[v], load_raw<V>(row + v * N) - query[dim]);
      }
    }
    GNNREDUCE_UNROLL
    for (int v = 0; v < kLeafPoints / N; ++v) keys[v] = reinterpret<B>(sums[v]);
  }

  // Likewise to the boxes of a node's children.
  template <int kDims>
  GNNREDUCE_INLINE void to_boxes(int64_t node, const T* query, B (&keys)[kChildren / N]) const {
    const int64_t count = kDims ? kDims : dims;
    const T* row = boxes + node * count * 2 * kChildren;
    V sums[kChildren / N] = {};
    _Pragma("GCC unroll 3") for (int64_t dim = 0; dim < count; ++dim, row += 2 * kChildren) {
      GNNREDUCE_UNROLL
      for (int v = 0; v < kChildren / N; ++v) {
        const V below = load_raw<V>(row + v * N) - query[dim];
        const V above = query[dim] - load_raw<V>(row + kChildren + v * N);
        // As integers too, a positive number is above a negative one and above 0.
        const B gap = greater(greater(reinterpret<B>(below), reinterpret<B>(above)), B{});
        sums[v] = add_square(sums[v], reinterpret<V>(gap));
      }
    }
    GNNREDUCE_UNROLL
    for (int v = 0; v < kChildren / N; ++v) keys[v] = reinterpret<B>(sums[v]);
  }

  void fill_leaf(int64_t leaf, const T* cloud, const uint64_t* order, int64_t count) {
    for (int64_t lane = 0; lane < kLeafPoints; ++lane) {
      const int64_t place = leaf * kLeafPoints + lane;
      const T* const point = place < count ? cloud + order[place] * dims : nullptr;
      ids[place] = point ? order[place] : kNoId;
      T* const to = points + leaf * dims * kLeafPoints + lane;
      for (int64_t dim = 0; dim < dims; ++dim) to[dim * kLeafPoints] = point ? point[dim] : kFar;
    }
  }

  void fill_node(int level, int64_t index) {
    const int64_t below = level ? first[level] - first[level - 1] : leaves;
    const int64_t node = first[level] + index, width = level ? kChildren : kLeafPoints;
    for (int64_t lane = 0; lane < kChildren; ++lane) {
      const int64_t child = index * kChildren + lane, at = level ? first[level - 1] + child : child;
      const int64_t end = child < below ? width : 0;
      B lowest = splat<B>(kNoId);
      for (int64_t i = 0; i < end; i += N) {
        lowest = lesser(lowest, load_raw<B>((level ? least : ids) + at * width + i));
      }
      least[node * kChildren + lane] = least_lane(lowest);
      for (int64_t dim = 0; dim < dims; ++dim) {
        V low = splat<V>(kFar), high = -low;
        for (int64_t i = 0; i < end; i += N) {
          const T* const row = (level ? boxes : points) + (at * dims + dim) * kLeafPoints + i;
          const V top = load_raw<V>(row + (level ? kChildren : 0));
          low = lesser(low, load_raw<V>(row)), high = top < kFar ? greater(high, top) : high;
        }
        T* const to = boxes + (node * dims + dim) * 2 * kChildren + lane;
        to[0] = least_lane(low), to[kChildren] = -least_lane(-high);
      }
    }
  }
};

// A tree for each cloud. One that is not `chosen` has its leaves in the given order, and no boxes.
template <class T>
class Forest {
 public:
  std::unique_ptr<uint64_t[]> order;
  std::vector<Tree<T>> trees;

  Forest(const Clouds& clouds, const std::vector<bool>& chosen)
      : order(order_in_space(clouds, chosen)) {
    std::vector<int64_t> ends;  // of each cloud's groups of eight leaves
    int64_t rows = 0, groups = 0;
    trees.reserve(clouds.count);
    for (int64_t cloud = 0; cloud < clouds.count; ++cloud) {
      const Tree<T>& tree = trees.emplace_back(clouds.dims, clouds.size(cloud), chosen[cloud]);
      rows += tree.leaves + tree.nodes();
      ends.push_back(groups += (tree.leaves + kChildren - 1) / kChildren);
    }
    allocate(rows, clouds.dims);

    const int64_t threads = threads_for(4 * rows * kLeafPoints * clouds.dims);
    parallel_pieces(groups, 16, threads, [&](int64_t begin, int64_t end, int64_t) {
      for (int64_t group = begin; group < end; ++group) {
        const int64_t cloud = std::ranges::upper_bound(ends, group) - ends.begin();
        const int64_t index = group - (cloud ? ends[cloud - 1] : 0), first = clouds.ptr[cloud];
        const T* const points = static_cast<const T*>(clouds.points) + first * clouds.dims;
        Tree<T>& tree = trees[cloud];
        const int64_t last = std::min((index + 1) * kChildren, tree.leaves);
        for (int64_t leaf = index * kChildren; leaf < last; ++leaf) {
          tree.fill_leaf(leaf, points, order.get() + first, clouds.size(cloud));
        }
        if (tree.levels) tree.fill_node(0, index);
      }
    });
    for (Tree<T>& tree : trees) {
      for (int level = 1; level < tree.levels; ++level) {
        for (int64_t i = 0; i < tree.first[level + 1] - tree.first[level]; ++i) {
          tree.fill_node(level, i);
        }
      }
    }
  }

 private:
  // A leaf and a node each take 16 numbers for a dim.
  void allocate(int64_t rows, int64_t dims) {
    constexpr int64_t kLine = 64;
    numbers_ = scratch<T>(rows * dims * kLeafPoints + kLine);
    ids_ = scratch<Key<T>>(rows * kLeafPoints);
    T* numbers = numbers_.get() + -reinterpret_cast<uintptr_t>(numbers_.get()) % kLine / sizeof(T);
    Key<T>* ids = ids_.get();
    for (Tree<T>& tree : trees) {
      tree.points = numbers, tree.boxes = numbers += tree.leaves * dims * kLeafPoints;
      tree.ids = ids, tree.least = ids += tree.leaves * kLeafPoints;
      numbers += tree.nodes() * dims * 2 * kChildren, ids += tree.nodes() * kChildren;
    }
  }

  std::unique_ptr<T[]> numbers_;
  std::unique_ptr<Key<T>[]> ids_;
};

}  // namespace gnnreduce::GNNREDUCE_ISA
