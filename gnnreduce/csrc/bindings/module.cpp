// The Python module. It does not link to torch: tensors arrive as addresses and strides, in
// tuples that _backends/packing.py builds in the order of the structs in jobs.h.

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "../cpu/engine.h"
#include "../cpu/fusion/polynomial.h"
#include "../cpu/runtime/threads.h"
#include "bindings.h"

namespace nb = nanobind;

namespace gnnreduce {

namespace baseline {
extern const Engine kEngine;
}
namespace avx2 {
extern const Engine kEngine;
}
namespace avx512 {
extern const Engine kEngine;
}
namespace emulated512 {
extern const Engine kEngine;
}

namespace {

const Engine* engine = &baseline::kEngine;

// The engines that this processor can run, the slowest first.
std::vector<std::pair<std::string, const Engine*>> usable_engines() {
  std::vector<std::pair<std::string, const Engine*>> engines;
#ifdef GNNREDUCE_HAS_EMULATED512
  engines.emplace_back("emulated512", &emulated512::kEngine);
#endif
#ifdef __aarch64__
  engines.emplace_back("neon", &baseline::kEngine);
#else
  engines.emplace_back("baseline", &baseline::kEngine);
#endif
#ifdef GNNREDUCE_HAS_AVX2
  // Every processor with both of these has F16C too.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return engines;
  engines.emplace_back("avx2", &avx2::kEngine);
#endif
#ifdef GNNREDUCE_HAS_AVX512
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    engines.emplace_back("avx512", &avx512::kEngine);
  }
#endif
  return engines;
}

using Address = uintptr_t;
using PyMatrix = std::tuple<Address, int64_t, int64_t>;
using PyIds = std::tuple<Address, bool>;
using PyRows = std::tuple<Address, int64_t, PyIds, PyIds>;
using PyOutput = std::tuple<int, PyMatrix, Address>;
using PyMultiply =
    std::tuple<int64_t, int64_t, int64_t, PyMatrix, PyMatrix, PyMatrix, PyMatrix, PyMatrix>;
using PyAttention = std::tuple<int, int, int, int64_t, int64_t, PyRows, double, double, Address,
                               std::array<PyMatrix, 13>>;

template <class T = void>
T* pointer(Address address) {
  return reinterpret_cast<T*>(address);
}
Matrix matrix(const PyMatrix& m) { return {pointer(get<0>(m)), get<1>(m), get<2>(m)}; }
Ids ids(const PyIds& i) { return {pointer(get<0>(i)), get<1>(i)}; }
Rows rows(const PyRows& r) {
  return {pointer<int64_t>(get<0>(r)), get<1>(r), ids(get<2>(r)), ids(get<3>(r))};
}
Output output(const PyOutput& o) { return {get<0>(o), matrix(get<1>(o)), pointer(get<2>(o))}; }
Strided strided(const PyMatrix& m) { return {pointer<float>(get<0>(m)), get<1>(m), get<2>(m)}; }
std::vector<Multiply> products(const std::vector<PyMultiply>& all) {
  std::vector<Multiply> result;
  for (const auto& [rows, columns, depth, a, b, start, out, gate] : all) {
    result.push_back({rows, columns, depth, strided(a), strided(b), strided(start), strided(out),
                      strided(gate)});
  }
  return result;
}
AttentionJob attention_job(const PyAttention& job) {
  const auto& [dtype, score, pass, heads, width, grouped, factor, dropout, seed, m] = job;
  return {DType(dtype), Score(score),  Pass(pass),
          heads,        width,         rows(grouped),
          factor,       dropout,       pointer<int64_t>(seed),
          matrix(m[0]), matrix(m[1]),  matrix(m[2]),
          matrix(m[3]), matrix(m[4]),  matrix(m[5]),
          matrix(m[6]), matrix(m[7]),  matrix(m[8]),
          matrix(m[9]), matrix(m[10]), matrix(m[11]),
          matrix(m[12])};
}

using ReleaseGil = nb::call_guard<nb::gil_scoped_release>;

void bind_setup(nb::module_& m) {
  m.def("attach_thread_pool", attach_thread_pool);
  m.def("work_alone", work_alone);
  m.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const auto& [name, _] : usable_engines()) names.push_back(name);
    return names;
  });
  m.def("use_instruction_set", [](const std::string& wanted) {
    for (const auto& [name, candidate] : usable_engines()) {
      if (name == wanted) engine = candidate;
    }
  });
  m.def("instruction_set", [usable = usable_engines()] {
    for (const auto& [name, candidate] : usable) {
      if (candidate == engine) return name;
    }
    return std::string();
  });
}

