// Matrix products. Every output is summed in the order of the shared axis with fused
// multiply-adds, so its bits do not depend on tiling, threads or back end.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/elementwise.h"
#include "kernels/rows.h"
#include "runtime/context.h"
#include "runtime/scratch.h"

namespace neonrpc {

inline constexpr size_t kPanel = 16;

enum class Precision { kFloat32, kFloat16, kInt8 };

// A panel of bytes is cut into spans of this depth, so that no sum overflows. Each span is this
// head, and then [depth / 4, column, 4] bytes, padded with zeros to a depth that 8 divides.
inline constexpr size_t kByteSpan = 4096;
struct SpanHead {
  float scales[kPanel];
  int32_t sums[kPanel];
};

// Weights, [depth, columns]. Packed, they lie in panels of 16 columns, each contiguous and padded
// with zeros. Row-major ones suit only a single row of x, for which packing would not pay.
struct Matrix {
  const float* data = nullptr;  // sizes count floats, whatever the precision
  size_t depth = 0, columns = 0;
  bool packed = true;
  Precision precision = Precision::kFloat32;

  // An odd number of cache lines, so that panels read together do not share cache sets.
  size_t panel_stride() const {
    if (precision == Precision::kFloat32) return (depth | 1) * kPanel;
    if (precision == Precision::kFloat16) return (divide_up(depth, 2) | 1) * kPanel;
    return (2 * (divide_up(depth, 8) + divide_up(depth, kByteSpan)) | 1) * kPanel;
  }
  size_t floats() const {
    return packed ? panel_stride() * divide_up(columns, kPanel) : depth * columns;
  }
  // Among matrices of this size that follow one another.
  Matrix operator[](size_t index) const {
    return {data + index * floats(), depth, columns, packed, precision};
  }
};

// Element (k, column) is from[k * row_stride + column * column_stride]. One of the two is 1.
void pack(const Context& context, const float* from, size_t row_stride, size_t column_stride,
          size_t depth, size_t columns, float* out);

// The same to a lower precision, by way of `narrowing_floats(depth)` of scratch. It gives the
// largest magnitude among the weights.
float pack_narrow(const Context& context, const float* from, size_t row_stride,
                  size_t column_stride, const Matrix& form, float* out, float* scratch);
inline size_t narrowing_floats(size_t depth) {
  return (round_up(std::min(depth, kByteSpan), 8) + 1) * kPanel;
}

// out = activation(addend + x @ weights + residual). The addend may be `out` itself, and it and
// the residual may be absent.
template <class Real>
struct ProductOf {
  size_t rows;
  Rows<const Real> x, addend;
  Rows<Real> out;
  Activation activation{};
  // Starts from the last panel. Callers that alternate find the most recent weights still cached.
  bool backwards = false;
  Rows<const Real> residual{};
};
using Product = ProductOf<float>;

void multiply(const Context& context, const Product& product, const Matrix& weights);

// The weights are packed halves. No more than this many terms are summed in float16; such sums are
// added in float32.
inline constexpr size_t kLongestHalfSum = 256;
void multiply(const Context& context, const ProductOf<Half>& product, const Matrix& weights);

// What `multiply` does with int8 weights. Each row of x is rounded to 256 levels over its own
// range, so the sums are exact, and a row's results do not depend on the others.
void multiply_bytes(const Context& context, const Product& product, const Matrix& weights);

}  // namespace neonrpc
