// The parts of the Python module that have a file of their own.
#pragma once

#include <nanobind/nanobind.h>

namespace gnnreduce {

void bind_edge_lists(nanobind::module_& module);
void bind_launch(nanobind::module_& module);
void bind_neighbors(nanobind::module_& module);
void bind_sampler(nanobind::module_& module);
void bind_tensors(nanobind::module_& module);

}  // namespace gnnreduce
