// The kernels of one instruction set. The module picks an Engine when it is imported.
#pragma once

#include "fusion/program.h"
#include "jobs.h"

namespace gnnreduce {

struct SearchJob;
struct FarthestJob;
struct PolynomialJob;

struct Engine {
  void (*aggregate)(const AggregateJob&);
  void (*pairwise)(const PairwiseJob&);
  void (*attention)(const AttentionJob&);
  // Both backward passes at once, with no gradient of attr or scores. The job is that of kSources,
  // with four numbers a head in `recap`.
  void (*additive_backward)(const AttentionJob&, const Matrix& grad_query, int64_t targets);
  void (*dense)(const DenseJob&);
  // These three are true if they saw every id, and found each in range.
  bool (*gather)(const GatherJob&);
  bool (*unsorted_sum)(const UnsortedSumJob&);
  bool (*scatter_elements)(const ElementsJob&);
  // scatter_elements where no two entries share a place, and all other places are 0.
  void (*place_elements)(const ElementsJob&);
  void (*gather_elements)(const ElementsJob&);
  // Finds the bounds of some ids, and copies them if `copy` is not null.
  Bounds (*scan)(const StridedIds&, void* copy, bool wide_copy);
  bool (*equal)(const StridedIds&, Ids);
  void (*group)(const GroupJob&);
  // Writes the row of each edge, or -1 for an edge in no row.
  void (*expand)(const int64_t* indptr, int64_t rows, int64_t edges, void* ids, bool wide);
  void (*run_program)(const ProgramJob&);
  bool (*sum_few_edges)(const FewEdgesJob&);  // false if a row is longer than a block
  void (*search)(const SearchJob&);
  void (*farthest)(const FarthestJob&);
  void (*polynomial)(const PolynomialJob&);
};

const Engine& chosen_engine();

#ifdef GNNREDUCE_ISA
namespace GNNREDUCE_ISA {
void aggregate(const AggregateJob&);
void pairwise(const PairwiseJob&);
void attention(const AttentionJob&);
void additive_forward(const AttentionJob&);
void additive_backward(const AttentionJob&, const Matrix& grad_query, int64_t targets);
void dense(const DenseJob&);
void run_program(const ProgramJob&);
bool gather(const GatherJob&);
bool unsorted_sum(const UnsortedSumJob&);
bool sum_few_edges(const FewEdgesJob&);
bool scatter_elements(const ElementsJob&);
void place_elements(const ElementsJob&);
void gather_elements(const ElementsJob&);
Bounds scan(const StridedIds&, void* copy, bool wide_copy);
bool equal(const StridedIds&, Ids);
void group(const GroupJob&);
void expand(const int64_t* indptr, int64_t rows, int64_t edges, void* ids, bool wide);
void search(const SearchJob&);
void farthest(const FarthestJob&);
void polynomial(const PolynomialJob&);
}  // namespace GNNREDUCE_ISA
#endif

}  // namespace gnnreduce
