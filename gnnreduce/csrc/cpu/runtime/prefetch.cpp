#include "prefetch.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace gnnreduce {
namespace {

bool prefers_first_level() {
#ifdef __x86_64__
  unsigned a, b, c, d, vendor;
  if (!__get_cpuid(0, &a, &vendor, &c, &d) || !__get_cpuid(1, &a, &b, &c, &d)) return false;
  // The family and the model each have two fields.
  const unsigned family = (a >> 8 & 0xf) + (a >> 20 & 0xff);
  const unsigned model = (a >> 4 & 0xf) | (a >> 12 & 0xf0);
  const bool zen5_or_later = vendor == signature_AMD_ebx && family >= 0x1a;
  const bool skylake_xeon = vendor == signature_INTEL_ebx && family == 6 && model == 0x55;
  return zen5_or_later || skylake_xeon;
#else
  return false;
#endif
}

}  // namespace

const bool kPrefetchesNear = prefers_first_level();

}  // namespace gnnreduce
