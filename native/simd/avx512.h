// The x86 back end on 512-bit registers (AVX-512 F, DQ and BW). simd.h states the contract.
#pragma once

// GCC 12 mistakes its own "undefined" vectors for uninitialised ones.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include <cstddef>
#include <cstdint>

namespace neonrpc::avx512 {

using F32 = float __attribute__((vector_size(64)));
using F64 = double __attribute__((vector_size(64)));
using I32 = int32_t __attribute__((vector_size(64)));
using U32 = uint32_t __attribute__((vector_size(64)));
using I16 = int16_t __attribute__((vector_size(64)));
using U8 = uint8_t __attribute__((vector_size(64)));
using Levels = int8_t __attribute__((vector_size(16)));

// 24 accumulators, 4 weights and a factor use 29 of the 32 registers.
inline constexpr int kTileRows = 6, kTilePanels = 4;
// A single panel needs more rows, to have enough sums in flight.
inline constexpr int kNarrowTileRows = 9;

inline F32 splat(float x) { return _mm512_set1_ps(x); }
inline F32 fma(F32 a, F32 b, F32 c) { return _mm512_fmadd_ps(a, b, c); }
inline F64 fma(F64 a, F64 b, F64 c) { return _mm512_fmadd_pd(a, b, c); }
inline F32 abs(F32 x) { return _mm512_abs_ps(x); }
inline F32 sqrt(F32 x) { return _mm512_sqrt_ps(x); }
inline F32 floor(F32 x) { return _mm512_floor_ps(x); }

// x86 returns the second operand for a NaN or a pair of zeros, so ask in both orders.
inline F32 minimum(F32 a, F32 b) { return _mm512_or_ps(_mm512_min_ps(a, b), _mm512_min_ps(b, a)); }
inline F32 maximum(F32 a, F32 b) { return -minimum(-a, -b); }
inline F32 larger(F32 a, F32 b) { return _mm512_max_ps(a, b); }
inline F32 at_most(F32 x, float limit) { return _mm512_min_ps(splat(limit), x); }
inline F32 at_least(F32 x, float limit) { return _mm512_max_ps(splat(limit), x); }
inline F32 rectify(F32 x) { return at_least(x, 0) + 0.0f; }
inline U32 greater(U32 a, U32 b) { return U32(_mm512_max_epu32(__m512i(a), __m512i(b))); }

inline F32 select(I32 mask, F32 a, F32 b) { return mask ? a : b; }
inline bool any_above(U32 x, uint32_t limit) {
  return _mm512_cmpgt_epu32_mask(__m512i(x), _mm512_set1_epi32(int(limit))) != 0;
}

inline F32 to_float(I32 x) { return _mm512_cvtepi32_ps(__m512i(x)); }
inline I32 round_to_int(F32 x) { return I32(_mm512_cvtps_epi32(x)); }
inline F64 widen_low(F32 x) { return _mm512_cvtps_pd(_mm512_castps512_ps256(x)); }
inline F64 widen_high(F32 x) { return _mm512_cvtps_pd(_mm512_extractf32x8_ps(x, 1)); }
inline F32 narrow(F64 low, F64 high) {
  return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high), 1);
}

inline I16 widen_low(U8 x) { return I16(_mm512_cvtepu8_epi16(_mm512_castsi512_si256(__m512i(x)))); }
inline I16 widen_high(U8 x) {
  return I16(_mm512_cvtepu8_epi16(_mm512_extracti64x4_epi64(__m512i(x), 1)));
}
inline I32 widen_low(I16 x) {
  return I32(_mm512_cvtepi16_epi32(_mm512_castsi512_si256(__m512i(x))));
}
inline I32 widen_high(I16 x) {
  return I32(_mm512_cvtepi16_epi32(_mm512_extracti64x4_epi64(__m512i(x), 1)));
}
inline I32 load_levels(const uint8_t* from) {
  return I32(_mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
}
inline I16 multiply_q15(I16 a, I16 b) { return I16(_mm512_mulhrs_epi16(__m512i(a), __m512i(b))); }

inline F32 load_halves(const uint16_t* from) {
  return _mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
}
inline void store_halves(uint16_t* to, F32 value) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_maskz_cvtps_ph(0xffff, value, 0));
}

