// x^y = 2^t with t = y log2(x). An error in t is a relative error in the result, so t is taken in
// double precision; its fraction then goes through a float polynomial.
#pragma once

#include "kernels/math/log.h"

namespace neonrpc::math {

struct Pow {
  // The bound keeps |t| below 125, from |log2 x| < |exponent| + 1, and catches a NaN in y.
  static constexpr uint32_t kUsual = bits_of(124);
  static U32 rarity(F32 x, F32 y) {
    const F32 bound = fma(abs(decompose_normal(x).exponent), abs(y), abs(y));
    return U32(bound) | U32(Log::rarity(x) > Log::kUsual);
  }

  NEONRPC_INLINE static F32 common(F32 x, F32 y) {
    const Power t = power_of_two(decompose_normal(x), y);
    const F32 rounded = t.approximate + kRounder;
    return scale_normal(fraction(t, rounded), rounded);
  }

  static F32 general(F32 x, F32 y) {
    const F32 base = abs(x), one = splat(1), zero = splat(0), infinity = splat(kInfinity);
    const Power t = power_of_two(decompose_positive(base), y);
    const F32 rounded = t.approximate + kRounder;
    F32 result = scale_any(fraction(t, rounded), rounded);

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
