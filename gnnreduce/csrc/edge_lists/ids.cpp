// A hash table numbers the ids as they first appear, and a sort then renumbers them. All threads
// look up a round of cells, and then one adds those that were absent, which are soon few. The table
// outgrows the cache, so the slots of a batch of cells are prefetched before any is looked at.

#include "ids.h"

#include <bit>
#include <cstring>
#include <limits>
#include <random>
#include <stdexcept>
#include <utility>

#include "../cpu/runtime/threads.h"

namespace gnnreduce {
namespace {

constexpr int64_t kBatch = 64, kRound = 1 << 16, kLookupCost = 8;

inline uint64_t mix(uint64_t value) {
  const __uint128_t product = __uint128_t(value) * 0x9E3779B97F4A7C15;  // 2**64 / golden ratio
  return uint64_t(product) ^ uint64_t(product >> 64);
}

// The first `count` of eight bytes, as a number that sorts as they do.
inline uint64_t word_at(const uint8_t* at, int64_t count, const uint8_t* end) {
  uint64_t word = 0;
  if (end - at >= 8) {
    std::memcpy(&word, at, 8);
  } else {
    std::memcpy(&word, at, end - at);
  }
  if (std::endian::native == std::endian::little) word = __builtin_bswap64(word);
  return count >= 8 ? word : word & ~(~uint64_t{0} >> 8 * count);
}

// A slot of the table; `number` is -1 in an empty one.
struct IntegerId {
  int64_t value;
  int32_t number;

  static int64_t count(std::span<const int64_t> chunk) { return chunk.size(); }
  static IntegerId at(std::span<const int64_t> chunk, int64_t i) { return {chunk[i], -1}; }
  int64_t id() const { return value; }
  uint64_t hash(uint64_t seed) const { return mix(mix(value ^ seed)); }
  bool operator==(const IntegerId& other) const { return value == other.value; }
  bool operator<(const IntegerId& other) const { return value < other.value; }
};

// Holds its first 16 bytes, which spares most comparisons a visit to the text.
struct alignas(32) TextId {
  uint64_t head[2];
  const uint8_t* text;
  int32_t length, number;

  static int64_t count(const Texts& chunk) {
    return std::max<int64_t>(std::ssize(chunk.offsets) - 1, 0);
  }
  static TextId at(const Texts& chunk, int64_t i) {
    const int32_t start = chunk.offsets[i], stop = chunk.offsets[i + 1];
    const uint8_t* const text = chunk.characters.data() + start;
    const uint8_t* const end = chunk.characters.data() + chunk.characters.size();
    const int32_t length = stop - start;
    return {{length ? word_at(text, length, end) : 0,
             length > 8 ? word_at(text + 8, length - 8, end) : 0},
            text,
            length,
            -1};
  }
  std::string_view id() const { return {reinterpret_cast<const char*>(text), size_t(length)}; }
  uint64_t hash(uint64_t seed) const {
    uint64_t sum = mix(mix(head[0] ^ seed) ^ head[1]);
    for (int64_t i = 16; i < length; i += 8) {
      sum = mix(sum ^ word_at(text + std::min<int64_t>(i, length - 8), 8, text + length));
    }
    return mix(sum + length);
  }
  bool operator==(const TextId& other) const {
    return head[0] == other.head[0] && head[1] == other.head[1] && length == other.length &&
           (length <= 16 || id() == other.id());
  }
  bool operator<(const TextId& other) const {
    if (head[0] != other.head[0]) return head[0] < other.head[0];
    return head[1] != other.head[1] ? head[1] < other.head[1] : id() < other.id();
  }
};

template <class Id>
class IdTable {
 public:
  IdTable() { grow(4 * kBatch); }

  // Writes -1 for an id that is absent.
  template <class Chunk>
  void look_up(const Chunk& chunk, int64_t begin, int64_t end, int32_t* numbers) {
    Id ids[kBatch];
    uint64_t hashes[kBatch];
    for (; begin < end; begin += kBatch) {
      const int64_t count = std::min(kBatch, end - begin);
      for (int64_t i = 0; i < count; ++i) hashes[i] = prefetch(ids[i] = Id::at(chunk, begin + i));
      for (int64_t i = 0; i < count; ++i) numbers[begin + i] = find(ids[i], hashes[i]).number;
    }
  }

