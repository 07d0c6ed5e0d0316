// sin(x) = (-1)^n sin(x - n pi) and cos(x) = (-1)^n sin(x - (n - 1/2) pi), for the nearest n.
#pragma once

#include "kernels/math/polynomial.h"

namespace neonrpc::math {

// The reduced angle for any finite x of at least 1, with the sign (-1)^n applied. x / pi is taken
// modulo 2 in fixed point, from just the 96 bits of 1 / pi that matter at x's exponent.
inline float reduce_huge_angle(uint32_t bits, bool cosine) {
  const uint64_t mantissa = (bits & 0x7fffff) | 0x800000;
  const uint32_t first_bit = (bits >> 23) - 150 + 31;
  const auto word = [&](uint32_t index) -> uint64_t {
    const uint32_t* pair = kInversePi + first_bit / 32 + index;
    return uint32_t((uint64_t(pair[0]) << 32 | pair[1]) >> (32 - first_bit % 32));
  };
  constexpr uint64_t kHalf = uint64_t(1) << 62;
  const uint64_t turns = (mantissa * word(0) << 32) + mantissa * word(1) +
                         (mantissa * word(2) >> 32) + (cosine ? kHalf : 0);
  const bool odd = (turns + kHalf) >> 63;
  const double angle = double(int64_t(turns << 1)) * 0x1p-64 * (double(kPi[0]) + kPi[1] + kPi[2]);
  return float(odd ? -angle : angle);
}

template <bool kCosine>
struct Sinusoid {
  static constexpr size_t kInFlight = 3;
  static constexpr uint32_t kUsual = bits_of(1 << 16);
  static U32 rarity(F32 x) { return U32(abs(x)); }

  NEONRPC_INLINE static F32 common(F32 x) {
    const F32 angle = abs(x);
    const F32 inverse_pi = splat(1 / kPi[0]);
    const F32 rounded = kCosine ? fma(angle, inverse_pi, splat(0.5f)) + kRounder
                                : fma(angle, inverse_pi, splat(kRounder));
    const F32 n = kCosine ? rounded - kRounder - 0.5f : rounded - kRounder;
    const F32 r = fma(n, splat(-kPi[2]), fma(n, splat(-kPi[1]), fma(n, splat(-kPi[0]), angle)));
    return F32(U32(finish(r, x)) ^ (U32(rounded) << 31));
  }

  static F32 general(F32 x) {
    const I32 huge = I32(rarity(x) > kUsual);
    const U32 bits = U32(abs(x));
    F32 r{};
    for (size_t i = 0; i < kLanes; ++i) {
      if (huge[i]) r[i] = bits[i] < 0x7f800000 ? reduce_huge_angle(bits[i], kCosine) : kNan;
    }
    return select(huge, finish(r, x), common(x));
  }

 private:
  NEONRPC_INLINE static F32 finish(F32 r, F32 x) {
    const F32 square = r * r;
    // Rounding can carry the sum just past 1.
    const F32 y = at_least(at_most(fma(polynomial<kSin>(square), square * r, r), 1), -1);
    return kCosine ? y : F32(U32(y) ^ U32(x) ^ U32(abs(x)));
  }
};

using Sin = Sinusoid<false>;
using Cos = Sinusoid<true>;

}  // namespace neonrpc::math
