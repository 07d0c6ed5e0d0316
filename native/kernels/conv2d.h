// Convolution: out = activation(bias + x * weights + residual).
//
// The output is [image, row, column, channel], and so is the residual. With `planar` it is
// [image, channel, row, column], and there is no residual. Nothing is empty.
#pragma once

#include "kernels/gemm.h"
#include "kernels/window.h"

namespace neonrpc {

struct Convolution {
  Windows windows;
  size_t outputs, groups;
  Activation activation;
  bool planar;
};

struct ConvOperands {
  const float *x, *weights, *bias, *residual;  // the last two may be null
  float* out;
};

// Each channel by itself. The weights are [row, column, channel], with nothing packed.
struct DepthwiseConv : Convolution {
  ScratchSize scratch_size() const;
  void run(const Context& context, const ConvOperands& operands, Scratch scratch) const;
  // `count` pixels into `out`, which is never planar.
  void run_pixels(const ConvOperands& operands, size_t first, size_t count, float* out) const;
};

// Patches times weights: a packed matrix for each group, whose depth is [row, column, channel].
struct DirectConv : Convolution {
  Precision precision = Precision::kFloat32;

  Matrix weights(const float* data = nullptr) const;
  ScratchSize scratch_size() const;
  void run(const Context& context, const ConvOperands& operands, Scratch scratch) const;
};

// The same weights in float32, on an x that has 1 as its `pixel` stride in place of its `channel`
// stride. There is one group and no residual, and strides are 1 or 2.
struct PlanarConv : DirectConv {
  ScratchSize scratch_size() const;
  void run(const Context& context, const ConvOperands& operands, Scratch scratch) const;
};

// A DepthwiseConv from planes to planes: 3x3 or 5x5, at a stride of 1 or 2, with no dilation.
struct PlanarDepthwiseConv : Convolution {
  ScratchSize scratch_size() const;
  void run(const Context& context, const ConvOperands& operands, Scratch scratch) const;
};

// A depthwise convolution and then one of 1x1, a strip at a time so that the strip stays cached.
struct SeparableConv {
  DepthwiseConv depthwise;
  DirectConv pointwise;

  ScratchSize scratch_size() const;
  void run(const Context& context, const ConvOperands& first, const ConvOperands& second,
           Scratch scratch) const;
};

// 3x3 at stride 1, by F(tile x tile, 3x3). x may have 1 as its `pixel` stride in place of its
// `channel` stride. The operands' weights are a DirectConv's, and `transformed` is a packed matrix
// for each position. The bias is padded to whole panels.
struct WinogradConv : Convolution {
  size_t tile;

  Matrix weights(const float* data = nullptr) const;
  Matrix direct_weights() const;
  ScratchSize scratch_size(size_t threads) const;
  void run(const Context& context, const ConvOperands& operands, const float* transformed,
           Scratch scratch) const;
};

// From a DirectConv's weights to a WinogradConv's.
void transform_packed_weights(const Context& context, size_t tile, size_t inputs, size_t outputs,
                              const float* direct, float* out);

}  // namespace neonrpc
