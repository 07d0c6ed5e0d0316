// The AVX2 and FMA back end. simd.h states the contract.
#pragma once

#include <immintrin.h>

#include <cstddef>
#include <cstdint>

namespace neonrpc::avx2 {

using F32 = float __attribute__((vector_size(32)));
using F64 = double __attribute__((vector_size(32)));
using I32 = int32_t __attribute__((vector_size(32)));
using U32 = uint32_t __attribute__((vector_size(32)));
using I16 = int16_t __attribute__((vector_size(32)));
using U8 = uint8_t __attribute__((vector_size(32)));
using Levels = int8_t __attribute__((vector_size(16)));

// 12 accumulators, 2 weights and a factor use 15 of the 16 registers.
inline constexpr int kTileRows = 6, kTilePanels = 1, kNarrowTileRows = 6;

inline F32 splat(float x) { return _mm256_set1_ps(x); }
inline F32 fma(F32 a, F32 b, F32 c) { return _mm256_fmadd_ps(a, b, c); }
inline F64 fma(F64 a, F64 b, F64 c) { return _mm256_fmadd_pd(a, b, c); }
inline F32 abs(F32 x) { return _mm256_andnot_ps(splat(-0.0f), x); }
inline F32 sqrt(F32 x) { return _mm256_sqrt_ps(x); }
inline F32 floor(F32 x) { return _mm256_floor_ps(x); }

// x86 returns the second operand for a NaN or a pair of zeros, so ask in both orders.
inline F32 minimum(F32 a, F32 b) { return _mm256_or_ps(_mm256_min_ps(a, b), _mm256_min_ps(b, a)); }
inline F32 maximum(F32 a, F32 b) { return -minimum(-a, -b); }
inline F32 larger(F32 a, F32 b) { return _mm256_max_ps(a, b); }
inline F32 at_most(F32 x, float limit) { return _mm256_min_ps(splat(limit), x); }
inline F32 at_least(F32 x, float limit) { return _mm256_max_ps(splat(limit), x); }
inline F32 rectify(F32 x) { return at_least(x, 0) + 0.0f; }

inline __m256i first_lanes(size_t count) {
  return __m256i(I32{0, 1, 2, 3, 4, 5, 6, 7} < int32_t(count));
}
inline F32 load_first(const float* from, size_t count) {
  return _mm256_maskload_ps(from, first_lanes(count));
}
inline void store_first(float* to, F32 value, size_t count) {
  _mm256_maskstore_ps(to, first_lanes(count), value);
}

inline F32 select(I32 mask, F32 a, F32 b) { return _mm256_blendv_ps(b, a, F32(mask)); }
inline U32 greater(U32 a, U32 b) { return U32(_mm256_max_epu32(__m256i(a), __m256i(b))); }
inline bool any_above(U32 x, uint32_t limit) { return _mm256_movemask_ps(F32(x <= limit)) != 0xff; }

inline F32 to_float(I32 x) { return _mm256_cvtepi32_ps(__m256i(x)); }
inline I32 round_to_int(F32 x) { return I32(_mm256_cvtps_epi32(x)); }
inline F64 widen_low(F32 x) { return _mm256_cvtps_pd(_mm256_castps256_ps128(x)); }
inline F64 widen_high(F32 x) { return _mm256_cvtps_pd(_mm256_extractf128_ps(x, 1)); }
inline F32 narrow(F64 low, F64 high) {
  return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low));
}

inline I16 widen_low(U8 x) { return I16(_mm256_cvtepu8_epi16(_mm256_castsi256_si128(__m256i(x)))); }
inline I16 widen_high(U8 x) {
  return I16(_mm256_cvtepu8_epi16(_mm256_extracti128_si256(__m256i(x), 1)));
}
inline I32 widen_low(I16 x) {
  return I32(_mm256_cvtepi16_epi32(_mm256_castsi256_si128(__m256i(x))));
}
inline I32 widen_high(I16 x) {
  return I32(_mm256_cvtepi16_epi32(_mm256_extracti128_si256(__m256i(x), 1)));
}
inline I32 load_levels(const uint8_t* from) {
  return I32(_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
}
inline I16 multiply_q15(I16 a, I16 b) { return I16(_mm256_mulhrs_epi16(__m256i(a), __m256i(b))); }

inline F32 load_halves(const uint16_t* from) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
}
inline void store_halves(uint16_t* to, F32 value) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_cvtps_ph(value, 0));
}

