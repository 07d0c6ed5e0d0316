// The one-dimensional transforms of F(m, 3): `weights` is G, `input` is B^T and `output` is A^T.
// Points come in pairs +p and -p, whose rows are the sum and the difference of an even and an odd
// part. docs/kernels.md prints the matrices.
#pragma once

#include <array>

#include "simd/simd.h"

namespace neonrpc {

template <size_t kCount, class V = simd::F32>
using Vectors = std::array<V, kCount>;

// sum + factor * x
template <class V>
NEONRPC_INLINE V plus(V sum, float factor, V x) {
  return simd::fma(simd::splat(factor, x), x, sum);
}

// A tile has kTile outputs from kSide inputs, by way of as many positions.
template <size_t kOutputs, size_t kStep>
struct WinogradSizes {
  static constexpr size_t kTile = kOutputs, kStride = kStep, kSide = (kTile - 1) * kStride + 3;
  // So many positions at each end reach only the output at that end.
  static constexpr size_t kEnds = kStride;
  // The position that reaches every output with weight 1, and so can carry the bias.
  static constexpr size_t kCarrier = kStride;
  // Which of the transformed weights a position takes.
  static constexpr size_t weight_of(size_t position) { return position; }
};

template <size_t kTile, size_t kStride = 1>
struct Winograd;

// Points 0, 1, -1 and infinity.
template <>
struct Winograd<2> : WinogradSizes<2, 1> {
  NEONRPC_INLINE static Vectors<4> weights(const Vectors<3>& w) {
    const simd::F32 even = (w[0] + w[2]) * 0.5f;
    return {w[0], plus(even, 0.5f, w[1]), plus(even, -0.5f, w[1]), w[2]};
  }
  template <class V>
  NEONRPC_INLINE static Vectors<4, V> input(const Vectors<4, V>& d) {
    return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
  }
  template <class V>
  NEONRPC_INLINE static Vectors<2, V> output(const Vectors<4, V>& m) {
    return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
  }
};

// Points 0, 1, -1, 2, -2 and infinity.
template <>
struct Winograd<4> : WinogradSizes<4, 1> {
  NEONRPC_INLINE static Vectors<6> weights(const Vectors<3>& w) {
    const simd::F32 even1 = (w[0] + w[2]) * (-1.0f / 6), even2 = plus(w[0], 4, w[2]) * (1.0f / 24);
    return {w[0] * 0.25f,
            plus(even1, -1.0f / 6, w[1]),
            plus(even1, 1.0f / 6, w[1]),
            plus(even2, 1.0f / 12, w[1]),
            plus(even2, -1.0f / 12, w[1]),
            w[2]};
  }
  template <class V>
  NEONRPC_INLINE static Vectors<6, V> input(const Vectors<6, V>& d) {
    const V even1 = plus(d[4], -4, d[2]), odd1 = plus(d[3], -4, d[1]);
    const V even2 = d[4] - d[2], odd2 = d[3] - d[1];
    return {plus(even2, 4, d[0] - d[2]), even1 + odd1,          even1 - odd1,
            plus(even2, 2, odd2),        plus(even2, -2, odd2), plus(d[5] - d[3], -4, odd2)};
  }
  template <class V>
  NEONRPC_INLINE static Vectors<4, V> output(const Vectors<6, V>& m) {
    const V even1 = m[1] + m[2], odd1 = m[1] - m[2], even2 = m[3] + m[4], odd2 = m[3] - m[4];
    return {m[0] + even1 + even2, plus(odd1, 2, odd2), plus(even1, 4, even2),
            plus(odd1 + m[5], 8, odd2)};
  }
};

// Points 0, 1, -1, 2, -2, 1/2, -1/2 and infinity.
template <>
struct Winograd<6> : WinogradSizes<6, 1> {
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
  template <class V>
  NEONRPC_INLINE static Vectors<8, V> input(const Vectors<8, V>& d) {
    const V even1 = plus(d[2] + d[6], -4.25f, d[4]), odd1 = plus(d[1] + d[5], -4.25f, d[3]);
    const V shared = d[3] * -2.5f;
    const V even2 = plus(plus(d[6], 0.25f, d[2]), -1.25f, d[4]);
    const V odd2 = plus(plus(shared, 0.5f, d[1]), 2, d[5]);
    const V even3 = plus(plus(d[6], 4, d[2]), -5, d[4]);
    const V odd3 = plus(plus(shared, 2, d[1]), 0.5f, d[5]);
    return {plus(d[0] - d[6], 5.25f, d[4] - d[2]),
            even1 + odd1,
            even1 - odd1,
            even2 + odd2,
            even2 - odd2,
            even3 + odd3,
            even3 - odd3,
            plus(d[7] - d[1], 5.25f, d[3] - d[5])};
  }
  template <class V>
  NEONRPC_INLINE static Vectors<6, V> output(const Vectors<8, V>& m) {
    const V even1 = m[1] + m[2], even2 = m[3] + m[4], even3 = m[5] + m[6];
    const V odd1 = m[1] - m[2], odd2 = m[3] - m[4], odd3 = m[5] - m[6];
    return {m[0] + even1 + even2 + even3,
            plus(plus(odd1, 2, odd2), 0.5f, odd3),
            plus(plus(even1, 4, even2), 0.25f, even3),
            plus(plus(odd1, 8, odd2), 0.125f, odd3),
            plus(plus(even1, 16, even2), 0.0625f, even3),
            plus(plus(odd1 + m[7], 32, odd2), 0.03125f, odd3)};
  }
};

// Points 0, 5/8, -5/8, 3/2, -3/2 and infinity. They round a third as much as Winograd<4>'s, for a
// few more operations, and every factor of the input and the output is exact in float16.
struct GentleWinograd : WinogradSizes<4, 1> {
  static constexpr size_t kCarrier = kSide;  // it has none
  static constexpr float a = 0.625f, b = 1.5f, aa = a * a, bb = b * b;

