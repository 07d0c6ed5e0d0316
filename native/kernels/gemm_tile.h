// The innermost loop of the matrix product: a tile of outputs that stays in registers.
#pragma once

#include "kernels/gemm.h"
#include "simd/simd.h"

namespace neonrpc {

struct Tile {
  size_t depth;
  const float* panels;
  size_t panel_stride;
  Rows<const float> x, addend;
  Rows<float> out;
};

// kRows rows by kPanels whole panels. x is read in place: packing it would only add a pass.
template <int kRows, int kPanels>
class TileSums {
 public:
  [[gnu::noinline]] static void multiply(const Tile& tile) {
    TileSums sums;
    if (tile.addend.data) {
      sums.each([&](simd::F32& sum, int row, size_t column) {
        sum = simd::load(tile.addend[row] + column);
      });
    } else {
      sums.each([](simd::F32& sum, int, size_t) { sum = simd::splat(0); });
    }

    const float* weights[kPanels];
    NEONRPC_UNROLL
    for (int p = 0; p < kPanels; ++p) weights[p] = tile.panels + p * tile.panel_stride;
    const float* x[kRows];
    NEONRPC_UNROLL
    for (int row = 0; row < kRows; ++row) x[row] = tile.x[row];
    for (const float* end = x[0] + tile.depth / 4 * 4; x[0] != end;) {
      simd::Factors factors[kRows];
      NEONRPC_UNROLL
      for (int row = 0; row < kRows; ++row) factors[row] = simd::load_factors(x[row]);
      sums.step(weights,
                [&](int row, auto b, auto c) { return simd::fma_factor<0>(factors[row], b, c); });
      sums.step(weights,
                [&](int row, auto b, auto c) { return simd::fma_factor<1>(factors[row], b, c); });
      sums.step(weights,
                [&](int row, auto b, auto c) { return simd::fma_factor<2>(factors[row], b, c); });
      sums.step(weights,
                [&](int row, auto b, auto c) { return simd::fma_factor<3>(factors[row], b, c); });
    }
    _Pragma("GCC unroll 1") for (size_t k = 0; k < tile.depth % 4; ++k) {
      sums.step(weights,
                [&](int row, auto b, auto c) { return simd::fma(simd::splat(x[row][k]), b, c); });
    }

    const Rows<float> out = tile.out;
    sums.each([&](simd::F32& sum, int row, size_t column) { simd::store(out[row] + column, sum); });
  }

 private:
  static constexpr int kVectors = PackedMatrix::kPanel / simd::kLanes;

  template <class Visit>
  NEONRPC_INLINE void each(Visit visit) {
    NEONRPC_UNROLL
    for (int row = 0; row < kRows; ++row) {
      NEONRPC_UNROLL
      for (int v = 0; v < kPanels * kVectors; ++v) visit(sums_[row][v], row, v * simd::kLanes);
    }
  }

  template <class Accumulate>
  NEONRPC_INLINE void step(const float* (&weights)[kPanels], Accumulate accumulate) {
    NEONRPC_UNROLL
    for (int p = 0; p < kPanels; ++p) {
      simd::F32 b[kVectors];
      simd::load_vectors(weights[p], b);
      NEONRPC_UNROLL
      for (int row = 0; row < kRows; ++row) {
        NEONRPC_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          simd::F32& sum = sums_[row][p * kVectors + v];
          sum = accumulate(row, b[v], sum);
        }
      }
    }
  }

  simd::F32 sums_[kRows][kPanels * kVectors];
};

}  // namespace neonrpc
