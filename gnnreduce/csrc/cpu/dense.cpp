// Products of tall float32 matrices with small ones: the linear maps of a layer, and their
// gradients. All the products of a job take a few rows at a time, so memory is read once.

#include "engine.h"
#include "runtime/threads.h"
#include "vectors/multiply.h"

namespace gnnreduce::GNNREDUCE_ISA {
namespace {

constexpr int N = kFull<float>;
using V = Vec<float, N>;

// Rows in one step. At width 64, those of two matrices stay in the first-level cache.
constexpr int64_t kStepRows = 48;

// Room for a matrix whose rows start on vectors.
struct Padded {
  struct alignas(sizeof(V)) Lanes {
    float values[N];
  };
  int64_t stride;
  std::unique_ptr<Lanes[]> memory;

  Padded(int64_t rows, int64_t columns)
      : stride((columns + N - 1) / N * N), memory(new Lanes[rows * stride / N]) {}
  Strided from(int64_t row) const {
    return {reinterpret_cast<float*>(memory.get()) + row * stride, stride, 1};
  }
};

void close_gates(const Multiply m) {
  const auto gated = [](V gate, V value) { return choose(gate <= 0, V{}, value); };
  const int64_t whole = m.columns / N * N;
  const Partial<float> last{int(m.columns - whole)};
  for (int64_t row = 0; row < m.rows; ++row) {
    float *const gate = m.gate.at(row, 0), *const out = m.out.at(row, 0);
    for (int64_t k = 0; k < whole; k += N)
      store(out + k, gated(load<N>(gate + k), load<N>(out + k)));
    if (last.count) last.store(out + whole, gated(last.load(gate + whole), last.load(out + whole)));
  }
}

// Rows `begin` to `end` of a map.
void map_rows(Multiply m, int64_t begin, int64_t end) {
  for (Strided* tall : {&m.a, &m.start, &m.out, &m.gate}) {
    if (tall->data) tall->data = tall->at(begin, 0);
  }
  m.rows = end - begin;
  multiply(m);
  if (m.gate.data) close_gates(m);
}

// What the tall matrices' rows `begin` to `end` add to a sum.
void sum_rows(Multiply m, int64_t begin, int64_t end, Strided into, bool is_first) {
  m.a.data = m.a.at(0, begin);
  m.b.data = m.b.at(begin, 0);
  m.depth = end - begin;
  m.start = is_first ? Strided{} : into;
  m.out = into;
  multiply(m);
}

}  // namespace

void dense(const DenseJob& job) {
  std::vector<Multiply> maps = job.maps;
  std::vector<Padded> weights, partial_sums;
  int64_t row_cost = 0;
  for (Multiply& m : maps) {
    float* const room =
        weights.emplace_back(1, packed_size<float>(m.depth, m.columns)).from(0).data;
    m.b = pack(room, m.b, m.depth, m.columns), m.is_packed = true;
    prefer_huge_pages(m.out.data, job.rows * m.columns * sizeof(float));
    row_cost += m.depth * m.columns;
  }
  // The parts decide how the sums round, so the shape alone decides the parts.
  int64_t parts = 1;
  int64_t summed = 0;
  for (const Multiply& m : job.sums) summed += m.rows * m.columns;
  row_cost += summed;
  // Few rows still make two parts. The parts' own sums take at most 16 MB, or else eight parts.
  while (parts < 64 && job.rows >= 2 * parts * (parts < 2 || !summed ? 1 : 6) * kStepRows &&
         (parts < 8 || parts * summed < 1 << 21)) {
    parts *= 2;
  }
  for (const Multiply& m : job.sums) partial_sums.emplace_back(parts * m.rows, m.columns);

  parallel_tasks(parts, threads_for(job.rows * row_cost / 8), [&](int64_t part, int64_t) {
    const int64_t first = cut(job.rows, parts, part), last = cut(job.rows, parts, part + 1);
    for (int64_t begin = first; begin < last; begin += kStepRows) {
      const int64_t end = std::min(begin + kStepRows, last);
      for (const Multiply& m : maps) map_rows(m, begin, end);
      for (size_t i = 0; i < job.sums.size(); ++i) {
        const Multiply& m = job.sums[i];
        sum_rows(m, begin, end, partial_sums[i].from(part * m.rows), begin == first);
      }
    }
  });

  for (size_t i = 0; i < job.sums.size(); ++i) {
    const Multiply& m = job.sums[i];
    parallel_ranges(1, m.rows, parts * m.columns, [&](int64_t, int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t column = 0; column < m.columns; column += N) {
          const Partial<float> lanes{int(std::min<int64_t>(m.columns - column, N))};
          V total{};
          for (int64_t part = 0; part < parts; ++part) {
            total += lanes.load(partial_sums[i].from(part * m.rows).at(row, column));
          }
          lanes.store(m.out.at(row, column), total);
        }
      }
    });
  }
}

}  // namespace gnnreduce::GNNREDUCE_ISA
