// The innermost loops of an integer product: one panel of weights, by a block of pixels.
//
// With zero points p and q, the sum of (x - p)(w - q) is that of x w, less p times the sum of w -
// q, less q times the sum of x. The second is known from the packing, and the third is usually 0.
#pragma once

#include "kernels/integer/patches.h"
#include "kernels/integer/results.h"

namespace neonrpc {

struct Panel {
  const PanelHead& head;
  int x_zero;
  const int32_t* pixel_sums;  // null unless the weights have zero points
  const PanelResults& results;
  int16_t* room;  // for its weights, where the factors are that wide
};

// The row of a kernel that meets only padding. Its products are known, and so are not computed.
enum class Skip { kTop, kBottom, kNone };

// Pixels `begin` to `end`, by the first kVectors of the panel.
template <class Dots, size_t kRows, size_t kVectors, class Weight>
[[gnu::noinline]] void multiply_tiles(const Patches<typename Dots::Factor>& patches,
                                      const Panel& panel, const Weight* all, size_t begin,
                                      size_t end, Skip skip) {
  using namespace simd;
  const int padding = panel.x_zero + Dots::kOffset;
  typename Dots::Sums first[kVectors];
  NEONRPC_UNROLL
  for (size_t v = 0; v < kVectors; ++v) {
    U32 sums = U32(panel.results.first_sums(panel.head, v, padding));
    if (skip != Skip::kNone) {
      const auto& known = *reinterpret_cast<const BorderSums*>(
          panel.head.weights() + patches.segments * patches.length * kLevels);
      sums += load<U32>(known.rows[size_t(skip)] + v * kLanes) * uint32_t(padding);
    }
    first[v] = Dots::start(I32(sums));
  }
  const size_t skipped = skip == Skip::kNone ? 0 : patches.segments / 3;
  const size_t first_segment = skip == Skip::kTop ? skipped : 0, kept = patches.segments - skipped;
  const auto* const* all_starts = patches.starts + first_segment * patches.pixels;
  all += first_segment * patches.length * kLevels;
  for (size_t pixel = begin; pixel != end; pixel += kRows) {
    typename Dots::Sums sums[kRows][kVectors];
    NEONRPC_UNROLL
    for (size_t row = 0; row < kRows; ++row) {
      const auto* own = afresh(first);
      NEONRPC_UNROLL
      for (size_t v = 0; v < kVectors; ++v) sums[row][v] = own[v];
    }
    const Weight* weights = all;
    const auto* const* starts = all_starts + pixel;
    size_t segments = kept;
    do {
      const typename Dots::Factor* x[kRows];
      NEONRPC_UNROLL
      for (size_t row = 0; row < kRows; ++row) x[row] = starts[row];
      size_t k = 0;
      do {
        NEONRPC_UNROLL
        for (size_t step = 0; step < kDepthStep; step += Dots::kStep) {
          typename Dots::Factors factors[kRows];
          NEONRPC_UNROLL
          for (size_t row = 0; row < kRows; ++row) factors[row] = Dots::factors(x[row] + k + step);
          NEONRPC_UNROLL
          for (size_t v = 0; v < kVectors; ++v) {
            const auto w = Dots::weights(weights + step * kLevels + v * kLanes * Dots::kGroup);
            NEONRPC_UNROLL
            for (size_t row = 0; row < kRows; ++row) Dots::add(sums[row][v], w, factors[row]);
          }
        }
        weights += kDepthStep * kLevels;
      } while ((k += kDepthStep) != patches.length);
      starts += patches.pixels;
    } while (--segments > 0);

    I32 totals[kRows][kVectors];
    NEONRPC_UNROLL
    for (size_t row = 0; row < kRows; ++row) {
      NEONRPC_UNROLL
      for (size_t v = 0; v < kVectors; ++v) totals[row][v] = Dots::total(sums[row][v]);
    }
    if (panel.pixel_sums) {
      NEONRPC_UNROLL
      for (size_t row = 0; row < kRows; ++row) {
        NEONRPC_UNROLL
        for (size_t v = 0; v < kVectors; ++v) {
          const U32 zeros = load<U32>(panel.head.zeros + v * kLanes);
          totals[row][v] =
              I32(U32(totals[row][v]) - zeros * uint32_t(panel.pixel_sums[pixel + row]));
        }
      }
    }
    panel.results.write(pixel, totals);
  }
}

template <class Dots, size_t kVectors>
void multiply_down(const Patches<typename Dots::Factor>& patches, const Panel& panel) {
  using namespace simd;
  constexpr size_t kRows = Dots::kRows;
  constexpr bool kWidens = sizeof(typename Dots::Factor) > 1;
  const int8_t* weights = panel.head.weights();
  if (kWidens && patches.pixels >= kRows) {
    convert_runs<int16_t>(&weights, 1, patches.segments * patches.length * kLevels, 0,
                          {panel.room, 0});
  }
  const auto multiply = [&](size_t begin, size_t end, Skip skip) __attribute__((always_inline)) {
    const size_t whole = end - (end - begin) % kRows;
    if (whole < end) multiply_tiles<Dots, 1, kVectors>(patches, panel, weights, whole, end, skip);
    if (whole == begin) return;
    if constexpr (kWidens) {
      multiply_tiles<Dots, kRows, kVectors>(patches, panel, panel.room, begin, whole, skip);
    } else {
      multiply_tiles<Dots, kRows, kVectors>(patches, panel, weights, begin, whole, skip);
    }
  };
  // A border gets whole tiles, and those pixels that would be left over anyway.
  size_t left_over = patches.pixels % kRows;
  const auto share = [&](size_t pixels) {
    const size_t single = std::min(left_over, pixels % kRows);
    left_over -= single;
    return pixels - pixels % kRows + single;
  };
  const size_t top = share(patches.borders.top);
  const size_t bottom = patches.pixels - share(patches.borders.bottom);
  if (top > 0) multiply(0, top, Skip::kTop);
  multiply(top, bottom, Skip::kNone);
  if (bottom < patches.pixels) multiply(bottom, patches.pixels, Skip::kBottom);
}

template <class Dots>
void multiply_panel(const Patches<typename Dots::Factor>& patches, const Panel& panel,
                    size_t columns) {
  using namespace simd;
  constexpr size_t kHalf = divide_up(kLevelVectors, 2);
  (columns > kHalf * kLanes ? multiply_down<Dots, kLevelVectors>
                            : multiply_down<Dots, kHalf>)(patches, panel);
}

}  // namespace neonrpc
