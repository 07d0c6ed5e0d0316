// Matrix products. Every output is summed in the order of the shared axis with fused
// multiply-adds, so its bits do not depend on tiling, threads or back end.
#pragma once

#include <cstddef>
#include <vector>

#include "kernels/elementwise.h"
#include "runtime/buffer.h"
#include "runtime/context.h"

namespace neonrpc {

// Rows that are `stride` floats apart. A stride of 0 repeats one row, as a bias does.
template <class Float>
struct Rows {
  Float* data = nullptr;
  size_t stride = 0;

  Float* operator[](size_t row) const { return data + row * stride; }
  Rows from(size_t row, size_t column) const {
    return data ? Rows{data + row * stride + column, stride} : Rows{};
  }
  operator Rows<const Float>() const { return {data, stride}; }
};

// Weights as the caller stores them: [depth, columns], contiguous.
struct Matrix {
  const float* data;
  size_t depth, columns;
};

// Weights in panels of 16 columns, each contiguous and padded with zeros.
class PackedMatrix {
 public:
  static constexpr size_t kPanel = 16;

  PackedMatrix() = default;
  PackedMatrix(Rows<const float> weights, size_t depth, size_t columns);
  explicit PackedMatrix(Matrix weights)
      : PackedMatrix({weights.data, weights.columns}, weights.depth, weights.columns) {}

  size_t depth() const { return depth_; }
  size_t columns() const { return columns_; }
  // An odd number of cache lines, so that panels read together do not share cache sets.
  size_t panel_stride() const { return (depth_ | 1) * kPanel; }
  float* panel(size_t index) const { return &panels_[index * panel_stride()]; }

 private:
  size_t depth_ = 0, columns_ = 0;
  Buffer<float> panels_;
};

// out = activation(addend + x @ weights). The addend may be absent, or `out` itself.
struct Product {
  size_t rows;
  Rows<const float> x, addend;
  Rows<float> out;
  Activation activation{};
  // Starts from the last panel. Callers that alternate find the most recent weights still cached.
  bool backwards = false;
};

void multiply(const Context& context, const Product& product, const PackedMatrix& weights);

// For weights that are used once: a single row reads them where they lie, and more rows pack them.
void multiply(const Context& context, const Product& product, Matrix weights);

}  // namespace neonrpc
