#include "kernels/gemm.h"

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/gemm_tile.h"
#include "kernels/transpose.h"
#include "runtime/thread_pool.h"

namespace neonrpc {
namespace {

using namespace simd;

constexpr size_t kRowBlock = 20 * kTileRows;

// Few rows take more panels at once, to have enough independent sums in flight.
constexpr size_t kMostPanels = std::max(4, 2 * kTilePanels);
constexpr size_t panels_for(size_t rows) {
  return rows == 1 ? kMostPanels : rows > kTileRows ? 1 : std::max(rows == 2 ? 2 : 1, kTilePanels);
}

using TileKernel = void (*)(const Tiles&);
struct TileKernels {
  TileKernel by_panels[kMostPanels], by_vectors[kPanelVectors];  // each less one
};

template <class Weight, size_t kRows, size_t... kPanels, size_t... kVectors>
constexpr TileKernels kernels_by_width(std::index_sequence<kPanels...>,
                                       std::index_sequence<kVectors...>) {
  return {{TileSums<Weight, kRows, kPanels + 1>::multiply...},
          {TileSums<Weight, kRows, 1, true, kVectors + 1>::multiply...}};
}

template <class Weight, size_t... kIndex>
constexpr std::array<TileKernels, kNarrowTileRows> kernels_by_rows(std::index_sequence<kIndex...>) {
  return {kernels_by_width<Weight, kIndex + 1>(std::make_index_sequence<panels_for(kIndex + 1)>(),
                                               std::make_index_sequence<kPanelVectors>())...};
}

// By rows less one.
template <class Weight>
constexpr auto kTileKernels = kernels_by_rows<Weight>(std::make_index_sequence<kNarrowTileRows>());

void advance(Tiles& tiles, size_t rows, size_t columns) {
  tiles.panels += columns / kPanel * tiles.panel_stride;
  tiles.x.data += rows * tiles.x.stride;
  tiles.addend = tiles.addend.from(rows, columns);
  tiles.residual = tiles.residual.from(rows, columns);
  tiles.out.data = tiles.out[rows] + columns;
}

void multiply_across(Tiles tiles, size_t rows, size_t columns) {
  for (;;) {
    const size_t panels = std::min(columns / kPanel, panels_for(rows));
    tiles.across = panels > 0 ? columns / (panels * kPanel) : 1;
    tiles.columns = columns;
    const TileKernels& kernels =
        (tiles.halves ? kTileKernels<uint16_t> : kTileKernels<float>)[rows - 1];
    (panels > 0 ? kernels.by_panels[panels - 1]
                : kernels.by_vectors[(columns - 1) / kLanes])(tiles);
    const size_t done = tiles.across * panels * kPanel;
    if (panels == 0 || done == columns) return;
    advance(tiles, 0, done);
    columns -= done;
  }
}

// Tiles of nearly equal height, since a last tile of one row would run at half the speed.
void multiply_down(Tiles& tiles, size_t rows, size_t columns) {
  const size_t tallest = columns < 2 * kPanel ? kNarrowTileRows : kTileRows;
  if (rows <= tallest) return multiply_across(tiles, rows, columns);
  const size_t count = divide_up(rows, tallest), height = rows / count, taller = rows % count;
  if ((tiles.down = taller) > 0) multiply_across(tiles, height + 1, columns);
  advance(tiles, taller * (height + 1), 0);
  tiles.down = count - taller;
  multiply_across(tiles, height, columns);
}

// A tile's rows of x stay in the first-level cache.
size_t depth_block() { return processor.first_cache / (8 * sizeof(float)); }

void multiply_block(const Context& context, const Product& product, const Matrix& weights,
                    size_t row, size_t rows, size_t column, size_t columns) {
  const Rows<float> out{product.out[row] + column, product.out.stride};
  const bool halves = weights.precision == Precision::kFloat16;
  size_t k = 0;
  do {
    if (k > 0) context.stop_if_cancelled();
    const size_t depth = std::min(depth_block(), weights.depth - k);
    const bool last = k + depth == weights.depth;
    Tiles tiles{1,
                1,
                depth,
                columns,
                weights.data + column / kPanel * weights.panel_stride() + (k * kPanel >> halves),
                weights.panel_stride(),
                {product.x[row] + k, product.x.stride},
                k == 0 ? product.addend.from(row, column) : out,
                last ? product.residual.from(row, column) : Rows<const float>{},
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

void multiply_unpacked(const Product& product, const Matrix& weights, size_t row, size_t column,
                       size_t columns) {
  float* out = product.out[row] + column;
  const float* x = product.x[row];
  if (!product.addend.data) {
    std::fill_n(out, columns, 0.0f);
  } else if (product.addend.data != product.out.data) {
    std::copy_n(product.addend[row] + column, columns, out);
  }
  const Rows<const float> w{weights.data + column, weights.columns};
  size_t k = 0;
  for (; k + 4 <= weights.depth; k += 4) {
    const F32 x0 = splat(x[k]), x1 = splat(x[k + 1]), x2 = splat(x[k + 2]), x3 = splat(x[k + 3]);
    const auto add_four = [&](F32 sum, F32 w0, F32 w1, F32 w2, F32 w3) {
      return fma(x3, w3, fma(x2, w2, fma(x1, w1, fma(x0, w0, sum))));
    };
    map(columns, out, add_four, out, w[k], w[k + 1], w[k + 2], w[k + 3]);
  }
  for (; k < weights.depth; ++k) {
    map(columns, out, [x0 = splat(x[k])](F32 sum, F32 w0) { return fma(x0, w0, sum); }, out, w[k]);
  }
  if (product.residual.data) {
    map(columns, out, [](F32 a, F32 b) { return a + b; }, out, product.residual[row] + column);
  }
  product.activation(out, columns);
}

}  // namespace

void pack(const Context& context, const float* from, size_t row_stride, size_t column_stride,
          size_t depth, size_t columns, float* out) {
  const Rows<float> panels{out, Matrix{out, depth, columns}.panel_stride()};
  if (columns % kPanel > 0) std::fill_n(panels[columns / kPanel], panels.stride, 0.0f);
  // Bands of rows keep both the reads and the writes within a few pages.
  for (size_t band = 0; band < depth; band += 32) {
    context.stop_if_cancelled();
    const size_t rows = std::min<size_t>(32, depth - band);
    for (size_t column = 0; column < columns; column += kPanel) {
      const size_t width = std::min(kPanel, columns - column);
      const float* corner = from + band * row_stride + column * column_stride;
      const Rows<float> to{panels[column / kPanel] + band * kPanel, kPanel};
      if (column_stride != 1) {
        transpose({corner, column_stride}, width, rows, to);
      } else if (width == kPanel) {
        for (size_t k = 0; k < rows; ++k) copy_floats(corner + k * row_stride, kPanel, to[k]);
      } else {
        for (size_t k = 0; k < rows; ++k) copy_floats(corner + k * row_stride, width, to[k]);
      }
    }
  }
}

void multiply(const Context& context, const Product& product, const Matrix& weights) {
  const size_t rows = product.rows, columns = weights.columns;
  if (rows == 0 || columns == 0) return;
  if (weights.precision == Precision::kInt8) return multiply_bytes(context, product, weights);
  // Reading a weight costs about as much as four multiply-adds.
  const size_t threads = threads_for(
      context, double(std::max<size_t>(rows, 4)) * std::max<size_t>(weights.depth, 4) * columns);
  if (!weights.packed) {
    const size_t width = std::min<size_t>(round_up(columns / threads + 1, kPanel), 4096);
    const size_t across = divide_up(columns, width);
    return parallel_for(context, threads, rows * across, [&](size_t i) {
      const size_t column = i % across * width;
      multiply_unpacked(product, weights, i / across, column, std::min(width, columns - column));
    });
  }

  // A block of weights stays in the second-level cache while the rows pass over it.
  const size_t block_floats =
      std::min<size_t>(processor.second_cache / 2, 128 << 10) / sizeof(float);
  if (rows <= kRowBlock && threads == 1 && weights.floats() <= block_floats) {
    return multiply_block(context, product, weights, 0, rows, 0, columns);
  }
  const size_t depth = std::clamp<size_t>(weights.depth, 32, depth_block());
  const size_t width = round_up(divide_up(block_floats, depth), kMostPanels * kPanel);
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

}  // namespace neonrpc