// The multiply wants one side unsigned. Moving x's signs to w keeps each pair from saturating.
inline I32 dot_quads(U8 w, U8 x) {
  const __m512i signs =
      _mm512_mask_sub_epi8(__m512i(w), _mm512_movepi8_mask(__m512i(x)), __m512i{}, __m512i(w));
  const __m512i pairs = _mm512_maddubs_epi16(_mm512_abs_epi8(__m512i(x)), signs);
  return I32(_mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
}

inline I32 dot_pairs(I16 a, I16 b) { return I32(_mm512_madd_epi16(__m512i(a), __m512i(b))); }
inline I16 load_widened(const int8_t* from) {
  return I16(_mm512_cvtepi8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from))));
}
inline I16 load_shorts(const int16_t* from) {
  return I16(_mm512_cvtepu16_epi32(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from))));
}
inline void widen(Levels levels, I32 (&to)[1]) {
  to[0] = I32(_mm512_cvtepi8_epi32(__m128i(levels)));
}
inline Levels saturate(const I32 (&whole)[1]) {
  return Levels(_mm512_cvtsepi32_epi8(__m512i(whole[0])));
}

// Only pairs of bytes can be permuted. A level's middle bits pick a pair from each half of the
// table, its sign one of those, and its lowest bit one byte.
inline void look_up(const int8_t* table, const int8_t* x, size_t count, int8_t* out) {
  __m512i parts[4];
  for (int i = 0; i < 4; ++i) parts[i] = _mm512_loadu_si512(table + 64 * i);
  const auto for_high_bytes = [&](__m512i levels) {
    const __m512i places = _mm512_srli_epi16(levels, 9);
    return _mm512_mask_blend_epi16(_mm512_movepi16_mask(levels),
                                   _mm512_permutex2var_epi16(parts[0], places, parts[1]),
                                   _mm512_permutex2var_epi16(parts[2], places, parts[3]));
  };
  const __m512i pair_starts = _mm512_set4_epi32(0x0e0e0c0c, 0x0a0a0808, 0x06060404, 0x02020000);
  for (size_t i = 0; i < count; i += 64) {
    const __mmask64 inside = count - i < 64 ? ~(~uint64_t(0) << (count - i)) : ~uint64_t(0);
    const __m512i levels = _mm512_maskz_loadu_epi8(inside, x + i);
    const __m512i bytes = pair_starts | (levels & _mm512_set1_epi8(1));
    const __m512i low = _mm512_shuffle_epi8(for_high_bytes(_mm512_slli_epi16(levels, 8)), bytes);
    const __m512i both =
        _mm512_mask_shuffle_epi8(low, 0xaaaaaaaaaaaaaaaa, for_high_bytes(levels), bytes);
    _mm512_mask_storeu_epi8(out + i, inside, both);
  }
}

// Packing works within each quarter of a register; this restores the order.
inline __m512i in_order(__m512i packed) {
  return _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), packed);
}
inline I16 narrow(I32 low, I32 high) {
  return I16(in_order(_mm512_packs_epi32(__m512i(low), __m512i(high))));
}
template <int kShift>
U8 narrow_rounding(I16 low, I16 high) {
  if constexpr (kShift > 0) {
    const I16 scale = I16(_mm512_set1_epi16(1 << (15 - kShift)));
    low = multiply_q15(low, scale);
    high = multiply_q15(high, scale);
  }
  return U8(in_order(_mm512_packus_epi16(__m512i(low), __m512i(high))));
}

template <class Element>
void store_first(Element* to, U8 value, size_t count) {
  _mm512_mask_storeu_epi8(to, ~uint64_t(0) >> (64 - count * sizeof(Element)), __m512i(value));
}
inline F32 load_first(const float* from, size_t count) {
  return _mm512_maskz_loadu_ps(__mmask16((1u << count) - 1), from);
}
inline void store_first(float* to, F32 value, size_t count) {
  _mm512_mask_storeu_ps(to, __mmask16((1u << count) - 1), value);
}

