// Runs a chain of elementwise operations in one pass. One vector from each of a few rows goes
// through all the links in registers, so that only what other steps need is written to memory.
#pragma once

#include "../vectors/elementary.h"
#include "../vectors/multiply.h"
#include "program.h"

namespace gnnreduce::GNNREDUCE_ISA {

// An operand, for the tile at hand.
template <class T>
struct Rows {
  T* data;
  int64_t stride;
  const int32_t* ids;   // the row for each edge, if it is a table
  int64_t column_mask;  // all ones, or 0 if it does not move along the row
  bool is_scalar;

  GNNREDUCE_INLINE T* row(int64_t edge) const { return data + (ids ? ids[edge] : edge) * stride; }
};

template <class T>
struct Link {
  Opcode op;
  Rows<T> first, second;
};

// Enough rows to pay for each link's jump, and few enough to leave registers for `exp`.
constexpr int kChainRows = GNNREDUCE_VECTOR_BYTES == 64 ? 12 : 6;

template <int K, class T>
void run_links(const Link<T>* links, const Link<T>* end, int64_t row, int64_t width) {
  namespace of = elementary;
  constexpr int N = kFull<T>;
  using V = Vec<T, N>;
  // The last vector of a row overlaps the one before. No link reads what a later one writes.
  for (int64_t next = 0; next < width; next += N) {
    const int64_t column = std::min(next, width - N);
    V value[K] = {};
    const auto each = [&](auto visit) GNNREDUCE_LAMBDA {
      GNNREDUCE_UNROLL
      for (int k = 0; k < K; ++k) visit(k);
    };
    const auto start_of = [&](const Rows<T>& x) GNNREDUCE_LAMBDA {
      const bool is_temporary = !(x.column_mask || x.is_scalar);
      return x.data + (column & x.column_mask) + (is_temporary || x.ids ? 0 : row * x.stride);
    };
    const auto read = [&](const Rows<T>& x, auto take) GNNREDUCE_LAMBDA {
      const T* const from = start_of(x);
      const int64_t stride = x.stride;
      if (x.ids) {
        const int32_t* const ids = x.ids + row;
        each([&](int k) GNNREDUCE_LAMBDA { take(k, load<N>(from + ids[k] * stride)); });
      } else if (x.is_scalar) {
        each([&](int k) GNNREDUCE_LAMBDA { take(k, splat<V>(from[k * stride])); });
      } else {
        each([&](int k) GNNREDUCE_LAMBDA { take(k, load<N>(from + k * stride)); });
      }
    };
    for (const Link<T>* link = links; link < end; ++link) {
      const auto unary = [&](auto f) GNNREDUCE_LAMBDA {
        each([&](int k) GNNREDUCE_LAMBDA { value[k] = f(value[k]); });
      };
      const auto binary = [&](auto f) GNNREDUCE_LAMBDA {
        read(link->first, [&](int k, V x) GNNREDUCE_LAMBDA { value[k] = f(value[k], x); });
      };
      const auto flag = [](auto holds) GNNREDUCE_LAMBDA { return holds ? splat<V>(1) : V{}; };
#define UNARY(name, formula)                              \
  case Opcode::name:                                      \
    unary([&](V a) GNNREDUCE_LAMBDA { return formula; }); \
    break
#define BINARY(name, formula)                                                    \
  case Opcode::name:                                                             \
    binary([&]([[maybe_unused]] V a, V b) GNNREDUCE_LAMBDA { return formula; }); \
    break
      switch (link->op) {
        case Opcode::kStore: {
          T* const to = start_of(link->first);
          const int64_t stride = link->first.stride;
          each([&](int k) GNNREDUCE_LAMBDA { store(to + k * stride, value[k]); });
          break;
        }
        case Opcode::kWhere: {
          V chosen[K];
          read(link->first, [&](int k, V x) GNNREDUCE_LAMBDA { chosen[k] = x; });
          read(link->second,
               [&](int k, V x) GNNREDUCE_LAMBDA { value[k] = value[k] != 0 ? chosen[k] : x; });
          break;
        }
        case Opcode::kRound:
          if constexpr (sizeof(T) == 4) unary(rounded_to_bfloat16<V>);
          break;
          BINARY(kLoad, b);
          BINARY(kAdd, a + b);
          BINARY(kSub, a - b);
          BINARY(kSubFrom, b - a);
          BINARY(kMul, a * b);
          BINARY(kDiv, a / b);
          BINARY(kDivInto, b / a);
          BINARY(kLt, flag(a < b));
          BINARY(kLe, flag(a <= b));
          BINARY(kGt, flag(a > b));
          BINARY(kGe, flag(a >= b));
          BINARY(kEq, flag(a == b));
          BINARY(kGate, a <= 0 ? V{} : b);
          BINARY(kGateBy, b <= 0 ? V{} : a);
          UNARY(kAbs, of::abs(a));
          UNARY(kSqrt, of::sqrt(a));
          UNARY(kExp, of::exp(a));
          UNARY(kExpm1, of::expm1(a));
          UNARY(kLog, of::log(a));
          UNARY(kLog1p, of::log1p(a));
          UNARY(kTanh, of::tanh(a));
          UNARY(kSigmoid, of::sigmoid(a));
          UNARY(kSoftplus, of::softplus(a));
        default: {
          // These may call the C library, which would cost every other link its registers.
          V copy[K];
          each([&](int k) GNNREDUCE_LAMBDA { copy[k] = value[k]; });
          [](Opcode op, V* values) __attribute__((noinline)) {
            for (V* a = values; a < values + K; ++a) {
              *a = op == Opcode::kErf   ? of::erf(*a)
                   : op == Opcode::kSin ? of::sine<0>(*a)
                                        : of::sine<1>(*a);
            }
          }(link->op, copy);
          each([&](int k) GNNREDUCE_LAMBDA { value[k] = copy[k]; });
        }
      }
#undef UNARY
#undef BINARY
    }
  }
}

// `width` is at least one vector.
template <class T>
void run_chain(const Link<T>* links, const Link<T>* end, int64_t rows, int64_t width) {
  int64_t row = 0;
  for (; row + kChainRows <= rows; row += kChainRows) run_links<kChainRows>(links, end, row, width);
  for (; row < rows; ++row) run_links<1>(links, end, row, width);
}

}  // namespace gnnreduce::GNNREDUCE_ISA
