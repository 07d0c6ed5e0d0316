// With x = n ln 2 - r and s = 2^n, sigmoid(x) = s / (s + exp(r)). The 1 in exp(r) is added last,
// so that small results see one rounding in the denominator.
#pragma once

#include "kernels/math/exp.h"

namespace neonrpc::math {

struct Sigmoid {
  static constexpr size_t kInFlight = 4;
  // As unsigned integers, negative floats come after all the positive ones.
  static constexpr uint32_t kUsual = bits_of(-86);
  static U32 rarity(F32 x) { return U32(x); }

  NEONRPC_INLINE static F32 common(F32 x) {
    x = at_most(x, 20.0f);
    const F32 rounded = fma(x, splat(kLog2E), splat(kBiasedRounder));
    const F32 n = rounded - kBiasedRounder;
    const F32 r = fma(n, splat(kLn2[1]), fma(n, splat(kLn2[0]), -x));
    const F32 s = F32(U32(rounded) << 23);
    return over_normal(s, fma(r, polynomial<kExp, 1>(r), s) + 1.0f);
  }

  // Far to the left, 1 + exp(x) is 1.
  static F32 general(F32 x) { return select(I32(x < -86.0f), Exp::general(x), common(x)); }
};

// x * sigmoid(x)
struct Silu : Sigmoid {
  NEONRPC_INLINE static F32 common(F32 x) { return x * Sigmoid::common(x); }
  static F32 general(F32 x) { return x * Sigmoid::general(x); }
};

}  // namespace neonrpc::math
