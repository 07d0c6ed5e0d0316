// log(x) = e ln 2 + log(m), with x = 2^e m and m between 2/3 and 4/3.
#pragma once

#include "kernels/math/polynomial.h"

namespace neonrpc::math {

struct Decomposed {
  F32 exponent, mantissa;
};

// The mantissa is from `least` to twice that.
NEONRPC_INLINE Decomposed decompose_normal(F32 x, float least) {
  const I32 exponent = I32(U32(x) - U32(splat(least))) >> 23;
  return {to_float(exponent), F32(U32(x) - (U32(exponent) << 23))};
}

inline Decomposed decompose_positive(F32 x, float least) {
  const I32 subnormal = I32(x < 0x1p-126f);
  const Decomposed scaled = decompose_normal(select(subnormal, x * 0x1p23f, x), least);
  return {select(subnormal, scaled.exponent - 23.0f, scaled.exponent), scaled.mantissa};
}

struct Log {
  static constexpr size_t kInFlight = 4;
  // Whatever is not a positive normal number wraps or lands above the largest.
  static constexpr uint32_t kUsual = 0x7effffff;
  static U32 rarity(F32 x) { return U32(x) - 0x00800000u; }

  NEONRPC_INLINE static F32 common(F32 x) { return of(decompose_normal(x, kLeast)); }

  static F32 general(F32 x) {
    F32 y = select(I32(x < kInfinity), of(decompose_positive(x, kLeast)), x);
    y = select(I32(x == 0.0f), splat(-kInfinity), y);
    return select(I32(x < 0.0f), splat(kNan), y);
  }

 private:
  static constexpr float kLeast = 2.0f / 3;

  NEONRPC_INLINE static F32 of(Decomposed x) {
    const F32 f = x.mantissa - 1.0f;
    return fma(x.exponent, splat(kLn2[0]), fma(polynomial<kLog>(f), f * f, f));
  }
};

}  // namespace neonrpc::math
