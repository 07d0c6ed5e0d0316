#include "kernels/gemm.h"

#include <algorithm>

#include "kernels/gemm_blocks.h"
#include "kernels/transpose.h"

namespace neonrpc {
namespace {

using namespace simd;

struct FloatTiles {
  static constexpr size_t kRows = kTileRows, kNarrowRows = kNarrowTileRows;

  // Few rows take more panels at once, to have enough independent sums in flight.
  static constexpr size_t panels_for(size_t rows) {
    if (rows == 1) return std::max(4, 2 * kTilePanels);
    return rows > kRows ? 1 : std::max(rows == 2 ? 2 : 1, kTilePanels);
  }
};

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
  if (product.residual.data) add_onto(out, product.residual[row] + column, columns);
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
  const size_t threads = threads_for(context, work_of_product(rows, weights));
  if (weights.packed) {
    return BlockedProduct<float, FloatTiles>::multiply(context, threads, product, weights);
  }
  const size_t width = std::min<size_t>(round_up(columns / threads + 1, kPanel), 4096);
  const size_t across = divide_up(columns, width);
  parallel_for(context, threads, rows * across, [&](size_t i) {
    const size_t column = i % across * width;
    multiply_unpacked(product, weights, i / across, column, std::min(width, columns - column));
  });
}

}  // namespace neonrpc