void bind_indices(nb::module_& m) {
  m.def(
      "scan",
      [](PyIds from, int64_t count, int64_t stride, PyIds copy) {
        const Bounds bounds =
            engine->scan({ids(from), count, stride}, pointer(get<0>(copy)), get<1>(copy));
        return std::tuple(bounds.low, bounds.high, bounds.sorted);
      },
      ReleaseGil());
  m.def(
      "equal",
      [](PyIds a, int64_t count, int64_t stride, PyIds b) {
        return engine->equal({ids(a), count, stride}, ids(b));
      },
      ReleaseGil());
  // Mixes a few evenly spaced ids: enough to tell which cached index is worth comparing.
  m.def("fingerprint", [](PyIds from, int64_t count, int64_t stride) {
    uint64_t mixed = count;
    for (int64_t at = 0; at < count; at += count / 32 + 1) {
      mixed = (mixed ^ ids(from)[at * stride]) * 0x9e3779b97f4a7c15;
    }
    return mixed;
  });
  m.def(
      "group",
      [](int64_t edges, int64_t count, PyIds keys, Address indptr, Address edge) {
        engine->group({edges, count, get<1>(keys), pointer(get<0>(keys)), pointer<int64_t>(indptr),
                       pointer(edge)});
      },
      ReleaseGil());
  m.def(
      "expand",
      [](Address indptr, int64_t count, int64_t edges, PyIds out) {
        engine->expand(pointer<int64_t>(indptr), count, edges, pointer(get<0>(out)), get<1>(out));
      },
      ReleaseGil());
}

template <class Kernel>
void bind_elements(nb::module_& m, const char* name, Kernel kernel) {
  m.def(
      name,
      [kernel](int dtype, int64_t batch, int64_t entries, int64_t width, int64_t size, PyMatrix x,
               PyIds index, std::tuple<int64_t, int64_t, int64_t> strides, PyOutput out,
               bool wide_arg) {
        const ElementIndex at{ids(index), get<0>(strides), get<1>(strides), get<2>(strides)};
        const ElementsJob job{DType(dtype), batch, entries,     width,   size,
                              matrix(x),    at,    output(out), wide_arg};
        return (engine->*kernel)(job);
      },
      ReleaseGil());
}

