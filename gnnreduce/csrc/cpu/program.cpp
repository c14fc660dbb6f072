// Interprets an edge program over tiles of edges that stay in the cache.

#include <algorithm>
#include <bit>
#if defined(__SSE2__)
#include <xmmintrin.h>
#endif

#include "elementary.h"
#include "engine.h"
#include "memory.h"
#include "threads.h"

namespace gnnreduce::GNNREDUCE_ISA {

#include "../attention.h"

namespace {

using elementary::all;
using elementary::I;
using elementary::V;
constexpr int N = kLanes<V>;

GNNREDUCE_INLINE void copy(float* to, const float* from, int64_t count) {
  across(count, [=]<int L>(int64_t k) GNNREDUCE_LAMBDA { store(to + k, load<L>(from + k)); });
}

// A product with a subnormal number takes a hundred times as long, and a Gaussian basis is full of
// them. In a sum of products they count for nothing, so there they are zeros.
void multiply_normals(const Multiply& m) {
#if defined(__SSE2__)
  const unsigned before = _mm_getcsr();
  _mm_setcsr(before | 0x8040);
  multiply(m);
  _mm_setcsr(before);
#else
  multiply(m);
#endif
}

// Some edges, and the memory for their values. Each tile has room for a vector past its end.
struct Stretch {
  const ProgramJob& job;
  float *tiles, *totals;
  float* sent;  // for the round's edges: those of each sent value lie together
  int64_t round_begin, begin, count;

  template <class T>
  T* at(int64_t place) const {
    return reinterpret_cast<T*>(job.addresses[place]);
  }

  // `n[i]` is 0 for an operand that is a constant, and otherwise 1.
  template <int kOperands, class Function>
  void each(const Step& step, Function function) const {
    const float *a = tiles + step.in[0], *b = tiles + step.in[1], *c = tiles + step.in[2];
    const int64_t da = N * step.n[0], db = N * step.n[1], dc = N * step.n[2];
    float* out = tiles + step.out;
    for (const float* end = out + count * step.width; out < end; out += N) {
      if constexpr (kOperands == 1) store(out, function(load<N>(a)));
      if constexpr (kOperands == 2) store(out, function(load<N>(a), load<N>(b)));
      if constexpr (kOperands == 3) store(out, function(load<N>(a), load<N>(b), load<N>(c)));
      a += da, b += db, c += dc;
    }
  }

  void gather(const Step& step) const {
    const int64_t width = step.width, ahead = std::min(count, job.edges - begin - count);
    const float* const table = at<float>(step.tensor);
    const int32_t* const ids = at<int32_t>(step.side) + begin;
    float* const out = tiles + step.out;
    for (int64_t e = 0; e < count; ++e) {
      if (e < ahead) prefetch(table + ids[count + e] * width, width * sizeof(float));
      copy(out + e * width, table + ids[e] * width, width);
    }
  }

  // 1 where the edge is the one that won a node's min or max.
  void winner(const Step& step) const {
    const int64_t width = step.width;
    for (int64_t e = 0; e < count; ++e) {
      const int32_t edge = begin + e;
      const int32_t* const args = at<int32_t>(step.tensor) + at<int32_t>(step.side)[edge] * width;
      float* const out = tiles + step.out + e * width;
      across(width, [=]<int L>(int64_t k) GNNREDUCE_LAMBDA {
        using F = Vec<float, L>;
        store(out + k, load_raw<Vec<int32_t, L>>(args + k) == edge ? splat<F>(1) : F{});
      });
    }
  }

  // 1 where dropout keeps the element: as for attention, with a head for each column.
  void noise(const Step& step) const {
    using U = Vec<uint32_t, N>;
    U lanes;
    for (int i = 0; i < N; ++i) lanes[i] = i;
    for (int64_t e = 0; e < count; ++e) {
      const uint32_t key = dropout_key(*at<int64_t>(step.tensor), begin + e);
      for (int64_t k = 0; k < step.width; k += N) {
        const auto is_kept = dropout_draw(key, lanes + uint32_t(k)) >= uint32_t(step.n[0]);
        store(tiles + step.out + e * step.width + k, is_kept ? all(1) : all(0));
      }
    }
  }

