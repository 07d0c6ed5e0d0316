// The NEON back end, for plain ARMv8.0-A. simd.h states the contract.
#pragma once

#include <arm_neon.h>

#include <cstddef>
#include <cstdint>

#define NEONRPC_IS_NEON 1

namespace neonrpc::neon {

using F32 = float32x4_t;
using F64 = float64x2_t;
using I32 = int32x4_t;
using U32 = uint32x4_t;
using I16 = int16x8_t;
using U8 = uint8x16_t;
using Levels = int8x16_t;

// 20 accumulators, 5 rows of factors and 4 weights use 29 of the 32 registers.
inline constexpr int kTileRows = 5, kTilePanels = 1, kNarrowTileRows = 5;

inline F32 splat(float x) { return vdupq_n_f32(x); }
inline F32 fma(F32 a, F32 b, F32 c) { return vfmaq_f32(c, a, b); }
inline F64 fma(F64 a, F64 b, F64 c) { return vfmaq_f64(c, a, b); }
// A 1 that an FMA may overwrite; see horner_twice.
inline F32 one_beside(F32 x) {
  static constexpr F32 kOne = {1, 1, 1, 1};
  F32 one;
  asm("ldr %q0, [%1]" : "=w"(one) : "r"(&kOne), "w"(x));
  return one;
}
inline F32 abs(F32 x) { return vabsq_f32(x); }
inline F32 sqrt(F32 x) { return vsqrtq_f32(x); }
inline F32 floor(F32 x) { return vrndmq_f32(x); }
// An A72 divides slowly. The estimate has 8 bits, a cubic step 24, and the last step rounds.
// The odd error breaks the one tie, for an x just below a power of two. All then round as in p / x.
inline F32 over_normal(F32 power, F32 x) {
  const F32 rough = vrecpeq_f32(x), error = F32(U32(vfmsq_f32(one_beside(rough), x, rough)) | 1);
  const F32 close = fma(rough, fma(error, error, error), rough);
  return power * fma(close, vfmsq_f32(one_beside(close), x, close), close);
}
inline F32 minimum(F32 a, F32 b) { return vminq_f32(a, b); }
inline F32 maximum(F32 a, F32 b) { return vmaxq_f32(a, b); }
inline F32 larger(F32 a, F32 b) { return vmaxq_f32(a, b); }
inline F32 at_most(F32 x, float limit) { return vminq_f32(x, splat(limit)); }
inline F32 at_least(F32 x, float limit) { return vmaxq_f32(x, splat(limit)); }
inline F32 rectify(F32 x) { return vmaxq_f32(x, splat(0)); }

inline F32 load_first(const float* from, size_t count) {
  if (count == 4) return vld1q_f32(from);
  if (count < 2) return count == 1 ? vld1q_lane_f32(from, splat(0), 0) : splat(0);
  const F32 pair = vcombine_f32(vld1_f32(from), vdup_n_f32(0));
  return count == 3 ? vld1q_lane_f32(from + 2, pair, 2) : pair;
}
inline void store_first(float* to, F32 value, size_t count) {
  if (count == 4) return vst1q_f32(to, value);
  if (count >= 2) vst1_f32(to, vget_low_f32(value));
  if (count == 3) vst1q_lane_f32(to + 2, value, 2);
  if (count == 1) vst1q_lane_f32(to, value, 0);
}

inline F32 select(I32 mask, F32 a, F32 b) { return vbslq_f32(vreinterpretq_u32_s32(mask), a, b); }
inline F32 copy_sign(F32 x, F32 sign) { return vbslq_f32(vdupq_n_u32(1u << 31), sign, x); }
inline U32 greater(U32 a, U32 b) { return vmaxq_u32(a, b); }
inline bool any_above(U32 x, uint32_t limit) { return vmaxvq_u32(x) > limit; }

inline F32 to_float(I32 x) { return vcvtq_f32_s32(x); }
inline I32 round_to_int(F32 x) { return vcvtnq_s32_f32(x); }
inline F64 widen_low(F32 x) { return vcvt_f64_f32(vget_low_f32(x)); }
inline F64 widen_high(F32 x) { return vcvt_high_f64_f32(x); }
inline F32 narrow(F64 low, F64 high) { return vcvt_high_f32_f64(vcvt_f32_f64(low), high); }

inline I16 widen_low(U8 x) { return vreinterpretq_s16_u16(vmovl_u8(vget_low_u8(x))); }
inline I16 widen_high(U8 x) { return vreinterpretq_s16_u16(vmovl_high_u8(x)); }
inline I32 widen_low(I16 x) { return vmovl_s16(vget_low_s16(x)); }
inline I32 widen_high(I16 x) { return vmovl_high_s16(x); }
inline I16 narrow(I32 low, I32 high) { return vqmovn_high_s32(vqmovn_s32(low), high); }
template <int kShift>
U8 narrow_rounding(I16 low, I16 high) {
  if constexpr (kShift == 0) {
    return vqmovun_high_s16(vqmovun_s16(low), high);
  } else {
    return vqrshrun_high_n_s16(vqrshrun_n_s16(low, kShift), high, kShift);
  }
}
inline I16 add_low_q7(I16 sum, U8 x) {
  return I16(vmlal_u8(uint16x8_t(sum), vget_low_u8(x), vget_low_u8(vdupq_n_u8(128))));
}
inline I16 add_high_q7(I16 sum, U8 x) {
  return I16(vmlal_high_u8(uint16x8_t(sum), x, vdupq_n_u8(128)));
}
inline I16 multiply_q15(I16 a, I16 b) { return vqrdmulhq_s16(a, b); }

inline F32 twice_low(F32 x) { return vzip1q_f32(x, x); }
inline F32 twice_high(F32 x) { return vzip2q_f32(x, x); }
inline F32 load_pairs(const float* row, const uint32_t* places) {
  return vcombine_f32(vld1_f32(row + places[0]), vld1_f32(row + places[1]));
}
inline F32 evens(F32 low, F32 high) { return vuzp1q_f32(low, high); }
inline F32 odds(F32 low, F32 high) { return vuzp2q_f32(low, high); }

inline void transpose(F32 (&rows)[4]) {
  const F64 even01 = vreinterpretq_f64_f32(vtrn1q_f32(rows[0], rows[1]));
  const F64 odd01 = vreinterpretq_f64_f32(vtrn2q_f32(rows[0], rows[1]));
  const F64 even23 = vreinterpretq_f64_f32(vtrn1q_f32(rows[2], rows[3]));
  const F64 odd23 = vreinterpretq_f64_f32(vtrn2q_f32(rows[2], rows[3]));
  rows[0] = vreinterpretq_f32_f64(vtrn1q_f64(even01, even23));
  rows[1] = vreinterpretq_f32_f64(vtrn1q_f64(odd01, odd23));
  rows[2] = vreinterpretq_f32_f64(vtrn2q_f64(even01, even23));
  rows[3] = vreinterpretq_f32_f64(vtrn2q_f64(odd01, odd23));
}

template <class Element, int kWidth>
class Lookup {
 public:
  static constexpr size_t kGroup = 16, kShortestRow = 16 * kWidth;

