// The transforms of one tile, 16 channels at a time. The loops over its rows and columns stay
// rolled: a tile does not fit in the registers, and unrolling only adds spills.
#pragma once

#include "kernels/gemm.h"
#include "kernels/winograd_transforms.h"

namespace neonrpc {

template <class Algorithm, class Real>
struct WinogradTile {
  static constexpr size_t kTile = Algorithm::kTile, kSide = Algorithm::kSide;
  static constexpr size_t kLanes = simd::kLanesOf<Real>;
  using V = simd::Vector<Real>;

  // The pixels of a square that lie in rows `begin` to `end`. Each column has its first, and the
  // step to the next. One outside the image has a step of 0, and some other place.
  template <class Element, size_t kCount>
  struct Square {
    Element* columns[kCount];
    size_t steps[kCount], begin, end;
  };
  using Input = Square<const Real, kSide>;
  using Output = Square<Real, kTile>;
  using Residual = Square<const Real, kTile>;

  // Position (i, j) is at columns[j] + offsets[j][i]. A column that is not needed is null.
  struct Positions {
    Real* columns[kSide];
    const size_t (*offsets)[kSide];
  };

  // Channels 0 to `count` of x become those from `first` on.
  [[gnu::noinline, gnu::flatten]] static void transform_input(const Input& x, size_t count,
                                                              const Positions& to, size_t first) {
    alignas(kCacheLine) Real half[kSide][kSide][kPanel];
    for (size_t row = 0; row < kSide; ++row) {
      if (row < x.begin || row >= x.end) simd::fill_bytes(0, sizeof half[row], half[row]);
    }
    for (size_t channel = 0; channel < count; channel += kPanel) {
      const Real* from[kSide];
      each<kSide>([&](size_t j) { from[j] = x.columns[j] + channel; });
      _Pragma("GCC unroll 1") for (size_t row = x.begin; row < x.end; ++row) {
        Real* line = simd::pinned(half[row][0]);
        each_vector([&](size_t lane) {
          Vectors<kSide, V> items;
          each<kSide>([&](size_t j) { items[j] = simd::load(from[j] + lane); });
          items = Algorithm::input(items);
          each<kSide>([&](size_t j) { simd::store(line + j * kPanel + lane, items[j]); });
        });
        each<kSide>([&](size_t j) { from[j] += x.steps[j]; });
      }
      _Pragma("GCC unroll 1") for (size_t j = 0; j < kSide; ++j) {
        if (!to.columns[j]) continue;
        Real* places[kSide];
        each<kSide>([&](size_t i) {
          places[i] = simd::pinned(to.columns[j] + first + channel + to.offsets[j][i]);
        });
        const Real* column = simd::pinned(half[0][j]);
        each_vector([&](size_t lane) {
          Vectors<kSide, V> items;
          each<kSide>([&](size_t i) { items[i] = simd::load(column + i * kSide * kPanel + lane); });
          items = Algorithm::input(items);
          each<kSide>([&](size_t i) { simd::store(places[i] + lane, items[i]); });
        });
      }
    }
  }

  // The reverse. It says whether the results were all finite, before any residual. The bias is only
  // for an algorithm with no carrier.
  template <bool kHasResidual>
  [[gnu::noinline, gnu::flatten]] static bool transform_output(const Positions& from, size_t first,
                                                               size_t count, const Real* bias,
                                                               const Residual& residual,
                                                               simd::Rectifier<Real> rectifier,
                                                               const Output& out) {
    alignas(kCacheLine) Real half[kSide][kTile][kPanel];
    for (size_t j = 0; j < kSide; ++j) {
      if (!from.columns[j]) simd::fill_bytes(0, sizeof half[j], half[j]);
    }
    V spoiled{};  // zero times anything that is not finite is NaN
    for (size_t channel = 0; channel < count; channel += kPanel) {
      _Pragma("GCC unroll 1") for (size_t j = 0; j < kSide; ++j) {
        if (!from.columns[j]) continue;
        const Real* places[kSide];
        each<kSide>([&](size_t i) {
          places[i] = simd::pinned(from.columns[j] + first + channel + from.offsets[j][i]);
        });
        Real* column = simd::pinned(half[j][0]);
        each_vector([&](size_t lane) {
          Vectors<kSide, V> items;
          each<kSide>([&](size_t i) { items[i] = simd::load(places[i] + lane); });
          const Vectors<kTile, V> results = Algorithm::output(items);
          each<kTile>([&](size_t k) { simd::store(column + k * kPanel + lane, results[k]); });
        });
      }
      Real* to[kTile];
      const Real* addends[kTile];
      each<kTile>([&](size_t k) {
        to[k] = out.columns[k] + channel;
        if (kHasResidual) addends[k] = residual.columns[k] + channel;
      });
      _Pragma("GCC unroll 1") for (size_t row = out.begin; row < out.end; ++row) {
        const Real* line = simd::pinned(half[0][row]);
        each_vector([&](size_t lane) {
          Vectors<kSide, V> items;
          each<kSide>([&](size_t j) { items[j] = simd::load(line + j * kTile * kPanel + lane); });
          const Vectors<kTile, V> results = Algorithm::output(items);
          V sums[1][kTile], total = results[0];
          each<kTile>([&](size_t k) {
            if (k > 0) total += results[k];
            sums[0][k] = results[k];
            if (Algorithm::kCarrier == kSide)
              sums[0][k] += simd::load(bias + first + channel + lane);
            if (kHasResidual) sums[0][k] += simd::load(addends[k] + lane);
          });
          spoiled = simd::fma(total, V{}, spoiled);
          rectifier(sums);
          each<kTile>([&](size_t k) { simd::store(to[k] + lane, sums[0][k]); });
        });
        each<kTile>([&](size_t k) {
          to[k] += out.steps[k];
          if (kHasResidual) addends[k] += out.steps[k];
        });
      }
    }
    return !simd::any_above(simd::load<simd::U32>(&spoiled), 0);
  }

 private:
  template <size_t kCount, class Visit>
  NEONRPC_INLINE static void each(Visit visit) {
    NEONRPC_UNROLL
    for (size_t i = 0; i < kCount; ++i) visit(i);
  }
  template <class Visit>
  NEONRPC_INLINE static void each_vector(Visit visit) {
    each<kPanel / kLanes>([&](size_t v) { visit(v * kLanes); });
  }
};

}  // namespace neonrpc