  // From groups x inner to groups x times x inner.
  void repeat(const Step& step) const {
    const int64_t groups = count * step.n[0], times = step.n[1], inner = step.n[2];
    const float* from = tiles + step.in[0];
    float* to = tiles + step.out;
    for (int64_t group = 0; group < groups; ++group, from += inner, to += times * inner) {
      if (inner == 1) {
        for (int64_t k = 0; k < times; k += N) store(to + k, all(*from));
      } else {
        for (int64_t time = 0; time < times; ++time) copy(to + time * inner, from, inner);
      }
    }
  }

  // Its adjoint: the sum over `times`, added to `to` if `adds`.
  static void fold(float* to, const float* from, int64_t groups, int64_t times, int64_t inner,
                   bool adds) {
    for (int64_t group = 0; group < groups; ++group, from += times * inner, to += inner) {
      if (inner == 1) {
        V wide{};
        int64_t k = 0;
        for (; k + N <= times; k += N) wide += load<N>(from + k);
        float total = k ? sum_lanes(wide) : 0;
        for (; k + 4 <= times; k += 4) total += sum_lanes(load<4>(from + k));
        for (; k < times; ++k) total += from[k];
        *to = adds ? *to + total : total;
        continue;
      }
      across(inner, [=]<int L>(int64_t k) GNNREDUCE_LAMBDA {
        Vec<float, L> total{};
        for (int64_t time = 0; time < times; ++time) total += load<L>(from + time * inner + k);
        store(to + k, adds ? load<L>(to + k) + total : total);
      });
    }
  }

  // As `fold`, for the largest. A NaN wins.
  static void peak(float* to, const float* from, int64_t groups, int64_t times, int64_t inner) {
    const auto larger = [](auto best, auto value) GNNREDUCE_LAMBDA {
      return (value <= best) | (best != best) ? best : value;
    };
    for (int64_t group = 0; group < groups; ++group, from += times * inner, to += inner) {
      across(inner, [=]<int L>(int64_t k) GNNREDUCE_LAMBDA {
        auto best = load<L>(from + k);
        for (int64_t time = 1; time < times; ++time) {
          best = larger(best, load<L>(from + time * inner + k));
        }
        store(to + k, best);
      });
    }
  }

  // From groups x rows x columns x inner to groups x columns x rows x inner.
  static void transpose(float* to, const float* from, int64_t groups, int64_t rows, int64_t columns,
                        int64_t inner) {
    for (int64_t group = 0; group < groups; ++group, from += rows * columns * inner) {
      for (int64_t column = 0; column < columns; ++column, to += rows * inner) {
        if (inner == 1) {
          for (int64_t row = 0; row < rows; ++row) to[row] = from[row * columns + column];
          continue;
        }
        for (int64_t row = 0; row < rows; ++row) {
          copy(to + row * inner, from + (row * columns + column) * inner, inner);
        }
      }
    }
  }

