// Evaluates sparse polynomials at many points, which are the columns of some tables. A task copies
// a few vectors of each variable into the cache. No sum crosses columns, so none depends on
// threads.

#include "polynomial.h"

#include "../engine.h"
#include "../runtime/threads.h"
#include "../vectors/simd.h"

namespace gnnreduce::GNNREDUCE_ISA {
namespace {

constexpr int kVectors = 4;
// Terms are summed in runs of this many, so that a long sum rounds about as nested ones do.
constexpr int64_t kRun = 16;

template <class T>
struct alignas(GNNREDUCE_VECTOR_BYTES) Block {
  Vec<T, kFull<T>> at[kVectors];
};

template <class T>
GNNREDUCE_INLINE Block<T> sum_terms(const PolynomialJob& job, const Block<T>* values, int64_t row) {
  const T* const coefficients = static_cast<const T*>(job.coefficients);
  const int64_t degree = job.degree, end = job.starts[row + 1];
  Block<T> total{};
  for (int64_t term = job.starts[row]; term < end;) {
    Block<T> run{};
    for (const int64_t stop = std::min(term + kRun, end); term < stop; ++term) {
      const int32_t* const factors = job.variables + term * degree;
      Block<T> product;
      GNNREDUCE_UNROLL
      for (int v = 0; v < kVectors; ++v)
        product.at[v] = splat<Vec<T, kFull<T>>>(coefficients[term]);
      for (int64_t f = 1; f < degree; ++f) {
        GNNREDUCE_UNROLL
        for (int v = 0; v < kVectors; ++v) product.at[v] *= values[factors[f]].at[v];
      }
      GNNREDUCE_UNROLL
      for (int v = 0; v < kVectors; ++v) run.at[v] += product.at[v] * values[factors[0]].at[v];
    }
    GNNREDUCE_UNROLL
    for (int v = 0; v < kVectors; ++v) total.at[v] += run.at[v];
  }
  return total;
}

template <class T>
void evaluate(const PolynomialJob& job) {
  constexpr int64_t kWidth = kVectors * kFull<T>;
  int64_t variables = 1, results = 0;
  for (const auto& [_, rows] : job.inputs) variables += rows;
  for (const auto& [_, rows] : job.outputs) results += rows;
  const int64_t tasks = (job.columns + kWidth - 1) / kWidth;
  const int64_t cost = job.starts[results] * job.degree / 4 + variables + results;
  const int64_t threads = std::min(threads_for(job.columns * cost), tasks);
  const auto memory = scratch<Block<T>>(threads * variables);
  parallel_tasks(tasks, threads, [&](int64_t task, int64_t thread) {
    const int64_t first = task * kWidth, width = std::min(kWidth, job.columns - first);
    const auto copy = [&](void* to, const void* from) {
      if (width == kWidth) return std::memcpy(to, from, sizeof(Block<T>));
      return std::memcpy(to, from, width * sizeof(T));
    };
    Block<T>*const values = memory.get() + thread * variables, *next = values + 1;
    if (width < kWidth) std::fill_n(values, variables, Block<T>{});
    for (auto& each : values->at) each = splat<Vec<T, kFull<T>>>(1);
    for (const auto& [address, rows] : job.inputs) {
      const T* const table = reinterpret_cast<const T*>(address);
      for (int64_t row = 0; row < rows; ++row) copy(next++, table + row * job.columns + first);
    }
    int64_t result = 0;
    for (const auto& [address, rows] : job.outputs) {
      for (int64_t row = 0; row < rows; ++row) {
        const Block<T> total = sum_terms(job, values, result++);
        copy(reinterpret_cast<T*>(address) + row * job.columns + first, &total);
      }
    }
  });
}

}  // namespace

void polynomial(const PolynomialJob& job) {
  job.is_double ? evaluate<double>(job) : evaluate<float>(job);
}

}  // namespace gnnreduce::GNNREDUCE_ISA
