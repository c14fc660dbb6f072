// Parallel work on torch's own thread pool, and large buffers for it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>

namespace gnnreduce {

// Finds the pool in the libtorch_cpu at `path`, which is already loaded.
void attach_thread_pool(const char* path);

// The threads worth using for about `work` element operations: 1 in a forked child.
int64_t threads_for(int64_t work);

// From now on, that is 1 on the calling thread too: it works beside the one that has the pool.
void work_alone();

void run_on_pool(int64_t threads, void (*body)(int64_t, int64_t, void*), void* context);

// Where piece `index` starts when `total` is cut into `pieces` nearly equal ones.
inline int64_t cut(int64_t total, int64_t pieces, int64_t index) {
  return total / pieces * index + std::min(index, total % pieces);
}

// Hands out the tasks after the first of each thread's stretch: its own, and then the others'.
class TaskQueue {
 public:
  TaskQueue(int64_t tasks, int64_t threads);
  int64_t next(int64_t thread);  // -1 when none is left

 private:
  struct alignas(128) Stretch {
    std::atomic<int64_t> next;
    int64_t end;
    int64_t emptied = 0;  // how many stretches its owner has seen the end of
  };
  int64_t threads;
  std::unique_ptr<Stretch[]> stretches;
};

// Runs body(task, thread) for each of `tasks`. A thread starts on the stretch that torch's own
// operators would give it, so that each finds the other's results in its cache, and then helps with
// the rest: no result may depend on who runs what. `body` must not throw.
template <class Body>
void parallel_tasks(int64_t tasks, int64_t threads, Body body) {
  threads = std::min(threads, tasks);
  if (threads <= 1) {
    for (int64_t task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  TaskQueue queue(tasks, threads);
  auto work = [&](int64_t begin, int64_t end) {
    for (int64_t thread = begin; thread < end; ++thread) {
      for (int64_t task = cut(tasks, threads, thread); task >= 0; task = queue.next(thread)) {
        body(task, thread);
      }
    }
  };
  run_on_pool(
      threads,
      [](int64_t begin, int64_t end, void* self) {
        (*static_cast<decltype(work)*>(self))(begin, end);
      },
      &work);
}

// Into how many pieces each batch's `work` is cut: enough to even out a slow thread.
inline int64_t pieces_for(int64_t threads, int64_t batch, int64_t work) {
  if (threads == 1) return 1;
  const int64_t each = std::clamp<int64_t>(work / threads >> 20, 1, 8);
  return (threads * each + batch - 1) / batch;
}

// Runs body(batch, begin, end) over pieces of [0, count) in every batch; an item costs `cost`.
template <class Body>
void parallel_ranges(int64_t batch, int64_t count, int64_t cost, Body body) {
  const int64_t work = batch * count * cost;
  if (work == 0) return;
  const int64_t threads = threads_for(work), pieces = pieces_for(threads, batch, work);
  parallel_tasks(batch * pieces, threads, [&](int64_t task, int64_t) {
    const int64_t piece = task % pieces;
    body(task / pieces, cut(count, pieces, piece), cut(count, pieces, piece + 1));
  });
}

// Faulting a fresh large buffer in 4 KB at a time can cost more than the kernel that fills it.
void prefer_huge_pages(void* data, int64_t bytes);

// Uninitialised memory for `count` values.
template <class T>
std::unique_ptr<T[]> scratch(int64_t count) {
  std::unique_ptr<T[]> buffer(new T[count]);
  prefer_huge_pages(buffer.get(), count * sizeof(T));
  return buffer;
}

}  // namespace gnnreduce
