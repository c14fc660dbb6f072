// The tuples here are built by _sampling/arrays.py, sampler.py and subgraphs.py.

#include "bindings.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <memory>

#include "../sampling/sampler.h"
#include "../sampling/subgraphs.h"
#include "../sampling/walks.h"

namespace nb = nanobind;

namespace gnnreduce {
namespace {

using PyNumbers = std::tuple<uintptr_t, int64_t, bool, bool, std::string>;
using PyAdjacency = std::tuple<PyNumbers, PyNumbers, int64_t>;
using PyRelation = std::tuple<int64_t, int64_t, PyAdjacency, std::vector<int64_t>, PyNumbers,
                              PyNumbers, bool, uintptr_t>;
using PyKind = std::tuple<int64_t, PyNumbers>;
using ReleaseGil = nb::call_guard<nb::gil_scoped_release>;

Numbers numbers(const PyNumbers& given) {
  const auto& [address, size, is_floating, wide, name] = given;
  return {reinterpret_cast<const void*>(address), size, is_floating, wide, name};
}

Adjacency adjacency(const PyAdjacency& given) {
  return {numbers(get<0>(given)), numbers(get<1>(given)), get<2>(given)};
}

// A sample's size is not known in advance, so its memory is ours, and NumPy takes it over.
nb::ndarray<nb::numpy, int64_t> to_array(Integers&& values) {
  auto owned = std::make_unique<Integers>(std::move(values));
  owned->reserve(1);  // An empty array needs an address too.
  nb::capsule owner(owned.get(), [](void* held) noexcept { delete static_cast<Integers*>(held); });
  Integers* const held = owned.release();
  return {held->data(), {held->size()}, owner};
}

nb::tuple to_arrays(Subgraph&& graph) {
  return nb::make_tuple(to_array(std::move(graph.indptr)), to_array(std::move(graph.columns)),
                        to_array(std::move(graph.positions)));
}

nb::tuple sample_for_python(const std::vector<PyKind>& kinds,
                            const std::vector<PyRelation>& relations, int64_t hops, bool replace,
                            bool disjoint, const PyNumbers& whole_time, const PyNumbers& float_time,
                            bool latest, uint64_t seed) {
  SampleJob job{{},     {},  hops, replace, disjoint, {numbers(whole_time), numbers(float_time)},
                latest, seed};
  for (const auto& [count, seeds] : kinds) job.kinds.push_back({count, numbers(seeds)});
  for (const auto& [source, target, edges, fanouts, weight, time, at_source, flags] : relations) {
    job.relations.push_back({source, target, adjacency(edges), fanouts, numbers(weight),
                             numbers(time), at_source, reinterpret_cast<uint8_t*>(flags)});
  }
  Sample out = without_gil([&] { return sample(job); });
  nb::list nodes, edges;
  for (SampledNodes& kind : out.kinds) {
    nodes.append(std::tuple(to_array(std::move(kind.nodes)), kind.per_hop));
  }
  for (SampledEdges& relation : out.relations) {
    edges.append(std::tuple(to_array(std::move(relation.edge_index)),
                            to_array(std::move(relation.positions)), relation.per_hop));
  }
  return nb::make_tuple(nodes, edges);
}

nb::tuple induce_for_python(const PyAdjacency& graph, const PyNumbers& rows,
                            const PyNumbers& columns) {
  return to_arrays(
      without_gil([&] { return induce(adjacency(graph), numbers(rows), numbers(columns)); }));
}

nb::tuple ego_graphs_for_python(const PyAdjacency& graph, const PyNumbers& seeds, int64_t hops,
                                int64_t fanout, bool replace, uint64_t seed) {
  const EgoJob job{adjacency(graph), numbers(seeds), hops, fanout, replace, seed};
  EgoGraphs out = without_gil([&] { return ego_graphs(job); });
  return nb::make_tuple(to_arrays(std::move(out.edges)), to_array(std::move(out.nodes)),
                        to_array(std::move(out.starts)), to_array(std::move(out.roots)));
}

nb::tuple budget_sample_for_python(
    const std::vector<PyKind>& kinds,
    const std::vector<std::tuple<int64_t, int64_t, PyAdjacency>>& relations,
    const std::vector<std::vector<int64_t>>& counts, int64_t hops, int64_t most_edges,
    uint64_t seed) {
  BudgetJob job{{}, {}, counts, hops, most_edges, seed};
  for (const auto& [count, seeds] : kinds) job.kinds.push_back({count, numbers(seeds)});
  for (const auto& [source, target, edges] : relations) {
    job.relations.push_back({source, target, adjacency(edges), {}, {}, {}, false, nullptr});
  }
  BudgetSample out = without_gil([&] { return sample_by_budget(job); });
  nb::list nodes, edges;
  for (Integers& kind : out.nodes) nodes.append(to_array(std::move(kind)));
  for (Subgraph& relation : out.relations) edges.append(to_arrays(std::move(relation)));
  return nb::make_tuple(nodes, edges);
}

}  // namespace

void bind_sampler(nb::module_& module) {
  module.def("sample", sample_for_python);
  module.def("induce", induce_for_python);
  module.def("ego_graphs", ego_graphs_for_python);
  module.def("sample_by_budget", budget_sample_for_python);
  module.def(
      "walk",
      [](const PyAdjacency& graph, const PyNumbers& starts, int64_t steps, double p, double q,
         uint64_t seed, uintptr_t nodes, uintptr_t positions) {
        walk({adjacency(graph), numbers(starts), steps, p, q, seed,
              reinterpret_cast<int64_t*>(nodes), reinterpret_cast<int64_t*>(positions)});
      },
      ReleaseGil());
  module.def(
      "match",
      [](const PyAdjacency& graph, const PyNumbers& weight, uint64_t seed, uintptr_t clusters) {
        match(adjacency(graph), numbers(weight), seed, reinterpret_cast<int64_t*>(clusters));
      },
      ReleaseGil());
}

}  // namespace gnnreduce
