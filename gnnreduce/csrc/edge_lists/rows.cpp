#include "rows.h"

#include <bit>
#include <cstring>
#include <limits>
#include <stdexcept>

namespace gnnreduce {
namespace {

using Cursor = const uint8_t*;

// Reads up to eight digits at once, with no branch on how many there are. Returns their number.
inline int leading_digits(Cursor at, uint64_t& value) {
  uint64_t word;
  std::memcpy(&word, at, 8);
  word ^= 0x3030303030303030;
  // A byte above 9 sets its top bit. A carry spoils only the bytes after the first such one.
  const uint64_t others = ((word + 0x7676767676767676) | word) & 0x8080808080808080;
  const int digits = std::countr_zero(others) / 8;
  if (digits == 0) return 0;
  word <<= 64 - 8 * digits;
  word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FF;
  word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFF;
  value = (word * 10000 + (word >> 32)) & 0xFFFFFFFF;
  return digits;
}

template <class Id>
inline bool read_id(Cursor& at, Cursor end, Id& id) {
  const Cursor first = at;
  uint64_t value = 0;
  if (std::endian::native == std::endian::little && end - at >= 8) at += leading_digits(at, value);
  for (; at < end && uint8_t(*at - '0') < 10; ++at) value = 10 * value + (*at - '0');
  id = Id(value);
  const int64_t digits = at - first;
  return digits > 0 && digits <= std::numeric_limits<Id>::digits10 &&
         (*first != '0' || digits == 1);
}

inline bool skip(Cursor& at, Cursor end, uint8_t expected) {
  if (at == end || *at != expected) return false;
  ++at;
  return true;
}

// Where the text cell at `at` ends, or holds something that needs the general parser.
inline Cursor cell_end(Cursor at, Cursor end, uint8_t separator) {
  const uint8_t spacing = separator == ' ' ? '\t' : separator;
  while (at < end && *at != separator && *at != spacing && *at != '\n' && *at != '\r' && *at != '"')
    ++at;
  return at;
}

}  // namespace

template <class Id>
bool parse_rows(const RowsJob<Id>& job) {
  const int64_t rows = job.source.size(), columns = job.text_columns;
  constexpr int64_t kMost = std::numeric_limits<int32_t>::max();
  if (std::ssize(job.text) > kMost || rows > kMost || columns > kMost) return false;
  if (columns < 0 || std::ssize(job.target) != rows ||
      std::ssize(job.offsets) != rows * columns + 1 ||
      (columns && job.characters.size() < job.text.size())) {
    throw std::invalid_argument("the buffers do not fit the rows");
  }
  const uint8_t separator = job.separator;
  const Cursor begin = job.text.data(), end = begin + job.text.size();
  Id *const source = job.source.data(), *const target = job.target.data();
  int32_t* const offsets = job.offsets.data();
  Cursor at = begin;
  for (int64_t row = 0; row < rows; ++row) {
    if (!read_id(at, end, source[row]) || !skip(at, end, separator)) return false;
    if (!read_id(at, end, target[row])) return false;
    for (int64_t column = 0; column < columns; ++column) {
      if (!skip(at, end, separator)) return false;
      const Cursor cell = at;
      offsets[column * rows + row] = int32_t(cell - begin);
      at = cell_end(at, end, separator);
      // Several spaces are one separator.
      if (at == cell && separator == ' ') return false;
    }
    skip(at, end, '\r');
    if (!skip(at, end, '\n') && at != end) return false;
  }
  if (at != end) return false;

  uint8_t* const characters = job.characters.data();
  int32_t length = 0;
  for (int64_t cell = 0; cell < rows * columns; ++cell) {
    at = begin + offsets[cell];
    offsets[cell] = length;
    while (at < end && *at != separator && *at != '\n' && *at != '\r') characters[length++] = *at++;
  }
  offsets[rows * columns] = length;
  return true;
}

template bool parse_rows(const RowsJob<int32_t>&);
template bool parse_rows(const RowsJob<int64_t>&);

}  // namespace gnnreduce
