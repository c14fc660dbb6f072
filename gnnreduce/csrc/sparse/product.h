// The product C = A B of two sparse matrices, row by row (Gustavson, 1978). Beyond the result, a
// thread needs memory for one row. The caller has checked every pointer and id.
#pragma once

#include <cstdint>

namespace gnnreduce {

// Compressed rows. Within a row, columns may repeat and come in any order.
struct CompressedRows {
  int64_t* indptr;
  int64_t* columns;
};

struct ProductJob {
  int64_t rows, columns;  // of C
  int64_t terms;          // about how many pairs of entries meet
  CompressedRows a, b, c;
};

// Writes the pointers of C.
void count_product(const ProductJob& job);

// Writes the columns of C, which rise along each row.
void fill_product(const ProductJob& job);

// Each term of the product joins an entry of A, one of B and one of C. This gives the values of
// matrix `unknown` (0, 1 or 2) the sums of the other two's products: for C that is the product
// itself, and for A or B, which must start as zeros, its gradient. T is float, double or uint64_t,
// whose sums wrap as torch's int64 do.
template <class T>
void contract_product(const ProductJob& job, int unknown, T* a, T* b, T* c);

}  // namespace gnnreduce
