#include "bindings.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/tuple.h>

#include "../cpu/engine.h"
#include "../neighbors/jobs.h"

namespace nb = nanobind;

namespace gnnreduce {
namespace {

using PyClouds = std::tuple<uintptr_t, uintptr_t, int64_t, int64_t, bool>;

int64_t* integers(uintptr_t address) { return reinterpret_cast<int64_t*>(address); }

Clouds clouds(const PyClouds& given) {
  const auto& [points, ptr, count, dims, is_double] = given;
  return {reinterpret_cast<const void*>(points), integers(ptr), count, dims, is_double};
}

Allocate from_python(nb::handle allocate) {
  return [=](int64_t count) {
    const nb::gil_scoped_acquire held;
    return nb::cast<Addresses>(allocate(count));
  };
}

}  // namespace

void bind_neighbors(nb::module_& module) {
  module.def("search",
             [](PyClouds x, PyClouds y, int64_t most, double limit, uintptr_t own, bool own_first,
                std::tuple<uintptr_t, uintptr_t, bool> given, nb::handle allocate) {
               const Images images{integers(get<0>(given)), reinterpret_cast<void*>(get<1>(given)),
                                   get<2>(given)};
               const nb::gil_scoped_release released;
               chosen_engine().search({clouds(x), clouds(y), most, limit, integers(own), own_first,
                                       images, from_python(allocate)});
             });
  module.def("images", [](PyClouds atoms, std::array<uintptr_t, 5> at, double most_shift,
                          nb::handle allocate) {
    const auto doubles = [&](int i) { return reinterpret_cast<double*>(at[i]); };
    const nb::gil_scoped_release released;
    images({clouds(atoms), doubles(0), doubles(1), doubles(2), most_shift, integers(at[3]),
            integers(at[4]), from_python(allocate)});
  });
  module.def("triplets", [](int64_t edges, std::array<uintptr_t, 5> ids, uintptr_t shifts,
                            int64_t dims, nb::handle allocate) {
    const nb::gil_scoped_release released;
    triplets({edges, integers(ids[0]), integers(ids[1]), integers(ids[2]), integers(ids[3]),
              integers(ids[4]), reinterpret_cast<double*>(shifts), dims, from_python(allocate)});
  });
  module.def("farthest", [](PyClouds x, uintptr_t first, uintptr_t out_ptr, uintptr_t out) {
    const nb::gil_scoped_release released;
    chosen_engine().farthest({clouds(x), integers(first), integers(out_ptr), integers(out)});
  });
}

}  // namespace gnnreduce