  void run(const Step& step) const {
    namespace of = elementary;
    float *const a = tiles + step.in[0], *const b = tiles + step.in[1],
                 *const out = tiles + step.out;
    const int64_t width = step.width, floats = count * width, *const n = step.n;
    const auto flag = [](I holds) GNNREDUCE_LAMBDA { return holds ? all(1) : all(0); };
    switch (step.op) {
      case Opcode::kConstant:
        return void(std::fill_n(out, std::max<int64_t>(floats, N), reinterpret<double>(n[0])));
      case Opcode::kNumber:
        return void(std::fill_n(out, std::max<int64_t>(floats, N), at<float>(step.tensor)[n[0]]));
      case Opcode::kShared:
        for (int64_t e = 0; e < count; ++e) copy(out + e * width, at<float>(step.tensor), width);
        return;
      case Opcode::kEdge:
        return copy(out, at<float>(step.tensor) + begin * width, floats);
      case Opcode::kNode:
        return gather(step);
      case Opcode::kWinner:
        return winner(step);
      case Opcode::kNoise:
        return noise(step);
      case Opcode::kCopy:  // For each group, n[3] floats, from groups of n[1] to groups of n[2].
        for (int64_t g = 0; g < count * n[0]; ++g) copy(out + g * n[2], a + g * n[1], n[3]);
        return;
      case Opcode::kRepeat:
        return repeat(step);
      case Opcode::kFold:
        return fold(out, a, count * n[0], n[1], n[2], false);
      case Opcode::kPeak:
        return peak(out, a, count * n[0], n[1], n[2]);
      case Opcode::kTranspose:
        return transpose(out, a, count * n[0], n[1], n[2], n[3]);
      case Opcode::kLinear: {  // n[0] rows for each edge, from n[1] columns to n[2]; plus b if
                               // n[3].
        const Strided weight{at<float>(step.tensor), n[2], 1}, start{n[3] ? b : nullptr, n[2], 1};
        return multiply_normals(
            {count * n[0], n[2], n[1], {a, n[1], 1}, weight, start, {out, n[2], 1}, {}});
      }
      case Opcode::kKeep:
        return copy(at<float>(step.tensor) + begin * width, a, floats);
      case Opcode::kSend:
        return copy(sent_at(step.out) + (begin - round_begin) * width, a, floats);
      case Opcode::kSumAll:
        return fold(totals + step.out, a, 1, count, width, true);
      case Opcode::kOuter: {  // a' b, of n[0] rows for each edge, and n[1] and n[2] columns.
        const Strided sum{totals + step.out, n[2], 1};
        return multiply_normals(
            {n[1], n[2], count * n[0], {a, 1, n[1]}, {b, n[2], 1}, sum, sum, {}});
      }
        // clang-format off
      case Opcode::kAdd: return each<2>(step, [](V x, V y) { return x + y; });
      case Opcode::kSub: return each<2>(step, [](V x, V y) { return x - y; });
      case Opcode::kMul: return each<2>(step, [](V x, V y) { return x * y; });
      case Opcode::kDiv: return each<2>(step, [](V x, V y) { return x / y; });
      case Opcode::kLt: return each<2>(step, [=](V x, V y) { return flag(x < y); });
      case Opcode::kLe: return each<2>(step, [=](V x, V y) { return flag(x <= y); });
      case Opcode::kEq: return each<2>(step, [=](V x, V y) { return flag(x == y); });
      case Opcode::kGate: return each<2>(step, [](V x, V y) { return x <= 0.0f ? all(0) : y; });
      case Opcode::kWhere: return each<3>(step, [](V x, V y, V z) { return x != 0.0f ? y : z; });
      case Opcode::kAbs: return each<1>(step, [](V x) { return of::abs(x); });
      case Opcode::kSqrt: return each<1>(step, [](V x) { return of::sqrt(x); });
      case Opcode::kExp: return each<1>(step, [](V x) { return of::exp(x); });
      case Opcode::kExpm1: return each<1>(step, [](V x) { return of::expm1(x); });
      case Opcode::kLog: return each<1>(step, [](V x) { return of::log(x); });
      case Opcode::kLog1p: return each<1>(step, [](V x) { return of::log1p(x); });
      case Opcode::kTanh: return each<1>(step, [](V x) { return of::tanh(x); });
      case Opcode::kSigmoid: return each<1>(step, [](V x) { return of::sigmoid(x); });
      case Opcode::kSoftplus: return each<1>(step, [](V x) { return of::softplus(x); });
      case Opcode::kErf: return each<1>(step, [](V x) { return of::erf(x); });
      case Opcode::kSin: return each<1>(step, [](V x) { return of::sine<0>(x); });
      case Opcode::kCos: return each<1>(step, [](V x) { return of::sine<1>(x); });
      // clang-format on
      default:
        return;
    }
  }

  float* sent_at(int64_t column) const { return sent + column * job.parts * job.part_edges; }

  // Calls update<lanes>(place, values, edge) for the round's edges into one share of the nodes.
  template <class T, class Update>
  void receive(const Step& step, int64_t share, int64_t shares, Update update) const {
    constexpr int kBatch = 512, kLead = 8;
    const int32_t* const ids = at<int32_t>(step.side) + begin;
    const int64_t width = step.width;
    const float* const values = sent_at(step.in[0]);
    const T* const table = at<T>(step.tensor);
    for (int64_t first = 0; first < count; first += kBatch) {
      // Sixteen nodes go together, so that no two threads write to one cache line.
      int32_t own[kBatch], found = 0;
      for (int64_t e = first; e < std::min(first + kBatch, count); ++e) {
        own[found] = e;
        found += (ids[e] >> 4 & (shares - 1)) == share;
      }
      for (int32_t i = 0; i < found; ++i) {
        const int64_t soon = own[std::min(i + kLead, found - 1)], e = own[i];
        prefetch(table + ids[soon] * width, width * sizeof(T));
        prefetch(values + soon * width, width * sizeof(float));
        const int64_t row = ids[e] * width;
        across(width, [=, this]<int L>(int64_t k) GNNREDUCE_LAMBDA {
          update(row + k, load<L>(values + e * width + k), int32_t(begin + e));
        });
      }
    }
  }

