// Cuts a product with packed weights into blocks that stay in the caches, and those into tiles.
#pragma once

#include <array>

#include "kernels/gemm_tile.h"
#include "runtime/thread_pool.h"

namespace neonrpc {

// `Shape` has the tallest tiles, of several panels and of one, and the widest for each height.
template <class Real, class Shape>
class BlockedProduct {
 public:
  static void multiply(const Context& context, size_t threads, const ProductOf<Real>& product,
                       const Matrix& weights) {
    const size_t rows = product.rows, columns = weights.columns;
    // A block of weights stays in the second-level cache while the rows pass over it.
    const size_t block_bytes = std::min<size_t>(processor.second_cache / 2, 128 << 10);
    if (rows <= kRowBlock && threads == 1 && weights.floats() * sizeof(float) <= block_bytes) {
      return multiply_block(context, product, weights, 0, rows, 0, columns);
    }
    const size_t depth = std::clamp<size_t>(weights.depth, 32, depth_block());
    const size_t width =
        round_up(divide_up(block_bytes / sizeof(Real), depth), kMostPanels * kPanel);
    const size_t across = divide_up(columns, width);
    const size_t tallest = across >= threads ? kRowBlock : divide_up(rows, threads);
    const size_t height = even_part(rows, std::min(tallest, kRowBlock));
    const size_t down = divide_up(rows, height), blocks = across * down;
    parallel_for(context, threads, blocks, [&](size_t block) {
      if (product.backwards && threads == 1) block = blocks - 1 - block;
      const size_t row = block % down * height, column = block / down * width;
      multiply_block(context, product, weights, row, std::min(height, rows - row), column,
                     std::min(width, columns - column));
    });
  }

 private:
  static constexpr size_t kRowBlock = 50 * Shape::kRows, kMostPanels = Shape::panels_for(1);

  using Kernel = void (*)(const Tiles<Real>&);
  struct Kernels {
    Kernel by_panels[kMostPanels], by_vectors[kPanelVectors<Real>];  // each less one
  };

  template <class Weight, size_t kRows, size_t... kPanels, size_t... kVectors>
  static constexpr Kernels by_width(std::index_sequence<kPanels...>,
                                    std::index_sequence<kVectors...>) {
    return {{TileSums<Real, Weight, kRows, kPanels + 1>::multiply...},
            {TileSums<Real, Weight, kRows, 1, true, kVectors + 1>::multiply...}};
  }

  template <class Weight, size_t... kIndex>
  static constexpr std::array<Kernels, sizeof...(kIndex)> by_rows(std::index_sequence<kIndex...>) {
    return {by_width<Weight, kIndex + 1>(std::make_index_sequence<Shape::panels_for(kIndex + 1)>(),
                                         std::make_index_sequence<kPanelVectors<Real>>())...};
  }

  static const Kernels& kernels_for(size_t rows, bool has_half_weights) {
    using Heights = std::make_index_sequence<Shape::kNarrowRows>;
    static constexpr auto kOfReals = by_rows<Real>(Heights()), kOfHalves = by_rows<Half>(Heights());
    return (has_half_weights ? kOfHalves : kOfReals)[rows - 1];
  }

  static void advance(Tiles<Real>& tiles, size_t rows, size_t columns) {
    tiles.panels += columns / kPanel * tiles.panel_stride;
    tiles.x.data += rows * tiles.x.stride;
    tiles.addend = tiles.addend.from(rows, columns);
    tiles.residual = tiles.residual.from(rows, columns);
    tiles.out.data = tiles.out[rows] + columns;
  }

  static void multiply_across(Tiles<Real>& tiles, size_t rows, size_t columns) {
    const size_t panels = std::min(columns / kPanel, Shape::panels_for(rows));
    tiles.across = panels > 0 ? columns / (panels * kPanel) : 1;
    tiles.columns = columns;
    const Kernels& kernels = kernels_for(rows, tiles.has_half_weights);
    (panels > 0 ? kernels.by_panels[panels - 1]
                : kernels.by_vectors[(columns - 1) / simd::kLanesOf<Real>])(tiles);
    const size_t done = tiles.across * panels * kPanel;
    if (panels == 0 || done == columns) return;
    Tiles<Real> rest = tiles;
    advance(rest, 0, done);
    multiply_across(rest, rows, columns - done);
  }

  // Tiles of nearly equal height, since a last tile of one row would run at half the speed.
  static void multiply_down(Tiles<Real>& tiles, size_t rows, size_t columns) {
    const size_t tallest = columns < 2 * kPanel ? Shape::kNarrowRows : Shape::kRows;
    if (rows <= tallest) return multiply_across(tiles, rows, columns);
    const size_t count = divide_up(rows, tallest), height = rows / count, taller = rows % count;
    if ((tiles.down = taller) > 0) multiply_across(tiles, height + 1, columns);
    advance(tiles, taller * (height + 1), 0);
    tiles.down = count - taller;
    multiply_across(tiles, height, columns);
  }

  // A tile's rows of x stay in the first-level cache. Halves are rounded after each block, so
  // theirs is long, and the same on every machine.
  static size_t depth_block() {
    return simd::kIsHalf<Real> ? 1 << 16 : processor.first_cache / (8 * sizeof(float));
  }

  static void multiply_block(const Context& context, const ProductOf<Real>& product,
                             const Matrix& weights, size_t row, size_t rows, size_t column,
                             size_t columns) {
    const Rows<Real> out{product.out[row] + column, product.out.stride};
    const bool halves = weights.precision == Precision::kFloat16;
    size_t k = 0;
    do {
      if (k > 0) context.stop_if_cancelled();
      const size_t depth = std::min(depth_block(), weights.depth - k);
      const bool last = k + depth == weights.depth;
      Tiles<Real> tiles{
          1,
          1,
          depth,
          columns,
          weights.data + column / kPanel * weights.panel_stride() + (k * kPanel >> halves),
          weights.panel_stride(),
          {product.x[row] + k, product.x.stride},
          k == 0 ? product.addend.from(row, column) : out,
          last ? product.residual.from(row, column) : Rows<const Real>{},
          out,
          last ? product.activation.ceiling() : 0,
          halves};
      multiply_down(tiles, rows, columns);
      k += depth;
    } while (k < weights.depth);
    if (product.activation.is_identity() || product.activation.rectifies()) return;
    if (out.stride == columns) return product.activation(out.data, rows * columns);
    for (size_t i = 0; i < rows; ++i) product.activation(out[i], columns);
  }
};

// Reading a weight costs about as much as four multiply-adds.
inline double work_of_product(size_t rows, const Matrix& weights) {
  return double(std::max<size_t>(rows, 4)) * std::max<size_t>(weights.depth, 4) * weights.columns;
}

}  // namespace neonrpc
