// What the math functions are built from.
//
// Each function is a struct. `common` is right for every lane whose `rarity` is at most `kUsual`,
// and `general` for all lanes. Where both apply they give the same bits, so that an element's
// result never depends on its neighbours. `kInFlight` vectors fit in NEON's registers at once.
// docs/kernels.md lists the largest errors.
#pragma once

#include <iterator>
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

// Horner's rule, over the coefficients from kBegin to below kEnd.
template <const auto& kCoefficients, size_t kBegin, size_t kEnd>
NEONRPC_INLINE F32 continue_polynomial(F32 x, F32 sum) {
  if constexpr (kEnd - kBegin >= 2) {
    sum = horner_twice<kCoefficients, kEnd - 2>(sum, x);
    return continue_polynomial<kCoefficients, kBegin, kEnd - 2>(x, sum);
  }
  return kEnd == kBegin ? sum : fma(sum, x, splat(kCoefficients[kBegin]));
}

// The constant term is coefficient kBegin.
template <const auto& kCoefficients, size_t kBegin = 0>
NEONRPC_INLINE F32 polynomial(F32 x) {
  constexpr size_t kDegree = std::size(kCoefficients) - 1;
  return continue_polynomial<kCoefficients, kBegin, kDegree>(x, splat(kCoefficients[kDegree]));
}

// The bits order positive floats as unsigned integers, with NaN above infinity.
// x is a whole number, and not 0.
constexpr uint32_t bits_of(int x) {
  uint32_t exponent = 150, mantissa = uint32_t(x < 0 ? -x : x);
  for (; mantissa < 1 << 23; mantissa *= 2) --exponent;
  return uint32_t(x < 0) << 31 | exponent << 23 | (mantissa - (1 << 23));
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
