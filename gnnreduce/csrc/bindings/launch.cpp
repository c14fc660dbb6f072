// Launches a CUDA kernel through the driver's own functions, whose addresses Python passes.

#include "bindings.h"

#include <cstdint>
#include <stdexcept>

namespace nb = nanobind;

namespace gnnreduce {
namespace {

constexpr size_t kMostWords = 512;  // A kernel's arguments may take 4 KB.

// cuCtxPushCurrent, cuCtxPopCurrent and cuLaunchKernel, each of which returns 0 or an error.
using Push = int (*)(uintptr_t context);
using Pop = int (*)(uintptr_t* context);
using Launch = int (*)(uintptr_t function, unsigned, unsigned, unsigned, unsigned, unsigned,
                       unsigned, unsigned shared_bytes, uintptr_t stream, void** arguments, void**);

int launch(uintptr_t push, uintptr_t pop, uintptr_t run, uintptr_t context, uintptr_t function,
           unsigned blocks, unsigned block_threads, unsigned shared_bytes, uintptr_t stream,
           nb::tuple fields) {
  if (fields.size() > kMostWords) throw std::invalid_argument("a kernel has too many arguments");
  int64_t words[kMostWords], *next = words;
  for (const nb::handle field : fields) *next++ = PyLong_AsLongLong(field.ptr());
  if (PyErr_Occurred()) throw nb::python_error();

  const nb::gil_scoped_release released;
  // This thread's context may be another GPU's or, on a new autograd thread, none.
  if (const int status = reinterpret_cast<Push>(push)(context)) return status;
  // A kernel takes each word as a parameter, or all of them as one struct. The driver has copied
  // them by the time it returns, also into a captured graph.
  void* arguments[kMostWords];
  for (int64_t* word = words; word != next; ++word) arguments[word - words] = word;
  const int status = reinterpret_cast<Launch>(run)(function, blocks, 1, 1, block_threads, 1, 1,
                                                   shared_bytes, stream, arguments, nullptr);
  reinterpret_cast<Pop>(pop)(&context);
  return status;
}

}  // namespace

void bind_launch(nb::module_& module) { module.def("launch", launch); }

}  // namespace gnnreduce