  NEONRPC_INLINE static Vectors<6> weights(const Vectors<3>& w) {
    constexpr float kNear = 0.5f / (aa * (aa - bb)), kFar = 0.5f / (bb * (bb - aa));
    const simd::F32 near = plus(w[0], aa, w[2]) * kNear, far = plus(w[0], bb, w[2]) * kFar;
    return {w[0] * (1 / (aa * bb)),    plus(near, a * kNear, w[1]), plus(near, -a * kNear, w[1]),
            plus(far, b * kFar, w[1]), plus(far, -b * kFar, w[1]),  w[2]};
  }
  template <class V>
  NEONRPC_INLINE static Vectors<6, V> input(const Vectors<6, V>& d) {
    const V even1 = plus(d[4], -bb, d[2]), odd1 = plus(d[3], -bb, d[1]);
    const V even2 = plus(d[4], -aa, d[2]), odd2 = plus(d[3], -aa, d[1]);
    return {plus(even1, -aa, plus(d[2], -bb, d[0])),
            plus(even1, a, odd1),
            plus(even1, -a, odd1),
            plus(even2, b, odd2),
            plus(even2, -b, odd2),
            plus(plus(d[5], -bb, d[3]), -aa, odd1)};
  }
  template <class V>
  NEONRPC_INLINE static Vectors<4, V> output(const Vectors<6, V>& m) {
    const V even1 = m[1] + m[2], odd1 = m[1] - m[2], even2 = m[3] + m[4], odd2 = m[3] - m[4];
    return {m[0] + even1 + even2, plus(odd1 * a, b, odd2), plus(even1 * aa, bb, even2),
            plus(plus(m[5], aa * a, odd1), bb * b, odd2)};
  }
};

// At a stride of 2, the outer taps meet only the even inputs, which is F(m, 2). The middle tap
// meets only the odd ones, which pass through as they are, and share one weight.

// Points 0, 1 and infinity.
template <>
struct Winograd<2, 2> : WinogradSizes<2, 2> {
  static constexpr size_t weight_of(size_t position) { return std::array{0, 1, 2, 1, 3}[position]; }

  NEONRPC_INLINE static Vectors<4> weights(const Vectors<3>& w) {
    return {w[0], w[1], w[0] + w[2], w[2]};
  }
  template <class V>
  NEONRPC_INLINE static Vectors<5, V> input(const Vectors<5, V>& d) {
    return {d[0] - d[2], d[1], d[2], d[3], d[4] - d[2]};
  }
  template <class V>
  NEONRPC_INLINE static Vectors<2, V> output(const Vectors<5, V>& m) {
    return {m[0] + m[1] + m[2], m[4] + m[3] + m[2]};
  }
};

// Points 0, 1, -1, 2 and infinity.
template <>
struct Winograd<4, 2> : WinogradSizes<4, 2> {
  static constexpr size_t weight_of(size_t position) {
    return std::array{0, 1, 2, 3, 4, 1, 1, 1, 5}[position];
  }

  NEONRPC_INLINE static Vectors<6> weights(const Vectors<3>& w) {
    return {w[0] * 0.5f,
            w[1],
            (w[0] + w[2]) * 0.5f,
            (w[2] - w[0]) * (1.0f / 6),
            plus(w[0], 2, w[2]) * (1.0f / 6),
            w[2]};
  }
  template <class V>
  NEONRPC_INLINE static Vectors<9, V> input(const Vectors<9, V>& d) {
    const V far = d[6] - d[2], rest = d[6] - d[4];
    return {plus(far, 2, d[0] - d[4]),
            d[1],
            d[2] + d[2] - rest,
            plus(rest, 2, d[2] - d[4]),
            far,
            d[3],
            d[5],
            d[7],
            plus(d[8] - d[4], -2, far)};
  }
  template <class V>
  NEONRPC_INLINE static Vectors<4, V> output(const Vectors<9, V>& m) {
    const V even = m[2] + m[3], odd = m[2] - m[3];
    return {(m[0] + m[1]) + (even + m[4]), plus(m[5] + odd, 2, m[4]), plus(m[6] + even, 4, m[4]),
            plus(m[8] + m[7] + odd, 8, m[4])};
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