  template <class T>
  void receive_sum(const Step& step, int64_t share, int64_t shares) const {
    T* const sums = at<T>(step.tensor);
    receive<T>(step, share, shares, [=]<class F>(int64_t k, F value, int32_t) GNNREDUCE_LAMBDA {
      store(sums + k, load<kLanes<F>>(sums + k) + convert<T>(value));
    });
  }

  // The second result, at n[0], is the first edge that won, from -1; or else how many did.
  template <bool kLargest, bool kFirst>
  void receive_extreme(const Step& step, int64_t share, int64_t shares) const {
    float* const bests = at<float>(step.tensor);
    int32_t* const seconds = at<int32_t>(step.n[0]);
    receive<float>(
        step, share, shares, [=]<class F>(int64_t k, F value, int32_t edge) GNNREDUCE_LAMBDA {
          using J = Vec<int32_t, kLanes<F>>;
          const F best = load_raw<F>(bests + k);
          const J second = load_raw<J>(seconds + k);
          const auto stays = (kLargest ? value <= best : value >= best) | (best != best);
          store_raw(bests + k, F(stays ? best : value));
          if constexpr (kFirst) {
            store_raw(seconds + k, J(stays & (second >= 0) ? second : J{} + edge));
          } else {
            store_raw(seconds + k, J(value == best ? second + 1 : stays ? second : J{} + 1));
          }
        });
  }

  void finish(const Step& step, int64_t share, int64_t shares) const {
    if (step.op == Opcode::kSum) receive_sum<float>(step, share, shares);
    if (step.op == Opcode::kWideSum) receive_sum<double>(step, share, shares);
    if (step.op == Opcode::kFirstMin) receive_extreme<false, true>(step, share, shares);
    if (step.op == Opcode::kFirstMax) receive_extreme<true, true>(step, share, shares);
    if (step.op == Opcode::kEvenMin) receive_extreme<false, false>(step, share, shares);
    if (step.op == Opcode::kEvenMax) receive_extreme<true, false>(step, share, shares);
  }
};

}  // namespace

void run_program(const ProgramJob& job) {
  const int64_t round = job.parts * job.part_edges,
                work = job.edges * job.tile_floats / job.tile_edges;
  const int64_t threads = std::min(threads_for(work), job.parts);
  const int64_t shares = std::bit_floor(uint64_t(threads));
  // Zeroed, as a vector's lanes past the end of a tile are computed too.
  std::vector<float> memory(threads * job.tile_floats + 16);
  float* const tiles = memory.data() + (-reinterpret_cast<uintptr_t>(memory.data()) % 64) / 4;
  const auto sent = scratch<float>(round * job.sent_width);
  std::vector<char> is_ready(threads);
  for (int64_t i = job.first_of_tile; i < job.first_of_round; ++i) {
    const Step& step = job.steps[i];
    if (step.op != Opcode::kKeep) continue;
    prefer_huge_pages(reinterpret_cast<void*>(job.addresses[step.tensor]),
                      4 * job.edges * step.width);
  }

  for (int64_t first = 0; first < job.edges; first += round) {
    const int64_t count = std::min(round, job.edges - first);
    const int64_t parts = (count + job.part_edges - 1) / job.part_edges;
    parallel_tasks(parts, threads, [&](int64_t part, int64_t thread) {
      Stretch edges{job,
                    tiles + thread * job.tile_floats,
                    job.totals + part * job.total_floats,
                    sent.get(),
                    first,
                    0,
                    job.tile_edges};
      if (!std::exchange(is_ready[thread], true)) {
        for (int64_t i = 0; i < job.first_of_tile; ++i) edges.run(job.steps[i]);
      }
      const int64_t end = first + std::min(count, (part + 1) * job.part_edges);
      for (edges.begin = first + part * job.part_edges; edges.begin < end;
           edges.begin += edges.count) {
        edges.count = std::min(job.tile_edges, end - edges.begin);
        for (int64_t i = job.first_of_tile; i < job.first_of_round; ++i) edges.run(job.steps[i]);
      }
    });
    if (job.first_of_round == job.count) continue;
    parallel_tasks(shares, shares, [&](int64_t share, int64_t) {
      const Stretch edges{job, nullptr, nullptr, sent.get(), first, first, count};
      for (int64_t i = job.first_of_round; i < job.count; ++i)
        edges.finish(job.steps[i], share, shares);
    });
  }
}

}  // namespace gnnreduce::GNNREDUCE_ISA
