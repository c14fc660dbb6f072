// Runs an edge program: shares its tiles among the threads, and gathers up what they reduce.

#include <bit>
#include <numeric>
#include <vector>

#include "../engine.h"
#include "../runtime/threads.h"
#include "tile.h"

namespace gnnreduce::GNNREDUCE_ISA {
namespace {

// Fresh memory would be faulted in for every program, which takes longer than many programs do.
// So each calling thread keeps its workspace, while that is small.
class Workspace {
 public:
  explicit Workspace(int64_t bytes) {
    static thread_local std::unique_ptr<char[]> kept;
    static thread_local int64_t kept_bytes = 0;
    bytes += kAlignment;
    if (bytes > kMostKept) {
      own = scratch<char>(bytes);
    } else if (bytes > kept_bytes) {
      kept = scratch<char>(bytes), kept_bytes = bytes;
    }
    next = own ? own.get() : kept.get();
    next += -reinterpret_cast<uintptr_t>(next) % kAlignment;
  }

  template <class T>
  static int64_t bytes_for(int64_t count) {
    return (count * sizeof(T) + kAlignment - 1) / kAlignment * kAlignment;
  }

  template <class T>
  T* take(int64_t count) {
    return reinterpret_cast<T*>(std::exchange(next, next + bytes_for<T>(count)));
  }

 private:
  static constexpr int64_t kAlignment = 64, kMostKept = 32 << 20;
  std::unique_ptr<char[]> own;
  char* next;
};

// A round gives each thread this many tasks, so that what they send stays in the cache.
constexpr int64_t kTasksAThread = 4;

template <class T>
class Run {
 public:
  explicit Run(const ProgramJob& job)
      : job(job),
        tasks((job.edges + job.task_edges - 1) / job.task_edges),
        parts(job.total_numbers ? std::min(job.parts, tasks) : tasks),
        threads(std::min(threads_for(job.edges * job.cost), parts)),
        round_tasks(std::min(parts, kTasksAThread * threads * (job.sent_width ? 1 : 16))),
        round_edges(round_tasks * job.task_edges),
        shares(std::bit_ceil(uint64_t(threads))),
        receivers(job.count - job.first_of_round),
        links(threads * job.first_of_round) {}

  void operator()() {
    std::vector<int64_t> starts{0};
    for (int64_t i = 0; i < job.weight_count; ++i) {
      starts.push_back(starts.back() +
                       packed_size<T>(job.weights[i].depth, job.weights[i].columns));
    }
    const int64_t sizes[] = {threads * job.tile_numbers, parts * job.total_numbers,
                             round_edges * job.sent_width, round_tasks * job.spilled_width,
                             starts.back()};
    int64_t bytes = Workspace::bytes_for<int32_t>(receivers * round_tasks * bucket_size());
    for (const int64_t size : sizes) bytes += Workspace::bytes_for<T>(size);
    Workspace memory(bytes);
    T* packed;
    const int64_t* size = sizes;
    for (T** each : {&tiles, &totals, &sent, &spilled, &packed}) *each = memory.take<T>(*size++);
    buckets = memory.take<int32_t>(receivers * round_tasks * bucket_size());
    weights.resize(job.weight_count);
    // The tiles are cleared, as a vector's lanes past the end of a value are computed too.
    parallel_tasks(threads + job.weight_count, threads, [&](int64_t task, int64_t) {
      if (task < job.weight_count) return pack_weight(task, packed + starts[task]);
      std::fill_n(tiles + (task - job.weight_count) * job.tile_numbers, job.tile_numbers, 0);
    });
    for (int64_t first = 0; first < tasks; first += round_tasks) run_round(first);
    finish_totals();
  }

 private:
  const ProgramJob& job;
  const int64_t tasks, parts, threads, round_tasks, round_edges, shares, receivers;
  std::vector<Link<T>> links;
  std::vector<StridedOf<T>> weights;
  T *tiles, *totals, *sent, *spilled;
  // For each receiving step and task: where each share's edges start, and then those edges.
  int32_t* buckets;

  int64_t bucket_size() const { return shares + 1 + job.task_edges; }

  template <class S>
  S* at(int64_t place) const {
    return reinterpret_cast<S*>(job.addresses[place]);
  }

