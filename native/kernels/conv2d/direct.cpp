// A block of pixels is unfolded into patches, or made by a depthwise convolution, and multiplied
// while it is in the cache.
#include <algorithm>

#include "kernels/conv2d/planes.h"
#include "kernels/conv2d/unfold.h"
#include "runtime/thread_pool.h"
#include "simd/simd.h"

namespace neonrpc {
namespace {

using namespace simd;

constexpr size_t kLongPatch = 1 << 16;  // elements; a call may have to stop between two such
constexpr size_t kFewestPixels = 24;    // of a block that is cut for a thread

// Whether x is already a matrix with a row for each output pixel.
bool reads_in_place(const Windows& windows) {
  const auto plain = [](const Sweep& sweep) {
    return sweep.taps == 1 && sweep.stride == 1 && sweep.pad == 0 && sweep.in == sweep.out;
  };
  const ImageStrides& x = windows.x;
  return plain(windows.down) && plain(windows.across) && x.row == windows.across.in * x.pixel &&
         x.image == windows.down.in * x.row;
}

bool has_heavy_weights(const DirectConv& conv) {
  return conv.weights().floats() * sizeof(float) > processor.second_cache / 2;
}

// Every block reads all the weights, so it is not made smaller than a few tiles of the product.
size_t block_pixels(const DirectConv& conv) {
  const size_t fitting = processor.first_cache * 3 / 4 / size_of(conv.type) / conv.weights().depth;
  const size_t most = has_heavy_weights(conv) ? 200 : std::clamp<size_t>(fitting, 48, 240),
               pixels = conv.windows.pixels();
  if (conv.planar) return std::min(round_up(even_part(pixels, most), 16), pixels);
  return conv.windows.in_whole_rows(most);
}

// patches(group, first, count, room) gives the rows to multiply, and may build them in `room`.
// That costs as much as `patch_work` multiply-adds for each pixel.
template <class Real, class Patches>
void multiply_blocks(const Context& context, const DirectConv& conv,
                     const ConvOperandsOf<Real>& operands, Scratch scratch, Patches patches,
                     size_t patch_work = 0) {
  const Matrix weights = conv.weights(operands.weights);
  const size_t pixels = conv.windows.pixels(), outputs = conv.outputs;
  const size_t threads =
      threads_for(context, double(pixels) * ((weights.depth + 8) * outputs + patch_work));
  size_t block = block_pixels(conv);
  // Light weights stay in each thread's cache, so the threads can take smaller blocks of their own.
  if (!conv.planar && !has_heavy_weights(conv) && pixels >= kFewestPixels * threads) {
    block = even_for_threads(pixels, block, threads);
  }
  const size_t blocks = divide_up(pixels, block);
  // With few blocks, it is each product that is shared out.
  const bool by_block = blocks % threads == 0 || blocks >= 3 * threads;
  parallel_for(context, by_block ? threads : 1, blocks, [&](size_t index, size_t worker) {
    const size_t first = index * block, count = std::min(block, pixels - first);
    Real* room = scratch.of<Real>(worker);
    const Rows<Real> out{conv.planar ? room : operands.out + first * outputs, outputs};
    if (conv.planar) room += round_up(block * outputs, 16);
    for (size_t group = 0; group < conv.groups; ++group) {
      if (group > 0) context.stop_if_cancelled();
      const size_t column = group * weights.columns;
      const Rows<const Real> bias{operands.bias, 0}, residual{operands.residual, outputs};
      multiply(context,
               ProductOf<Real>{count, patches(group, first, count, room), bias.from(0, column),
                               out.from(0, column), conv.activation, false,
                               residual.from(first, column)},
               weights[group]);
    }
    if constexpr (!kIsHalf<Real>) {
      if (conv.planar) write_planes(conv, out.data, first, count, operands.out);
    }
  });
}

ScratchSize block_scratch(const DirectConv& conv, bool builds_patches) {
  const size_t floats = builds_patches * conv.weights().depth + conv.planar * conv.outputs;
  return {0, (block_pixels(conv) * floats + 16) * size_of(conv.type)};
}

}  // namespace

Matrix DirectConv::weights(const void* data) const {
  return {static_cast<const float*>(data), windows.taps() * (windows.channels / groups),
          outputs / groups, true, precision};
}

ScratchSize DirectConv::scratch_size() const {
  return block_scratch(*this, !reads_in_place(windows));
}

void DirectConv::run(const Context& context, const ConvOperands& untyped, Scratch scratch) const {
  with_real(type, [&](auto real) {
    using Real = decltype(real);
    const ConvOperandsOf<Real> operands = untyped.as<Real>();
    const size_t channels = windows.channels / groups;
    const bool in_place = reads_in_place(windows);
    const auto patches = [&](size_t group, size_t first, size_t count, Real* room) {
      const Real* x = operands.x + group * channels;
      if (in_place) return Rows<const Real>{x + first * windows.x.pixel, windows.x.pixel};
      const Rows<Real> rows{room, windows.taps() * channels};
      if (rows.stride < kLongPatch) {
        unfold(windows, channels, x, 0, first, count, rows);
      } else {
        for (size_t i = 0; i < count; ++i, context.stop_if_cancelled())
          unfold(windows, channels, x, 0, first + i, 1, rows.from(i, 0));
      }
      return Rows<const Real>(rows);
    };
    multiply_blocks(context, *this, operands, scratch, patches);
  });
}

ScratchSize SeparableConv::scratch_size() const { return block_scratch(pointwise, true); }

void SeparableConv::run(const Context& context, const ConvOperands& first,
                        const ConvOperands& second, Scratch scratch) const {
  with_real(pointwise.type, [&](auto real) {
    using Real = decltype(real);
    const size_t channels = depthwise.outputs, work = 2 * channels * (depthwise.windows.taps() + 4);
    const auto patches = [&](size_t, size_t pixel, size_t count, Real* room) {
      const size_t threads = threads_for(context, double(count) * work);
      const size_t piece = even_for_threads(count, count, threads);
      parallel_for(context, threads, divide_up(count, piece), [&](size_t i) {
        const size_t done = i * piece;
        depthwise.run_pixels(first, pixel + done, std::min(piece, count - done),
                             room + done * channels);
      });
      return Rows<const Real>{room, channels};
    };
    multiply_blocks(context, pointwise, second.as<Real>(), scratch, patches, work);
  });
}

}  // namespace neonrpc
