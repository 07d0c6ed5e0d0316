// The innermost loops of the matrix product: tiles of outputs that stay in registers.
#pragma once

#include "kernels/gemm.h"
#include "simd/simd.h"

namespace neonrpc {

// A grid of equal tiles, taken a row of tiles at a time.
struct Tiles {
  size_t down, across, depth;
  size_t columns;  // of a ragged tile
  const float* panels;
  size_t panel_stride;
  Rows<const float> x, addend, residual;
  Rows<float> out;
  float ceiling;  // if positive, results are rectified up to it
  bool halves;
};

inline constexpr int kPanelVectors = kPanel / simd::kLanes;

// kRows rows by kPanels panels. A ragged tile is the first kVectors of one panel, and the last of
// those may be partial. x is read in place: packing it would only add a pass. A Weight
// of uint16_t holds a half.
template <class Weight, int kRows, int kPanels, bool kRagged = false, int kVectors = kPanelVectors>
class TileSums {
 public:
  [[gnu::noinline]] static void multiply(const Tiles& tiles) {
    for (size_t row = 0; row < tiles.down * kRows; row += kRows) {
      for (size_t panel = 0; panel < tiles.across * kPanels; panel += kPanels) {
        TileSums sums;
        sums.start(tiles, row, panel * kPanel);
        sums.accumulate(tiles, row, panel);
        sums.finish(tiles, row, panel * kPanel);
      }
    }
  }

 private:
  NEONRPC_INLINE void start(const Tiles& tiles, size_t row, size_t column) {
    if (tiles.addend.data) {
      each(tiles, tiles.addend, row, column, [](simd::F32& sum, const float* at, size_t lanes) {
        sum = simd::load_lanes<kRagged>(at, lanes);
      });
    } else {
      each(tiles, tiles.out, row, column,
           [](simd::F32& sum, float*, size_t) { sum = simd::F32{}; });
    }
  }

  NEONRPC_INLINE void accumulate(const Tiles& tiles, size_t first_row, size_t panel) {
    const Weight* weights[kPanels];
    NEONRPC_UNROLL
    for (int p = 0; p < kPanels; ++p) {
      weights[p] = reinterpret_cast<const Weight*>(tiles.panels + (panel + p) * tiles.panel_stride);
    }
    const float* x[kRows];
    NEONRPC_UNROLL
    for (int row = 0; row < kRows; ++row) x[row] = tiles.x[first_row + row];
    for (const float* end = x[0] + tiles.depth / 4 * 4; x[0] != end;) {
      simd::Factors factors[kRows];
      NEONRPC_UNROLL
      for (int row = 0; row < kRows; ++row) factors[row] = simd::load_factors(x[row]);
      step(weights,
           [&](int row, auto b, auto c) { return simd::fma_factor<0>(factors[row], b, c); });
      step(weights,
           [&](int row, auto b, auto c) { return simd::fma_factor<1>(factors[row], b, c); });
      step(weights,
           [&](int row, auto b, auto c) { return simd::fma_factor<2>(factors[row], b, c); });
      step(weights,
           [&](int row, auto b, auto c) { return simd::fma_factor<3>(factors[row], b, c); });
    }
    _Pragma("GCC unroll 1") for (size_t k = 0; k < tiles.depth % 4; ++k) {
      step(weights,
           [&](int row, auto b, auto c) { return simd::fma(simd::splat(x[row][k]), b, c); });
    }
  }

  NEONRPC_INLINE void finish(const Tiles& tiles, size_t row, size_t column) {
    if (tiles.residual.data) {
      each(tiles, tiles.residual, row, column, [](simd::F32& sum, const float* at, size_t lanes) {
        sum += simd::load_lanes<kRagged>(at, lanes);
      });
    }
    simd::rectify_all(sums_, tiles.ceiling);
    each(tiles, tiles.out, row, column, [](simd::F32& sum, float* at, size_t lanes) {
      simd::store_lanes<kRagged>(at, sum, lanes);
    });
  }

  // Visits each sum with its place in `rows`, and how many of its lanes are inside the matrix.
  template <class Float, class Visit>
  NEONRPC_INLINE void each(const Tiles& tiles, Rows<Float> rows, size_t first_row, size_t column,
                           Visit visit) {
    const size_t columns = kRagged ? tiles.columns : kPanels * kPanel;
    Float* line = rows[first_row] + column;
    NEONRPC_UNROLL
    for (int row = 0; row < kRows; ++row, line += rows.stride) {
      NEONRPC_UNROLL
      for (size_t v = 0; v < kPanels * kVectors; ++v) {
        const bool is_last = v + 1 == kPanels * kVectors;
        visit(sums_[row][v], line + v * simd::kLanes,
              is_last ? columns - v * simd::kLanes : simd::kLanes);
      }
    }
  }

  template <class Accumulate>
  NEONRPC_INLINE void step(const Weight* (&weights)[kPanels], Accumulate accumulate) {
    NEONRPC_UNROLL
    for (int p = 0; p < kPanels; ++p) {
      simd::F32 b[kVectors];
      if constexpr (kVectors == kPanelVectors) {
        simd::load_vectors(weights[p], b);
      } else {
        NEONRPC_UNROLL
        for (int v = 0; v < kVectors; ++v) b[v] = widened(weights[p] + v * simd::kLanes);
        weights[p] += kPanel;
      }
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

  static simd::F32 widened(const float* from) { return simd::load(from); }
  static simd::F32 widened(const uint16_t* from) { return simd::load_halves(from); }

  simd::F32 sums_[kRows][kPanels * kVectors];
};

}  // namespace neonrpc
