// Tells whether a kernel may read a torch tensor, by asking the tensor in Python's C interface.

#include "bindings.h"

#include <cstdint>

namespace nb = nanobind;

namespace gnnreduce {
namespace {

// These live as long as the process, as torch does.
nb::handle keep(nb::object object) { return object.release(); }
nb::handle interned(const char* name) { return PyUnicode_InternFromString(name); }

nb::object call(nb::handle method, nb::handle self) { return method(self); }
int64_t number(nb::handle value) { return nb::cast<int64_t>(value); }

// What is asked of each tensor. A question takes about 70 ns, so the usual tensor gets few.
struct Questions {
  nb::handle tensor, parameter, is_ordinary;
  nb::handle storage, storage_address, storage_bytes;
  nb::handle is_neg, is_contiguous, size, stride, offset, element_size;
  nb::handle is_nested = interned("is_nested"), is_quantized = interned("is_quantized");
  nb::handle nbytes = interned("nbytes");

  // The storage of a tensor that surely has its values there, or else nothing.
  nb::object usual_storage(nb::handle value) const {
    if (nb::getattr(value, is_nested).is(Py_True) || nb::getattr(value, is_quantized).is(Py_True) ||
        call(is_neg, value).is(Py_True)) {
      return {};
    }
    try {
      nb::object found = call(storage, value);
      return number(call(storage_address, found)) ? found : nb::object();
    } catch (const nb::python_error&) {  // It is sparse, or wraps another tensor.
      return {};
    }
  }

  // Also whether the storage reaches as far as the shape does, which it may not after a resize.
  bool is_readable(nb::handle value) const {
    if (!value.type().is(tensor) && !value.type().is(parameter)) return false;
    nb::object found = usual_storage(value);
    if (!found.is_valid()) {
      if (!call(is_ordinary, value).is(Py_True)) return false;
      found = call(storage, value);
    }
    int64_t bytes = number(nb::getattr(value, nbytes)), skipped = number(call(offset, value));
    if (bytes == 0) return true;
    if (!call(is_contiguous, value).is(Py_True)) {
      const nb::object sizes = call(size, value), strides = call(stride, value);
      bytes = 0, skipped += 1;
      for (size_t axis = 0; axis < nb::len(sizes); ++axis) {
        skipped += (number(nb::object(sizes[axis])) - 1) * number(nb::object(strides[axis]));
      }
    }
    if (skipped) bytes += skipped * number(call(element_size, value));
    return bytes <= number(call(storage_bytes, found));
  }
};

const Questions* questions = nullptr;

void know_torch(nb::handle torch, nb::object is_ordinary) {
  const nb::object tensor = torch.attr("Tensor"), storage = torch.attr("UntypedStorage");
  const auto method = [&](const char* name) { return keep(tensor.attr(name)); };
  questions = new Questions{keep(tensor),
                            keep(torch.attr("nn").attr("Parameter")),
                            keep(is_ordinary),
                            method("untyped_storage"),
                            keep(storage.attr("data_ptr")),
                            keep(storage.attr("nbytes")),
                            method("is_neg"),
                            method("is_contiguous"),
                            method("size"),
                            method("stride"),
                            method("storage_offset"),
                            method("element_size")};
}

}  // namespace

void bind_tensors(nb::module_& module) {
  module.def("know_torch", know_torch);
  module.def("are_readable", [](nb::tuple values) {
    for (const nb::handle value : values) {
      if (!value.is_none() && !questions->is_readable(value)) return false;
    }
    return true;
  });
}

}  // namespace gnnreduce
