// Arithmetic on eight float16 values, for where `has_half_arithmetic()`. Only the assembler is told
// of ARMv8.2, so the compiler cannot use it anywhere else. The names are those of simd.h.
#pragma once

namespace neonrpc::neon {

struct F16 {
  float16x8_t lanes;
};

#define NEONRPC_HALF_ASM ".arch armv8.2-a+fp16\n\t"
#define NEONRPC_HALF_FUNCTION(name, instruction)            \
  [[gnu::always_inline]] inline F16 name(F16 a, F16 b) {    \
    F16 result;                                             \
    asm(NEONRPC_HALF_ASM instruction " %0.8h, %1.8h, %2.8h" \
        : "=w"(result.lanes)                                \
        : "w"(a.lanes), "w"(b.lanes));                      \
    return result;                                          \
  }
NEONRPC_HALF_FUNCTION(operator+, "fadd")
NEONRPC_HALF_FUNCTION(operator-, "fsub")
NEONRPC_HALF_FUNCTION(operator*, "fmul")
NEONRPC_HALF_FUNCTION(operator/, "fdiv")
NEONRPC_HALF_FUNCTION(minimum, "fmin")
NEONRPC_HALF_FUNCTION(maximum, "fmax")
// 2 - a * b, the factor by which Newton's method mends b as a reciprocal of a.
NEONRPC_HALF_FUNCTION(reciprocal_step, "frecps")
#undef NEONRPC_HALF_FUNCTION

[[gnu::always_inline]] inline F16 fma(F16 a, F16 b, F16 c) {
  asm(NEONRPC_HALF_ASM "fmla %0.8h, %1.8h, %2.8h" : "+w"(c.lanes) : "w"(a.lanes), "w"(b.lanes));
  return c;
}

// The factors must be in one of the first 16 registers.
template <int kIndex>
[[gnu::always_inline]] inline F16 fma_factor(float16x8_t factors, F16 b, F16 c) {
  asm(NEONRPC_HALF_ASM "fmla %0.8h, %1.8h, %2.h[%3]"
      : "+w"(c.lanes)
      : "w"(b.lanes), "x"(factors), "i"(kIndex));
  return c;
}

inline uint16x8_t bits_of(F16 x) { return uint16x8_t(x.lanes); }
inline F16 from_bits(uint16x8_t bits) { return {float16x8_t(bits)}; }

// A bound beyond the range becomes infinite, which does not count as an overflow.
inline F16 splat_half(float x) {
  constexpr float kLargest = 65504, kInfinity = __builtin_inff();
  return {vdupq_n_f16(__fp16(x > kLargest ? kInfinity : x < -kLargest ? -kInfinity : x))};
}

inline F16 splat(float x, F16) { return splat_half(x); }
inline F16 operator-(F16 x) { return from_bits(bits_of(x) ^ 0x8000); }
inline F16 abs(F16 x) { return from_bits(bits_of(x) & 0x7fff); }
inline F16& operator+=(F16& a, F16 b) { return a = a + b; }
inline F16 operator*(F16 a, float b) { return a * splat_half(b); }
inline F16 at_most(F16 x, F16 limit) { return minimum(x, limit); }
inline F16 rectify(F16 x) { return maximum(x, F16{}); }
inline F32 widen_low(F16 x) { return vcvt_f32_f16(vget_low_f16(x.lanes)); }
inline F32 widen_high(F16 x) { return vcvt_high_f32_f16(x.lanes); }
inline F16 narrow(F32 low, F32 high) { return {vcvt_high_f16_f32(vcvt_f16_f32(low), high)}; }

inline F16 load(const uint16_t* from) { return from_bits(vld1q_u16(from)); }
inline void store(uint16_t* to, F16 value) { vst1q_u16(to, bits_of(value)); }

inline F16 load_first(const uint16_t* from, size_t count) {
  if (count == 8) return load(from);
  uint16x8_t bits{};
  while (count > 0) bits = vextq_u16(vld1q_dup_u16(from + --count), bits, 7);
  return from_bits(bits);
}
inline void store_first(uint16_t* to, F16 value, size_t count) {
  if (count == 8) return store(to, value);
  uint16x8_t bits = bits_of(value);
  for (size_t i = 0; i < count; ++i, bits = vextq_u16(bits, bits, 1)) {
    vst1q_lane_u16(to + i, bits, 0);
  }
}

inline float16x8_t first_factor(const uint16_t* one) { return float16x8_t(vld1q_dup_u16(one)); }
inline float16x8_t load_factors(const uint16_t*& eight) {
  const float16x8_t factors = float16x8_t(vld1q_u16(eight));
  step(eight, 8);
  return factors;
}

[[gnu::always_inline]] inline void load_vectors(const uint16_t*& from, F16 (&to)[2]) {
#pragma GCC unroll 2
  for (int i = 0; i < 2; ++i) {
    asm("ldr %q0, %1"
        : "=w"(to[i].lanes)
        : "m"(*reinterpret_cast<const uint16_t (*)[8]>(from + 8 * i)));
  }
  from += 16;
}

}  // namespace neonrpc::neon
