// Tells whether a kernel may read a torch tensor, by asking the tensor in Python's C interface.
#pragma once

#include <nanobind/nanobind.h>

namespace gnnreduce {

void bind_tensors(nanobind::module_& module);

}  // namespace gnnreduce
