// The part of the Python module that reads edge lists.
#pragma once

#include <nanobind/nanobind.h>

namespace gnnreduce {

void bind_edge_lists(nanobind::module_& module);

}  // namespace gnnreduce
