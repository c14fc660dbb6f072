// Runs a kernel's threads on the host, a warp at a time, each lane on a stack of its own.
//
// It is stricter than a GPU. A shuffle or a vote is a fault unless it names the whole warp, every
// lane that has not exited makes the same one, and it reads no lane that has; so is a misaligned
// access.

#include <ucontext.h>

#include <cstring>

extern "C" {
struct Index {
  unsigned x;
} blockIdx, blockDim, threadIdx;
}

namespace {

constexpr int kWarp = 32, kVote = -1;

struct Lane {
  enum { kReady, kWaiting, kExited } state;
  unsigned sent, received;
  int flip;  // or kVote
  void* resume[5];
  alignas(16) char stack[1 << 18];
} lanes[kWarp];

void* scheduler[5];
int running;
void (*kernel)(const void*);
const void* argument;
const char* fault;

// swapcontext would make a system call for every word that a lane shuffles.
[[gnu::noinline, gnu::noipa]] void jump(void** to) { __builtin_longjmp(to, 1); }
[[gnu::noinline, gnu::noipa]] void transfer(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void yield() { transfer(lanes[running].resume, scheduler); }

void serve() {
  for (;;) {
    yield();
    kernel(argument);
    lanes[running].state = Lane::kExited;
  }
}

[[gnu::noinline, gnu::noipa]] void start(Lane& lane) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {lane.stack, 0, sizeof(lane.stack)};
  makecontext(&context, serve, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// Completes the shuffle or vote that the lanes wait in. Returns false if all have exited.
bool complete() {
  const Lane* first = nullptr;
  unsigned any = 0;
  for (const Lane& lane : lanes) {
    if (lane.state == Lane::kExited) continue;
    if (!first) first = &lane;
    if (lane.flip != first->flip) fault = "the lanes of a warp made different shuffles";
    any |= lane.sent;
  }
  for (int i = 0; i < kWarp && !fault; ++i) {
    Lane& lane = lanes[i];
    if (lane.state == Lane::kExited) continue;
    if (lane.flip != kVote && lanes[i ^ lane.flip].state == Lane::kExited) {
      fault = "a shuffle read a lane that never made it";
    }
    lane.received = lane.flip == kVote ? any : lanes[i ^ lane.flip].sent;
    lane.state = Lane::kReady;
  }
  return first && !fault;
}

void run_warp(unsigned first_thread, bool reversed) {
  for (Lane& lane : lanes) lane.state = Lane::kReady;
  do {
    for (int i = 0; i < kWarp && !fault; ++i) {
      running = reversed ? kWarp - 1 - i : i;
      threadIdx.x = first_thread + running;
      if (lanes[running].state == Lane::kReady) transfer(scheduler, lanes[running].resume);
    }
  } while (!fault && complete());
}

void stop(const char* reason) {
  fault = reason;
  yield();
}

unsigned meet(unsigned mask, unsigned value, int flip) {
  if (mask != 0xffffffffu || flip >= kWarp) stop("a shuffle is not among the whole warp");
  Lane& lane = lanes[running];
  lane.state = Lane::kWaiting, lane.sent = value, lane.flip = flip;
  yield();
  return lane.received;
}

}  // namespace

extern "C" {

unsigned __shfl_xor_sync(unsigned mask, unsigned value, int flip) {
  return meet(mask, value, flip);
}

int __any_sync(unsigned mask, int holds) { return meet(mask, holds != 0, kVote); }

// Kernels are compiled with -fsanitize=alignment, which calls this.
void emulated_misalignment(void*, void*) { stop("a misaligned access"); }

// A device-side assertion. Unlike a GPU's, it raises at the launch, and later launches work.
void stop_device(const char* message) { stop(message); }

float half_to_float(unsigned short bits) {
  _Float16 half;
  std::memcpy(&half, &bits, sizeof(half));
  return half;
}

unsigned short float_to_half(float value) {
  const _Float16 half = _Float16(value);
  unsigned short bits;
  std::memcpy(&bits, &half, sizeof(bits));
  return bits;
}

// Returns null, or what went wrong. A GPU runs threads in any order, so `reversed` must not matter.
const char* launch(void (*entry)(const void*), unsigned blocks, unsigned threads, const void* bytes,
                   bool reversed) {
  // After a fault, the lanes are still inside the last kernel.
  if (!kernel || fault) {
    for (running = 0; running < kWarp; ++running) start(lanes[running]);
  }
  kernel = entry, argument = bytes, fault = nullptr, blockDim.x = threads;
  const unsigned long long per_block = threads / kWarp, warps = blocks * per_block;
  for (unsigned long long i = 0; i < warps && !fault; ++i) {
    const unsigned long long warp = reversed ? warps - 1 - i : i;
    blockIdx.x = warp / per_block;
    run_warp(warp % per_block * kWarp, reversed);
  }
  return fault;
}
}
