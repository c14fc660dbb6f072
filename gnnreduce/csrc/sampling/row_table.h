// Numbers nodes in the order of their first appearance.
#pragma once

#include <bit>

#include "random.h"
#include "sampler.h"

namespace gnnreduce {

// It is a hash table and not an array over the nodes, so that a batch costs the same in a graph of
// any size. Where it has a slot for every node, the hash is the node itself.
class RowTable {
 public:
  // Forgets all, and makes room for `entries` nodes that are below `count`.
  void reset(int64_t entries, int64_t count) {
    const uint64_t roomy = std::bit_ceil(uint64_t(4 * entries + 4));
    is_direct_ = uint64_t(count) <= 2 * roomy;
    shift_ = 64 - std::countr_zero(roomy);
    slots_.assign(is_direct_ ? count : roomy, 0);
    nodes_.resize(entries + 2);
    nodes_[0] = -1, size_ = 0;
  }

  int64_t size() const { return size_; }
  const int64_t* nodes() const { return nodes_.data() + 1; }

  // Gives a node the next number, even if it has one. It is found under its first.
  void append(int64_t node) {
    const int64_t before = size_;
    int64_t number = node;
    renumber(&number, 1, [](int64_t found) { return found; });
    nodes_[size_ = before + 1] = node;
  }

  // The number of a node that is below the count, or -1.
  int64_t find(int64_t node) const {
    uint64_t at = is_direct_ ? node : node * kGoldenRatio >> shift_;
    while (!is_direct_ && (nodes_[slots_[at]] ^ node) > 0) at = (at + 1) & (slots_.size() - 1);
    return int64_t{slots_[at]} - 1;
  }

  // Replaces each node by `row_of` its number.
  template <class RowOf>
  void renumber(int64_t* ids, int64_t count, RowOf row_of) {
    is_direct_ ? renumber<true>(ids, count, row_of) : renumber<false>(ids, count, row_of);
  }

 private:
  static constexpr int64_t kLookAhead = 16;

  // Whether a node is new cannot be predicted, so only a collision branches.
  template <bool kDirect, class RowOf>
  void renumber(int64_t* ids, int64_t count, RowOf row_of) {
    uint32_t* const slots = slots_.data();
    int64_t* const nodes = nodes_.data();
    const uint64_t mask = slots_.size() - 1, shift = shift_;
    const auto home = [=](int64_t node) { return kDirect ? node : node * kGoldenRatio >> shift; };
    uint32_t size = size_;
    for (int64_t i = 0; i < count; ++i) {
      __builtin_prefetch(slots + home(ids[std::min(i + kLookAhead, count - 1)]));
      const int64_t node = ids[i];
      uint64_t at = home(node);
      // An empty slot leads to -1, and so to a negative difference.
      while (!kDirect && (nodes[slots[at]] ^ node) > 0) at = (at + 1) & mask;
      const uint32_t held = slots[at], is_new = held == 0;
      nodes[size + 1] = node;
      size += is_new;
      ids[i] = row_of(int64_t{slots[at] = held | (size & -is_new)} - 1);
    }
    size_ = size;
  }

  std::vector<uint32_t> slots_;  // a number plus one, or 0 when free
  Integers nodes_;               // at the same numbers
  int64_t size_ = 0;
  int shift_ = 0;
  bool is_direct_ = false;
};

}  // namespace gnnreduce
