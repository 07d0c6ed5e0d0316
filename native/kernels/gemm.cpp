#include "kernels/gemm.h"

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/gemm_tile.h"
#include "runtime/thread_pool.h"

namespace neonrpc {
namespace {

using namespace simd;

constexpr size_t kPanel = PackedMatrix::kPanel;
constexpr size_t kDepthBlock = 1024;       // a tile's rows of x stay in the first-level cache
constexpr size_t kWeightBlock = 32 << 10;  // floats of weights that stay in the second
constexpr size_t kRowBlock = 20 * kTileRows;

// Few rows take more panels at once, to have enough independent sums in flight.
constexpr size_t kMostPanels = std::max(4, 2 * kTilePanels);
constexpr size_t panels_for(size_t rows) {
  return rows == 1 ? kMostPanels : std::max(rows == 2 ? 2 : 1, kTilePanels);
}

using TileKernels = std::array<void (*)(const Tile&), kMostPanels>;

template <size_t kRows, size_t... kIndex>
constexpr TileKernels kernels_by_panels(std::index_sequence<kIndex...>) {
  return {TileSums<kRows, kIndex + 1>::multiply...};
}

template <size_t... kIndex>
constexpr std::array<TileKernels, kTileRows> kernels_by_rows(std::index_sequence<kIndex...>) {
  return {kernels_by_panels<kIndex + 1>(std::make_index_sequence<panels_for(kIndex + 1)>())...};
}

// By rows and then by panels, each less one.
constexpr auto kTileKernels = kernels_by_rows(std::make_index_sequence<kTileRows>());

// The last panel may be narrower than the kernel, so it goes through a full-width copy.
void multiply_ragged(Tile tile, size_t rows, size_t columns) {
  float padded[kTileRows][kPanel] = {};
  const Rows<float> out = tile.out;
  if (tile.addend.data) {
    for (size_t row = 0; row < rows; ++row) std::copy_n(tile.addend[row], columns, padded[row]);
  }
  tile.addend = tile.out = {padded[0], kPanel};
  kTileKernels[rows - 1][0](tile);
  for (size_t row = 0; row < rows; ++row) std::copy_n(padded[row], columns, out[row]);
}

void multiply_across(Tile tile, size_t rows, size_t columns) {
  const size_t widest = panels_for(rows);
  while (columns >= kPanel) {
    const size_t panels = std::min(columns / kPanel, widest);
    kTileKernels[rows - 1][panels - 1](tile);
    tile.panels += panels * tile.panel_stride;
    tile.addend = tile.addend.from(0, panels * kPanel);
    tile.out.data += panels * kPanel;
    columns -= panels * kPanel;
  }
  if (columns > 0) multiply_ragged(tile, rows, columns);
}

void multiply_block(const Product& product, const PackedMatrix& weights, size_t first_row,
                    size_t rows, size_t column, size_t columns) {
  // Tiles of nearly equal height, since a last tile of one row would run at half the speed.
  const size_t tiles = divide_up(rows, kTileRows), height = rows / tiles, taller = rows % tiles;
  size_t k = 0;
  do {
    const size_t depth = std::min(kDepthBlock, weights.depth() - k);
    const Rows<const float> addend = k == 0 ? product.addend : product.out;
    for (size_t i = 0, row = first_row; i < tiles; row += height + (i++ < taller)) {
      multiply_across(
          {depth, weights.panel(column / kPanel) + k * kPanel, weights.panel_stride(),
           product.x.from(row, k), addend.from(row, column), product.out.from(row, column)},
          height + (i < taller), columns);
    }
    k += depth;
  } while (k < weights.depth());
  if (product.activation.is_identity()) return;
  for (size_t row = first_row; row < first_row + rows; ++row) {
    product.activation(product.out[row] + column, columns);
  }
}

// Reading a weight costs about as much as four multiply-adds.
double work_of(size_t rows, size_t depth, size_t columns) {
  return double(std::max<size_t>(rows, 4)) * std::max<size_t>(depth, 4) * columns;
}

void multiply_row(const Product& product, Matrix weights, size_t column, size_t columns) {
  float* out = product.out.data + column;
  const float* x = product.x.data;
  if (!product.addend.data) {
    std::fill_n(out, columns, 0.0f);
  } else if (product.addend.data != product.out.data) {
    std::copy_n(product.addend.data + column, columns, out);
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
  product.activation(out, columns);
}

}  // namespace

PackedMatrix::PackedMatrix(Rows<const float> weights, size_t depth, size_t columns)
    : depth_(depth), columns_(columns), panels_(panel_stride() * divide_up(columns, kPanel)) {
  if (columns == 0) return;
  // Bands of rows keep both the reads and the writes within a few pages.
  for (size_t band = 0; band < depth; band += 16) {
    for (size_t column = 0; column < columns; column += kPanel) {
      for (size_t k = band; k < std::min(band + 16, depth); ++k) {
        float* to = panel(column / kPanel) + k * kPanel;
        if (columns - column >= kPanel) {
          std::memcpy(to, weights[k] + column, kPanel * sizeof(float));
        } else {
          std::fill_n(to, kPanel, 0.0f);
          std::copy_n(weights[k] + column, columns - column, to);
        }
      }
    }
  }
}

void multiply(const Context& context, const Product& product, const PackedMatrix& weights) {
  const size_t rows = product.rows, columns = weights.columns();
  if (rows == 0 || columns == 0) return;
  const size_t depth = std::clamp<size_t>(weights.depth(), 32, kDepthBlock);
  const size_t width = round_up(kWeightBlock / depth, kMostPanels * kPanel);
  const size_t row_blocks = divide_up(rows, kRowBlock), height = divide_up(rows, row_blocks);
  const size_t blocks = divide_up(columns, width) * row_blocks;
  const size_t threads = threads_for(context, work_of(rows, weights.depth(), columns));
  parallel_for(context, threads, blocks, [&](size_t block) {
    if (product.backwards && threads == 1) block = blocks - 1 - block;
    const size_t row = block % row_blocks * height, column = block / row_blocks * width;
    if (row >= rows) return;
    multiply_block(product, weights, row, std::min(height, rows - row), column,
                   std::min(width, columns - column));
  });
}

void multiply(const Context& context, const Product& product, Matrix weights) {
  if (product.rows == 0) return;
  if (product.rows > 1) return multiply(context, product, PackedMatrix(weights));
  const size_t threads = threads_for(context, work_of(1, weights.depth, weights.columns));
  const size_t width = std::min<size_t>(round_up(weights.columns / threads + 1, kPanel), 4096);
  parallel_for(context, threads, divide_up(weights.columns, width), [&](size_t i) {
    multiply_row(product, weights, i * width, std::min(width, weights.columns - i * width));
  });
}

}  // namespace neonrpc
