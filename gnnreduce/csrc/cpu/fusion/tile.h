// The steps of an edge program on one tile of edges, which stays in the cache.
#pragma once

#if defined(__SSE2__)
#include <xmmintrin.h>
#endif

#include "chain.h"

namespace gnnreduce::GNNREDUCE_ISA {

#include "../../attention.h"

// Calls visit<lanes>(k) for whole vectors, and then for narrower ones, up to exactly `count`.
template <class T, class Visit>
GNNREDUCE_INLINE void along_row(int64_t count, Visit visit) {
  constexpr int N = kFull<T>, kShort = std::min(N, 4);
  int64_t k = 0;
  for (; k + N <= count; k += N) visit.template operator()<N>(k);
  for (; k + kShort <= count; k += kShort) visit.template operator()<kShort>(k);
  for (; k < count; ++k) visit.template operator()<1>(k);
}

template <class T>
GNNREDUCE_INLINE void copy_row(T* to, const T* from, int64_t count) {
  along_row<T>(count, [=]<int L>(int64_t k) GNNREDUCE_LAMBDA { store(to + k, load<L>(from + k)); });
}

// A product with a subnormal number takes a hundred times as long, and a Gaussian basis is full of
// them. In a sum of products they count for nothing, so there they are zeros.
template <bool kPairs, class T>
void multiply_normals(const MultiplyOf<T>& m) {
#if defined(__SSE2__)
  const unsigned before = _mm_getcsr();
  _mm_setcsr(before | 0x8040);
  multiply<kPairs>(m);
  _mm_setcsr(before);
#else
  multiply<kPairs>(m);
#endif
}

// Each value in `tiles` has room for a vector past its end.
template <class T>
struct Tile {
  static constexpr int N = kFull<T>;
  using V = Vec<T, N>;

  const ProgramJob& job;
  const StridedOf<T>* weights;
  T *tiles, *totals;
  T* sent;     // for the round's edges: those of each sent value lie together
  T* spilled;  // for the task: its share of a sorted sum whose node an earlier task began
  Link<T>* links;
  int64_t round_begin, round_edges, task_begin, begin, count;

  template <class S>
  S* at(int64_t place) const {
    return reinterpret_cast<S*>(job.addresses[place]);
  }

  Rows<T> rows(const Operand& x) const {
    Rows<T> found{tiles + x.offset, x.stride, nullptr, x.is_scalar ? 0 : -1, bool(x.is_scalar)};
    if (x.space == Operand::kTemporary) {
      found.stride = N, found.column_mask = 0;
    } else if (x.space == Operand::kTensor) {
      found.data = at<T>(x.address) + x.offset + begin * x.stride;
    } else if (x.space == Operand::kTable) {
      found.data = at<T>(x.address) + x.offset, found.ids = at<int32_t>(x.side) + begin;
    } else if (x.space == Operand::kSent) {
      found.data = sent + x.address * round_edges + x.offset + (begin - round_begin) * x.stride;
    }
    return found;
  }

  // A narrow chain, n[1], takes its dense tiles as one vector after another.
  void chain(const Step* step) const {
    const int64_t length = step->n[0], is_narrow = step->n[1];
    for (int64_t i = 0; i < length; ++i) {
      links[i] = {step[i + 1].op, rows(step[i + 1].in[0]), rows(step[i + 1].in[1])};
      for (Rows<T>* x : {&links[i].first, &links[i].second}) {
        if (is_narrow && !x->is_scalar) x->stride = N;
      }
    }
    const int64_t vectors = (count * step->width + N - 1) / N;
    run_chain(links, links + length, is_narrow ? vectors : count, is_narrow ? N : step->width);
  }

  // For each of n[0] groups, n[3] numbers, from groups of n[1] to groups of n[2].
  void copy(const Step& step, const Rows<T>& to, const Rows<T>& from) const {
    const int64_t groups = step.n[0], run = step.n[3];
    for (int64_t e = 0; e < count; ++e) {
      const T* source = from.row(e);
      T* target = to.row(e);
      if (from.is_scalar) {
        std::fill_n(target, run, *source);
        continue;
      }
      for (int64_t g = 0; g < groups; ++g, source += step.n[1], target += step.n[2]) {
        run == 1 ? void(*target = *source) : copy_row(target, source, run);
      }
    }
  }

  // Asks for the next tile's rows.
  void look_ahead(const Step& step, const Rows<T>& from) const {
    const int64_t ahead = std::min(count, job.edges - begin - count);
    for (int64_t e = 0; e < ahead; ++e) prefetch(from.row(count + e), step.width * sizeof(T));
  }

  // 1 where the edge is the one that won a node's min or max.
  void winner(const Step& step, T* out) const {
    const int64_t width = step.width;
    for (int64_t e = 0; e < count; ++e, out += width) {
      const int32_t edge = begin + e;
      const int32_t* const args =
          at<int32_t>(step.in[0].address) + at<int32_t>(step.in[0].side)[edge] * width;
      along_row<T>(width, [=]<int L>(int64_t k) GNNREDUCE_LAMBDA {
        using I = Vec<int32_t, L>;
        store(out + k, I(load_raw<I>(args + k) == edge) & 1);
      });
    }
  }