  Lookup(const uint32_t* windows, const uint8_t* indices, size_t)
      : window_(windows[0]), indices_(vld1q_u8(indices)) {}

  U8 operator()(const uint8_t* row) const {
    if constexpr (kWidth == 1) return vqtbl1q_u8(vld1q_u8(row + window_), indices_);
    if constexpr (kWidth == 2) return vqtbl2q_u8(vld1q_u8_x2(row + window_), indices_);
    if constexpr (kWidth == 3) return vqtbl3q_u8(vld1q_u8_x3(row + window_), indices_);
    if constexpr (kWidth == 4) return vqtbl4q_u8(vld1q_u8_x4(row + window_), indices_);
  }

 private:
  size_t window_;
  U8 indices_;
};

// Hides a pointer's value. The compiler then steps it within the load, in place of computing each
// address from a loop counter.
template <class Element>
void step(const Element*& pointer, size_t count) {
  const Element* next = pointer + count;  // a copy, since what assembly refers to stays in memory
  asm("" : "+r"(next));
  pointer = next;
}

// One load serves four steps of a product, since FMA can take its factor from a lane.
using Factors = F32;
inline Factors factors_at(const float* four) { return vld1q_f32(four); }
inline Factors first_factor(const float* one) { return splat(*one); }
inline Factors load_factors(const float*& four) {
  const Factors factors = vld1q_f32(four);
  step(four, 4);
  return factors;
}
template <int kIndex>
F32 fma_factor(Factors factors, F32 b, F32 c) {
  return vfmaq_laneq_f32(c, b, factors, kIndex);
}

// One register at a time: a load of several holds an in-order core up until it has them all.
[[gnu::always_inline]] inline void load_vectors(const float*& from, F32 (&to)[4]) {
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    asm("ldr %q0, %1" : "=w"(to[i]) : "m"(*reinterpret_cast<const float (*)[4]>(from + 4 * i)));
  }
  from += 16;
}

