#include "bindings.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <memory>

#include "../sampling/sampler.h"

namespace nb = nanobind;

namespace gnnreduce {
namespace {

using Values = std::vector<int64_t>;

// A sample's size is not known in advance, so its memory is ours, and NumPy takes it over.
nb::ndarray<nb::numpy, int64_t> to_array(Values&& values) {
  auto owned = std::make_unique<Values>(std::move(values));
  owned->reserve(1);  // An empty array needs an address too.
  nb::capsule owner(owned.get(), [](void* held) noexcept { delete static_cast<Values*>(held); });
  Values* const held = owned.release();
  return {held->data(), {held->size()}, owner};
}

}  // namespace

void bind_sampler(nb::module_& module) {
  module.def("sample", [](uintptr_t indptr, int64_t nodes, std::tuple<uintptr_t, bool> sources,
                          int64_t edges, uintptr_t seeds, int64_t count, Values fanouts,
                          bool replace, uint64_t seed) {
    Sample out;
    {
      const nb::gil_scoped_release released;
      out = sample({reinterpret_cast<const int64_t*>(indptr), nodes,
                    reinterpret_cast<const void*>(get<0>(sources)), get<1>(sources), edges,
                    reinterpret_cast<const int64_t*>(seeds), count, std::move(fanouts), replace,
                    seed});
    }
    return std::tuple(to_array(std::move(out.nodes)), to_array(std::move(out.edge_index)),
                      to_array(std::move(out.positions)), out.nodes_per_hop, out.edges_per_hop);
  });
}

}  // namespace gnnreduce
