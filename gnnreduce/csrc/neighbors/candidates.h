// The nearest points that one query has met. Whatever precedes a bound is appended, with no branch,
// and now and then the list is sorted and cut, which lowers the bound.
#pragma once

#include <vector>

#include "lanes.h"
#include "order.h"

namespace gnnreduce::GNNREDUCE_ISA {

template <class T>
class Candidates {
 public:
  using B = Keys<T>;
  using I = Key<T>;
  static constexpr int N = kLanes<B>;

  // Wants the `most` > 0 first of the points that precede (key, id), except for `own`.
  void start(int64_t most, I key, I id, I own) {
    most_ = most, count_ = 0, key_ = key, id_ = id, own_ = own;
    if (buffer_.empty()) grow();
    full_ = std::min(room_, most + std::max<int64_t>(most, 32));
  }

  GNNREDUCE_INLINE B wants(B keys, B ids) const {
    return precedes(keys, ids, splat<B>(key_), splat<B>(id_));
  }

  // Takes up to a leaf of points.
  template <int kCount>
  GNNREDUCE_INLINE void offer(const B (&keys)[kCount], const I* ids) {
    I *const to_keys = keys_, *const to_ids = ids_;
    const B key = splat<B>(key_), id = splat<B>(id_), own = splat<B>(own_);
    int64_t count = count_;
    GNNREDUCE_UNROLL
    for (int v = 0; v < kCount; ++v) {
      const B theirs = load_raw<B>(ids + v * N);
      const B wanted = precedes(keys[v], theirs, key, id) & ~(theirs == own);
      count += pack(wanted, keys[v], theirs, to_keys + count, to_ids + count);
    }
    count_ = count;
    if (count >= full_) [[unlikely]] {
      make_room();
    }
  }

  int64_t count() const { return count_; }
  const I* ids() const { return ids_; }
  I last_key() const { return keys_[count_ - 1]; }

  // Sorts them, and keeps the wanted number.
  void settle() {
    count_ <= kMostRanked ? sort_by_rank() : sort_as_pairs();
    if (count_ >= most_) count_ = most_, key_ = keys_[most_ - 1], id_ = ids_[most_ - 1];
  }

 private:
  // Up to here, comparing all pairs in vectors beats a sort's mispredicted branches.
  static constexpr int64_t kMostRanked = 32 * N;
  static constexpr int64_t kSpare = kLeafPoints + 2 * N;

  __attribute__((noinline)) void make_room() {
    const int64_t full = most_ + std::max<int64_t>(most_, 32);
    if (count_ >= full) settle();
    if (count_ >= room_) grow();
    full_ = std::min(room_, full);
  }

  void grow() {
    room_ = std::max<int64_t>(2 * count_, 128);
    std::vector<I> larger(4 * (room_ + kSpare));
    I* const keys = larger.data();
    I* const ids = keys + room_ + kSpare;
    std::copy_n(keys_, count_, keys), std::copy_n(ids_, count_, ids);
    keys_ = keys, ids_ = ids;
    other_keys_ = ids + room_ + kSpare, other_ids_ = other_keys_ + room_ + kSpare;
    buffer_.swap(larger);
  }

  // Moves kCount vectors of points, from `first`, to their ranks.
  template <int kCount>
  GNNREDUCE_INLINE void place(int64_t first) {
    const I *const keys = keys_, *const ids = ids_;
    const int64_t count = count_;
    B key[kCount], id[kCount], rank[kCount] = {};
    GNNREDUCE_UNROLL
    for (int v = 0; v < kCount; ++v) {
      key[v] = load_raw<B>(keys + first + v * N), id[v] = load_raw<B>(ids + first + v * N);
    }
    for (int64_t j = 0; j < count; ++j) {
      GNNREDUCE_UNROLL
      for (int v = 0; v < kCount; ++v) {
        rank[v] -= precedes(splat<B>(keys[j]), splat<B>(ids[j]), key[v], id[v]);
      }
    }
    I ranks[kCount * N];
    std::memcpy(ranks, rank, sizeof(ranks));
    I *const to_keys = other_keys_, *const to_ids = other_ids_;
    for (int64_t i = 0, end = std::min<int64_t>(kCount * N, count - first); i < end; ++i) {
      to_keys[ranks[i]] = keys[first + i], to_ids[ranks[i]] = ids[first + i];
    }
  }

  void sort_by_rank() {
    int64_t first = 0;
    for (; count_ - first > 2 * N; first += 4 * N) place<4>(first);
    if (first < count_) place<2>(first);
    std::swap(keys_, other_keys_), std::swap(ids_, other_ids_);
  }

  void sort_as_pairs() {
    pairs_.resize(count_);
    for (int64_t i = 0; i < count_; ++i) pairs_[i] = Pair(keys_[i]) << kIdBits | ids_[i];
    const int64_t kept = std::min(count_, most_);
    std::nth_element(pairs_.begin(), pairs_.begin() + kept, pairs_.end());
    std::sort(pairs_.begin(), pairs_.begin() + kept);
    for (int64_t i = 0; i < kept; ++i) keys_[i] = pairs_[i] >> kIdBits, ids_[i] = I(pairs_[i]);
  }

  using Pair = std::conditional_t<sizeof(I) == 4, uint64_t, unsigned __int128>;
  static constexpr int kIdBits = 8 * sizeof(I);

  int64_t most_ = 0, count_ = 0, full_ = 0, room_ = 0;
  I key_ = 0, id_ = 0, own_ = 0;
  I *keys_ = nullptr, *ids_ = nullptr, *other_keys_ = nullptr, *other_ids_ = nullptr;
  std::vector<I> buffer_;
  std::vector<Pair> pairs_;
};

}  // namespace gnnreduce::GNNREDUCE_ISA
