// The k nearest within a radius. A thread owns one query, and walks the binary tree of its cloud,
// nearer child first. It runs twice: to count, and then to fill the query's stretch of the result,
// which serves as its heap. Distances round as on a CPU with FMA, and the search is exact, so the
// tree's shape cannot change a result.
#pragma once

#include "rows.cuh"

template <class T, int kLeaf>
struct NearestPoints {
  static constexpr int kNoId = 0x7fffffff;

  struct Point {
    T key;
    int id;

    GNNREDUCE_INLINE bool precedes(const Point& other) const {
      return key < other.key || (key == other.key && id < other.id);
    }
  };

  int64 dims, clouds;
  // Cloud c has 2^height[c] leaves from first[c], and its node n, where the root is 1 and the
  // children of n are 2n and 2n + 1, is at 2 * first[c] + n.
  const int64 *first, *height;
  const T* points;   // leaves x dims x kLeaf
  const int* ids;    // leaves x kLeaf
  const T* boxes;    // nodes x (low, -high) x dims; without them, every leaf is read
  const int* least;  // the lowest id under each node
  const T* queries;
  const int64* ptr;  // of the queries' clouds
  const int* order;  // optional: the query of each thread, or kNoId
  const int64* own;  // optional: the point that each query passes over
  int64 own_first, most, limit_bits;
  int64* ends;  // of each query's results: counts are written here, and their running sum is read
  T* keys;      // null while counting
  int64 *found_queries, *found_points;

  GNNREDUCE_INLINE static float add_square(float sum, float step) { return fmaf(step, step, sum); }
  GNNREDUCE_INLINE static double add_square(double sum, double step) {
    return fma(step, step, sum);
  }

  GNNREDUCE_INLINE Point to_box(int64 node, const T* query) const {
    const T* const low = boxes + node * 2 * dims;
    T sum = 0;
    for (int64 dim = 0; dim < dims; ++dim) {
      const T below = low[dim] - query[dim], above = query[dim] + low[dims + dim];
      sum = add_square(sum, below > 0 ? below : above > 0 ? above : T(0));
    }
    return {sum, least[node]};
  }

  // A query's results so far. Once there are `room` of them, they form a heap with the last on top.
  struct Found {
    T* keys;
    int64* ids;
    int64 count, room;
    Point bound;

    GNNREDUCE_INLINE Point get(int64 at) const { return {keys[at], int(ids[at])}; }
    GNNREDUCE_INLINE void set(int64 at, Point point) const {
      keys[at] = point.key, ids[at] = point.id;
    }

    GNNREDUCE_INLINE void sink(int64 at, Point point, int64 size) const {
      for (int64 child = 2 * at + 1; child < size; at = child, child = 2 * at + 1) {
        child += child + 1 < size && get(child).precedes(get(child + 1));
        if (!point.precedes(get(child))) break;
        set(at, get(child));
      }
      set(at, point);
    }

    GNNREDUCE_INLINE void add(Point point) {
      if (!keys) {
        if (++count == room) bound = {-1, 0};
        return;
      }
      if (count == room) {
        sink(0, point, room);
      } else {
        set(count, point);
        if (++count < room) return;
        for (int64 at = room / 2 - 1; at >= 0; --at) sink(at, get(at), room);
      }
      bound = get(0);
    }

    GNNREDUCE_INLINE void sort() const {
      for (int64 size = count - 1; size > 0; --size) {
        const Point moved = get(size);
        set(size, get(0));
        sink(0, moved, size);
      }
    }
  };

  GNNREDUCE_INLINE void read_leaf(int64 leaf, const T* query, int64 skipped, Found& found) const {
    constexpr int kPacket = 16 / sizeof(T);
    Vector<T, kLeaf> sums = {};
    for (int64 dim = 0; dim < dims; ++dim) {
      const T value = query[dim];
#pragma unroll
      for (int i = 0; i < kLeaf; i += kPacket) {
        const auto some = load<kPacket, true>(points + (leaf * dims + dim) * kLeaf + i);
#pragma unroll
        for (int j = 0; j < kPacket; ++j) {
          sums.at[i + j] = add_square(sums.at[i + j], some.at[j] - value);
        }
      }
    }
    unsigned lanes = 0;
#pragma unroll
    for (int i = 0; i < kLeaf; ++i) lanes |= unsigned(sums.at[i] <= found.bound.key) << i;
    for (int lane = 0; lanes; ++lane, lanes >>= 1) {
      if (!(lanes & 1)) continue;
      Point point{0, ids[leaf * kLeaf + lane]};
#pragma unroll
      for (int i = 0; i < kLeaf; ++i) point.key = i == lane ? sums.at[i] : point.key;
      if (point.id != kNoId && point.id != skipped && point.precedes(found.bound)) found.add(point);
    }
  }

  GNNREDUCE_INLINE void walk(int64 cloud, const T* query, int64 skipped, Found& found) const {
    const int64 base = first[cloud], leaves = int64(1) << height[cloud];
    // A bit for each level above the node: whether the other child there is still to be visited.
    unsigned pending = 0;
    for (int64 node = 1; found.bound.key >= 0;) {
      if (node >= leaves) {
        read_leaf(base + node - leaves, query, skipped, found);
      } else {
        const Point none{0, -1};
        const Point left = boxes ? to_box(2 * (base + node), query) : none;
        const Point right = boxes ? to_box(2 * (base + node) + 1, query) : none;
        const bool is_left_wanted = left.precedes(found.bound);
        const bool is_right_wanted = right.precedes(found.bound);
        if (is_left_wanted || is_right_wanted) {
          node = 2 * node + right.precedes(left);
          pending = 2 * pending + (is_left_wanted && is_right_wanted);
          continue;
        }
      }
      if (!pending) return;
      for (; !(pending & 1); pending /= 2) node /= 2;
      node ^= 1, pending ^= 1;
    }
  }

  GNNREDUCE_INLINE void run(int64 thread) const {
    const int64 row = order ? order[thread] : thread;
    if (row == kNoId) return;
    const int64 begin = keys && row ? ends[row - 1] : 0, start = begin + own_first;
    const Point limit{T(reinterpret<double>(limit_bits)), 0};
    Found found{nullptr, nullptr, 0, most, limit};
    if (keys) found = {keys + start, found_points + start, 0, ends[row] - start, limit};
    const int64 cloud = row_at(ptr, clouds, row), skipped = own ? own[row] : -1;
    if (found.room && height[cloud] >= 0) walk(cloud, queries + row * dims, skipped, found);
    if (!keys) {
      ends[row] = own_first + found.count;
      return;
    }
    found.sort();
    if (own_first) found_points[begin] = skipped;
    for (int64 at = begin; at < ends[row]; ++at) found_queries[at] = row;
  }
};