// The multiply wants one side unsigned. Moving x's signs to w keeps each pair from saturating.
inline I32 dot_quads(U8 w, U8 x) {
  const __m256i pairs =
      _mm256_maddubs_epi16(_mm256_abs_epi8(__m256i(x)), _mm256_sign_epi8(__m256i(w), __m256i(x)));
  return I32(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
}

inline I32 dot_pairs(I16 a, I16 b) { return I32(_mm256_madd_epi16(__m256i(a), __m256i(b))); }
inline I16 load_widened(const int8_t* from) {
  return I16(_mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
}
inline I16 load_shorts(const int16_t* from) {
  return I16(_mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
}
inline void widen(Levels levels, I32 (&to)[2]) {
  to[0] = I32(_mm256_cvtepi8_epi32(__m128i(levels)));
  to[1] = I32(_mm256_cvtepi8_epi32(_mm_srli_si128(__m128i(levels), 8)));
}

// Packing works within each half of a register; the permutation restores the order.
inline I16 narrow(I32 low, I32 high) {
  return I16(_mm256_permute4x64_epi64(_mm256_packs_epi32(__m256i(low), __m256i(high)), 0xd8));
}
inline Levels saturate(const I32 (&whole)[2]) {
  const __m256i shorts = __m256i(narrow(whole[0], whole[1]));
  return Levels(
      _mm_packs_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1)));
}
template <int kShift>
U8 narrow_rounding(I16 low, I16 high) {
  if constexpr (kShift > 0) {
    const I16 scale = I16(_mm256_set1_epi16(1 << (15 - kShift)));
    low = multiply_q15(low, scale);
    high = multiply_q15(high, scale);
  }
  return U8(_mm256_permute4x64_epi64(_mm256_packus_epi16(__m256i(low), __m256i(high)), 0xd8));
}

template <int kPick>
F32 alternate(F32 low, F32 high) {
  return F32(_mm256_permute4x64_pd(F64(_mm256_shuffle_ps(low, high, kPick)), 0xd8));
}
inline F32 evens(F32 low, F32 high) { return alternate<0x88>(low, high); }
inline F32 odds(F32 low, F32 high) { return alternate<0xdd>(low, high); }

inline void transpose(F32 (&rows)[8]) {
  F32 quads[8];
#pragma GCC unroll 4
  for (int i = 0; i < 8; i += 4) {
    const F32 low01 = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
    const F32 high01 = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
    const F32 low23 = _mm256_unpacklo_ps(rows[i + 2], rows[i + 3]);
    const F32 high23 = _mm256_unpackhi_ps(rows[i + 2], rows[i + 3]);
    quads[i] = _mm256_shuffle_ps(low01, low23, 0x44);
    quads[i + 1] = _mm256_shuffle_ps(low01, low23, 0xee);
    quads[i + 2] = _mm256_shuffle_ps(high01, high23, 0x44);
    quads[i + 3] = _mm256_shuffle_ps(high01, high23, 0xee);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
    rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
  }
}

template <class Element, int kWidth>
class Lookup {
 public:
  static constexpr size_t kGroup = 16, kShortestRow = 16 * kWidth;

  Lookup(const uint32_t* windows, const uint8_t* indices, size_t)
      : low_(windows[0]), high_(windows[1]) {
    const U8 wanted = U8(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(indices)));
    // Saturation sets the top bit of an index outside this part, which makes the shuffle give 0.
#pragma GCC unroll 4
    for (int part = 0; part < kWidth; ++part) {
      indices_[part] = kWidth == 1 ? __m256i(wanted)
                                   : _mm256_adds_epu8(__m256i(wanted - uint8_t(16 * part)),
                                                      _mm256_set1_epi8(0x70));
    }
  }

  U8 operator()(const uint8_t* row) const {
    U8 found{};
#pragma GCC unroll 4
    for (int part = 0; part < kWidth; ++part) {
      const auto half = [&](size_t at) {
        return _mm_loadu_si128(reinterpret_cast<const __m128i*>(row + at + 16 * part));
      };
      const __m256i bytes = _mm256_set_m128i(half(high_), half(low_));
      found |= U8(_mm256_shuffle_epi8(bytes, indices_[part]));
    }
    return found;
  }

 private:
  size_t low_, high_;
  __m256i indices_[kWidth];
};

}  // namespace neonrpc::avx2

#include "simd/plain.h"

namespace neonrpc::avx2 {
using FastestByteDots = ByteDots;
}
