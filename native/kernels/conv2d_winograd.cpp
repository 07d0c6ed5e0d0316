// A block of tiles goes through every stage while it is in the cache: turned so that channels lie
// along vectors, transformed, multiplied, transformed back and turned back.
#include <algorithm>

#include "kernels/conv2d.h"
#include "kernels/transpose.h"
#include "kernels/winograd.h"
#include "kernels/winograd_transforms.h"
#include "runtime/thread_pool.h"

namespace neonrpc {
namespace {

using namespace simd;

// The transforms take this many channels at a time, which fixes the strides in their window.
constexpr size_t kGroup = PackedMatrix::kPanel;

// A rectangle of the image, which may reach into the padding. Coordinates wrap below zero.
struct Window {
  size_t top, left, height, width;
};

// Writes [height][width][kGroup].
void read_window(const ConvShape& shape, const Window& window, const float* planes, size_t channels,
                 float* out) {
  const size_t skipped = std::min(ptrdiff_t(window.left) < 0 ? -window.left : 0, window.width);
  const size_t left = window.left + skipped;
  const size_t width =
      left < shape.width ? std::min(window.width - skipped, shape.width - left) : 0;
  for (size_t y = 0; y < window.height; ++y, out += window.width * kGroup) {
    const size_t row = window.top + y;
    const bool blank = row >= shape.height || width == 0;
    if (blank || channels < kGroup) {
      std::fill_n(out, window.width * kGroup, 0.0f);
    } else {
      std::fill_n(out, skipped * kGroup, 0.0f);
      std::fill(out + (skipped + width) * kGroup, out + window.width * kGroup, 0.0f);
    }
    if (blank) continue;
    transpose({planes + row * shape.width + left, shape.height * shape.width}, channels, width,
              {out + skipped * kGroup, kGroup});
  }
}

// Applies a transform down the columns of a square, and then along its rows. Steps are in floats.
// The loops stay rolled: a square does not fit in registers, and unrolling only adds spills.
template <size_t kIn, size_t kOut, Vectors<kOut> (*kTransform)(const Vectors<kIn>&)>
NEONRPC_INLINE void transform_group(const float* from, size_t from_down, size_t from_across,
                                    float* to, size_t to_down, size_t to_across) {
  alignas(kCacheLine) float half[kOut * kIn * kGroup];
  const auto line = [](const float* in, size_t in_step, float* out, size_t out_step)
                        __attribute__((always_inline)) {
                          NEONRPC_UNROLL
                          for (size_t lane = 0; lane < kGroup; lane += kLanes) {
                            Vectors<kIn> items;
                            NEONRPC_UNROLL
                            for (size_t i = 0; i < kIn; ++i)
                              items[i] = load(in + i * in_step + lane);
                            const Vectors<kOut> results = kTransform(items);
                            NEONRPC_UNROLL
                            for (size_t i = 0; i < kOut; ++i)
                              store(out + i * out_step + lane, results[i]);
                          }
                        };
  _Pragma("GCC unroll 1") for (size_t column = 0; column < kIn; ++column, from += from_across) {
    line(from, from_down, half + column * kGroup, kIn * kGroup);
  }
  _Pragma("GCC unroll 1") for (size_t row = 0; row < kOut; ++row, to += to_down) {
    line(half + row * kIn * kGroup, kGroup, to, to_across);
  }
}

template <size_t kTile, size_t kSide = kTile + 2>
[[gnu::noinline]] void transform_input(Rows<const float> window, Rows<float> matrices) {
  transform_group<kSide, kSide, Winograd<kTile>::input>(
      window.data, window.stride, kGroup, matrices.data, kSide * matrices.stride, matrices.stride);
}

template <size_t kTile, size_t kSide = kTile + 2>
[[gnu::noinline]] void transform_output(Rows<const float> matrices, Rows<float> window) {
  transform_group<kSide, kTile, Winograd<kTile>::output>(
      matrices.data, kSide * matrices.stride, matrices.stride, window.data, window.stride, kGroup);
}

}  // namespace

WinogradConv::WinogradConv(const Context& context, const ConvWeights& weights, size_t tile)
    : tile_(tile),
      outputs_(weights.outputs),
      inputs_(weights.inputs),
      activation_(weights.activation),
      bias_(round_up(outputs_, kGroup)) {
  if (weights.bias) std::copy_n(weights.bias, outputs_, bias_.begin());
  const size_t positions = (tile + 2) * (tile + 2), columns = bias_.size();
  std::vector<float> transformed(positions * inputs_ * columns);
  transform_weights(context, {tile, inputs_, outputs_, true, columns, inputs_ * columns},
                    weights.weight, transformed.data());
  for (size_t i = 0; i < positions; ++i) {
    matrices_.emplace_back(Matrix{&transformed[i * inputs_ * columns], inputs_, columns});
  }
}

size_t WinogradConv::channels() const { return round_up(std::max(inputs_, outputs_), kGroup); }

// Every block reads all the weights, so larger weights are worth larger blocks.
WinogradConv::Block WinogradConv::largest_block(const ConvShape& shape, size_t channels,
                                                size_t tile) {
  const size_t wanted = channels > 64 ? 60 : 30;
  const auto even_part = [](size_t count, size_t most) {
    return divide_up(count, divide_up(count, most));
  };
  const size_t columns = even_part(divide_up(shape.out_width, tile), wanted);
  return {0, 0, even_part(divide_up(shape.out_height, tile), wanted / columns), columns};
}

double WinogradConv::scratch_bytes(size_t threads, const ConvShape& shape, size_t most_channels,
                                   size_t tile) {
  const Block block = largest_block(shape, most_channels, tile);
  const double matrix =
      double(block.rows * block.columns) * (round_up(most_channels, kGroup) + kGroup) + kGroup;
  return sizeof(float) * (threads + 1) * ((tile + 2) * (tile + 2) + 1) * matrix;
}

template <size_t kTile>
void WinogradConv::run_block(const Context& context, const ConvShape& shape, const Block& block,
                             const float* image, float* out) const {
  constexpr size_t kSide = kTile + 2, kPositions = kSide * kSide;
  const size_t tiles = block.rows * block.columns, width = channels();
  const size_t threads =
      threads_for(context, double(kPositions) * std::max<size_t>(tiles, 4) * inputs_ * outputs_);

  // On one thread each product overwrites the matrix that the one before it has finished with.
  // The odd cache line keeps the matrices out of each other's cache sets.
  const size_t lead = threads == 1 ? 1 : kPositions, stride = (tiles * width / kGroup | 1) * kGroup;
  const Buffer<float> memory((kPositions + lead) * stride);
  const Rows<float> products{memory.data(), stride}, transformed = products.from(lead, 0);

  const size_t top = block.top * kTile, left = block.left * kTile;
  const Window window{top - shape.pad_top, left - shape.pad_left, block.rows * kTile + 2,
                      block.columns * kTile + 2};
  const auto each_group = [&](size_t count, auto task) {
    parallel_ranges(context, threads, divide_up(count, kGroup), 64, [&](size_t begin, size_t end) {
      const Buffer<float> turned(window.height * window.width * kGroup);
      for (size_t first = begin * kGroup; first < end * kGroup; first += kGroup) {
        task(first, std::min(kGroup, count - first),
             Rows<float>{turned.data(), window.width * kGroup});
      }
    });
  };

  each_group(inputs_, [&](size_t first, size_t count, Rows<float> turned) {
    read_window(shape, window, image + first * shape.height * shape.width, count, turned.data);
    for (size_t row = 0, tile = 0; row < block.rows; ++row) {
      for (size_t column = 0; column < block.columns; ++column, ++tile) {
        transform_input<kTile>(turned.from(row * kTile, column * kTile * kGroup),
                               transformed.from(0, tile * width + first));
      }
    }
  });

  // Position (1, 1) reaches every output of a tile with weight 1, so it carries the bias.
  parallel_for(context, threads, kPositions, [&](size_t i) {
    const Rows<const float> bias{i == kSide + 1 ? bias_.data() : nullptr, 0};
    multiply(context, {tiles, {transformed[i], width}, bias, {products[i], width}}, matrices_[i]);
  });

  const size_t plane = shape.out_height * shape.out_width;
  const size_t columns = std::min(block.columns * kTile, shape.out_width - left);
  each_group(outputs_, [&](size_t first, size_t count, Rows<float> turned) {
    for (size_t row = 0, tile = 0; row < block.rows; ++row) {
      for (size_t column = 0; column < block.columns; ++column, ++tile) {
        transform_output<kTile>(products.from(0, tile * width + first),
                                turned.from(0, column * kTile * kGroup));
      }
      for (size_t i = 0, y = top + row * kTile; i < kTile && y < shape.out_height; ++i, ++y) {
        activation_(turned[i], columns * kGroup);
        transpose({turned[i], kGroup}, columns, count,
                  {out + first * plane + y * shape.out_width + left, plane});
      }
    }
  });
}

void WinogradConv::run(const Context& context, const ConvShape& shape, const float* x,
                       float* out) const {
  const Block largest = largest_block(shape, channels(), tile_);
  const size_t rows = divide_up(shape.out_height, tile_),
               columns = divide_up(shape.out_width, tile_);
  const size_t across = divide_up(columns, largest.columns),
               blocks = divide_up(rows, largest.rows) * across;
  const size_t tasks = shape.batch * blocks;
  const size_t threads =
      threads_for(context, double(shape.batch) * rows * columns * matrices_.size() *
                               (inputs_ + 16) * (outputs_ + 16));
  // With few blocks, it is the stages of each that are shared out.
  parallel_for(
      context, tasks % threads == 0 || tasks >= 3 * threads ? threads : 1, tasks, [&](size_t task) {
        const size_t image = task / blocks, top = task % blocks / across * largest.rows,
                     left = task % across * largest.columns;
        const Block block{top, left, std::min(largest.rows, rows - top),
                          std::min(largest.columns, columns - left)};
        with_tile(tile_, [&](auto tile) {
          run_block<tile()>(context, shape, block, x + image * inputs_ * shape.height * shape.width,
                            out + image * outputs_ * shape.out_height * shape.out_width);
        });
      });
}

}  // namespace neonrpc
