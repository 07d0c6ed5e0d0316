// simd/integer.h states the contract. A back end gives `widen`, `saturate`, `load_widened`,
// `load_shorts` and `dot_pairs`.
#pragma once

namespace neonrpc::NEONRPC_ISA {

NEONRPC_INLINE void centred(Levels levels, int8_t zero, F32 (&to)[kLevelVectors]) {
  I32 wide[kLevelVectors];
  widen(levels, wide);
  NEONRPC_UNROLL
  for (size_t v = 0; v < kLevelVectors; ++v) to[v] = to_float(wide[v] - zero);
}

using ZeroPoint = int32_t;

NEONRPC_INLINE Levels to_levels(const F32 (&sums)[kLevelVectors], ZeroPoint zero) {
  I32 whole[kLevelVectors];
  NEONRPC_UNROLL
  for (size_t v = 0; v < kLevelVectors; ++v) {
    whole[v] =
        I32(at_least(at_most(sums[v], kRounder + 256), kRounder - 256)) - (kRounderBits - zero);
  }
  return saturate(whole);
}

#if !defined(__AVX512BW__)
// Sixteen shuffles for each vector would be no quicker.
inline void look_up(const int8_t* table, const int8_t* x, size_t count, int8_t* out) {
  _Pragma("GCC unroll 8") for (size_t i = 0; i < count; ++i) out[i] = table[uint8_t(x[i])];
}
#endif

// Products of 16 bits: x86's multiply of bytes saturates.
struct PairedDots {
  using Factor = int16_t;
  using Sums = I32;
  using Factors = I16;
  using Weights = I16;
  static constexpr size_t kGroup = 2, kStep = 2;
  static constexpr int kRows = kLanes / 2, kOffset = 0;

  static Sums start(I32 sums) { return sums; }
  static Factors factors(const Factor* two) { return I16(I32{} + load<int32_t>(two)); }
  static Weights weights(const int8_t* at) { return load_widened(at); }
  static Weights weights(const int16_t* at) { return load<I16>(at); }
  static void add(Sums& sums, Weights w, Factors x) {
    sums = I32(U32(sums) + U32(dot_pairs(w, x)));
#if defined(__AVX2__)
    asm("" : "+x"(sums));  // or the compiler adds the products up first, and runs out of registers
#endif
  }
  static I32 total(Sums sums) { return sums; }
};

using FullRangeDots = PairedDots;

#if defined(__AVX512BW__)
struct FastestDots {
  using Factor = uint8_t;
  using Sums = I32;
  using Factors = U8;
  using Weights = U8;
  static constexpr size_t kGroup = 4, kStep = 4;
  static constexpr int kRows = 8, kOffset = 128;

  static Sums start(I32 sums) { return sums; }
  static Factors factors(const Factor* four) { return U8(I32{} + load<int32_t>(four)); }
  static Weights weights(const int8_t* at) { return load<U8>(at); }
  static void add(Sums& sums, Weights w, Factors x) { sums = FastestByteDots::dot(sums, w, x); }
  static I32 total(Sums sums) { return sums; }
};
#else
using FastestDots = PairedDots;
#endif

struct WideTaps {
  using Weight = int16_t;
  static constexpr size_t kGroup = 1;
  static constexpr bool kIsInterleaved = false;

  static void add_one(I32 (&sums)[kLevelVectors], Levels x, const Weight* weights) {
    I32 wide[kLevelVectors];
    widen(x, wide);
    NEONRPC_UNROLL
    for (size_t v = 0; v < kLevelVectors; ++v) {
      sums[v] += dot_pairs(I16(wide[v]), load_shorts(weights + v * kLanes));
    }
  }
  static void add(I32 (&sums)[kLevelVectors], const Levels (&x)[1], const Weight* weights) {
    add_one(sums, x[0], weights);
  }
};

using PairedTaps = WideTaps;
using FastestTaps = WideTaps;

}  // namespace neonrpc::NEONRPC_ISA
