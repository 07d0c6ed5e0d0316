// The fallback, in plain C++ a lane at a time. It is the definition that the others must match.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace neonrpc::portable {

using F32 = float __attribute__((vector_size(16)));
using F64 = double __attribute__((vector_size(16)));
using I32 = int32_t __attribute__((vector_size(16)));
using U32 = uint32_t __attribute__((vector_size(16)));
using I16 = int16_t __attribute__((vector_size(16)));
using U8 = uint8_t __attribute__((vector_size(16)));
using Levels = int8_t __attribute__((vector_size(16)));

inline constexpr int kTileRows = 2, kTilePanels = 1, kNarrowTileRows = 2;

// Kept out of line: inlining these loops everywhere makes the build slow and gains little.
template <class Vector, class Lane>
[[gnu::noinline]] Vector from_lanes(Lane lane) {
  Vector result{};
  for (int i = 0; i < int(sizeof result / sizeof result[0]); ++i) result[i] = lane(i);
  return result;
}

inline F32 splat(float x) { return F32{x, x, x, x}; }
[[gnu::noinline]] inline F32 fma(F32 a, F32 b, F32 c) {
  return from_lanes<F32>([&](int i) { return std::fma(a[i], b[i], c[i]); });
}
inline F64 fma(F64 a, F64 b, F64 c) {
  return F64{std::fma(a[0], b[0], c[0]), std::fma(a[1], b[1], c[1])};
}
inline F32 abs(F32 x) { return F32(I32(x) & 0x7fffffff); }
inline F32 sqrt(F32 x) {
  return from_lanes<F32>([&](int i) { return std::sqrt(x[i]); });
}
inline F32 floor(F32 x) {
  return from_lanes<F32>([&](int i) { return std::floor(x[i]); });
}

inline F32 select(I32 mask, F32 a, F32 b) { return F32((mask & I32(a)) | (~mask & I32(b))); }
inline U32 greater(U32 a, U32 b) { return U32(select(a > b, F32(a), F32(b))); }
inline bool any_above(U32 x, uint32_t limit) { return std::max({x[0], x[1], x[2], x[3]}) > limit; }

inline F32 minimum(F32 a, F32 b) {
  return select(a < b, a, select(b < a, b, F32(I32(a) | I32(b))));
}
inline F32 maximum(F32 a, F32 b) { return -minimum(-a, -b); }
inline F32 larger(F32 a, F32 b) { return select(a > b, a, b); }
inline F32 at_most(F32 x, float limit) { return select(x > limit, splat(limit), x); }
inline F32 at_least(F32 x, float limit) { return select(x < limit, splat(limit), x); }
inline F32 rectify(F32 x) { return at_least(x, 0) + 0.0f; }

inline F32 to_float(I32 x) { return __builtin_convertvector(x, F32); }
inline I32 round_to_int(F32 x) {
  return from_lanes<I32>([&](int i) { return int32_t(std::lrint(x[i])); });
}
inline F64 widen_low(F32 x) { return F64{x[0], x[1]}; }
inline F64 widen_high(F32 x) { return F64{x[2], x[3]}; }
inline F32 narrow(F64 low, F64 high) {
  return F32{float(low[0]), float(low[1]), float(high[0]), float(high[1])};
}

inline I16 widen_low(U8 x) {
  return from_lanes<I16>([&](int i) { return x[i]; });
}
inline I16 widen_high(U8 x) {
  return from_lanes<I16>([&](int i) { return x[i + 8]; });
}
inline I32 widen_low(I16 x) { return I32{x[0], x[1], x[2], x[3]}; }
inline I32 widen_high(I16 x) { return I32{x[4], x[5], x[6], x[7]}; }
inline I16 narrow(I32 low, I32 high) {
  return from_lanes<I16>(
      [&](int i) { return int16_t(std::clamp<int>(i < 4 ? low[i] : high[i - 4], -32768, 32767)); });
}
template <int kShift>
U8 narrow_rounding(I16 low, I16 high) {
  return from_lanes<U8>([&](int i) {
    const int rounded = ((i < 8 ? low[i] : high[i - 8]) + (1 << kShift) / 2) >> kShift;
    return uint8_t(std::clamp(rounded, 0, 255));
  });
}
inline I16 multiply_q15(I16 a, I16 b) {
  return from_lanes<I16>([&](int i) { return int16_t((a[i] * b[i] + (1 << 14)) >> 15); });
}

inline F32 load_halves(const uint16_t* from) {
  const U32 bits{from[0], from[1], from[2], from[3]}, shifted = (bits & 0x7fff) << 13;
  const F32 size =
      select(shifted >= 0x0f800000, F32(shifted | 0x7f800000), F32(shifted) * 0x1p112f);
  return F32(U32(size) | (bits & 0x8000) << 16);
}
inline void store_halves(uint16_t* to, F32 value) {
  // Adding a number whose last place is a half's last place does the rounding.
  const F32 size = at_most(abs(value), 65536);
  const F32 large = F32(U32(at_least(size, 0x1p-14f)) & 0x7f800000) * 0x1p13f;
  const U32 rounded = U32(((size + large) - large) * 0x1p-112f) >> 13;
  for (int i = 0; i < 4; ++i) {
    to[i] = uint16_t((std::isnan(value[i]) ? 0x7e00 : rounded[i]) | std::signbit(value[i]) << 15);
  }
}

inline I32 dot_quads(U8 w, U8 x) {
  return from_lanes<I32>([&](int lane) {
    int sum = 0;
    for (int i = 4 * lane; i < 4 * lane + 4; ++i) sum += int8_t(w[i]) * int8_t(x[i]);
    return sum;
  });
}

inline I32 dot_pairs(I16 a, I16 b) {
  return from_lanes<I32>([&](int i) { return a[2 * i] * b[2 * i] + a[2 * i + 1] * b[2 * i + 1]; });
}
inline I16 load_widened(const int8_t* from) {
  return from_lanes<I16>([&](int i) { return from[i]; });
}
inline I16 load_shorts(const int16_t* from) {
  return I16{from[0], 0, from[1], 0, from[2], 0, from[3], 0};
}
inline void widen(Levels levels, I32 (&to)[4]) {
  for (int v = 0; v < 4; ++v) to[v] = from_lanes<I32>([&](int i) { return levels[4 * v + i]; });
}
inline Levels saturate(const I32 (&whole)[4]) {
  return from_lanes<Levels>(
      [&](int i) { return int8_t(std::clamp<int>(whole[i / 4][i % 4], -128, 127)); });
}

inline F32 evens(F32 low, F32 high) { return F32{low[0], low[2], high[0], high[2]}; }
inline F32 odds(F32 low, F32 high) { return F32{low[1], low[3], high[1], high[3]}; }

inline void transpose(F32 (&rows)[4]) {
  const F32 a = rows[0], b = rows[1], c = rows[2], d = rows[3];
  for (int i = 0; i < 4; ++i) rows[i] = F32{a[i], b[i], c[i], d[i]};
}

template <class Element, int kWidth>
class Lookup {
 public:
  static constexpr size_t kGroup = 16, kShortestRow = 16 * kWidth;

  Lookup(const uint32_t* windows, const uint8_t* indices, size_t)
      : window_(windows[0]), indices_(indices) {}

  U8 operator()(const uint8_t* row) const {
    return from_lanes<U8>([&](int i) { return row[window_ + indices_[i]]; });
  }

 private:
  size_t window_;
  const uint8_t* indices_;
};

}  // namespace neonrpc::portable

#include "simd/plain.h"

namespace neonrpc::portable {
using FastestByteDots = ByteDots;
}
