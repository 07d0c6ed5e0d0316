// The one-dimensional transforms of F(m, 3): `weights` is G, `input` is B^T and `output` is A^T.
// Points come in pairs +p and -p, whose rows are the sum and the difference of an even and an odd
// part. docs/kernels.md prints the matrices.
#pragma once

#include <array>

#include "simd/simd.h"

namespace neonrpc {

template <size_t kCount>
using Vectors = std::array<simd::F32, kCount>;

// sum + factor * x
NEONRPC_INLINE simd::F32 plus(simd::F32 sum, float factor, simd::F32 x) {
  return simd::fma(simd::splat(factor), x, sum);
}

template <size_t kTile>
struct Winograd;

// Points 0, 1, -1 and infinity.
template <>
struct Winograd<2> {
  NEONRPC_INLINE static Vectors<4> weights(const Vectors<3>& w) {
    const simd::F32 even = (w[0] + w[2]) * 0.5f;
    return {w[0], plus(even, 0.5f, w[1]), plus(even, -0.5f, w[1]), w[2]};
  }
  NEONRPC_INLINE static Vectors<4> input(const Vectors<4>& d) {
    return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
  }
  NEONRPC_INLINE static Vectors<2> output(const Vectors<4>& m) {
    return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
  }
};

// Points 0, 1, -1, 2, -2 and infinity.
template <>
struct Winograd<4> {
  NEONRPC_INLINE static Vectors<6> weights(const Vectors<3>& w) {
    const simd::F32 even1 = (w[0] + w[2]) * (-1.0f / 6), even2 = plus(w[0], 4, w[2]) * (1.0f / 24);
    return {w[0] * 0.25f,
            plus(even1, -1.0f / 6, w[1]),
            plus(even1, 1.0f / 6, w[1]),
            plus(even2, 1.0f / 12, w[1]),
            plus(even2, -1.0f / 12, w[1]),
            w[2]};
  }
  NEONRPC_INLINE static Vectors<6> input(const Vectors<6>& d) {
    const simd::F32 even1 = plus(d[4], -4, d[2]), odd1 = plus(d[3], -4, d[1]);
    const simd::F32 even2 = d[4] - d[2], odd2 = d[3] - d[1];
    return {plus(even2, 4, d[0] - d[2]), even1 + odd1,          even1 - odd1,
            plus(even2, 2, odd2),        plus(even2, -2, odd2), plus(d[5] - d[3], -4, odd2)};
  }
  NEONRPC_INLINE static Vectors<4> output(const Vectors<6>& m) {
    const simd::F32 even1 = m[1] + m[2], odd1 = m[1] - m[2], even2 = m[3] + m[4],
                    odd2 = m[3] - m[4];
    return {m[0] + even1 + even2, plus(odd1, 2, odd2), plus(even1, 4, even2),
            plus(odd1 + m[5], 8, odd2)};
  }
};

// Points 0, 1, -1, 2, -2, 1/2, -1/2 and infinity.
template <>
struct Winograd<6> {
  NEONRPC_INLINE static Vectors<8> weights(const Vectors<3>& w) {
    const simd::F32 even1 = (w[0] + w[2]) * (-2.0f / 9), even2 = plus(w[0], 4, w[2]) * (1.0f / 90);
    const simd::F32 even3 = plus(w[2], 4, w[0]) * (8.0f / 45);
    return {w[0],
            plus(even1, -2.0f / 9, w[1]),
            plus(even1, 2.0f / 9, w[1]),
            plus(even2, 1.0f / 45, w[1]),
            plus(even2, -1.0f / 45, w[1]),
            plus(even3, 16.0f / 45, w[1]),
            plus(even3, -16.0f / 45, w[1]),
            w[2]};
  }
  NEONRPC_INLINE static Vectors<8> input(const Vectors<8>& d) {
    const simd::F32 even1 = plus(d[2] + d[6], -4.25f, d[4]), odd1 = plus(d[1] + d[5], -4.25f, d[3]);
    const simd::F32 shared = d[3] * -2.5f;
    const simd::F32 even2 = plus(plus(d[6], 0.25f, d[2]), -1.25f, d[4]);
    const simd::F32 odd2 = plus(plus(shared, 0.5f, d[1]), 2, d[5]);
    const simd::F32 even3 = plus(plus(d[6], 4, d[2]), -5, d[4]);
    const simd::F32 odd3 = plus(plus(shared, 2, d[1]), 0.5f, d[5]);
    return {plus(d[0] - d[6], 5.25f, d[4] - d[2]),
            even1 + odd1,
            even1 - odd1,
            even2 + odd2,
            even2 - odd2,
            even3 + odd3,
            even3 - odd3,
            plus(d[7] - d[1], 5.25f, d[3] - d[5])};
  }
  NEONRPC_INLINE static Vectors<6> output(const Vectors<8>& m) {
    const simd::F32 even1 = m[1] + m[2], even2 = m[3] + m[4], even3 = m[5] + m[6];
    const simd::F32 odd1 = m[1] - m[2], odd2 = m[3] - m[4], odd3 = m[5] - m[6];
    return {m[0] + even1 + even2 + even3,
            plus(plus(odd1, 2, odd2), 0.5f, odd3),
            plus(plus(even1, 4, even2), 0.25f, even3),
            plus(plus(odd1, 8, odd2), 0.125f, odd3),
            plus(plus(even1, 16, even2), 0.0625f, even3),
            plus(plus(odd1 + m[7], 32, odd2), 0.03125f, odd3)};
  }
};

// Calls body(tile) with the tile size, 2, 4 or 6, as a compile-time constant.
template <class Body>
void with_tile(size_t tile, Body body) {
  if (tile == 2) return body(std::integral_constant<size_t, 2>());
  if (tile == 4) return body(std::integral_constant<size_t, 4>());
  body(std::integral_constant<size_t, 6>());
}

}  // namespace neonrpc
