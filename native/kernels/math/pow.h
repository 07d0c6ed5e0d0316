// x^y = 2^t with t = y log2(x). An error in t is a relative error in the result, so log2(x) needs
// more than a float: a pair of floats while y is small, and else a double. With x = 2^e m and
// s = (m - 1) / (m + 1), log2(x) = e + s P(s^2).
#pragma once

#include "kernels/math/log.h"

namespace neonrpc::math {

struct Pow {
  static constexpr size_t kInFlight = 3;
  // The bound keeps |y| within 16 and |t| below 125, and catches a NaN in y.
  static constexpr uint32_t kUsual = bits_of(124);
  static U32 rarity(F32 x, F32 y) {
    const F32 bound = (abs(decompose_normal(x, kLeast).exponent) + 7.75f) * abs(y);
    return U32(bound) | U32(Log::rarity(x) > Log::kUsual);
  }

  NEONRPC_INLINE static F32 common(F32 x, F32 y) {
    const auto [e, m] = decompose_normal(x, kLeast);
    const F32 f = m - 1.0f, s = f / (m + 1.0f), slope = splat(kLog2Slope);
    const F32 remainder = fma(-s, f, fma(s, splat(-2), f));  // of the division
    const F32 high = fma(s, slope, e);
    F32 low = fma(s, slope, e - high);
    low = fma(fma(-s, remainder, remainder), splat(kLog2Slope / 2), low);
    low = fma(s, polynomial<kLog2Rest>(s * s), low);

    const F32 rounded = fma(y, high + low, splat(kRounder));
    const F32 r = fma(y, low, fma(y, high, kRounder - rounded));
    return scale_normal(polynomial<kExp2>(r), rounded);
  }

  static F32 general(F32 x, F32 y) {
    const F32 base = abs(x), one = splat(1), zero = splat(0), infinity = splat(kInfinity);
    const Power t = power_of_two(decompose_positive(base, kLeast), y);
    const F32 rounded = t.approximate + kRounder;
    F32 result = scale_any(fraction(t, rounded), rounded);
    result = select(I32(rarity(base, y) > kUsual), result, common(base, y));

    const I32 extreme =
        I32(abs(t.approximate) > 160.0f) | I32(base == zero) | I32(base == infinity);
    result = select(extreme, select(I32(base > one) ^ I32(y < zero), infinity, zero), result);
    result = select(I32(base == one), one, result);

    const I32 integer = I32(floor(y) == y);
    const I32 odd = integer & I32(floor(y * 0.5f) != y * 0.5f);
    result = select(odd, copy_sign(result, x), result);
    const I32 undefined =
        (I32(x < zero) & I32(base < infinity) & ~integer) | I32(x != x) | I32(y != y);
    result = select(undefined, splat(kNan), result);
    return select(I32(x == one) | I32(y == zero), one, result);
  }

 private:
  // It keeps |log2 m| within 1/2, which makes e - high exact.
  static constexpr float kLeast = 0x1.6a09e8p-1f;

  struct Power {
    F64 low, high;
    F32 approximate;
  };

  NEONRPC_INLINE static F64 log2(F64 exponent, F64 mantissa) {
    const F64 s = (mantissa - 1.0) / (mantissa + 1.0);
    F64 sum = kLog2[std::size(kLog2) - 1] - F64{};
    NEONRPC_UNROLL
    for (size_t i = std::size(kLog2) - 1; i > 0; --i) sum = fma(sum, s * s, kLog2[i - 1] - F64{});
    return fma(s, sum, exponent);
  }

  NEONRPC_INLINE static Power power_of_two(Decomposed x, F32 y) {
    const F64 low = widen_low(y) * log2(widen_low(x.exponent), widen_low(x.mantissa));
    const F64 high = widen_high(y) * log2(widen_high(x.exponent), widen_high(x.mantissa));
    return {low, high, narrow(low, high)};
  }

  NEONRPC_INLINE static F32 fraction(const Power& t, F32 rounded) {
    const F32 n = rounded - kRounder;
    const F32 r = narrow(t.low - widen_low(n), t.high - widen_high(n));
    return polynomial<kExp2>(r);
  }
};

}  // namespace neonrpc::math
