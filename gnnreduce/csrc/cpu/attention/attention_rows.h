// How the attention kernels read and write whole rows.
#pragma once

#include "../runtime/schedule.h"
#include "../vectors/dots.h"

namespace gnnreduce::GNNREDUCE_ISA {

// A matrix and each edge's row in it.
template <class T>
struct Operand {
  const T* data;
  int64_t stride;
  const int64_t* at;

  Operand(const Matrix& matrix, const int64_t* rows)
      : data(static_cast<const T*>(matrix.data)), stride(matrix.row_stride), at(rows) {}
  GNNREDUCE_INLINE const T* operator[](int64_t e) const { return data + at[e] * stride; }
};

// Where the rows of a run go: to a result, or in the accumulator's dtype to a block's state.
struct Sink {
  void* data;
  int64_t stride;
  bool accumulator;

  template <class T>
  T* row(int64_t index) const {
    return static_cast<T*>(data) + index * stride;
  }

  // For a result of T.
  template <class T, class V>
  GNNREDUCE_INLINE void put(int64_t index, int64_t column, V value) const {
    if (std::is_same_v<T, Acc<T>> || accumulator) {
      store(row<Acc<T>>(index) + column, value);
    } else {
      store(row<T>(index) + column, value);
    }
  }
};

template <class A>
struct RowKernels {
  // into[head] = grad[row] . out[row]
  void (*alignment)(const AttentionJob&, int64_t row, A* into);
  // into[head] = a[row] . b
  void (*wide_dots)(const AttentionJob&, const Matrix& a, int64_t row, const A* b, A* into);
  void (*round)(const A* from, int64_t count, const Matrix& to, int64_t row);
  int64_t element_bytes;
};

// The run's rows of a result in the accumulator's dtype, or its block's state from `offset`.
template <class A>
Sink sink(const Run& run, const Matrix& to, int64_t offset) {
  if (run.slot) return {reinterpret_cast<A*>(run.slot) + offset, 0, true};
  return {to.row<A>(run.row), to.row_stride, true};
}

// The same for a result in the elements' dtype.
template <class A>
Sink sink(const Run& run, const Matrix& to, int64_t offset, const RowKernels<A>& kernels) {
  if (run.slot) return sink<A>(run, to, offset);
  return {to.row<char>(run.row * kernels.element_bytes), to.row_stride, false};
}

inline void prefer_huge_rows(const Matrix& result, int64_t rows, int64_t element_bytes) {
  prefer_huge_pages(result.data, rows * result.row_stride * element_bytes);
}

// Calls choice<N>() with the widest vectors that fit in a head and that are worth compiling.
template <class T, class Choice>
auto with_head_lanes(int64_t width, Choice choice) {
  if (width >= kFull<T>) return choice.template operator()<kFull<T>>();
  if constexpr (kFull<T> > 8) {
    if (width >= 8) return choice.template operator()<8>();
  }
  if constexpr (kFull<T> > 4 && std::is_same_v<T, float>) {
    if (width >= 4) return choice.template operator()<4>();
  }
  return choice.template operator()<1>();
}

template <int N, class T, class U>
void head_dots(const AttentionJob& job, const T* a, const U* b, Acc<T>* into) {
  Cover<Acc<T>, N>(job.width).sum_heads(
      job.heads, into, [&](int64_t k) GNNREDUCE_LAMBDA { return load<N>(a + k) * load<N>(b + k); });
}

template <class T>
RowKernels<Acc<T>> row_kernels(int64_t width) {
  using A = Acc<T>;
  return with_head_lanes<T>(width, []<int N>() {
    return RowKernels<A>{[](const AttentionJob& job, int64_t row, A* into) {
                           head_dots<N>(job, job.grad.row<T>(row), job.out.row<T>(row), into);
                         },
                         [](const AttentionJob& job, const Matrix& a, int64_t row, const A* b,
                            A* into) { head_dots<N>(job, a.row<T>(row), b, into); },
                         [](const A* from, int64_t count, const Matrix& to, int64_t row) {
                           for (int64_t k = 0; k < count; ++k) store(to.row<T>(row) + k, from[k]);
                         },
                         sizeof(T)};
  });
}

// Calls `visit` with a value of the element type.
template <class Visit>
void with_float_columns(const AttentionJob& job, Visit visit) {
  if (job.heads < 1 || job.width < 1) throw std::invalid_argument("attention needs some columns");
  with_dtype(job.dtype, [&]<class T>(T element) {
    if constexpr (std::is_integral_v<T>) {
      throw std::invalid_argument("attention needs a floating-point dtype");
    } else {
      visit(element);
    }
  });
}

}  // namespace gnnreduce::GNNREDUCE_ISA