  // 1 where dropout keeps the element: as for attention, with a head for each column.
  void noise(const Step& step, T* out) const {
    using U = Vec<uint32_t, N>;
    U lanes;
    for (int i = 0; i < N; ++i) lanes[i] = i;
    for (int64_t e = 0; e < count; ++e) {
      const uint32_t key = dropout_key(*at<int64_t>(step.in[0].address), begin + e);
      for (int64_t k = 0; k < step.width; k += N) {
        const auto is_kept = dropout_draw(key, lanes + uint32_t(k)) >= uint32_t(step.n[0]);
        store(out + e * step.width + k, is_kept & 1);
      }
    }
  }

  // From groups x inner to groups x times x inner.
  static void repeat(T* to, const T* from, int64_t groups, int64_t times, int64_t inner) {
    for (int64_t group = 0; group < groups; ++group, from += inner, to += times * inner) {
      if (inner == 1) {
        for (int64_t k = 0; k < times; k += N) store(to + k, splat<V>(*from));
      } else {
        for (int64_t time = 0; time < times; ++time) copy_row(to + time * inner, from, inner);
      }
    }
  }

  // Its adjoint: the sum over `times`.
  static void fold(T* to, const T* from, int64_t groups, int64_t times, int64_t inner) {
    if (inner > 1) {
      for (int64_t g = 0; g < groups; ++g)
        sum_rows(to + g * inner, from + g * times * inner, times, inner, inner, false);
      return;
    }
    const auto wide = [=](const T* numbers) GNNREDUCE_LAMBDA {
      const int64_t whole = times / N * N;
      V total = whole < times ? Partial<T>{int(times - whole)}.load(numbers + whole) : V{};
      for (int64_t k = 0; k < whole; k += N) total += load<N>(numbers + k);
      return total;
    };
    // The room past a tile's end takes what the last four groups have too many.
    for (int64_t group = 0; group < groups; group += 4, from += 4 * times) {
      V four[4] = {};
      GNNREDUCE_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (group + i < groups) four[i] = wide(from + i * times);
      }
      store_raw(to + group, sum_lanes_of_four(four));
    }
  }

  static GNNREDUCE_INLINE void sum_rows(T* to, const T* from, int64_t rows, int64_t stride,
                                        int64_t width, bool adds) {
    along_row<T>(width, [=]<int L>(int64_t k) GNNREDUCE_LAMBDA {
      Vec<T, L> even{}, odd{};
      int64_t row = 0;
      for (; row + 2 <= rows; row += 2) {
        even += load<L>(from + row * stride + k), odd += load<L>(from + (row + 1) * stride + k);
      }
      if (row < rows) even += load<L>(from + row * stride + k);
      store(to + k, adds ? load<L>(to + k) + (even + odd) : even + odd);
    });
  }

  // As `fold`, for the largest. A NaN wins.
  static void peak(T* to, const T* from, int64_t groups, int64_t times, int64_t inner) {
    for (int64_t group = 0; group < groups; ++group, from += times * inner, to += inner) {
      along_row<T>(inner, [=]<int L>(int64_t k) GNNREDUCE_LAMBDA {
        auto best = load<L>(from + k);
        for (int64_t time = 1; time < times; ++time) {
          const auto value = load<L>(from + time * inner + k);
          best = ((value <= best) | (best != best)) ? best : value;
        }
        store(to + k, best);
      });
    }
  }

  // From groups x rows x columns x inner to groups x columns x rows x inner.
  static void transpose(T* to, const T* from, int64_t groups, const int64_t* sizes) {
    const int64_t rows = sizes[0], columns = sizes[1], inner = sizes[2];
    for (int64_t group = 0; group < groups; ++group, from += rows * columns * inner) {
      for (int64_t column = 0; column < columns; ++column, to += rows * inner) {
        if (inner == 1) {
          for (int64_t row = 0; row < rows; ++row) to[row] = from[row * columns + column];
          continue;
        }
        for (int64_t row = 0; row < rows; ++row) {
          copy_row(to + row * inner, from + (row * columns + column) * inner, inner);
        }
      }
    }
  }

  // n[0] rows for each edge, times weight n[1], plus in[1] if n[2]. Pairs are packed at tile n[3].
  void linear(const Step& step, const Rows<T>& out, const Rows<T>& x) const {
    const Weight& weight = job.weights[step.n[1]];
    const int64_t groups = step.n[0], depth = weight.depth, columns = weight.columns;
    const Rows<T> bias = rows(step.in[1]);
    MultiplyOf<T> m{count * groups, columns, depth};
    m.a = {x.data, x.stride / groups, 1}, m.b = weights[step.n[1]], m.is_packed = true;
    m.start = {step.n[2] ? bias.data : nullptr, bias.stride / groups, 1};
    m.out = {out.data, out.stride / groups, 1}, m.is_in_memory = false;
    if constexpr (sizeof(T) == 4) {
      if (weight.is_bfloat16 && has_bfloat16_products()) {
        const StridedOf<T> pairs{tiles + step.n[3], m.depth = (depth + 1) / 2, 1};
        for (int64_t row = 0; row < m.rows; ++row) {
          pack_pairs(pairs.at(row, 0), m.a.at(row, 0), m.a.at(row, m.depth), m.depth, depth / 2);
        }
        m.a = pairs;
        return multiply_normals<true>(m);
      }
    }
    multiply_normals<false>(m);
  }

