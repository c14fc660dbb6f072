// Numbers the distinct ids in the cells of an edge list from 0, in ascending order.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace gnnreduce {

// An Arrow text array without nulls.
struct Texts {
  std::span<const int32_t> offsets;
  std::span<const uint8_t> characters;
};

// Both return the distinct ids and write each cell's position among them. They throw
// std::invalid_argument unless there is a position for each cell and all text lies in its buffer.
std::vector<int64_t> number_ids(const std::vector<std::span<const int64_t>>& chunks,
                                std::span<int32_t> positions);
std::vector<std::string_view> number_ids(const std::vector<Texts>& chunks,
                                         std::span<int32_t> positions);

}  // namespace gnnreduce
