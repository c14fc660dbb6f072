// The parts of the Python module that have a file of their own.
#pragma once

#include <nanobind/nanobind.h>

namespace gnnreduce {

template <class Work>
auto without_gil(Work work) {
  const nanobind::gil_scoped_release released;
  return work();
}

void bind_edge_lists(nanobind::module_& module);
void bind_launch(nanobind::module_& module);
void bind_neighbors(nanobind::module_& module);
void bind_sampler(nanobind::module_& module);
void bind_sparse(nanobind::module_& module);
void bind_tensors(nanobind::module_& module);

}  // namespace gnnreduce
