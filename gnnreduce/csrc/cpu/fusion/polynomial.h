// Sparse polynomials, as _fusion/engines/polynomials.py lists their terms.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace gnnreduce {

// A table is an address and a count of contiguous rows, each of `columns` numbers. Variable 0 is 1,
// and the inputs' rows are the others. Row r of the outputs sums terms starts[r] to starts[r + 1].
struct PolynomialJob {
  using Tables = std::vector<std::pair<uintptr_t, int64_t>>;
  bool is_double;
  int64_t columns, degree;
  const int64_t* starts;
  const int32_t* variables;  // `degree` for each term
  const void* coefficients;
  Tables inputs, outputs;
};

}  // namespace gnnreduce
