// The plain forms of what only NEON has a better trick for.
#pragma once

#include <cstring>
#include <utility>

#define NEONRPC_IS_NEON 0

namespace neonrpc::NEONRPC_ISA {

using Factors = const float*;
inline Factors factors_at(const float* four) { return four; }
inline Factors first_factor(const float* one) { return one; }
inline Factors load_factors(const float*& four) { return (four += 4) - 4; }
template <int kIndex>
F32 fma_factor(Factors factors, F32 b, F32 c) {
  return fma(splat(factors[kIndex]), b, c);
}

template <size_t kCount>
[[gnu::always_inline]] inline void load_vectors(const float*& from, F32 (&to)[kCount]) {
#pragma GCC unroll 4
  for (F32& vector : to) {
    std::memcpy(&vector, from, sizeof vector);
    from += sizeof vector / sizeof *from;
  }
}

template <size_t kCount>
[[gnu::always_inline]] inline void load_vectors(const uint16_t*& from, F32 (&to)[kCount]) {
#pragma GCC unroll 4
  for (F32& vector : to) {
    vector = load_halves(from);
    from += sizeof vector / sizeof(float);
  }
}

// dot_quads(w, x) sums the products of the four bytes in each lane.
struct ByteDots {
  static constexpr int kRows = sizeof(F32) / 16, kOffset = 0;
  using Sums = I32;
  struct Factors {
    U8 first, second;
  };

  static Factors factors(const int8_t* eight) {
    int32_t first, second;
    std::memcpy(&first, eight, 4);
    std::memcpy(&second, eight + 4, 4);
    return {U8(I32{} + first), U8(I32{} + second)};
  }
  static void add(Sums& sums, U8 first, U8 second, Factors x) {
    sums += dot_quads(first, x.first) + dot_quads(second, x.second);
  }
  static I32 total(Sums sums) { return sums; }
};

template <const auto& kCoefficients, size_t kLower>
[[gnu::always_inline]] inline F32 horner_twice(F32 sum, F32 x) {
  return fma(fma(sum, x, splat(kCoefficients[kLower + 1])), x, splat(kCoefficients[kLower]));
}

template <size_t kFirst, size_t... kLane>
F32 twice(F32 x, std::index_sequence<kLane...>) {
  return F32{x[kFirst + kLane / 2]...};
}
using Lanes = std::make_index_sequence<sizeof(F32) / sizeof(float)>;
inline F32 twice_low(F32 x) { return twice<0>(x, Lanes()); }
inline F32 twice_high(F32 x) { return twice<Lanes::size() / 2>(x, Lanes()); }

inline F32 load_pairs(const float* row, const uint32_t* places) {
  F64 pairs{};
#pragma GCC unroll 8
  for (size_t i = 0; i < Lanes::size() / 2; ++i) {
    double pair;
    std::memcpy(&pair, row + places[i], sizeof pair);
    pairs[i] = pair;
  }
  return F32(pairs);
}

inline F32 over_normal(F32 power, F32 x) { return power / x; }

inline F32 copy_sign(F32 x, F32 sign) { return F32(U32(x) | (U32(sign) & 0x80000000u)); }

inline I16 add_low_q7(I16 sum, U8 x) { return sum + widen_low(x) * 128; }
inline I16 add_high_q7(I16 sum, U8 x) { return sum + widen_high(x) * 128; }

}  // namespace neonrpc::NEONRPC_ISA
