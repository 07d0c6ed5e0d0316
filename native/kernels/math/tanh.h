// With |x| = n ln(2) / 2 + r and s = 2^n, the addition formula gives
//   tanh |x| = ((s - 1) + (s + 1) tanh r) / ((s + 1) + (s - 1) tanh r),
// which cancels nothing near zero and needs only a short polynomial. No input is rare.
#pragma once

#include "kernels/math/polynomial.h"

namespace neonrpc::math {

NEONRPC_INLINE F32 tanh(F32 x) {
  const F32 magnitude = at_most(abs(x), 10.0f);
  const F32 rounded = fma(magnitude, splat(2 * kLog2E), splat(kBiasedRounder));
  const F32 r = fma(rounded - kBiasedRounder, splat(-kLn2[0] / 2), magnitude);
  const F32 square = r * r;
  const F32 tanh_r = fma(polynomial<kTanh>(square), square * r, r);
  const F32 s = F32(U32(rounded) << 23);
  const F32 below = s - 1.0f, above = s + 1.0f;
  return copy_sign(fma(above, tanh_r, below) / fma(below, tanh_r, above), x);
}

}  // namespace neonrpc::math
