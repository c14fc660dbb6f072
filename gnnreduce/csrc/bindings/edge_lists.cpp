#include "bindings.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <stdexcept>

#include "../cpu/runtime/threads.h"
#include "../edge_lists/ids.h"
#include "../edge_lists/merge.h"

namespace nb = nanobind;

namespace gnnreduce {
namespace {

template <class T>
using Array = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

template <class T>
std::span<T> span(const Array<T>& array) {
  return {array.data(), array.size()};
}

template <class T>
nb::ndarray<nb::numpy, T> to_numpy(std::unique_ptr<T[]> values, size_t count) {
  nb::capsule owner(values.get(), [](void* held) noexcept { delete[] static_cast<T*>(held); });
  return {values.release(), {count}, owner};
}

// An output must not be converted, or the results would go to a copy.
auto output(const char* name) { return nb::arg(name).noconvert(); }

auto number_integers(const std::vector<Array<const int64_t>>& arrays, Array<int32_t> positions) {
  std::vector<std::span<const int64_t>> chunks;
  for (const auto& array : arrays) chunks.push_back(span(array));
  const auto ids = without_gil([&] { return number_ids(chunks, span(positions)); });
  auto values = scratch<int64_t>(ids.size());
  std::copy(ids.begin(), ids.end(), values.get());
  return to_numpy(std::move(values), ids.size());
}

// Takes and returns text as offsets and characters.
auto number_texts(const std::vector<std::pair<Array<const int32_t>, Array<const uint8_t>>>& arrays,
                  Array<int32_t> positions) {
  std::vector<Texts> chunks;
  for (const auto& [offsets, text] : arrays) chunks.push_back({span(offsets), span(text)});
  const auto ids = without_gil([&] { return number_ids(chunks, span(positions)); });
  auto offsets = scratch<int64_t>(ids.size() + 1);
  int64_t length = offsets[0] = 0;
  for (size_t i = 0; i < ids.size(); ++i) offsets[i + 1] = length += ids[i].size();
  auto text = scratch<uint8_t>(length);
  for (size_t i = 0; i < ids.size(); ++i) std::ranges::copy(ids[i], text.get() + offsets[i]);
  return std::pair(to_numpy(std::move(offsets), ids.size() + 1), to_numpy(std::move(text), length));
}

auto merge(Array<const int32_t> source, Array<const int32_t> target,
           std::optional<Array<const double>> weight, int64_t nodes, bool directed) {
  if (target.size() != source.size() || (weight && weight->size() != source.size())) {
    throw std::invalid_argument("source, target and weight differ in length");
  }
  Merged out = without_gil([&] {
    return merge_edges({source.data(), target.data(), weight ? weight->data() : nullptr,
                        int64_t(source.size()), nodes, directed});
  });
  return std::tuple(to_numpy(std::move(out.edge_index), 2 * out.edges),
                    to_numpy(std::move(out.weight), weight ? out.edges : 0), out.repeats);
}

}  // namespace

void bind_edge_lists(nb::module_& module) {
  module.def("number_integers", number_integers, nb::arg("chunks"), output("positions"));
  module.def("number_texts", number_texts, nb::arg("chunks"), output("positions"));
  module.def("merge_edges", merge, nb::arg("source"), nb::arg("target"), nb::arg("weight").none(),
             nb::arg("nodes"), nb::arg("directed"));
}

}  // namespace gnnreduce
