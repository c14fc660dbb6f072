// Puts the points of clouds in the order of a k-d tree's leaves.
#pragma once

#include <memory>
#include <vector>

#include "jobs.h"

namespace gnnreduce {

constexpr int kLeafPoints = 16;

// For each place, the number within its cloud of the point that goes there. In a `chosen` cloud,
// every aligned run of kLeafPoints times a power of two is then a cell of a k-d tree, and equal
// points are in ascending order from cell to cell. The other clouds keep their order.
std::unique_ptr<uint64_t[]> order_in_space(const Clouds& clouds, const std::vector<bool>& chosen);

}  // namespace gnnreduce
