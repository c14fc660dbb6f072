// Launches a CUDA kernel through the driver's own functions, whose addresses Python passes.
#pragma once

#include <nanobind/nanobind.h>

namespace gnnreduce {

void bind_launch(nanobind::module_& module);

}  // namespace gnnreduce
