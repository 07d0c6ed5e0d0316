// exp(x) = 2^n exp(r), with n = round(x / ln 2) and r = x - n ln 2.
#pragma once

#include "kernels/math/polynomial.h"

namespace neonrpc::math {

struct Exp {
  static I32 rare(F32 x) { return ~I32(abs(x) <= 86.0f); }

  NEONRPC_INLINE static F32 common(F32 x) {
    const F32 rounded = fma(x, splat(kLog2E), splat(kRounder));
    return scale_normal(reduced(x, rounded), rounded);
  }

  static F32 general(F32 x) {
    x = at_least(at_most(x, 89.0f), -105.0f);
    const F32 rounded = fma(x, splat(kLog2E), splat(kRounder));
    return scale_any(reduced(x, rounded), rounded);
  }

 private:
  NEONRPC_INLINE static F32 reduced(F32 x, F32 rounded) {
    const F32 n = rounded - kRounder;
    const F32 r = fma(n, splat(-kLn2[1]), fma(n, splat(-kLn2[0]), x));
    return fma(r, polynomial(r, kExp), splat(1));
  }
};

}  // namespace neonrpc::math
