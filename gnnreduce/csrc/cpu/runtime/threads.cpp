#include "threads.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>

#include <stdexcept>
#include <string>

namespace gnnreduce {
namespace {

// From torch's stable C interface (torch/csrc/stable/c/shim.h). Both return 0 on success.
int32_t (*torch_parallel_for)(int64_t, int64_t, int64_t, void (*)(int64_t, int64_t, void*), void*);
int32_t (*torch_get_num_threads)(uint32_t*);

// The pool's threads do not survive a fork, and a child that waits for them hangs.
bool forked = false;
thread_local bool alone = false;

// Waking a thread costs about as much as this many element operations.
constexpr int64_t kWorkPerThread = 1 << 16;

}  // namespace

void attach_thread_pool(const char* path) {
  void* library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (!library) throw std::runtime_error(std::string(path) + " is not loaded");
  torch_parallel_for =
      reinterpret_cast<decltype(torch_parallel_for)>(dlsym(library, "torch_parallel_for"));
  torch_get_num_threads =
      reinterpret_cast<decltype(torch_get_num_threads)>(dlsym(library, "torch_get_num_threads"));
  if (!torch_parallel_for || !torch_get_num_threads) {
    throw std::runtime_error(std::string(path) + " has no torch_parallel_for");
  }
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
}

int64_t threads_for(int64_t work) {
  uint32_t threads = 1;
  if (forked || work < 2 * kWorkPerThread || alone || torch_get_num_threads(&threads) != 0)
    return 1;
  return std::clamp<int64_t>(work / kWorkPerThread, 1, threads);
}

void work_alone() { alone = true; }

void run_on_pool(int64_t threads, void (*body)(int64_t, int64_t, void*), void* context) {
  if (torch_parallel_for(0, threads, 1, body, context) != 0) {
    throw std::runtime_error("torch's thread pool failed");
  }
}

TaskQueue::TaskQueue(int64_t tasks, int64_t threads) : threads(threads) {
  if (tasks == threads) return;
  stretches.reset(new Stretch[threads]);
  for (int64_t thread = 0; thread < threads; ++thread) {
    stretches[thread].next = cut(tasks, threads, thread) + 1;
    stretches[thread].end = cut(tasks, threads, thread + 1);
  }
}

int64_t TaskQueue::next(int64_t thread) {
  if (!stretches) return -1;
  for (int64_t& emptied = stretches[thread].emptied; emptied < threads; ++emptied) {
    Stretch& stretch = stretches[(thread + emptied) % threads];
    if (stretch.next >= stretch.end) continue;
    if (const int64_t task = stretch.next++; task < stretch.end) return task;
  }
  return -1;
}

void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHuge = 2 << 20;
  const uintptr_t address = reinterpret_cast<uintptr_t>(data);
  const uintptr_t begin = (address + kHuge - 1) / kHuge * kHuge;
  const uintptr_t end = (address + bytes) / kHuge * kHuge;
  // Only advice: a refusal costs speed and nothing else.
  if (data && begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

}  // namespace gnnreduce
