// The innermost loops of the matrix product: tiles of outputs that stay in registers.
#pragma once

#include <utility>

#include "kernels/gemm.h"
#include "simd/simd.h"

namespace neonrpc {

// A grid of equal tiles, taken a row of tiles at a time.
template <class Real>
struct Tiles {
  size_t down, across, depth;
  size_t columns;  // of a ragged tile
  const float* panels;
  size_t panel_stride;
  Rows<const Real> x, addend, residual;
  Rows<Real> out;
  simd::Rectifier<Real> rectifier;
  bool has_half_weights;
};

template <class Real>
inline constexpr int kPanelVectors = kPanel / simd::kLanesOf<Real>;

// kRows rows by kPanels panels. A ragged tile is the first kVectors of one panel, and the last of
// those may be partial. x is read in place: packing it would only add a pass.
template <class Real, class Weight, int kRows, int kPanels, bool kRagged = false,
          int kVectors = kPanelVectors<Real>>
class TileSums {
 public:
  [[gnu::noinline, gnu::flatten]] static void multiply(const Tiles<Real>& tiles) {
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
  using Vector = simd::Vector<Real>;
  static constexpr size_t kLanes = simd::kLanesOf<Real>, kFactors = 16 / sizeof(Real);
  static constexpr size_t kWidth = kPanels * kVectors;

  NEONRPC_INLINE void start(const Tiles<Real>& tiles, size_t row, size_t column) {
    if (tiles.addend.data) {
      each(tiles, tiles.addend, row, column, [](Vector& sum, const Real* at, size_t lanes) {
        sum = simd::load_lanes<kRagged>(at, lanes);
      });
    } else {
      each([](Vector& sum, size_t) { sum = Vector{}; });
    }
  }

  NEONRPC_INLINE void accumulate(const Tiles<Real>& tiles, size_t first_row, size_t panel) {
    const Weight* weights[kPanels];
    NEONRPC_UNROLL
    for (int p = 0; p < kPanels; ++p) {
      weights[p] = reinterpret_cast<const Weight*>(tiles.panels + (panel + p) * tiles.panel_stride);
    }
    const Real* x[kRows];
    NEONRPC_UNROLL
    for (int row = 0; row < kRows; ++row) x[row] = simd::pinned(tiles.x[first_row + row]);
    if constexpr (simd::kIsHalf<Real>) {
      add_in_runs(x, weights, tiles.depth);
    } else {
      add_terms(x, weights, tiles.depth);
    }
  }

  NEONRPC_INLINE void add_in_runs(const Real* (&x)[kRows], const Weight* (&weights)[kPanels],
                                  size_t depth) {
    simd::F32 room[kRows * kWidth][2];
    for (size_t done = 0;;) {
      add_terms(x, weights, std::min(depth - done, kLongestHalfSum));
      if (depth <= kLongestHalfSum) return;
      auto* totals = simd::pinned(room);  // they would not fit in the registers
      if (done == 0) {
        each([&](Vector& sum, size_t i) {
          totals[i][0] = simd::widen_low(sum), totals[i][1] = simd::widen_high(sum);
        });
      } else if (done + kLongestHalfSum < depth) {
        each([&](Vector& sum, size_t i) {
          totals[i][0] += simd::widen_low(sum), totals[i][1] += simd::widen_high(sum);
        });
      } else {
        return each([&](Vector& sum, size_t i) {
          sum = simd::narrow(totals[i][0] + simd::widen_low(sum),
                             totals[i][1] + simd::widen_high(sum));
        });
      }
      done += kLongestHalfSum;
      each([](Vector& sum, size_t) { sum = Vector{}; });
    }
  }

  // It moves the pointers on, but x only by whole vectors of factors.
  NEONRPC_INLINE void add_terms(const Real* (&x)[kRows], const Weight* (&weights)[kPanels],
                                size_t depth) {
    decltype(simd::load_factors(x[0])) factors[kRows];
    for (const Real* end = x[0] + depth / kFactors * kFactors; x[0] != end;) {
      NEONRPC_UNROLL
      for (int row = 0; row < kRows; ++row) factors[row] = simd::load_factors(x[row]);
      steps(factors, weights, std::make_index_sequence<kFactors>());
    }
    // UBSan's check of a division in the loop's condition would detach the pragma.
    const size_t left = depth % kFactors;
    _Pragma("GCC unroll 1") for (size_t k = 0; k < left; ++k) {
      NEONRPC_UNROLL
      for (int row = 0; row < kRows; ++row) factors[row] = simd::first_factor(x[row] + k);
      step<0>(factors, weights);
    }
  }

  NEONRPC_INLINE void finish(const Tiles<Real>& tiles, size_t row, size_t column) {
    if (tiles.residual.data) {
      each(tiles, tiles.residual, row, column, [](Vector& sum, const Real* at, size_t lanes) {
        sum += simd::load_lanes<kRagged>(at, lanes);
      });
    }
    tiles.rectifier(sums_);
    each(tiles, tiles.out, row, column,
         [](Vector& sum, Real* at, size_t lanes) { simd::store_lanes<kRagged>(at, sum, lanes); });
  }

  template <class Visit>
  NEONRPC_INLINE void each(Visit visit) {
    NEONRPC_UNROLL
    for (size_t i = 0; i < kRows * kWidth; ++i) {
      visit(sums_[i / kWidth][i % kWidth], i);
    }
  }

  // Visits each sum with its place in `rows`, and how many of its lanes are inside the matrix.
  template <class Element, class Visit>
  NEONRPC_INLINE void each(const Tiles<Real>& tiles, Rows<Element> rows, size_t first_row,
                           size_t column, Visit visit) {
    const size_t last_lanes = kRagged ? tiles.columns - (kWidth - 1) * kLanes : kLanes;
    const auto all = [&](size_t lanes) __attribute__((always_inline)) {
      Element* line = rows[first_row] + column;
      NEONRPC_UNROLL
      for (int row = 0; row < kRows; ++row, line += rows.stride) {
        NEONRPC_UNROLL
        for (size_t v = 0; v < kWidth; ++v) {
          visit(sums_[row][v], line + v * kLanes, v + 1 == kWidth ? lanes : kLanes);
        }
      }
    };
    last_lanes == kLanes ? all(kLanes) : all(last_lanes);
  }

  template <class Factors, size_t... kIndex>
  NEONRPC_INLINE void steps(const Factors& factors, const Weight* (&weights)[kPanels],
                            std::index_sequence<kIndex...>) {
    (step<kIndex>(factors, weights), ...);
  }

  template <int kIndex, class Factors>
  NEONRPC_INLINE void step(const Factors& factors, const Weight* (&weights)[kPanels]) {
    NEONRPC_UNROLL
    for (int p = 0; p < kPanels; ++p) {
      Vector b[kVectors];
      if constexpr (kVectors == kPanelVectors<Real>) {
        simd::load_vectors(weights[p], b);
      } else {
        NEONRPC_UNROLL
        for (int v = 0; v < kVectors; ++v) b[v] = load_weights(weights[p] + v * kLanes);
        weights[p] += kPanel;
      }
      NEONRPC_UNROLL
      for (int row = 0; row < kRows; ++row) {
        NEONRPC_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          Vector& sum = sums_[row][p * kVectors + v];
          sum = simd::fma_factor<kIndex>(factors[row], b[v], sum);
        }
      }
    }
  }

  static Vector load_weights(const Weight* from) {
    if constexpr (std::is_same_v<Weight, Real>) {
      return simd::load(from);
    } else {
      return simd::load_halves(from);
    }
  }

  Vector sums_[kRows][kWidth];
};

}  // namespace neonrpc
