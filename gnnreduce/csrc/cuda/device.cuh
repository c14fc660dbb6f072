// What every CUDA kernel builds on: element types, vector loads and stores, and shuffles. NVRTC has
// no standard or toolkit headers, so only the language's built-in functions are used.
//
// A kernel is a struct with a `run(thread)` method. Its fields are its arguments, each of 8 bytes,
// which the launcher in _backends packs in the order they are declared. Strides count elements.
#pragma once

#define GNNREDUCE_INLINE __device__ __forceinline__

using int64 = long long;

struct Half {
  unsigned short bits;
};
struct BFloat16 {
  unsigned short bits;
};

template <bool kFirst, class First, class Second>
struct Pick {
  using type = First;
};
template <class First, class Second>
struct Pick<false, First, Second> {
  using type = Second;
};
template <bool kFirst, class First, class Second>
using Either = typename Pick<kFirst, First, Second>::type;

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;

// What elements of type T are summed in.
template <class T>
using Acc = Either<kSame<T, float> || kSame<T, Half> || kSame<T, BFloat16>, float,
                   Either<kSame<T, double>, double, int64>>;

template <class To, class From>
GNNREDUCE_INLINE To reinterpret(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

#ifdef __CUDA_ARCH__
GNNREDUCE_INLINE float half_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
GNNREDUCE_INLINE unsigned short float_to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
#endif

template <class T>
GNNREDUCE_INLINE Acc<T> widen(T element) {
  if constexpr (kSame<T, Half>) {
    return half_to_float(element.bits);
  } else if constexpr (kSame<T, BFloat16>) {
    return reinterpret<float>(unsigned(element.bits) << 16);
  } else {
    return element;
  }
}

// Floats round to the nearest, and ties to even.
template <class T, class V>
GNNREDUCE_INLINE T narrow(V value) {
  if constexpr (kSame<T, Half>) {
    return {float_to_half(value)};
  } else if constexpr (kSame<T, BFloat16>) {
    const unsigned bits = reinterpret<unsigned>(value);
    const unsigned rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
    return {static_cast<unsigned short>(value != value ? 0x7fc0 : rounded)};
  } else {
    return static_cast<T>(value);
  }
}

// What reducers.h asks for. Here a reducer's `V` is one number.
template <class V>
using Lane = V;
template <class V>
GNNREDUCE_INLINE V splat(V value) {
  return value;
}
template <class V>
GNNREDUCE_INLINE V highest() {
  if constexpr (kSame<V, float>) {
    return reinterpret<float>(0x7f800000);
  } else if constexpr (kSame<V, double>) {
    return reinterpret<double>(0x7ff0000000000000LL);
  } else {
    return 0x7fffffffffffffffLL;
  }
}
template <class V>
GNNREDUCE_INLINE V lowest() {
  return -highest<V>() - V(kSame<V, int64>);
}
template <class V>
GNNREDUCE_INLINE V choose(bool mask, V a, V b) {
  return mask ? a : b;
}
template <class V>
GNNREDUCE_INLINE V spread_nan(V best, V message) {
  return message != message ? message : best;
}
GNNREDUCE_INLINE float exp_nonpositive(float x) { return expf(x); }
GNNREDUCE_INLINE double exp_nonpositive(double x) { return exp(x); }

#include "../reducers.h"

GNNREDUCE_INLINE int64 smaller(int64 a, int64 b) { return a < b ? a : b; }

// Returns `value % divisor` and leaves the quotient in `value`. Neither is negative. A GPU divides
// in software, so the usual cases, a divisor of 1 and a quotient of 0, are spared that.
GNNREDUCE_INLINE int64 take_digit(int64& value, int64 divisor) {
  if (divisor == 1) return 0;
  const int64 whole = value;
  value = whole < divisor ? 0 : whole / divisor;
  return whole - value * divisor;
}

// A tensor folded to batch x rows x width, with contiguous columns.
template <class T>
struct Matrix {
  T* data;
  int64 batch_stride, row_stride;

  GNNREDUCE_INLINE T* at(int64 batch, int64 row, int64 column) const {
    return data + (batch * batch_stride + column) + row * row_stride;
  }
};

// A few numbers of one thread. Only index it in unrolled loops, or it leaves the registers.
template <class V, int N>
struct Vector {
  V at[N];
};

// An int32 or int64 array. With no data it stands for 0, 1, 2, ...
struct Ids {
  void* data;
  int64 wide;

  // An inner loop that knows the ids to be int32 passes false.
  template <bool kMayBeWide = true>
  GNNREDUCE_INLINE int64 get(int64 at) const {
    if (!data) return at;
    if (kMayBeWide && wide) return static_cast<const int64*>(data)[at];
    return static_cast<const int*>(data)[at];
  }

  template <class Index, int kCount>
  GNNREDUCE_INLINE Vector<Index, kCount> get_each(const Vector<Index, kCount>& positions) const {
    Vector<Index, kCount> ids = positions;
    if (!data) return ids;
#pragma unroll
    for (int k = 0; k < kCount; ++k) ids.at[k] = Index(get<kSame<Index, int64>>(positions.at[k]));
    return ids;
  }

  GNNREDUCE_INLINE void set(int64 at, int64 id) const {
    if (wide) {
      static_cast<int64*>(data)[at] = id;
    } else {
      static_cast<int*>(data)[at] = int(id);
    }
  }
};

// A power of two of bytes, which move in the widest instructions there are: up to 128 bits.
template <int kBytes>
struct alignas(kBytes < 16 ? kBytes : 16) Packet {
  using Word = Either<(kBytes >= 4), unsigned, Either<kBytes == 2, unsigned short, unsigned char>>;
  Word words[kBytes / sizeof(Word)];
};

// The shape alone sets N. Memory that is not aligned for a packet moves element by element, so
// that an address never changes who adds what.
template <int N, bool kAligned, class T>
GNNREDUCE_INLINE Vector<Acc<T>, N> load(const T* from) {
  Vector<T, N> elements;
  if constexpr (kAligned && N > 1) {
    const auto packet = *reinterpret_cast<const Packet<N * sizeof(T)>*>(from);
    elements = reinterpret<Vector<T, N>>(packet);
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) elements.at[i] = from[i];
  }
  Vector<Acc<T>, N> values;
#pragma unroll
  for (int i = 0; i < N; ++i) values.at[i] = widen(elements.at[i]);
  return values;
}

