// exp(x) = 2^n exp(r), with n = round(x / ln 2) and r = x - n ln 2.
#pragma once

#include "kernels/math/polynomial.h"

namespace neonrpc::math {

struct Exp {
  static constexpr size_t kInFlight = 4;
  static constexpr uint32_t kUsual = bits_of(86);
  static U32 rarity(F32 x) { return U32(abs(x)); }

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
    return polynomial<kExp>(r);
  }
};

}  // namespace neonrpc::math
