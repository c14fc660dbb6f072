// out[i] = reduce over e in row i of weight[e, head] * combine(x[source[e]], attr[e])
//
// A thread owns N columns, all of one head, and keeps the state of every reduction in registers,
// so several reductions read memory once. rows.cuh fixes the order.
#pragma once

#include "rows.cuh"

// One reduction's results. `extra` is the arg of min and max, or the second statistic.
struct Output {
  void* value;
  int64 batch_stride, row_stride;
  void* extra;  // with the strides of `value`
};

// One reduction of N columns. An arg is kept as a position, and gets its label at the end.
template <class T, int N, class L, bool kArgs, Reduce kReduce>
struct Columns {
  using A = Acc<T>;
  using R = ReducerOf<kReduce, A, L, kArgs>;
  R column[N];

  GNNREDUCE_INLINE void start(int64 position) {
#pragma unroll
    for (int i = 0; i < N; ++i) column[i].start(L(position));
  }

  GNNREDUCE_INLINE void update(const Vector<A, N>& message, int64 position) {
#pragma unroll
    for (int i = 0; i < N; ++i) column[i].update(message.at[i], L(position));
  }

  GNNREDUCE_INLINE void merge(const Columns& other) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      R later = other.column[i];
      if constexpr (R::kYields == Yields::kValueAndArg) {
        // Slices interleave, so the other's winner may be the earlier one, which takes a tie.
        if (later.arg < column[i].arg) {
          later = column[i];
          column[i] = other.column[i];
        }
      }
      column[i].merge(later);
    }
  }

  template <int kOutput, class Kernel>
  GNNREDUCE_INLINE void finish(const Kernel& kernel, const Place& place, int64 first) const {
    const Output& output = kernel.outputs[kOutput];
    const int64 at = place.batch * output.batch_stride + place.row * output.row_stride + first;
    const bool empty = place.begin == place.end;
    Vector<A, N> values;
    if constexpr (R::kYields == Yields::kStatistics) {
#pragma unroll
      for (int i = 0; i < N; ++i) values.at[i] = column[i].first(empty);
      store(static_cast<A*>(output.value) + at, values);
#pragma unroll
      for (int i = 0; i < N; ++i) values.at[i] = column[i].second(empty);
      store(static_cast<A*>(output.extra) + at, values);
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        values.at[i] = column[i].value(empty);
        if constexpr (kReduce == Reduce::kMean) {
          values.at[i] = average(values.at[i], empty ? 1 : place.end - place.begin);
        }
      }
      store(static_cast<T*>(output.value) + at, values);
    }
    if constexpr (R::kYields == Yields::kValueAndArg) {
      Vector<int64, N> args;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        args.at[i] = empty ? kernel.empty_label : kernel.label.get(column[i].arg);
      }
      if (kernel.wide_arg) {
        store(static_cast<int64*>(output.extra) + at, args);
      } else {
        store(static_cast<int*>(output.extra) + at, args);
      }
    }
  }
};

// Several `Columns` that act as one.
template <class First, class... Rest>
struct Together {
  First first;
  Together<Rest...> rest;

  GNNREDUCE_INLINE void start(int64 position) {
    first.start(position);
    rest.start(position);
  }
  template <class Message>
  GNNREDUCE_INLINE void update(const Message& message, int64 position) {
    first.update(message, position);
    rest.update(message, position);
  }
  GNNREDUCE_INLINE void merge(const Together& other) {
    first.merge(other.first);
    rest.merge(other.rest);
  }
  template <int kOutput, class Kernel>
  GNNREDUCE_INLINE void finish(const Kernel& kernel, const Place& place, int64 column) const {
    first.template finish<kOutput>(kernel, place, column);
    rest.template finish<kOutput + 1>(kernel, place, column);
  }
};
template <class Only>
struct Together<Only> : Only {};

// kAttrColumns is 0 with no attr, 1 for one number an edge, and otherwise N. Without kWide, every
// id and position fits in int32. kReductions are values of Reduce.
template <class T, int N, bool kAligned, bool kWide, bool kWeighted, int kAttrColumns, bool kArgs,
          int kStateBytes, int... kReductions>
struct Aggregate {
  using A = Acc<T>;

  Walk walk;
  Rows rows;
  int64 width, head_width;
  Matrix<const T> x;
  Matrix<const A> weight;
  Ids weight_at;  // each position's row of `weight`
  Matrix<const T> attr;
  int64 attr_is_scalar, op;
  Ids label;  // what the arg records for each position
  int64 empty_label, wide_arg;
  Output outputs[sizeof...(kReductions)];

  struct Task {
    using Index = Either<kWide, int64, int>;
    using State = Together<Columns<T, N, Index, kArgs, Reduce(kReductions)>...>;
    static constexpr int kUnroll = 4;
    static constexpr bool kShuffles = false;

    const Aggregate& kernel;
    const Place place;
    int64 column, head;
    bool is_spare;

    GNNREDUCE_INLINE Task(const Aggregate& kernel, const Place& place)
        : kernel(kernel), place(place) {
      column = ((place.tile << kernel.walk.lane_bits) + place.lane) * N;
      // A lane past the last column must stay for the shuffles: it repeats the last one's work.
      is_spare = column >= kernel.width;
      if (is_spare) column = kernel.width - N;
      head = column;
      if constexpr (kWeighted) take_digit(head, kernel.head_width);
    }

    // The ids are loaded together, and then the rows, so that few round trips are waited for.
    template <int kCount>
    GNNREDUCE_INLINE void update(State& state, const Flight<Index, kCount>& flight) const {
      const auto ids = [&](const Ids& of) { return of.get_each(flight.positions); };
      const auto sources = ids(kernel.rows.source);
      [[maybe_unused]] const auto edges = kAttrColumns ? ids(kernel.rows.edge) : sources;
      [[maybe_unused]] const auto weight_rows = kWeighted ? ids(kernel.weight_at) : sources;
      Vector<A, N> messages[kCount];
      [[maybe_unused]] Vector<A, kAttrColumns ? kAttrColumns : 1> attrs[kCount];
      [[maybe_unused]] A weights[kCount];
#pragma unroll
      for (int k = 0; k < kCount; ++k) {
        messages[k] = load<N, kAligned>(kernel.x.at(place.batch, sources.at[k], column));
        if constexpr (kAttrColumns > 0) {
          const int64 own = kernel.attr_is_scalar ? 0 : column;
          attrs[k] = load<kAttrColumns, kAligned>(kernel.attr.at(place.batch, edges.at[k], own));
        }
        if constexpr (kWeighted)
          weights[k] = *kernel.weight.at(place.batch, weight_rows.at[k], head);
      }
#pragma unroll
      for (int k = 0; k < kCount; ++k) {
#pragma unroll
        for (int i = 0; i < N; ++i) {
          A& message = messages[k].at[i];
          if constexpr (kAttrColumns > 0) {
            message = combine(Combine(kernel.op), message, attrs[k].at[i % kAttrColumns]);
          }
          if constexpr (kWeighted) message *= weights[k];
        }
        if (k < flight.count) state.update(messages[k], flight.positions.at[k]);
      }
    }

    GNNREDUCE_INLINE void finish(const State& state) const {
      if (!is_spare) state.template finish<0>(kernel, place, column);
    }
  };

  GNNREDUCE_INLINE void run(int64 thread) const {
    walk.template run<Task, kStateBytes>(*this, rows, thread);
  }
};
