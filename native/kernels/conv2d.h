// Convolution of NCHW images with OIHW weights, bias and activation included.
#pragma once

#include <vector>

#include "kernels/gemm.h"

namespace neonrpc {

struct ConvWeights {
  const float *weight, *bias;  // the bias may be null
  size_t outputs, inputs, height, width;
  Activation activation;
};

// Whatever the output's size reaches beyond the image, on any side, is zero padding.
struct ConvShape {
  size_t batch, height, width, out_height, out_width, pad_top, pad_left, stride_y, stride_x;
};

// Any kernel and stride, as the product of the weights with unfolded patches.
class DirectConv {
 public:
  explicit DirectConv(const ConvWeights& weights);

  size_t inputs() const { return inputs_; }
  size_t outputs() const { return outputs_; }
  static double scratch_bytes(size_t threads, const ConvShape& shape, size_t patch_size);
  void run(const Context& context, const ConvShape& shape, const float* x, float* out) const;

 private:
  size_t depth() const { return inputs_ * height_ * width_ + 1; }
  void unfold(const ConvShape& shape, const float* image, size_t first, size_t count,
              float* out) const;

  size_t outputs_, inputs_, height_, width_;
  Activation activation_;
  Buffer<float> weights_;  // [outputs, depth], each row ending in its bias
};

// 3x3 at stride 1, by F(tile x tile, 3x3).
class WinogradConv {
 public:
  WinogradConv(const Context& context, const ConvWeights& weights, size_t tile);
  WinogradConv(const WinogradConv&) = delete;

  size_t inputs() const { return inputs_; }
  size_t outputs() const { return outputs_; }
  static double scratch_bytes(size_t threads, const ConvShape& shape, size_t most_channels,
                              size_t tile);
  void run(const Context& context, const ConvShape& shape, const float* x, float* out) const;

 private:
  struct Block {
    size_t top, left, rows, columns;  // in tiles
  };

  size_t channels() const;
  static Block largest_block(const ConvShape& shape, size_t channels, size_t tile);
  template <size_t kTile>
  void run_block(const Context& context, const ConvShape& shape, const Block& block,
                 const float* image, float* out) const;

  size_t tile_, outputs_, inputs_;
  Activation activation_;
  std::vector<PackedMatrix> matrices_;
  std::vector<float> bias_;
};

}  // namespace neonrpc