  // a' b, of n[0] rows for each edge, and n[1] and n[2] columns. With n[4], pairs go to tile n[3].
  void outer(const Step& step, const Rows<T>& a, const Rows<T>& b) const {
    const int64_t groups = step.n[0], rows = count * groups;
    MultiplyOf<T> m{step.n[1], step.n[2], rows, {a.data, 1, a.stride / groups}};
    m.b = {b.data, b.stride / groups, 1}, m.is_in_memory = false;
    m.start = m.out = {totals + step.n[5], m.columns, 1};
    if constexpr (sizeof(T) == 4) {
      if (step.n[4] && has_bfloat16_products()) {
        m.depth = (rows + 1) / 2;
        const StridedOf<T> left{tiles + step.n[3], 1, m.rows};
        const StridedOf<T> right{left.at(0, m.depth), m.columns, 1};
        for (int64_t k = 0; k < m.depth; ++k) {
          const int64_t other = std::min(k + m.depth, rows - 1), is_pair = k + m.depth < rows;
          pack_pairs(left.at(0, k), m.a.at(0, k), m.a.at(0, other), m.rows, is_pair * m.rows);
          pack_pairs(right.at(k, 0), m.b.at(k, 0), m.b.at(other, 0), m.columns,
                     is_pair * m.columns);
        }
        m.a = left, m.b = right;
        return multiply_normals<true>(m);
      }
    }
    multiply_normals<false>(m);
  }

  // The task in which a node's edges begin adds them to its row. Any later one spills, at n[0].
  void sorted_sum(const Step& step, const Rows<T>& x) const {
    const Rows<T> table = rows(step.out);
    const int32_t begun = task_begin ? table.ids[task_begin - 1 - begin] : -1;
    for (int64_t first = 0, last = 0; first < count; first = last) {
      while (last < count && table.ids[last] == table.ids[first]) ++last;
      T* const to = table.ids[first] == begun ? spilled + step.n[0] : table.row(first);
      sum_rows(to, x.row(first), last - first, x.stride, step.width, true);
    }
  }

  // The totals hold each column's mean, its sum of squared deviations, and the number of edges.
  void moments(const Step& step, const Rows<T>& x) const {
    T *const means = totals + step.n[5], *const squares = means + step.width;
    const int32_t seen = load_raw<int32_t>(squares + step.width);
    const T share = T(count) / (seen + count), weight = seen * share;
    along_row<T>(step.width, [&]<int L>(int64_t k) GNNREDUCE_LAMBDA {
      const auto first = load<L>(x.data + k);
      Vec<T, L> sum{}, own{};
      for (int64_t e = 0; e < count; ++e) sum += load<L>(x.data + e * x.stride + k) - first;
      const auto mean = first + sum / T(count), gap = mean - load<L>(means + k);
      for (int64_t e = 0; e < count; ++e) {
        const auto deviation = load<L>(x.data + e * x.stride + k) - mean;
        own += deviation * deviation;
      }
      store(means + k, load<L>(means + k) + gap * share);
      store(squares + k, load<L>(squares + k) + own + gap * weight * gap);
    });
    store_raw(squares + step.width, int32_t(seen + count));
  }

  void run() const {
    for (const Step* step = job.steps; step < job.steps + job.first_of_round; ++step) {
      if (step->op == Opcode::kChain) {
        chain(step);
        step += step->n[0];
        continue;
      }
      const Rows<T> out = rows(step->out);
      const int64_t* const n = step->n;
      if (step->op == Opcode::kWinner || step->op == Opcode::kNoise) {
        step->op == Opcode::kWinner ? winner(*step, out.data) : noise(*step, out.data);
        continue;
      }
      const Rows<T> x = rows(step->in[0]);
      // clang-format off
      switch (step->op) {
        case Opcode::kCopy: copy(*step, out, x); break;
        case Opcode::kPrefetch: look_ahead(*step, x); break;
        case Opcode::kRepeat: repeat(out.data, x.data, count * n[0], n[1], n[2]); break;
        case Opcode::kFold: fold(out.data, x.data, count * n[0], n[1], n[2]); break;
        case Opcode::kPeak: peak(out.data, x.data, count * n[0], n[1], n[2]); break;
        case Opcode::kTranspose: transpose(out.data, x.data, count * n[0], n + 1); break;
        case Opcode::kLinear: linear(*step, out, x); break;
        case Opcode::kOuter: outer(*step, x, rows(step->in[1])); break;
        case Opcode::kSortedSum: sorted_sum(*step, x); break;
        case Opcode::kMoments: moments(*step, x); break;
        default: sum_rows(totals + n[5], x.data, count, x.stride, step->width, true);
      }
      // clang-format on
    }
  }
};

}  // namespace gnnreduce::GNNREDUCE_ISA