void bind_kernels(nb::module_& m) {
  m.def(
      "aggregate",
      [](int dtype, int64_t batch, int64_t width, int64_t heads, PyRows grouped, PyMatrix x,
         PyMatrix weight, PyIds weight_at, PyMatrix attr, bool attr_is_scalar, int combine,
         PyIds label, int64_t empty_label, bool wide_arg, bool wide,
         const std::vector<PyOutput>& outputs, int64_t bands) {
        AggregateJob job{DType(dtype),  batch,          width,          heads,
                         rows(grouped), matrix(x),      matrix(weight), ids(weight_at),
                         matrix(attr),  attr_is_scalar, combine,        ids(label),
                         empty_label,   wide_arg,       wide,           {}};
        job.bands = bands;
        for (const PyOutput& out : outputs) job.outputs.push_back(output(out));
        engine->aggregate(job);
      },
      ReleaseGil());
  m.def(
      "unsorted_sum",
      [](int64_t nodes, int64_t edges, int64_t width, PyIds edge_index, Address x, Address out) {
        return engine->unsorted_sum(
            {nodes, edges, width, ids(edge_index), pointer<float>(x), pointer<float>(out)});
      },
      ReleaseGil());
  m.def(
      "sum_few_edges",
      [](int64_t targets, int64_t edges, int64_t width, Address source, Address target, PyMatrix x,
         PyMatrix weight, bool is_mean, Address out) {
        return engine->sum_few_edges({targets, edges, width, pointer<int32_t>(source),
                                      pointer<int32_t>(target), matrix(x), matrix(weight), is_mean,
                                      pointer<float>(out)});
      },
      ReleaseGil());
  m.def(
      "pairwise",
      [](int dtype, int op, int64_t batch, int64_t edges, int64_t width, int64_t heads, PyMatrix a,
         PyMatrix b, PyMatrix out, PyIds a_at, PyIds b_at, PyIds out_at) {
        engine->pairwise({DType(dtype), PairOp(op), batch, edges, width, heads, matrix(a),
                          matrix(b), matrix(out), ids(a_at), ids(b_at), ids(out_at)});
      },
      ReleaseGil());
  m.def(
      "gather",
      [](int64_t batch, int64_t edges, int64_t width, PyMatrix x, PyMatrix out, PyIds at,
         int64_t rows) {
        return engine->gather({batch, edges, width, matrix(x), matrix(out), ids(at), rows});
      },
      ReleaseGil());
  m.def(
      "attention", [](const PyAttention& job) { engine->attention(attention_job(job)); },
      ReleaseGil());
  m.def(
      "additive_backward",
      [](const PyAttention& job, PyMatrix grad_query, int64_t targets) {
        engine->additive_backward(attention_job(job), matrix(grad_query), targets);
      },
      ReleaseGil());
  m.def(
      "dense",
      [](int64_t count, const std::vector<PyMultiply>& maps, const std::vector<PyMultiply>& sums) {
        engine->dense({count, products(maps), products(sums)});
      },
      ReleaseGil());
  m.def("prefer_huge_pages",
        [](Address data, int64_t bytes) { prefer_huge_pages(pointer<char>(data), bytes); });
  m.def(
      "run_program",
      [](bool is_double, Address steps, const std::array<int64_t, 11>& n, Address weights,
         int64_t weight_count, const std::vector<Address>& addresses) {
        engine->run_program({is_double, pointer<Step>(steps), n[0], n[1], n[2], n[3], n[4], n[5],
                             n[6], n[7], n[8], n[9], n[10], pointer<Weight>(weights), weight_count,
                             addresses.data()});
      },
      ReleaseGil());
  m.def(
      "polynomial",
      [](bool is_double, int64_t columns, int64_t degree, Address starts, Address variables,
         Address coefficients, const PolynomialJob::Tables& inputs,
         const PolynomialJob::Tables& outputs) {
        engine->polynomial({is_double, columns, degree, pointer<int64_t>(starts),
                            pointer<int32_t>(variables), pointer(coefficients), inputs, outputs});
      },
      ReleaseGil());
  bind_elements(m, "scatter_elements", &Engine::scatter_elements);
  bind_elements(m, "place_elements", &Engine::place_elements);
  bind_elements(m, "gather_elements", &Engine::gather_elements);
}

}  // namespace

const Engine& chosen_engine() { return *engine; }

}  // namespace gnnreduce

NB_MODULE(_native, m) {
  gnnreduce::engine = gnnreduce::usable_engines().back().second;
  gnnreduce::bind_setup(m);
  gnnreduce::bind_tensors(m);
  gnnreduce::bind_launch(m);
  gnnreduce::bind_indices(m);
  gnnreduce::bind_kernels(m);
  gnnreduce::bind_neighbors(m);
  gnnreduce::bind_sampler(m);
  gnnreduce::bind_sparse(m);
  gnnreduce::bind_edge_lists(m);
}
