// A libcuda.so.1 that runs nothing. It holds its callers to the driver API's rules on contexts, and
// prints each launch as it arrived through the real cuda-bindings.

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <map>
#include <string>
#include <vector>

namespace {

enum Status { kOk = 0, kNotReady = 3, kBadDevice = 101, kBadImage = 200, kBadContext = 201 };
enum { kBadHandle = 400, kNotFound = 500, kInvalidValue = 1 };

// A context is its device's number plus this, and a module or function is its context's.
constexpr intptr_t kFirstContext = 7000;

// For benchmarks: it then takes any kernel, and prints nothing.
#ifdef SILENT
constexpr bool kIsSilent = true;
#else
constexpr bool kIsSilent = false;
#endif

bool initialised;
thread_local std::vector<intptr_t> contexts;

int init(unsigned flags) { return (initialised = flags == 0) ? kOk : int(kInvalidValue); }

int device_get(int* device, int ordinal) {
  *device = ordinal;
  return !initialised ? kNotReady : ordinal < 2 ? kOk : kBadDevice;
}

int retain(intptr_t* context, int device) { return *context = kFirstContext + device, kOk; }

int push(intptr_t context) { return contexts.push_back(context), kOk; }

int pop(intptr_t* context) {
  if (contexts.empty()) return kBadContext;
  *context = contexts.back();
  return contexts.pop_back(), kOk;
}

int load(intptr_t* module, const char* image) {
  if (contexts.empty()) return kBadContext;
  *module = contexts.back();
  return std::memcmp(image, "\177ELF", 4) ? kBadImage : kOk;
}

int get_function(intptr_t* function, intptr_t module, const char* name) {
  *function = module;
  if (kIsSilent) return kOk;
  return std::strcmp(name, "gnnreduce_Expand") ? int(kNotFound) : kOk;
}

int launch(intptr_t function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
           unsigned bz, unsigned shared, intptr_t stream, long long** parameters, void** extra) {
  if (contexts.empty()) return kBadContext;
  if (contexts.back() != function) return kBadHandle;
  if (extra || gx == 0 || gx >> 31) return kInvalidValue;
  if (kIsSilent) return kOk;
  std::printf("device %d depth %zu stream %ld grid %u %u %u block %u %u %u shared %u:",
              int(function - kFirstContext), contexts.size(), long(stream), gx, gy, gz, bx, by, bz,
              shared);
  for (int i = 0; i < 6; ++i) std::printf(" %lld", parameters[0][i]);
  std::puts("");
  return std::fflush(stdout);
}

}  // namespace

extern "C" int cuGetProcAddress_v2(const char* name, void** function, int, uint64_t, int* status) {
  static const std::map<std::string, void*> known = {
      {"cuGetProcAddress", (void*)cuGetProcAddress_v2},
      {"cuInit", (void*)init},
      {"cuDeviceGet", (void*)device_get},
      {"cuDevicePrimaryCtxRetain", (void*)retain},
      {"cuCtxPushCurrent", (void*)push},
      {"cuCtxPopCurrent", (void*)pop},
      {"cuModuleLoadData", (void*)load},
      {"cuModuleGetFunction", (void*)get_function},
      {"cuLaunchKernel", (void*)launch},
  };
  const auto found = known.find(name);
  *function = found == known.end() ? nullptr : found->second;
  if (status) *status = *function ? 0 : 1;
  return kOk;
}
