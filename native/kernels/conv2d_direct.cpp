#include <algorithm>

#include "kernels/conv2d.h"
#include "runtime/thread_pool.h"

namespace neonrpc {
namespace {

// As many pixels as keep their patches in the second-level cache.
size_t block_pixels(const ConvShape& shape, size_t depth) {
  const size_t fitting = std::clamp<size_t>(round_up((32 << 10) / depth, 16), 64, 1024);
  return std::min(fitting, shape.out_height * shape.out_width);
}

}  // namespace

DirectConv::DirectConv(const ConvWeights& weights)
    : outputs_(weights.outputs),
      inputs_(weights.inputs),
      height_(weights.height),
      width_(weights.width),
      activation_(weights.activation),
      weights_(outputs_ * depth()) {
  for (size_t output = 0; output < outputs_; ++output) {
    float* end = std::copy_n(weights.weight + output * (depth() - 1), depth() - 1,
                             &weights_[output * depth()]);
    *end = weights.bias ? weights.bias[output] : 0;
  }
}

double DirectConv::scratch_bytes(size_t threads, const ConvShape& shape, size_t patch_size) {
  return 2.0 * sizeof(float) * threads * (patch_size + 1) *
         round_up(block_pixels(shape, patch_size + 1), 16);
}

// Writes [depth, count]: a column for each pixel, ending in the 1 that the bias multiplies.
void DirectConv::unfold(const ConvShape& shape, const float* image, size_t first, size_t count,
                        float* out) const {
  std::fill_n(out, (depth() - 1) * count, 0.0f);
  std::fill_n(out + (depth() - 1) * count, count, 1.0f);
  const size_t stride = shape.stride_x;
  const auto first_reaching = [&](size_t padded_x, size_t kx) {
    return padded_x > kx ? divide_up(padded_x - kx, stride) : 0;
  };
  for (size_t done = 0; done < count;) {
    const size_t y = (first + done) / shape.out_width, x = (first + done) % shape.out_width;
    const size_t length = std::min(count - done, shape.out_width - x);
    for (size_t kx = 0; kx < width_; ++kx) {
      const size_t begin = std::max(x, first_reaching(shape.pad_left, kx));
      const size_t end = std::min(x + length, first_reaching(shape.pad_left + shape.width, kx));
      for (size_t ky = 0; ky < height_ && begin < end; ++ky) {
        const size_t row = y * shape.stride_y + ky - shape.pad_top;  // wraps above the image
        for (size_t input = 0; input < inputs_ && row < shape.height; ++input) {
          const float* from = image + (input * shape.height + row) * shape.width +
                              (begin * stride + kx - shape.pad_left);
          float* to = out + ((input * height_ + ky) * width_ + kx) * count + done + (begin - x);
          if (stride == 1) {
            std::copy_n(from, end - begin, to);
          } else {
            for (size_t i = 0; i < end - begin; ++i) to[i] = from[i * stride];
          }
        }
      }
    }
    done += length;
  }
}

void DirectConv::run(const Context& context, const ConvShape& shape, const float* x,
                     float* out) const {
  const size_t pixels = shape.out_height * shape.out_width, block = block_pixels(shape, depth());
  const size_t blocks = divide_up(pixels, block), tasks = shape.batch * blocks;
  const size_t threads = threads_for(context, double(shape.batch) * pixels * depth() * outputs_);
  // With few blocks, it is each product that is shared out.
  parallel_for(context, tasks >= 3 * threads ? threads : 1, tasks, [&](size_t task) {
    const size_t image = task / blocks, first = task % blocks * block,
                 count = std::min(block, pixels - first);
    const Buffer<float> patches(depth() * count);
    unfold(shape, x + image * inputs_ * shape.height * shape.width, first, count, patches.data());
    const Rows<float> target{out + image * outputs_ * pixels + first, pixels};
    multiply(context, {outputs_, {weights_.data(), depth()}, {}, target, activation_},
             Matrix{patches.data(), depth(), count});
  });
}

}  // namespace neonrpc
