// Matrix products. Every output is summed in the order of the shared axis with fused
// multiply-adds, so its bits do not depend on tiling, threads or back end.
#pragma once

#include <cstddef>

#include "kernels/elementwise.h"
#include "kernels/rows.h"
#include "runtime/context.h"
#include "runtime/scratch.h"

namespace neonrpc {

inline constexpr size_t kPanel = 16;

// Weights, [depth, columns]. Packed, they lie in panels of 16 columns, each contiguous and padded
// with zeros. Row-major ones suit only a single row of x, for which packing would not pay.
struct Matrix {
  const float* data = nullptr;
  size_t depth = 0, columns = 0;
  bool packed = true;

  // An odd number of cache lines, so that panels read together do not share cache sets.
  size_t panel_stride() const { return (depth | 1) * kPanel; }
  size_t floats() const {
    return packed ? panel_stride() * divide_up(columns, kPanel) : depth * columns;
  }
  // Among matrices of this size that follow one another.
  Matrix operator[](size_t index) const {
    return {data + index * floats(), depth, columns, packed};
  }
};

// Element (k, column) is from[k * row_stride + column * column_stride]. One of the two is 1.
void pack(const Context& context, const float* from, size_t row_stride, size_t column_stride,
          size_t depth, size_t columns, float* out);

// out = activation(addend + x @ weights + residual). The addend may be `out` itself, and it and
// the residual may be absent.
struct Product {
  size_t rows;
  Rows<const float> x, addend;
  Rows<float> out;
  Activation activation{};
  // Starts from the last panel. Callers that alternate find the most recent weights still cached.
  bool backwards = false;
  Rows<const float> residual{};
};

void multiply(const Context& context, const Product& product, const Matrix& weights);

}  // namespace neonrpc
