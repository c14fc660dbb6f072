// Whole operations on a short index that has not been checked. Each checks and groups it in the
// same call, and returns false if an id is out of range.
#pragma once

#include "engine.h"
#include "threads.h"

namespace gnnreduce {

// What a plan would hold, for ids and counts that fit in int32.
class ShortPlan {
 public:
  ShortPlan(const Engine& engine, const StridedIds& index, int64_t size)
      : keys(scratch<int32_t>(2 * index.count)), indptr(scratch<int64_t>(size + 1)), size(size) {
    const Bounds bounds = engine.scan(index, keys.get(), false);
    in_range = bounds.low >= 0 && bounds.high < size;
    order = bounds.sorted ? nullptr : keys.get() + index.count;
    if (in_range) engine.group({index.count, size, false, keys.get(), indptr.get(), order});
  }

  Ids ids() const { return {keys.get()}; }

  AggregateJob job(DType dtype, int64_t batch, int64_t width, Matrix x, Output output) const {
    AggregateJob job{};
    job.dtype = dtype, job.batch = batch, job.width = width, job.heads = 1;
    job.rows = {indptr.get(), size, {order}, {order}};
    job.x = x;
    job.outputs = {output};
    return job;
  }

  bool in_range;

 private:
  std::unique_ptr<int32_t[]> keys;
  std::unique_ptr<int64_t[]> indptr;
  int32_t* order;
  int64_t size;
};

inline StridedIds along_rows(const ElementsJob& job) {
  return {job.index.ids, job.entries, job.index.row_stride};
}

inline bool sort_and_aggregate(const Engine& engine, const ElementsJob& job) {
  const ShortPlan plan(engine, along_rows(job), job.size);
  if (plan.in_range) engine.aggregate(plan.job(job.dtype, job.batch, job.width, job.x, job.output));
  return plan.in_range;
}

// The job's output has a row for each entry, and its reduction is that of the peaks and totals.
inline bool sort_and_softmax(const Engine& engine, const ElementsJob& job) {
  const ShortPlan plan(engine, along_rows(job), job.size);
  if (!plan.in_range) return false;
  const int64_t width = job.width, bytes = job.dtype == DType::kF64 ? 8 : 4;
  const auto memory = scratch<char>(job.batch * job.size * 2 * width * bytes);
  const Matrix statistics{memory.get(), job.size * 2 * width, 2 * width};
  const Output both{job.output.reduce, statistics, memory.get() + width * bytes};
  engine.aggregate(plan.job(job.dtype, job.batch, width, job.x, both));
  engine.pairwise({job.dtype,
                   PairOp::kSoftmax,
                   job.batch,
                   job.entries,
                   width,
                   1,
                   job.x,
                   statistics,
                   job.output.value,
                   {},
                   plan.ids(),
                   {}});
  return true;
}

}  // namespace gnnreduce
