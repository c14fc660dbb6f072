// Parses the rows of an edge list whose first two cells are plainly written integers.
#pragma once

#include <cstdint>
#include <span>

namespace gnnreduce {

// The cells after the first two are stored a column after the other, as one Arrow text array.
template <class Id>
struct RowsJob {
  std::span<const uint8_t> text;  // whole lines; the last needs no line end
  uint8_t separator;
  int64_t text_columns;
  std::span<Id> source, target;   // a value for each line
  std::span<int32_t> offsets;     // one more than there are text cells
  std::span<uint8_t> characters;  // as long as `text`, if there are text cells
};

// False if the text is anything else: a quote, a blank or uneven row, an id such as `007` or `+7`,
// or one with more digits than always fit in `Id`. Throws std::invalid_argument if the sizes
// disagree.
template <class Id>
bool parse_rows(const RowsJob<Id>& job);

}  // namespace gnnreduce
