// The sampler's part of the Python module.
#pragma once

#include <nanobind/nanobind.h>

namespace gnnreduce {

void bind_sampler(nanobind::module_& module);

}  // namespace gnnreduce
