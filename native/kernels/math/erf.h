// Near zero erf is an odd polynomial. Further out it is 1 - erfc, and erfc keeps its relative
// accuracy in the tail, which is where GELU needs it.
#pragma once

#include "kernels/math/exp.h"

namespace neonrpc::math {

// For x of 0 or more. Past 9.25 it stays at 4e-39.
NEONRPC_INLINE F32 erfc(F32 x) {
  x = at_most(x, 9.25f);
  const F32 t = 2.0f / (2.0f + x), square = x * x;
  const F32 scaled = t * polynomial<kErfc>(t);
  return Exp::common(-square) * fma(fma(-x, x, square), scaled, scaled);
}

inline F32 erf(F32 x) {
  const F32 magnitude = abs(x), near = magnitude * polynomial<kErf>(x * x);
  return copy_sign(select(I32(magnitude > 0.75f), 1.0f - erfc(magnitude), near), x);
}

// x times the normal distribution's integral up to x.
inline F32 gelu(F32 x) {
  const F32 tail = 0.5f * erfc(abs(x) * 0.70710678f);
  return at_least(x, -14.0f) * select(I32(x < 0.0f), tail, 1.0f - tail);
}

}  // namespace neonrpc::math