inline F32 load_halves(const uint16_t* from) {
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}
inline void store_halves(uint16_t* to, F32 value) {
  vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(value)));
}
[[gnu::always_inline]] inline void load_vectors(const uint16_t*& from, F32 (&to)[4]) {
#pragma GCC unroll 2
  for (int i = 0; i < 2; ++i) {
    const float16x8_t halves = vreinterpretq_f16_u16(vld1q_u16(from + 8 * i));
    to[2 * i] = vcvt_f32_f16(vget_low_f16(halves));
    to[2 * i + 1] = vcvt_high_f32_f16(halves);
  }
  from += 16;
}

// Two products fit in 16 bits. Each column has two lanes of sums until the end.
struct ByteDots {
  static constexpr int kRows = 2, kOffset = 0;
  struct Sums {
    I32 low, high;
  };
  struct Factors {
    int8x16_t first, second;
  };

  static Factors factors(const int8_t* eight) {
    const int32x2_t quads = vreinterpret_s32_s8(vld1_s8(eight));
    return {int8x16_t(vdupq_lane_s32(quads, 0)), int8x16_t(vdupq_lane_s32(quads, 1))};
  }
  static void add(Sums& sums, U8 first, U8 second, Factors x) {
    const int8x16_t a = int8x16_t(first), b = int8x16_t(second);
    const I16 low = vmull_s8(vget_low_s8(a), vget_low_s8(x.first));
    sums.low = vpadalq_s16(sums.low, vmlal_s8(low, vget_low_s8(b), vget_low_s8(x.second)));
    sums.high = vpadalq_s16(sums.high, vmlal_high_s8(vmull_high_s8(a, x.first), b, x.second));
  }
  static I32 total(Sums sums) { return vpaddq_s32(sums.low, sums.high); }
};

// Only the assembler is told of ARMv8.2, so the compiler cannot use it anywhere else.
struct FastestByteDots {
  static constexpr int kRows = 4, kOffset = 0;
  using Sums = I32;
  using Factors = int8x8_t;

  static Factors factors(const int8_t* eight) { return vld1_s8(eight); }
  static void add(Sums& sums, U8 first, U8 second, Factors x) {
    sums = dot<1>(dot<0>(sums, first, x), second, x);
  }
  // By value: an array that assembly refers to stays in memory.
  template <int kQuad>
  static I32 dot(I32 sum, U8 weights, Factors x) {
    asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.4b[%3]"
        : "+w"(sum)
        : "w"(weights), "w"(x), "i"(kQuad));
    return sum;
  }
  static I32 total(Sums sums) { return sums; }
};

// FMA overwrites its addend, so a constant in a register would be copied for each use, on the
// same pipes. A load makes a fresh one, and naming x keeps that load beside its use.
template <const auto& kCoefficients, size_t kLower>
[[gnu::always_inline]] inline F32 horner_twice(F32 sum, F32 x) {
  constexpr float a = kCoefficients[kLower + 1], b = kCoefficients[kLower];
  alignas(32) static constexpr F32 kPair[] = {{a, a, a, a}, {b, b, b, b}};
  F32 first, second;
  asm("ldr %q0, [%1]" : "=w"(first) : "r"(kPair), "w"(x));
  asm("ldr %q0, [%1, 16]" : "=w"(second) : "r"(kPair), "w"(x));
  return fma(fma(sum, x, first), x, second);
}

}  // namespace neonrpc::neon

#include "simd/neon_halves.h"