  void pack_weight(int64_t index, T* to) {
    const Weight& weight = job.weights[index];
    const StridedOf<T> from{at<T>(weight.address), weight.row_stride, weight.column_stride};
    weights[index] = pack(to, from, weight.depth, weight.columns);
    if constexpr (sizeof(T) == 4) {
      if (!weight.is_bfloat16 || !has_bfloat16_products()) return;
      // In place: each panel moves towards the start, and never past what is still to be read.
      constexpr int kWide = kPanelColumns<T>;
      const int64_t half = (weight.depth + 1) / 2;
      for (int64_t first = 0; first < weight.columns; first += kWide) {
        const int64_t count = std::min<int64_t>(weight.columns - first, kWide);
        for (int64_t k = 0; k < half; ++k) {
          const T* const low = to + first * weight.depth + k * kWide;
          const int64_t high_count = k + half < weight.depth ? count : 0;
          pack_pairs(to + first * half + k * kWide, low, low + half * kWide, count, high_count);
        }
      }
    }
  }

  void run_round(int64_t first) {
    const int64_t count = std::min(round_tasks, tasks - first), begin = first * job.task_edges;
    parallel_tasks(count, threads, [&](int64_t slot, int64_t thread) {
      const int64_t task = first + slot, start = task * job.task_edges;
      const int64_t end = std::min(start + job.task_edges, job.edges);
      Tile<T> tile{job,
                   weights.data(),
                   tiles + thread * job.tile_numbers,
                   totals + task % parts * job.total_numbers,
                   sent,
                   spilled + slot * job.spilled_width,
                   links.data() + thread * job.first_of_round,
                   begin,
                   round_edges,
                   start,
                   start,
                   0};
      if (task < parts) std::fill_n(tile.totals, job.total_numbers, 0);
      std::fill_n(tile.spilled, job.spilled_width, 0);
      for (; tile.begin < end; tile.begin += tile.count) {
        tile.count = std::min(job.tile_edges, end - tile.begin);
        tile.run();
      }
      for (int64_t i = 0; i < receivers; ++i) {
        if (is_first_of_side(i)) sort_by_share(i, slot, start, end);
      }
    });
    if (job.spilled_width) add_spilled(first, count);
    if (!receivers) return;
    parallel_tasks(shares, threads, [&](int64_t share, int64_t) {
      for (int64_t i = 0, sorted = 0; i < receivers; ++i) {
        sorted = is_first_of_side(i) ? i : sorted;
        for (int64_t slot = 0; slot < count; ++slot) {
          const int32_t* const bucket = buckets + (sorted * round_tasks + slot) * bucket_size();
          const int32_t* const edges = bucket + shares + 1;
          receive(job.steps[job.first_of_round + i], begin, edges + bucket[share],
                  edges + bucket[share + 1]);
        }
      }
    });
  }

  bool is_first_of_side(int64_t receiver) const {
    const Step* const step = job.steps + job.first_of_round + receiver;
    return !receiver || step->out.side != step[-1].out.side;
  }

  // Sixteen nodes of narrow rows go together, so that two threads seldom write to one cache line.
  void sort_by_share(int64_t receiver, int64_t slot, int64_t begin, int64_t end) const {
    const Step& step = job.steps[job.first_of_round + receiver];
    const int32_t* const ids = at<int32_t>(step.out.side);
    const int shift = step.width < 256 ? 4 : 0;
    int32_t *const ends = buckets + (receiver * round_tasks + slot) * bucket_size() + 1,
                   *const edges = ends + shares;
    std::fill_n(ends - 1, shares + 1, 0);
    for (int64_t e = begin; e < end; ++e) ++ends[ids[e] >> shift & (shares - 1)];
    std::exclusive_scan(ends, ends + shares, ends, 0);
    for (int64_t e = begin; e < end; ++e) edges[ends[ids[e] >> shift & (shares - 1)]++] = e;
  }

  void add_spilled(int64_t first, int64_t count) const {
    for (const Step* step = job.steps; step < job.steps + job.first_of_round; ++step) {
      if (step->op != Opcode::kSortedSum) continue;
      for (int64_t slot = 0; slot < count; ++slot) {
        const int32_t node = at<int32_t>(step->out.side)[(first + slot) * job.task_edges];
        T* const row = at<T>(step->out.address) + step->out.offset + node * step->out.stride;
        Tile<T>::sum_rows(row, spilled + slot * job.spilled_width + step->n[0], 1, 0, step->width,
                          true);
      }
    }
  }

  // Calls update(place in the table, values, edge) for some edges of the round.
  template <class S, class Update>
  void for_each_sent(const Step& step, int64_t round_begin, const int32_t* edges,
                     const int32_t* end, Update update) const {
    constexpr int kLead = 8;
    const int32_t* const ids = at<int32_t>(step.out.side);
    const int64_t width = step.width;
    const T* const values = sent + step.in[0].address * round_edges;
    for (; edges < end; ++edges) {
      const int32_t edge = *edges, soon = edges[std::min<int64_t>(kLead, end - edges - 1)];
      if (width <= 256) {
        prefetch(at<S>(step.out.address) + ids[soon] * width, width * sizeof(S));
        prefetch(values + (soon - round_begin) * width, width * sizeof(T));
      }
      const T* const own = values + (edge - round_begin) * width;
      const int64_t row = ids[edge] * width;
      along_row<T>(width, [=]<int L>(int64_t k)
                              GNNREDUCE_LAMBDA { update(row + k, load<L>(own + k), edge); });
    }
  }