  template <class Chunk>
  void add_absent(const Chunk& chunk, int64_t begin, int64_t end, int32_t* numbers) {
    for (int64_t cell = begin; cell < end; ++cell) {
      if (cell + kBatch < end && numbers[cell + kBatch] < 0) prefetch(Id::at(chunk, cell + kBatch));
      if (numbers[cell] >= 0) continue;
      if (2 * used_ >= size_) grow(2 * size_);
      const Id id = Id::at(chunk, cell);
      Id& slot = find(id, id.hash(seed_));
      if (slot.number < 0) {
        if (used_ == std::numeric_limits<int32_t>::max()) {
          throw std::out_of_range("a graph that is read has fewer than 2**31 nodes");
        }
        slot = id;
        slot.number = int32_t(used_++);
      }
      numbers[cell] = slot.number;
    }
  }

  // Ends the table's use as one.
  std::span<const Id> sorted() {
    Id* const begin = slots_.get();
    std::sort(begin, std::remove_if(begin, begin + size_, [](auto& id) { return id.number < 0; }));
    return {begin, size_t(used_)};
  }

 private:
  // Returns the hash.
  uint64_t prefetch(const Id& id) const {
    const uint64_t hash = id.hash(seed_);
    __builtin_prefetch(&slots_[hash & (size_ - 1)]);
    __builtin_prefetch(&slots_[(hash + 1) & (size_ - 1)]);
    return hash;
  }

  Id& find(const Id& id, uint64_t hash) {
    for (;; ++hash) {
      Id& slot = slots_[hash & (size_ - 1)];
      if (slot.number < 0 || slot == id) return slot;
    }
  }

  void grow(int64_t size) {
    const auto old = std::exchange(slots_, scratch<Id>(size));
    const int64_t old_size = std::exchange(size_, size);
    for (int64_t i = 0; i < size; ++i) slots_[i].number = -1;
    for (int64_t i = 0; i < old_size; ++i) {
      if (old[i].number >= 0) find(old[i], old[i].hash(seed_)) = old[i];
    }
  }

  std::unique_ptr<Id[]> slots_;
  int64_t size_ = 0, used_ = 0;
  // No result depends on the seed, and no file can be made to collide under every one.
  const uint64_t seed_ = mix(std::random_device()());
};

template <class Id, class Chunk>
auto number(const std::vector<Chunk>& chunks, std::span<int32_t> positions) {
  int64_t cells = 0;
  for (const Chunk& chunk : chunks) cells += Id::count(chunk);
  if (cells != std::ssize(positions)) throw std::invalid_argument("each cell needs a position");
  IdTable<Id> table;
  int32_t* next = positions.data();
  for (const Chunk& chunk : chunks) {
    const int64_t count = Id::count(chunk);
    for (int64_t first = 0; first < count; first += kRound) {
      const int64_t last = std::min(first + kRound, count);
      parallel_ranges(1, last - first, kLookupCost, [&](int64_t, int64_t begin, int64_t end) {
        table.look_up(chunk, first + begin, first + end, next);
      });
      table.add_absent(chunk, first, last, next);
    }
    next += count;
  }
  const std::span<const Id> sorted = table.sorted();
  std::vector<decltype(Id().id())> ids(sorted.size());
  std::vector<int32_t> rank(sorted.size());
  for (size_t i = 0; i < sorted.size(); ++i) {
    ids[i] = sorted[i].id();
    rank[sorted[i].number] = int32_t(i);
  }
  parallel_ranges(1, cells, 1, [&](int64_t, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) positions[i] = rank[positions[i]];
  });
  return ids;
}

}  // namespace

std::vector<int64_t> number_ids(const std::vector<std::span<const int64_t>>& chunks,
                                std::span<int32_t> positions) {
  return number<IntegerId>(chunks, positions);
}

std::vector<std::string_view> number_ids(const std::vector<Texts>& chunks,
                                         std::span<int32_t> positions) {
  for (const auto& [offsets, characters] : chunks) {
    if (offsets.empty()) continue;
    if (offsets.front() < 0 || offsets.back() > std::ssize(characters) ||
        !std::is_sorted(offsets.begin(), offsets.end())) {
      throw std::invalid_argument("a cell lies outside its text");
    }
  }
  return number<TextId>(chunks, positions);
}

}  // namespace gnnreduce
