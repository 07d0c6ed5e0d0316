// 512-bit registers for the x86 back end's arithmetic. It has no bytes or lookups, so the kernels
// that move data stay on AVX2; CMakeLists.txt lists the rest. simd.h states the contract.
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

// 24 accumulators, 4 weights and a factor use 29 of the 32 registers.
inline constexpr int kTileRows = 6, kTilePanels = 4;

inline F32 splat(float x) { return _mm512_set1_ps(x); }
inline F32 fma(F32 a, F32 b, F32 c) { return _mm512_fmadd_ps(a, b, c); }
inline F64 fma(F64 a, F64 b, F64 c) { return _mm512_fmadd_pd(a, b, c); }
inline F32 abs(F32 x) { return _mm512_abs_ps(x); }
inline F32 sqrt(F32 x) { return _mm512_sqrt_ps(x); }
inline F32 floor(F32 x) { return _mm512_floor_ps(x); }

// x86 returns the second operand for a NaN or a pair of zeros, so ask in both orders.
inline F32 minimum(F32 a, F32 b) { return _mm512_or_ps(_mm512_min_ps(a, b), _mm512_min_ps(b, a)); }
inline F32 maximum(F32 a, F32 b) { return -minimum(-a, -b); }
inline F32 at_most(F32 x, float limit) { return _mm512_min_ps(splat(limit), x); }
inline F32 at_least(F32 x, float limit) { return _mm512_max_ps(splat(limit), x); }
inline U32 greater(U32 a, U32 b) { return U32(_mm512_max_epu32(__m512i(a), __m512i(b))); }

inline F32 select(I32 mask, F32 a, F32 b) { return mask ? a : b; }
inline bool any_above(U32 x, uint32_t limit) {
  return _mm512_cmpgt_epu32_mask(__m512i(x), _mm512_set1_epi32(int(limit))) != 0;
}

inline F32 to_float(I32 x) { return _mm512_cvtepi32_ps(__m512i(x)); }
inline F64 widen_low(F32 x) { return _mm512_cvtps_pd(_mm512_castps512_ps256(x)); }
inline F64 widen_high(F32 x) { return _mm512_cvtps_pd(_mm512_extractf32x8_ps(x, 1)); }
inline F32 narrow(F64 low, F64 high) {
  return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high), 1);
}

inline F32 load_first(const float* from, size_t count) {
  return _mm512_maskz_loadu_ps(__mmask16((1u << count) - 1), from);
}
inline void store_first(float* to, F32 value, size_t count) {
  _mm512_mask_storeu_ps(to, __mmask16((1u << count) - 1), value);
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

}  // namespace neonrpc::avx512

#include "simd/from_memory.h"