inline constexpr I32 kEvens = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
inline F32 evens(F32 low, F32 high) { return _mm512_permutex2var_ps(low, __m512i(kEvens), high); }
inline F32 odds(F32 low, F32 high) {
  return _mm512_permutex2var_ps(low, __m512i(kEvens + 1), high);
}

// Four rounds of interleaving row i with row i + 8.
[[gnu::always_inline]] inline void transpose(F32 (&rows)[16]) {
  const I32 low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23}, high = low + 8;
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
    F32 mixed[16];
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) {
      mixed[i] = _mm512_permutex2var_ps(rows[i / 2], __m512i(i % 2 ? high : low), rows[i / 2 + 8]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) rows[i] = mixed[i];
  }
}

template <class Element, int kWidth>
class Lookup {
 public:
  static constexpr size_t kGroup = 16, kShortestRow = 16 * kWidth;

  Lookup(const uint32_t* windows, const uint8_t* indices, size_t)
      : windows_{windows[0], windows[1], windows[2], windows[3]},
        indices_(_mm512_loadu_si512(indices)) {}

  U8 operator()(const uint8_t* row) const {
    __m512i found{};
#pragma GCC unroll 4
    for (int part = 0; part < kWidth; ++part) {
      const auto quarter = [&](int i) {
        return _mm_loadu_si128(reinterpret_cast<const __m128i*>(row + windows_[i] + 16 * part));
      };
      __m512i bytes = _mm512_broadcast_i32x4(quarter(0));
#pragma GCC unroll 4
      for (int i = 1; i < 4; ++i)
        bytes = _mm512_mask_broadcast_i32x4(bytes, __mmask16(15 << 4 * i), quarter(i));
      const __mmask64 reaches = _mm512_cmpge_epu8_mask(indices_, _mm512_set1_epi8(char(16 * part)));
      found = part == 0 ? _mm512_shuffle_epi8(bytes, indices_)
                        : _mm512_mask_shuffle_epi8(found, reaches, bytes, indices_);
    }
    return U8(found);
  }

 private:
  size_t windows_[4];
  __m512i indices_;
};

// Floats can be permuted across the whole register, and a mask lets a window end with its row.
template <int kWidth>
class Lookup<float, kWidth> {
 public:
  static constexpr size_t kGroup = 64, kShortestRow = 0;

  Lookup(const uint32_t* windows, const uint8_t* indices, size_t window_bytes)
      : window_(windows[0]),
        last_(__mmask16(0xffff >> (16 * kWidth - window_bytes / 4))),
        indices_(_mm512_srli_epi32(_mm512_loadu_si512(indices), 26)) {}

  U8 operator()(const uint8_t* row) const {
    const auto part = [&](int i) {
      const uint8_t* from = row + window_ + 64 * i;
      return i == kWidth - 1 ? _mm512_maskz_loadu_ps(last_, from) : _mm512_loadu_ps(from);
    };
    const auto pair = [&](int i) {
      if (i == kWidth - 1) return _mm512_permutexvar_ps(indices_, part(i));
      return _mm512_permutex2var_ps(part(i), indices_, part(i + 1));
    };
    if constexpr (kWidth <= 2) return U8(pair(0));
    return U8(select(I32(indices_) < 32, pair(0), pair(2)));
  }

 private:
  size_t window_;
  __mmask16 last_;
  __m512i indices_;
};

}  // namespace neonrpc::avx512

#include "simd/plain.h"

namespace neonrpc::avx512 {

// VNNI takes unsigned factors. It is in assembly, so that the compiler uses it nowhere else.
struct FastestByteDots {
  static constexpr int kRows = 4, kOffset = 128;
  struct Sums {
    I32 first, second;
  };
  using Factors = ByteDots::Factors;

  static Factors factors(const int8_t* eight) {
    const Factors x = ByteDots::factors(eight);
    return {x.first ^ 0x80, x.second ^ 0x80};
  }
  static void add(Sums& sums, U8 first, U8 second, Factors x) {
    sums = {dot(sums.first, first, x.first), dot(sums.second, second, x.second)};
  }
  static I32 dot(I32 sum, U8 weights, U8 x) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weights));
    return sum;
  }
  static I32 total(Sums sums) { return sums.first + sums.second; }
};

}  // namespace neonrpc::avx512
