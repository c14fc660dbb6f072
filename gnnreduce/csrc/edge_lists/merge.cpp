// One pass deals the rows into buckets by their first end. A bucket usually fits in the cache,
// where a radix sort finishes it. Both steps are stable, so weights are added in the same order
// by any number of threads.

#include "merge.h"

#include <bit>
#include <limits>
#include <stdexcept>
#include <utility>
#include <vector>

#include "../cpu/runtime/threads.h"

namespace gnnreduce {
namespace {

constexpr int kBucketBits = 10, kDigitBits = 11;
constexpr int64_t kRowsPerBucket = 1 << 12;

// A key holds the first end, the second, and in its lowest bit whether the row had them swapped.
struct Plain {
  uint64_t key;
};
struct Weighted {
  uint64_t key;
  double weight;
};
template <class Row>
constexpr bool kWeighted = std::is_same_v<Row, Weighted>;

// Sorts by the low `bits` of the keys. `spare` is as long as `rows`.
template <class Row>
void radix_sort(Row* rows, Row* spare, int64_t count, int bits) {
  if (count < 2) return;
  const int passes = (bits + kDigitBits - 1) / kDigitBits, width = (bits + passes - 1) / passes;
  const uint64_t mask = (uint64_t{1} << width) - 1;
  Row *from = rows, *to = spare;
  for (int shift = 0; shift < bits; shift += width) {
    int64_t next[1 << kDigitBits];
    std::fill_n(next, mask + 1, 0);
    for (int64_t i = 0; i < count; ++i) ++next[from[i].key >> shift & mask];
    int64_t start = 0;
    for (uint64_t digit = 0; digit <= mask; ++digit) start += std::exchange(next[digit], start);
    for (int64_t i = 0; i < count; ++i) to[next[from[i].key >> shift & mask]++] = from[i];
    std::swap(from, to);
  }
  if (from != rows) std::copy_n(from, count, rows);
}

// The rows that join the same two nodes, by whether they were swapped.
struct Pair {
  int64_t first, second;
  bool listed[2];
  double weight[2];
};

template <class Row, class Visit>
void each_pair(const Row* row, const Row* end, int node_bits, Visit visit) {
  while (row < end) {
    const uint64_t ends = row->key >> 1;
    Pair pair{int64_t(ends >> node_bits), int64_t(ends & ((uint64_t{1} << node_bits) - 1)), {}, {}};
    pair.listed[0] = !(row->key & 1);
    do {
      const bool swapped = row->key & 1;
      pair.listed[1] = swapped;
      if constexpr (kWeighted<Row>) {
        pair.weight[0] += swapped ? 0 : row->weight;
        pair.weight[1] += swapped ? row->weight : 0;
      }
    } while (++row < end && row->key >> 1 == ends);
    visit(pair);
  }
}

// Deals the rows by the bits of their keys from `shift` up, and returns where each bucket starts.
template <class Row>
std::vector<int64_t> deal(const MergeJob& job, int node_bits, int shift, int64_t buckets,
                          int64_t threads, Row* rows) {
  const auto key_of = [=](int64_t i) {
    const uint64_t source = uint32_t(job.source[i]), target = uint32_t(job.target[i]);
    const uint64_t swapped = !job.directed & (source > target);
    const uint64_t change = (source ^ target) & -swapped;
    return ((source ^ change) << node_bits | (target ^ change)) << 1 | swapped;
  };
  const int64_t pieces = pieces_for(threads, 1, job.rows);
  std::vector<int64_t> places(pieces * buckets), starts(buckets + 1);
  std::atomic<bool> in_range{true};
  parallel_tasks(pieces, threads, [&, key_of, shift](int64_t piece, int64_t) {
    int64_t* const counts = &places[piece * buckets];
    const int64_t end = cut(job.rows, pieces, piece + 1), nodes = job.nodes;
    for (int64_t i = cut(job.rows, pieces, piece); i < end; ++i) {
      if (std::max<uint32_t>(job.source[i], job.target[i]) >= nodes) return in_range.store(false);
      ++counts[key_of(i) >> shift];
    }
  });
  if (!in_range) throw std::out_of_range("an edge has an end that is not a node");
  for (int64_t bucket = 0, start = 0; bucket < buckets; ++bucket) {
    for (int64_t piece = 0; piece < pieces; ++piece) {
      start += std::exchange(places[piece * buckets + bucket], start);
    }
    starts[bucket + 1] = start;
  }
  parallel_tasks(pieces, threads, [&, key_of, shift](int64_t piece, int64_t) {
    int64_t* const next = &places[piece * buckets];
    const int64_t end = cut(job.rows, pieces, piece + 1);
    for (int64_t i = cut(job.rows, pieces, piece); i < end; ++i) {
      const uint64_t key = key_of(i);
      const int64_t place = next[key >> shift]++;
      // There are more buckets than streams that the hardware follows.
      __builtin_prefetch(rows + std::min(place + 8, job.rows), 1);
      rows[place].key = key;
      if constexpr (kWeighted<Row>) rows[place].weight = job.weight[i];
    }
  });
  return starts;
}

struct Tally {
  int64_t pairs = 0, loops = 0, distinct_rows = 0, lopsided = 0;
};

template <class Row>
Merged merge(const MergeJob& job) {
  const int node_bits = std::bit_width(uint64_t(std::max<int64_t>(job.nodes, 2) - 1));
  const int bucket_bits = std::min(
      {kBucketBits, 2 * node_bits, int(std::bit_width(uint64_t(job.rows / kRowsPerBucket)))});
  const int shift = 2 * node_bits + 1 - bucket_bits;
  const int64_t buckets = int64_t{1} << bucket_bits, threads = threads_for(job.rows);
  const auto rows = scratch<Row>(job.rows);
  const std::vector<int64_t> starts = deal(job, node_bits, shift, buckets, threads, rows.get());

  // A thread reuses its own spare rows. Only a hub's bucket is too large for them, and has its own.
  const int64_t usual = std::min(job.rows, 4 * (job.rows / buckets + 1));
  std::vector<int64_t> spare_at(buckets, -1);
  int64_t spare_rows = threads * usual;
  for (int64_t bucket = 0; bucket < buckets; ++bucket) {
    const int64_t count = starts[bucket + 1] - starts[bucket];
    if (count > usual) spare_at[bucket] = std::exchange(spare_rows, spare_rows + count);
  }
  auto spare = scratch<Row>(spare_rows);
  std::vector<Tally> tallies(buckets);
  parallel_tasks(buckets, threads, [&](int64_t bucket, int64_t thread) {
    Row *const begin = rows.get() + starts[bucket], *const end = rows.get() + starts[bucket + 1];
    const int64_t at = spare_at[bucket] < 0 ? thread * usual : spare_at[bucket];
    radix_sort(begin, spare.get() + at, end - begin, shift);
    Tally tally;
    each_pair(begin, end, node_bits, [&](const Pair& pair) {
      const bool loop = pair.first == pair.second;
      const bool even = pair.listed[0] & pair.listed[1] & (pair.weight[0] == pair.weight[1]);
      ++tally.pairs;
      tally.loops += loop;
      tally.distinct_rows += pair.listed[0] + pair.listed[1];
      tally.lopsided += !(loop | even);
    });
    tallies[bucket] = tally;
  });
  spare.reset();

  Tally all;  // Each bucket's tally becomes that of the buckets before it.
  for (Tally& tally : tallies) {
    const Tally own = std::exchange(tally, all);
    all = {all.pairs + own.pairs, all.loops + own.loops, all.distinct_rows + own.distinct_rows,
           all.lopsided + own.lopsided};
  }
  // Without weights, a list with repeated rows does not count as one that gives both ways.
  const bool both_ways = !all.lopsided && (kWeighted<Row> || all.distinct_rows == job.rows);
  const int64_t edges = job.directed ? all.pairs : 2 * all.pairs - all.loops;
  Merged out{edges, scratch<int64_t>(2 * edges), scratch<float>(kWeighted<Row> ? edges : 0),
             job.rows - (both_ways ? all.distinct_rows : all.pairs)};
  int64_t *const source = out.edge_index.get(), *const target = source + edges;
  // Neighbouring buckets share a huge page, so a thread takes a run of them.
  const int64_t runs = std::min(buckets, pieces_for(threads, 1, job.rows));
  parallel_tasks(runs, threads, [&](int64_t run, int64_t) {
    const int64_t first = cut(buckets, runs, run), last = cut(buckets, runs, run + 1);
    int64_t forward = tallies[first].pairs, back = all.pairs + forward - tallies[first].loops;
    const auto write = [&](const Pair& pair) {
      const float weight = float(both_ways ? pair.weight[0] : pair.weight[0] + pair.weight[1]);
      if constexpr (kWeighted<Row>) out.weight[forward] = weight;
      source[forward] = pair.first;
      target[forward++] = pair.second;
      if (job.directed || pair.first == pair.second) return;
      if constexpr (kWeighted<Row>) out.weight[back] = weight;
      source[back] = pair.second;
      target[back++] = pair.first;
    };
    each_pair(rows.get() + starts[first], rows.get() + starts[last], node_bits, write);
  });
  return out;
}

}  // namespace

Merged merge_edges(const MergeJob& job) {
  if (job.nodes < 0 || job.nodes > std::numeric_limits<int32_t>::max()) {
    throw std::out_of_range("a graph that is read has fewer than 2**31 nodes");
  }
  return job.weight ? merge<Weighted>(job) : merge<Plain>(job);
}

}  // namespace gnnreduce
