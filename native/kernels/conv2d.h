// Convolution: out = activation(bias + x * weights + residual).
//
// The output is [image, row, column, channel], and so is the residual. With `planar` it is
// [image, channel, row, column], of float32, and there is no residual. Nothing is empty.
#pragma once

#include "kernels/gemm.h"
#include "kernels/window.h"

namespace neonrpc {

struct Convolution {
  Windows windows;
  size_t outputs, groups;
  Activation activation;
  bool planar;
  Type type;  // float32 or float16
};

template <class Real>
struct ConvOperandsOf {
  const Real *x, *weights, *bias, *residual;  // the last two may be null
  Real* out;

  template <class Other>
  ConvOperandsOf<Other> as() const {
    const auto cast = [](const Real* data) { return static_cast<const Other*>(data); };
    return {cast(x), cast(weights), cast(bias), cast(residual), static_cast<Other*>(out)};
  }
};
using ConvOperands = ConvOperandsOf<void>;

// Each channel by itself. The weights are [row, column, channel], with nothing packed.
struct DepthwiseConv : Convolution {
  ScratchSize scratch_size() const;
  void run(const Context& context, const ConvOperands& operands, Scratch scratch) const;
  // `count` pixels into `out`, which is never planar.
  void run_pixels(const ConvOperands& operands, size_t first, size_t count, void* out) const;
};

// Patches times weights: a packed matrix for each group, whose depth is [row, column, channel].
struct DirectConv : Convolution {
  Precision precision = Precision::kFloat32;

  Matrix weights(const void* data = nullptr) const;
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

// Which of Winograd's algorithms for 3x3: its tiles have `tile` outputs a side. That is 2, 4 or 6,
// and not 6 at a stride of 2 or in float16.
struct WinogradKind {
  size_t tile, stride;
  Type type;

  // Of the transformed weights, which are several packed matrices like this one.
  size_t matrices() const { return (tile + 2) * (tile + 2); }
  Matrix matrix(size_t inputs, size_t outputs, const void* data = nullptr) const;
  // From a DirectConv's weights.
  void transform(const Context& context, size_t inputs, size_t outputs, const void* direct,
                 void* out) const;
};

// It is never planar. It needs the DirectConv's weights too, for results that are not finite.
struct WinogradConv : DirectConv {
  size_t tile;
  size_t above, before;  // 1 if the tiles start an output outside the image, down and across; or 0

  WinogradKind kind() const { return {tile, windows.down.stride, type}; }
  ScratchSize scratch_size(size_t threads) const;
  void run(const Context& context, const ConvOperands& operands, const void* transformed,
           Scratch scratch) const;
};

}  // namespace neonrpc
