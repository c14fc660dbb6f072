// The tuples here are built by _backends/products.py and _backends/cpu/winners.py.

#include "bindings.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/tuple.h>

#include "../sparse/product.h"
#include "../sparse/winners.h"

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

template <class T>
void winners(int64_t sources, int64_t width, const std::array<uintptr_t, 9>& at) {
  const auto ids = [&](int i) { return reinterpret_cast<int32_t*>(at[i]); };
  const auto values = [&](int i) { return reinterpret_cast<T*>(at[i]); };
  gradient_of_winners<T>({sources, width, reinterpret_cast<int64_t*>(at[0]), ids(1), ids(2), ids(3),
                          values(4), values(5), values(6), values(7), values(8)});
}

}  // namespace

void bind_sparse(nb::module_& module) {
  module.def(
      "count_product", [](const PyProduct& job) { count_product(product(job)); }, ReleaseGil());
  module.def(
      "fill_product", [](const PyProduct& job) { fill_product(product(job)); }, ReleaseGil());
  module.def("winners_float32", winners<float>, ReleaseGil());
  module.def("winners_float64", winners<double>, ReleaseGil());
  module.def("contract_float32", contract<float>, ReleaseGil());
  module.def("contract_float64", contract<double>, ReleaseGil());
  module.def("contract_int64", contract<uint64_t>, ReleaseGil());
}

}  // namespace gnnreduce
