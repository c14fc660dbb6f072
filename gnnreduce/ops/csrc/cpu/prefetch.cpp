#include "prefetch.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace gnnreduce {
namespace {

bool is_zen5_or_later() {
#ifdef __x86_64__
  unsigned a, b, c, d;
  if (!__get_cpuid(0, &a, &b, &c, &d) || b != signature_AMD_ebx) return false;
  // The family is the sum of two fields.
  return __get_cpuid(1, &a, &b, &c, &d) && (a >> 8 & 0xf) + (a >> 20 & 0xff) >= 0x1a;
#else
  return false;
#endif
}

}  // namespace

const bool kPrefetchesNear = is_zen5_or_later();

}  // namespace gnnreduce
