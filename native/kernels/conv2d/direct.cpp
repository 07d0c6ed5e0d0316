// A block of pixels is unfolded into patches, or made by a depthwise convolution, and multiplied
// while it is in the cache.
#include <algorithm>

#include "kernels/conv2d/planes.h"
#include "runtime/thread_pool.h"
#include "simd/simd.h"

namespace neonrpc {
namespace {

using namespace simd;

constexpr size_t kLongPatch = 1 << 16;  // floats; a call may have to stop between two such

// Whether x is already a matrix with a row for each output pixel.
bool reads_in_place(const Windows& windows) {
  const auto plain = [](const Sweep& sweep) {
    return sweep.taps == 1 && sweep.stride == 1 && sweep.pad == 0 && sweep.in == sweep.out;
  };
  const ImageStrides& x = windows.x;
  return plain(windows.down) && plain(windows.across) && x.row == windows.across.in * x.pixel &&
         x.image == windows.down.in * x.row;
}

// Every block reads all the weights, so it is not made smaller than a few tiles of the product.
size_t block_pixels(const DirectConv& conv) {
  const size_t fitting = processor.first_cache * 3 / 4 / sizeof(float) / conv.weights().depth;
  const bool heavy = conv.weights().floats() * sizeof(float) > processor.second_cache / 2;
  const size_t most = heavy ? 120 : std::clamp<size_t>(fitting / 48 * 48, 48, 240);
  return std::min(round_up(even_part(conv.windows.pixels(), most), conv.planar ? 16 : 1),
                  conv.windows.pixels());
}

// Writes a patch, [row, column, channel], for each pixel. x starts at the group's first channel.
void unfold(const Windows& windows, size_t channels, const float* x, size_t first, size_t count,
            float* out) {
  const Sweep down = windows.down, across = windows.across;
  const size_t line = across.taps * channels, depth = down.taps * line, pixel = windows.x.pixel;
  const bool adjacent = across.taps == 1 || across.dilation * pixel == channels;
  const size_t reach = (across.taps - 1) * across.dilation;
  const size_t inside = across.in > reach && adjacent ? across.in - reach : 0;
  windows.for_each_run(
      first, count, [&](size_t image, size_t y, size_t left, size_t length, size_t done) {
        for (size_t ky = 0; ky < down.taps; ++ky) {
          float* to = out + done * depth + ky * line;
          const size_t row = down.source(y, ky);
          if (row >= down.in) {
            for (size_t i = 0; i < length; ++i, to += depth) fill_floats(0, line, to);
            continue;
          }
          const float* from = x + image * windows.x.image + row * windows.x.row;
          size_t start = across.source(left, 0);
          for (size_t i = 0; i < length; ++i, to += depth, start += across.stride) {
            if (start < inside) {
              copy_floats(from + start * pixel, line, to);
              continue;
            }
            for (size_t kx = 0; kx < across.taps; ++kx) {
              const size_t column = start + kx * across.dilation;
              column < across.in ? copy_floats(from + column * pixel, channels, to + kx * channels)
                                 : fill_floats(0, channels, to + kx * channels);
            }
          }
        }
      });
}

// patches(group, first, count, room) gives the rows to multiply, and may build them in `room`.
template <class Patches>
void multiply_blocks(const Context& context, const DirectConv& conv, const ConvOperands& operands,
                     Scratch scratch, Patches patches) {
  const Matrix weights = conv.weights(operands.weights);
  const size_t pixels = conv.windows.pixels(), block = block_pixels(conv), outputs = conv.outputs;
  const size_t blocks = divide_up(pixels, block);
  const size_t threads = threads_for(context, double(pixels) * (weights.depth + 8) * outputs);
  // With few blocks, it is each product that is shared out.
  const bool by_block = blocks % threads == 0 || blocks >= 3 * threads;
  parallel_for(context, by_block ? threads : 1, blocks, [&](size_t index, size_t worker) {
    const size_t first = index * block, count = std::min(block, pixels - first);
    float* room = scratch.of(worker);
    const Rows<float> out{conv.planar ? room : operands.out + first * outputs, outputs};
    if (conv.planar) room += round_up(block * outputs, 16);
    for (size_t group = 0; group < conv.groups; ++group) {
      if (group > 0) context.stop_if_cancelled();
      const size_t column = group * weights.columns;
      const Rows<const float> bias{operands.bias, 0}, residual{operands.residual, outputs};
      multiply(context,
               {count, patches(group, first, count, room), bias.from(0, column),
                out.from(0, column), conv.activation, false, residual.from(first, column)},
               weights[group]);
    }
    if (conv.planar) write_planes(conv, out.data, first, count, operands.out);
  });
}

ScratchSize block_scratch(const DirectConv& conv, bool builds_patches) {
  const size_t floats = builds_patches * conv.weights().depth + conv.planar * conv.outputs;
  return {0, (block_pixels(conv) * floats + 16) * sizeof(float)};
}

}  // namespace

Matrix DirectConv::weights(const float* data) const {
  return {data, windows.taps() * (windows.channels / groups), outputs / groups, true, precision};
}

ScratchSize DirectConv::scratch_size() const {
  return block_scratch(*this, !reads_in_place(windows));
}

void DirectConv::run(const Context& context, const ConvOperands& operands, Scratch scratch) const {
  const size_t channels = windows.channels / groups;
  const bool in_place = reads_in_place(windows);
  const auto patches = [&](size_t group, size_t first, size_t count, float* room) {
    const float* x = operands.x + group * channels;
    if (in_place) return Rows<const float>{x + first * windows.x.pixel, windows.x.pixel};
    const Rows<float> rows{room, windows.taps() * channels};
    if (rows.stride < kLongPatch) {
      unfold(windows, channels, x, first, count, room);
    } else {
      for (size_t i = 0; i < count; ++i, context.stop_if_cancelled())
        unfold(windows, channels, x, first + i, 1, rows[i]);
    }
    return Rows<const float>(rows);
  };
  multiply_blocks(context, *this, operands, scratch, patches);
}

ScratchSize SeparableConv::scratch_size() const { return block_scratch(pointwise, true); }

void SeparableConv::run(const Context& context, const ConvOperands& first,
                        const ConvOperands& second, Scratch scratch) const {
  multiply_blocks(context, pointwise, second, scratch,
                  [&](size_t, size_t pixel, size_t count, float* room) {
                    depthwise.run_pixels(first, pixel, count, room);
                    return Rows<const float>{room, depthwise.outputs};
                  });
}

}  // namespace neonrpc
