// The tuples here are built by _backends/products.py.

#include "bindings.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/tuple.h>

#include "../sparse/product.h"

namespace nb = nanobind;

namespace gnnreduce {
namespace {

using PyProduct = std::tuple<int64_t, int64_t, int64_t, std::array<uintptr_t, 6>>;
using Values = std::array<uintptr_t, 3>;
using ReleaseGil = nb::call_guard<nb::gil_scoped_release>;

ProductJob product(const PyProduct& given) {
  const auto rows = [&](int matrix) {
    const uintptr_t* const at = &get<3>(given)[2 * matrix];
    return CompressedRows{reinterpret_cast<int64_t*>(at[0]), reinterpret_cast<int64_t*>(at[1])};
  };
  return {get<0>(given), get<1>(given), get<2>(given), rows(0), rows(1), rows(2)};
}

template <class T>
void contract(const PyProduct& job, int unknown, const Values& at) {
  const auto values = [&](int matrix) { return reinterpret_cast<T*>(at[matrix]); };
  contract_product(product(job), unknown, values(0), values(1), values(2));
}

}  // namespace

void bind_sparse(nb::module_& module) {
  module.def(
      "count_product", [](const PyProduct& job) { count_product(product(job)); }, ReleaseGil());
  module.def(
      "fill_product", [](const PyProduct& job) { fill_product(product(job)); }, ReleaseGil());
  module.def("contract_float32", contract<float>, ReleaseGil());
  module.def("contract_float64", contract<double>, ReleaseGil());
  module.def("contract_int64", contract<uint64_t>, ReleaseGil());
}

}  // namespace gnnreduce
