// Kernels with one result per edge: gather, and operations on an edge's two ends.

#include "../engine.h"
#include "../runtime/threads.h"
#include "../vectors/dots.h"

namespace gnnreduce::GNNREDUCE_ISA {
namespace {

// Calls step(column) for vectors of N that cover `width` >= N columns; the last may overlap.
template <int N, class Step>
GNNREDUCE_INLINE void cover(int64_t width, Step step) {
  if constexpr (N > 1) {
    for (int64_t column = 0; column < width - N; column += N) step(column);
    step(width - N);
  } else {
    for (int64_t column = 0; column < width; ++column) step(column);
  }
}

// The hardware follows a long row by itself once its start is under way.
constexpr int64_t kMostPrefetched = 512;
// A table this small stays in the second-level cache, where prefetching only costs time.
constexpr int64_t kMostBytesInCache = 1 << 18;
// A store waits for its cache line, so the result's lines are asked for this many bytes early.
constexpr int64_t kWrittenAhead = 2048;

// With kExact, a row is one chunk.
template <int kBytes, bool kExact, class I>
bool gather_range(const GatherJob job, int64_t batch, int64_t begin, int64_t end) {
  using Chunk = Vec<char, kBytes>;
  constexpr bool kIsNarrow = kBytes < GNNREDUCE_VECTOR_BYTES;  // Two chunks then cover a row.
  const I* const ids = static_cast<const I*>(job.at.data);
  const char* const x = job.x.batch<char>(batch);
  const int64_t width = kExact ? kBytes : job.width, stride = job.x.row_stride;
  const bool fetches = kBytes >= 8 && job.rows * stride > kMostBytesInCache;
  char* to = job.out.batch<char>(batch) + begin * width;
  bool in_range = true;
  for (int64_t e = begin; e < end; ++e, to += width) {
    if (fetches) {
      const uint64_t soon = ids[std::min(e + kAhead, end - 1)];
      const char* const row = x + (soon < uint64_t(job.rows) ? soon : 0) * stride;
      kIsNarrow ? prefetch(row) : prefetch(row, std::min(width, kMostPrefetched));
      if (kIsNarrow && !kExact) prefetch(row + width - 1);
    }
    const uint64_t row = ids[e];
    if (row >= uint64_t(job.rows)) [[unlikely]] {
      std::memset(to, 0, width);
      in_range = false;
      continue;
    }
    const char* const from = x + row * stride;
    if constexpr (kExact || kIsNarrow) {
      store_raw(to, load_raw<Chunk>(from));
      if (!kExact) store_raw(to + width - kBytes, load_raw<Chunk>(from + width - kBytes));
    } else {
      cover<kBytes>(width, [&](int64_t at) {
        __builtin_prefetch(to + at + kWrittenAhead, 1);
        store_raw(to + at, load_raw<Chunk>(from + at));
      });
    }
  }
  return in_range;
}

template <int kBytes, class I>
auto gather_kernel(int64_t width) {
  if constexpr (kBytes > 1) {
    if (width < kBytes) return gather_kernel<kBytes / 2, I>(width);
  }
  return width == kBytes ? &gather_range<kBytes, true, I> : &gather_range<kBytes, false, I>;
}

enum class Kind { kCombine, kDot, kSoftmax };

template <class T, Kind K, int N>
void pairwise_range(const PairwiseJob job, int64_t batch, int64_t begin, int64_t end) {
  using A = Acc<T>;
  using B = std::conditional_t<K == Kind::kSoftmax, A, T>;
  using Out = std::conditional_t<K == Kind::kDot, A, T>;
  const T* const as = job.a.batch<T>(batch);
  const B* const bs = job.b.batch<B>(batch);
  Out* const outs = job.out.batch<Out>(batch);
  const int64_t width = job.width;
  [[maybe_unused]] const Cover<A, N> head(width / job.heads);
  const int64_t a_bytes = std::min<int64_t>(width * sizeof(T), kMostPrefetched);
  const int64_t b_bytes = K == Kind::kSoftmax ? 2 * a_bytes : a_bytes;
  for (int64_t e = begin; e < end; ++e) {
    const int64_t soon = std::min(e + kAhead, end - 1);
    if (K != Kind::kSoftmax) prefetch(as + job.a_at[soon] * job.a.row_stride, a_bytes);
    if constexpr (K == Kind::kDot) {
      // Dot products go in the targets' order, so b streams and the output is what jumps.
      __builtin_prefetch(outs + job.out_at[soon] * job.out.row_stride, 1);
    } else {
      prefetch(bs + job.b_at[soon] * job.b.row_stride, b_bytes);
    }
    const T* const a = as + job.a_at[e] * job.a.row_stride;
    const B* const b = bs + job.b_at[e] * job.b.row_stride;
    Out* const out = outs + job.out_at[e] * job.out.row_stride;
    if constexpr (K == Kind::kDot) {
      head.sum_heads(job.heads, out,
                     [&](int64_t k) GNNREDUCE_LAMBDA { return load<N>(a + k) * load<N>(b + k); });
    } else if constexpr (K == Kind::kCombine) {
      cover<N>(width, [&](int64_t k) {
        store(out + k, combine(Combine(job.op), load<N>(a + k), load<N>(b + k)));
      });
    } else {
      cover<N>(width, [&](int64_t k) {
        const auto gap = below_peak(load<N>(a + k), load<N>(b + k));
        const auto total = load<N>(b + width + k);
        store(out + k, job.op == PairOp::kSoftmax ? exp_nonpositive(gap) / total : gap - total);
      });
    }
  }
}

// A softmax too narrow for a full vector, with the lanes laid across edges. x and out are in edge
// order, and a row is moved in vectors of M.
template <class T, int M>
void narrow_softmax(const PairwiseJob job, int64_t batch, int64_t begin, int64_t end) {
  using A = Acc<T>;
  constexpr int N = kFull<T>, kRoom = 512;
  const int64_t width = job.width, step = kRoom / width;
  const T* const xs = job.a.batch<T>(batch);
  const A* const statistics = job.b.batch<A>(batch);
  A gaps[kRoom + N] = {}, totals[kRoom + N] = {};
  for (int64_t first = begin; first < end; first += step) {
    const int64_t count = std::min(step, end - first);
    for (int64_t e = 0; e < count; ++e) {
      const T* const x = xs + (first + e) * job.a.row_stride;
      const A* const own = statistics + job.b_at[first + e] * job.b.row_stride;
      prefetch(statistics + job.b_at[std::min(first + e + kAhead, end - 1)] * job.b.row_stride);
      if (M > 1) prefetch(x + 4 * kAhead * job.a.row_stride);
      cover<M>(width, [&](int64_t k) GNNREDUCE_LAMBDA {
        store(gaps + e * width + k, below_peak(load<M>(x + k), load<M>(own + k)));
        store(totals + e * width + k, load<M>(own + width + k));
      });
    }
    T* const out = job.out.batch<T>(batch) + first * width;
    for (int64_t i = 0; i < count * width; i += N) {
      const auto shares = exp_nonpositive(load<N>(gaps + i)) / load<N>(totals + i);
      if (i + N <= count * width) {
        prefetch(out + i + kRoom);
        store(out + i, shares);
      } else {
        T last[N];
        store(last, shares);
        std::copy_n(last, count * width - i, out + i);
      }
    }
  }
}

// The common dot product, with one head and int32 ids, four edges at a time.
template <class T, int N>
void single_dots(const PairwiseJob job, int64_t batch, int64_t begin, int64_t end) {
  const T *const as = job.a.batch<T>(batch), *const bs = job.b.batch<T>(batch);
  Acc<T>* const out = job.out.batch<Acc<T>>(batch);
  const auto *const a_at = static_cast<const int32_t*>(job.a_at.data),
                    *const b_at = static_cast<const int32_t*>(job.b_at.data),
                    *const out_at = static_cast<const int32_t*>(job.out_at.data);
  const int64_t bytes = std::min<int64_t>(job.width * sizeof(T), kMostPrefetched), last = end - 1;
  const Cover<Acc<T>, N> columns(job.width);
  const auto step = [&](int64_t e, auto clamp) GNNREDUCE_LAMBDA {
    const T *a[4], *b[4];
    if constexpr (N >= 8) prefetch(bs + b_at[clamp(e + kAhead)] * job.b.row_stride, bytes);
    GNNREDUCE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int64_t soon = clamp(e + kAhead + i);
      if constexpr (N >= 8) prefetch(as + a_at[soon] * job.a.row_stride, bytes);
      if (out_at) __builtin_prefetch(out + out_at[soon], 1);
      a[i] = as + a_at[clamp(e + i)] * job.a.row_stride;
      b[i] = bs + b_at[clamp(e + i)] * job.b.row_stride;
    }
    const auto dots = columns.four(
        [&](int i, int64_t k) GNNREDUCE_LAMBDA { return load<N>(a[i] + k) * load<N>(b[i] + k); });
    GNNREDUCE_UNROLL
    for (int i = 0; i < 4; ++i) out[out_at ? out_at[clamp(e + i)] : clamp(e + i)] = dots[i];
  };
  int64_t e = begin;
  for (; e + kAhead + 4 <= end; e += 4) step(e, [](int64_t at) { return at; });
  for (; e < end; e += 4) step(e, [=](int64_t at) { return std::min(at, last); });
}

// Calls choice<N>() with the most lanes that fit in `width` and that are worth compiling.
template <class T, class Choice>
auto with_lanes(int64_t width, Choice choice) {
  if (width >= kFull<T>) return choice.template operator()<kFull<T>>();
  if constexpr (kFull<T> > 8) {
    if (width >= 8) return choice.template operator()<8>();
  }
  if constexpr (kFull<T> > 4) {
    if (width >= 4) return choice.template operator()<4>();
  }
  return choice.template operator()<1>();
}

template <class T, Kind K>
auto pairwise_kernel(int64_t width) {
  return with_lanes<T>(width, []<int N>() { return &pairwise_range<T, K, N>; });
}

template <class T>
void pairwise_as(const PairwiseJob& job) {
  auto kernel = pairwise_kernel<T, Kind::kCombine>(job.width);
  if (job.op == PairOp::kDot) kernel = pairwise_kernel<T, Kind::kDot>(job.width / job.heads);
  if constexpr (kIsFloat<Acc<T>>) {
    const bool narrow = !(job.a_at.wide || job.b_at.wide || job.out_at.wide);
    if (job.op == PairOp::kDot && job.heads == 1 && narrow) {
      kernel = with_lanes<T>(job.width, []<int N>() { return &single_dots<T, N>; });
    }
    if (job.op > PairOp::kDot) kernel = pairwise_kernel<T, Kind::kSoftmax>(job.width);
    if (job.op == PairOp::kSoftmax && job.width > 0 && job.width <= 8) {
      kernel = with_lanes<T>(job.width, []<int N>() { return &narrow_softmax<T, N>; });
    }
  }
  prefer_huge_pages(job.out.data, job.batch * job.out.batch_stride * sizeof(T));
  parallel_ranges(
      job.batch, job.edges, std::max<int64_t>(job.width, 16),
      [&](int64_t batch, int64_t begin, int64_t end) { kernel(job, batch, begin, end); });
}

}  // namespace

bool gather(const GatherJob& job) {
  if (job.width == 0) return false;
  constexpr int kBytes = GNNREDUCE_VECTOR_BYTES;
  const auto kernel = job.at.wide ? gather_kernel<kBytes, int64_t>(job.width)
                                  : gather_kernel<kBytes, int32_t>(job.width);
  prefer_huge_pages(job.out.data, job.batch * job.edges * job.width);
  std::atomic<bool> in_range{true};
  parallel_ranges(job.batch, job.edges, std::max<int64_t>(job.width / 4, 4),
                  [&](int64_t batch, int64_t begin, int64_t end) {
                    if (!kernel(job, batch, begin, end)) in_range = false;
                  });
  return in_range;
}

void pairwise(const PairwiseJob& job) {
  if (job.op == PairOp::kDot && job.width == 0 && job.batch * job.edges * job.heads > 0) {
    const int64_t bytes = with_dtype(job.dtype, []<class T>(T) { return sizeof(Acc<T>); });
    std::memset(job.out.data, 0, job.batch * job.edges * job.heads * bytes);
    return;
  }
  if (job.heads > 0) with_dtype(job.dtype, [&]<class T>(T) { pairwise_as<T>(job); });
}

}  // namespace gnnreduce::GNNREDUCE_ISA
