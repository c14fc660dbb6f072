// The order decides only how fast a search is, so a cell is split by a sample and a rounded key.

#include "order.h"

#include <bit>
#include <numeric>

#include "../cpu/runtime/threads.h"
#include "../sampling/random.h"

namespace gnnreduce {
namespace {

// One task orders a cell of up to this many points.
constexpr int64_t kTaskPoints = 4096;
constexpr int64_t kSamples = 8;
// Ordering a point, in the element operations that `threads_for` counts.
constexpr int64_t kPointCost = 256;

// A key above a point's number, so that no two are equal.
using Entry = uint64_t;

// Moves the `rank` least entries to the front, with no branch on their values.
void select(Entry* entries, int64_t count, int64_t rank) {
  for (Random random(count, 0); 0 < rank && rank < count;) {
    const auto any = [&] { return entries[random.below(count)]; };
    const Entry a = any(), b = any(), c = any();
    const Entry pivot = std::max(std::min(a, b), std::min(std::max(a, b), c));
    int64_t front = 0;
    for (int64_t i = 0; i < count; ++i) {
      const Entry entry = entries[i];
      entries[i] = entries[front];
      entries[front] = entry;
      front += entry <= pivot;
    }
    const bool is_behind = front <= rank;
    entries += is_behind ? front : 0, rank -= is_behind ? front : 0;
    count = is_behind ? count - front : front;
  }
}

template <class T>
struct Cell {
  const T* points;  // of its cloud
  int64_t dims;
  Entry* entries;
  int64_t count;

  T at(int64_t i, int64_t dim) const { return points[uint32_t(entries[i]) * dims + dim]; }

  int64_t widest_dim() const {
    const int64_t step = std::max<int64_t>(count / (count > 256 ? 8 * kSamples : kSamples), 1);
    int64_t widest = 0;
    T most = 0;
    for (int64_t dim = 0; dim < dims; ++dim) {
      T low = at(0, dim), high = low;
      for (int64_t i = step; i < count; i += step) {
        low = std::min(low, at(i, dim)), high = std::max(high, at(i, dim));
      }
      widest = high - low > most ? dim : widest;
      most = std::max(most, high - low);
    }
    return widest;
  }

  // Keeps the lower part, and returns the upper.
  Cell split() {
    const int64_t dim = widest_dim(), lower = std::bit_floor(uint64_t(count - 1));
    const double origin = at(count / 2, dim);  // A far cell's points differ in their last digits.
    for (int64_t i = 0; i < count; ++i) {
      const int64_t bits = std::bit_cast<int64_t>(at(i, dim) - origin);
      const uint64_t key = bits ^ (bits >> 63 | uint64_t{1} << 63);
      entries[i] = key >> 32 << 32 | uint32_t(entries[i]);
    }
    select(entries, count, lower);
    const Cell upper{points, dims, entries + lower, count - lower};
    count = lower;
    return upper;
  }

  void order() {
    while (count > kLeafPoints) split().order();
    for (int64_t i = 0; i < count; ++i) entries[i] = uint32_t(entries[i]);
  }
};

template <class T>
void order_clouds(const Clouds& clouds, const std::vector<bool>& chosen, Entry* entries) {
  std::vector<Cell<T>> cells;
  int64_t total = 0, largest = 0;
  for (int64_t cloud = 0; cloud < clouds.count; ++cloud) {
    const int64_t first = clouds.ptr[cloud], size = clouds.size(cloud);
    std::iota(entries + first, entries + first + size, Entry{0});
    if (!chosen[cloud]) continue;
    const T* const points = static_cast<const T*>(clouds.points) + first * clouds.dims;
    cells.push_back({points, clouds.dims, entries + first, size});
    total += size, largest = std::max(largest, size);
  }
  const int64_t threads = threads_for(total * kPointCost);
  for (largest = std::bit_ceil(uint64_t(largest)); largest > kTaskPoints; largest /= 2) {
    std::vector<Cell<T>> uppers(cells.size());
    parallel_tasks(cells.size(), threads, [&](int64_t i, int64_t) {
      if (cells[i].count > largest / 2) uppers[i] = cells[i].split();
    });
    std::erase_if(uppers, [](const Cell<T>& cell) { return cell.count == 0; });
    cells.insert(cells.end(), uppers.begin(), uppers.end());
  }
  parallel_tasks(cells.size(), threads, [&](int64_t i, int64_t) { Cell<T>(cells[i]).order(); });
}

}  // namespace

std::unique_ptr<uint64_t[]> order_in_space(const Clouds& clouds, const std::vector<bool>& chosen) {
  auto entries = scratch<Entry>(clouds.ptr[clouds.count]);
  (clouds.is_double ? order_clouds<double> : order_clouds<float>)(clouds, chosen, entries.get());
  return entries;
}

}  // namespace gnnreduce