// Results are freshly allocated and their width is a multiple of N, so they are always aligned.
template <class T, class V, int N>
GNNREDUCE_INLINE void store(T* to, const Vector<V, N>& values) {
  Vector<T, N> elements;
#pragma unroll
  for (int i = 0; i < N; ++i) elements.at[i] = narrow<T>(values.at[i]);
  using Whole = Packet<N * sizeof(T)>;
  *reinterpret_cast<Whole*>(to) = reinterpret<Whole>(elements);
}

// Every thread of a warp that has not exited must make each of these calls together. A mask for
// part of a warp would not be a constant, and would put a match and a branch before each shuffle.
constexpr unsigned kWholeWarp = 0xffffffffu;

GNNREDUCE_INLINE bool anywhere_in_warp(bool holds) { return __any_sync(kWholeWarp, holds); }

// The value of the thread whose number differs from this one's in the bits of `flip` < 32.
template <class Value>
GNNREDUCE_INLINE Value exchange(const Value& value, int flip) {
  constexpr int kWords = sizeof(Value) / 4;
  auto words = reinterpret<Vector<unsigned, kWords>>(value);
#pragma unroll
  for (int i = 0; i < kWords; ++i) words.at[i] = __shfl_xor_sync(kWholeWarp, words.at[i], flip);
  return reinterpret<Value>(words);
}

// The sum over `size` neighbouring threads, a power of two. Addition commutes, so every thread gets
// the same bits.
template <class V>
GNNREDUCE_INLINE V team_sum(V value, int size) {
  for (int flip = 1; flip < size; flip *= 2) value += exchange(value, flip);
  return value;
}

// The argument of an entry point. A job too large for one grid is launched in several.
template <class Kernel>
struct Launch {
  int64 first_thread, end_thread;
  Kernel kernel;

  GNNREDUCE_INLINE void run() const {
    const int64 thread = first_thread + int64(blockIdx.x) * blockDim.x + threadIdx.x;
    if (thread < end_thread) kernel.run(thread);
  }
};
