// The nearest points that one query has met. Whatever precedes a bound is appended, with no branch,
// and now and then the list is sorted and cut, which lowers the bound.
#pragma once

#include <vector>

#include "../sampling/random.h"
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

  // Sorts them, and keeps the wanted number. They are a stack of unsorted runs, with the nearest on
  // top, which is split until it is short and then moves to its place.
  void settle() {
    starts_.clear();
    for (int64_t done = 0, start = 0; done < std::min(count_, most_);) {
      const int64_t end = count_ - done;
      if (end - start > kMostRanked) {
        starts_.push_back(start);
        start = split(start, end, done);
        continue;
      }
      move_sorted(start, end - start, done);
      done += end - start;
      if (!starts_.empty()) start = starts_.back(), starts_.pop_back();
    }
    std::swap(keys_, other_keys_), std::swap(ids_, other_ids_);
    if (count_ >= most_) count_ = most_, key_ = keys_[most_ - 1], id_ = ids_[most_ - 1];
  }

 private:
  // Up to here, comparing all pairs in vectors is faster than splitting.
  static constexpr int64_t kMostRanked = 64;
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

  // Moves the points up to a pivot to the end of a run, and returns where they start.
  int64_t split(int64_t start, int64_t end, int64_t done) {
    const auto any = [&] {
      const int64_t at = start + random_.below(end - start);
      return std::pair(keys_[at], ids_[at]);
    };
    const auto a = any(), b = any(), c = any();
    const auto [key, id] = std::max(std::min(a, b), std::min(std::max(a, b), c));
    I *const keys = keys_, *const ids = ids_;
    I *const near_keys = other_keys_ + done, *const near_ids = other_ids_ + done;
    int64_t far = start, near = 0;
    for (int64_t at = start; at < end; at += N) {
      const B some = load_raw<B>(keys + at), theirs = load_raw<B>(ids + at);
      const B is_real = lane_numbers<B>() < splat<B>(end - at);
      const B is_far = precedes(splat<B>(key), splat<B>(id), some, theirs);
      far += pack(is_real & is_far, some, theirs, keys + far, ids + far);
      near += pack(is_real & ~is_far, some, theirs, near_keys + near, near_ids + near);
    }
    std::copy_n(near_keys, near, keys + far), std::copy_n(near_ids, near, ids + far);
    return far;
  }

  // Counts, for kCount vectors of a run's points from its `first`, the points that precede each.
  // Without ids, equal keys get equal ranks.
  template <int kCount, bool kWithIds, class K>
  GNNREDUCE_INLINE static void rank_some(const K* keys, const K* ids, int64_t count, int64_t first,
                                         K* ranks) {
    using V = Vec<K, sizeof(B) / sizeof(K)>;
    V key[kCount], id[kCount] = {}, rank[kCount] = {};
    GNNREDUCE_UNROLL
    for (int v = 0; v < kCount; ++v) {
      key[v] = load_raw<V>(keys + first + v * kLanes<V>);
      if constexpr (kWithIds) id[v] = load_raw<V>(ids + first + v * kLanes<V>);
    }
    for (int64_t j = 0; j < count; ++j) {
      GNNREDUCE_UNROLL
      for (int v = 0; v < kCount; ++v) {
        const V other = splat<V>(keys[j]);
        rank[v] -= kWithIds ? precedes(other, splat<V>(ids[j]), key[v], id[v]) : other < key[v];
      }
    }
    std::memcpy(ranks + first, rank, sizeof(rank));
  }

  // Moves a run's points to their ranks. False if two had the same.
  template <bool kWithIds, class K>
  GNNREDUCE_INLINE bool move_by_rank(const K* keys, const K* ids, int64_t start, int64_t count,
                                     int64_t done) {
    constexpr int kStep = sizeof(B) / sizeof(K);
    K ranks[kMostRanked];
    int64_t first = 0, total = 0;
    for (; count - first > 2 * kStep; first += 4 * kStep) {
      rank_some<4, kWithIds>(keys, ids, count, first, ranks);
    }
    if (first < count) rank_some<2, kWithIds>(keys, ids, count, first, ranks);
    const I *const from_keys = keys_ + start, *const from_ids = ids_ + start;
    I *const to_keys = other_keys_ + done, *const to_ids = other_ids_ + done;
    for (int64_t i = 0; i < count; total += ranks[i++]) {
      to_keys[ranks[i]] = from_keys[i], to_ids[ranks[i]] = from_ids[i];
    }
    return 2 * total == count * (count - 1);
  }

  // Outside a lattice, the first 32 bits of the keys nearly always settle the order.
  void move_sorted(int64_t start, int64_t count, int64_t done) {
    int32_t heads[kMostRanked] = {};
    for (int64_t i = 0; i < count; ++i) heads[i] = keys_[start + i] >> (8 * sizeof(I) - 32);
    if (move_by_rank<false>(heads, heads, start, count, done)) return;
    move_by_rank<true>(keys_ + start, ids_ + start, start, count, done);
  }

  int64_t most_ = 0, count_ = 0, full_ = 0, room_ = 0;
  I key_ = 0, id_ = 0, own_ = 0;
  I *keys_ = nullptr, *ids_ = nullptr, *other_keys_ = nullptr, *other_ids_ = nullptr;
  std::vector<I> buffer_;
  std::vector<int64_t> starts_;  // of the runs below the top one
  Random random_{0, 0};
};

}  // namespace gnnreduce::GNNREDUCE_ISA
