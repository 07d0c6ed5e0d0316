// What the math functions are built from.
//
// Each function is a struct. `common` is right for every lane that `rare` does not flag, and
// `general` for all lanes. Where both apply they give the same bits, so that an element's result
// never depends on its neighbours. docs/kernels.md lists the largest errors.
#pragma once

#include <limits>

#include "kernels/math/coefficients.h"
#include "simd/simd.h"

namespace neonrpc::math {

using namespace simd;

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kLog2E = 1.44269504f;

// Adding this to a small number rounds it to an integer, which lands in the sum's lowest bits.
inline constexpr float kRounder = 0x1.8p23f;
// The same, with the exponent's bias: shifting the sum's bits left by 23 then gives 2^integer.
inline constexpr float kBiasedRounder = kRounder + 127;

template <class Vector, class Scalar, size_t kCount>
NEONRPC_INLINE Vector polynomial(Vector x, const Scalar (&coefficients)[kCount]) {
  Vector sum = coefficients[kCount - 1] - Vector{};
  NEONRPC_UNROLL
  for (size_t i = kCount - 1; i > 0; --i) sum = fma(sum, x, coefficients[i - 1] - Vector{});
  return sum;
}

// x * 2^n, where `rounded` is n + kRounder and the result is a normal number.
inline F32 scale_normal(F32 x, F32 rounded) { return F32(U32(x) + (U32(rounded) << 23)); }

// The same for |n| < 250, in two steps, so that only the last can overflow or be subnormal.
inline F32 scale_any(F32 x, F32 rounded) {
  const U32 n = U32(rounded) - U32(splat(kRounder));
  const U32 half = U32(I32(n) >> 1);
  return x * F32((half + 127) << 23) * F32((n - half + 127) << 23);
}

}  // namespace neonrpc::math
