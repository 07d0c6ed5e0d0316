#include "runtime/processor.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace neonrpc {

bool has_dot_product() {
#if defined(__ARM_FEATURE_DOTPROD)
  return true;
#elif defined(__aarch64__) && defined(__linux__)
  static const bool has = getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
  return has;
#elif defined(__x86_64__)
  return __builtin_cpu_supports("avx512vnni");
#else
  return false;
#endif
}

bool has_half_arithmetic() {
#if defined(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC)
  return true;
#elif defined(__aarch64__) && defined(__linux__)
  static const bool has = getauxval(AT_HWCAP) & HWCAP_ASIMDHP;
  return has;
#else
  return false;
#endif
}

}  // namespace neonrpc
