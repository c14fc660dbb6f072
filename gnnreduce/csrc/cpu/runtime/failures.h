// Parallel work that may fail: it checks a caller's arrays as it reads them, or it allocates.
#pragma once

#include <exception>
#include <mutex>

#include "threads.h"

namespace gnnreduce {

// As `parallel_tasks`, but throws what the first of the failing tasks threw, whoever ran it.
template <class Body>
void parallel_tasks_that_throw(int64_t tasks, int64_t threads, Body body) {
  std::atomic<int64_t> first{tasks};
  std::exception_ptr failure;
  std::mutex mutex;
  parallel_tasks(tasks, threads, [&](int64_t task, int64_t thread) {
    try {
      if (task < first) body(task, thread);
    } catch (...) {
      const std::lock_guard lock(mutex);
      if (task < first) first = task, failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

// Runs body(begin, end, thread) over pieces of [0, count), on the threads of `threads_for`.
template <class Body>
void parallel_pieces(int64_t count, int64_t piece, int64_t threads, Body body) {
  parallel_tasks_that_throw((count + piece - 1) / piece, threads,
                            [&](int64_t task, int64_t thread) {
                              body(task * piece, std::min(count, (task + 1) * piece), thread);
                            });
}

}  // namespace gnnreduce