  template <class S, class... Edges>
  void receive_sum(const Step& step, Edges... edges) const {
    S* const sums = at<S>(step.out.address);
    for_each_sent<S>(step, edges..., [=]<class F>(int64_t k, F value, int32_t) GNNREDUCE_LAMBDA {
      store(sums + k, load<kLanes<F>>(sums + k) + convert<S>(value));
    });
  }

  // The second result, at n[0], is the first edge that won, from -1; or else how many did.
  template <bool kLargest, bool kFirst, class... Edges>
  void receive_extreme(const Step& step, Edges... edges) const {
    T* const bests = at<T>(step.out.address);
    int32_t* const seconds = at<int32_t>(step.n[0]);
    for_each_sent<T>(
        step, edges..., [=]<class F>(int64_t k, F value, int32_t edge) GNNREDUCE_LAMBDA {
          using J = Bits<F>;
          const F best = load_raw<F>(bests + k);
          const J second = convert<Lane<J>>(load_raw<Vec<int32_t, kLanes<F>>>(seconds + k));
          const auto stays = (kLargest ? value <= best : value >= best) | (best != best);
          store_raw(bests + k, F(stays ? best : value));
          if constexpr (kFirst) {
            store(seconds + k, J((stays & (second >= 0)) ? second : J{} + edge));
          } else {
            store(seconds + k, J(value == best ? second + 1 : stays ? second : J{} + 1));
          }
        });
  }

  template <class... Edges>
  void receive(const Step& step, Edges... edges) const {
    if (step.op == Opcode::kSum) receive_sum<T>(step, edges...);
    if (step.op == Opcode::kWideSum) receive_sum<double>(step, edges...);
    if (step.op == Opcode::kFirstMin) receive_extreme<false, true>(step, edges...);
    if (step.op == Opcode::kFirstMax) receive_extreme<true, true>(step, edges...);
    if (step.op == Opcode::kEvenMin) receive_extreme<false, false>(step, edges...);
    if (step.op == Opcode::kEvenMax) receive_extreme<true, false>(step, edges...);
  }

  // Adds up the parts of each sum over all edges, into its result.
  void finish_totals() const {
    for (const Step* step = job.steps; step < job.steps + job.first_of_round; ++step) {
      const bool is_total = step->op == Opcode::kSumAll || step->op == Opcode::kOuter;
      if (!is_total && step->op != Opcode::kMoments) continue;
      T* const out = at<T>(step->out.address) + step->out.offset;
      const T* const own = totals + step->n[5];
      if (!is_total) {
        for (int64_t k = 0; k < step->width; ++k) merge_moments(out + k, own + k, own, step->width);
        continue;
      }
      const int64_t count = step->op == Opcode::kOuter ? step->n[1] * step->n[2] : step->width;
      constexpr int64_t kStretch = 1024;
      parallel_ranges(1, (count + kStretch - 1) / kStretch, parts * kStretch,
                      [&](int64_t, int64_t begin, int64_t end) {
                        for (int64_t first = begin * kStretch; first < end * kStretch;
                             first += kStretch) {
                          const int64_t width = std::min(kStretch, count - first);
                          // Eight parts at a time, so that no sum is long.
                          for (int64_t part = 0; part < parts; part += 8) {
                            Tile<T>::sum_rows(out + first, own + part * job.total_numbers + first,
                                              std::min<int64_t>(parts - part, 8), job.total_numbers,
                                              width, part);
                          }
                        }
                      });
    }
  }

  // One column's mean and, `width` further on, its variance.
  void merge_moments(T* out, const T* column, const T* first, int64_t width) const {
    double mean = 0, squares = 0, seen = 0;
    for (int64_t part = 0; part < parts; ++part) {
      const int64_t at = part * job.total_numbers;
      const double count = load_raw<int32_t>(first + at + 2 * width), gap = column[at] - mean;
      squares += column[at + width] + gap * (seen * count / (seen + count)) * gap;
      seen += count;
      mean += gap * count / seen;
    }
    out[0] = mean, out[width] = squares / seen;
  }
};

}  // namespace

void run_program(const ProgramJob& job) { job.is_double ? Run<double>(job)() : Run<float>(job)(); }

}  // namespace gnnreduce::GNNREDUCE_ISA
