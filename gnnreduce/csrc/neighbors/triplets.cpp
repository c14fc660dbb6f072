// A thread owns a stretch of outgoing edges. It goes over their paths twice: to count, and to
// write.

#include <numeric>
#include <vector>

#include "../cpu/runtime/threads.h"
#include "jobs.h"

namespace gnnreduce {
namespace {

template <class Visit>
void each_path(const TripletJob& job, int64_t begin, int64_t end, Visit visit) {
  for (int64_t out = begin; out < end; ++out) {
    const int64_t middle = job.source[out], last = job.target[out], stop = job.indptr[middle + 1];
    for (int64_t at = job.indptr[middle]; at < stop; ++at) {
      const int64_t in = job.order[at];
      bool is_back = job.grouped_source[at] == last;
      for (int64_t d = 0; is_back && d < job.dims; ++d) {
        is_back = job.shifts[in * job.dims + d] == -job.shifts[out * job.dims + d];
      }
      if (!is_back) visit(in, out);
    }
  }
}

}  // namespace

void triplets(const TripletJob& job) {
  const int64_t threads = threads_for(64 * job.edges), pieces = 16 * threads;
  const auto over_piece = [&](int64_t piece, auto visit) {
    each_path(job, cut(job.edges, pieces, piece), cut(job.edges, pieces, piece + 1), visit);
  };
  std::vector<int64_t> starts(pieces + 1);
  parallel_tasks(pieces, threads, [&](int64_t piece, int64_t) {
    int64_t count = 0;
    over_piece(piece, [&](int64_t, int64_t) { ++count; });
    starts[piece + 1] = count;
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  const Addresses out = job.allocate(starts.back());
  for (const uintptr_t row : out)
    prefer_huge_pages(reinterpret_cast<void*>(row), 8 * starts.back());
  parallel_tasks(pieces, threads, [&](int64_t piece, int64_t) {
    int64_t* incoming = reinterpret_cast<int64_t*>(out[0]) + starts[piece];
    int64_t* outgoing = reinterpret_cast<int64_t*>(out[1]) + starts[piece];
    over_piece(piece, [&](int64_t in, int64_t edge) { *incoming++ = in, *outgoing++ = edge; });
  });
}

}  // namespace gnnreduce
