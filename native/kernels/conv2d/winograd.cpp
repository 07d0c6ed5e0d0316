// A block of tiles goes through every stage while it is in the cache: laid out so that channels lie
// along vectors, transformed, multiplied, transformed back and written out.
//
// The transforms spread a NaN or an infinity over a tile, and never make one finite. So a result
// that is finite is right, and the others are summed again directly.
#include "kernels/winograd.h"

#include <algorithm>

#include "kernels/conv2d.h"
#include "kernels/finite.h"
#include "kernels/transpose.h"
#include "kernels/winograd_transforms.h"
#include "runtime/thread_pool.h"

namespace neonrpc {
namespace {

using namespace simd;

// The transforms take this many channels at a time, which fixes the strides in their window.
constexpr size_t kGroup = kPanel;

// A rectangle of pixels or of tiles. One that starts in the padding wraps below zero.
struct Area {
  size_t top, left, height, width;
};

// Writes [height][width][kGroup]. x starts at the group's first channel.
void read_window(const Windows& windows, const Area& window, const float* x, size_t channels,
                 float* out) {
  const size_t skipped = std::min(ptrdiff_t(window.left) < 0 ? -window.left : 0, window.width);
  const size_t left = window.left + skipped, whole = windows.across.in;
  const size_t width = left < whole ? std::min(window.width - skipped, whole - left) : 0;
  const ImageStrides strides = windows.x;
  for (size_t y = 0; y < window.height; ++y, out += window.width * kGroup) {
    const size_t row = window.top + y;
    const bool blank = row >= windows.down.in || width == 0;
    if (blank || channels < kGroup) {
      std::fill_n(out, window.width * kGroup, 0.0f);
    } else {
      for (size_t i = 0; i < skipped; ++i) fill_floats(0, kGroup, out + i * kGroup);
      for (size_t i = skipped + width; i < window.width; ++i)
        fill_floats(0, kGroup, out + i * kGroup);
    }
    if (blank) continue;
    const float* from = x + row * strides.row + left * strides.pixel;
    const Rows<float> to{out + skipped * kGroup, kGroup};
    if (strides.channel != 1) {
      transpose({from, strides.channel}, channels, width, to);
    } else if (channels == kGroup) {
      for (size_t i = 0; i < width; ++i) copy_floats(from + i * strides.pixel, kGroup, to[i]);
    } else {
      for (size_t i = 0; i < width; ++i) copy_floats(from + i * strides.pixel, channels, to[i]);
    }
  }
}

// Sums again what is not finite in a line of `count` pixels, which is [count][kGroup].
[[gnu::noinline]] void redo_line(const Context& context, const WinogradConv& conv,
                                 const ConvOperands& operands, float* line, size_t count,
                                 size_t image, size_t y, size_t left, size_t first) {
  constexpr size_t kVectors = kGroup / kLanes;
  const Windows& windows = conv.windows;
  const float* panel = operands.weights + first / kPanel * conv.direct_weights().panel_stride();
  for (size_t column = left; column < left + count; ++column, line += kGroup) {
    if (all_finite(line, kGroup)) continue;
    context.stop_if_cancelled();
    F32 sums[kVectors] = {};
    for (size_t v = 0; v < kVectors && operands.bias; ++v)
      sums[v] = load(operands.bias + first + v * kLanes);
    const float* weights = panel;
    for (size_t tap = 0; tap < 9; ++tap) {
      const size_t row = windows.down.source(y, tap / 3);
      const size_t pixel = windows.across.source(column, tap % 3);
      const bool inside = row < windows.down.in && pixel < windows.across.in;
      const size_t corner = image * windows.x.image + row * windows.x.row + pixel * windows.x.pixel;
      for (size_t c = 0; c < windows.channels; ++c, weights += kPanel) {
        const F32 x = splat(inside ? operands.x[corner + c * windows.x.channel] : 0);
        NEONRPC_UNROLL
        for (size_t v = 0; v < kVectors; ++v) sums[v] = fma(x, load(weights + v * kLanes), sums[v]);
      }
    }
    for (size_t v = 0; v < kVectors; ++v) {
      const F32 before = load(line + v * kLanes);
      store(line + v * kLanes, select(before - before == F32{}, before, sums[v]));
    }
  }
}

// Finishes `count` pixels of `channels` channels, from [count][kGroup], and writes them.
void write_line(const WinogradConv& conv, const ConvOperands& operands, float* line, size_t count,
                size_t image, size_t pixel, size_t first, size_t channels) {
  const size_t plane = conv.windows.down.out * conv.windows.across.out, outputs = conv.outputs;
  const size_t place = (image * plane + pixel) * outputs + first;
  const auto each_vector = [&](auto visit) __attribute__((always_inline)) {
    for (size_t i = 0; i < count; ++i) {
      NEONRPC_UNROLL
      for (size_t lane = 0; lane < kGroup; lane += kLanes) {
        if (channels == kGroup) {
          visit(line + i * kGroup + lane, place + i * outputs + lane, kLanes);
        } else if (lane < channels) {
          visit(line + i * kGroup + lane, place + i * outputs + lane,
                std::min(kLanes, channels - lane));
        }
      }
    }
  };
  if (const float* residual = operands.residual) {
    each_vector([=](float* own, size_t at, size_t lanes) {
      store(own, load(own) + load_first(residual + at, lanes));
    });
  }
  conv.activation(line, count * kGroup);
  if (conv.planar) {
    return transpose({line, kGroup}, count, channels,
                     {operands.out + (image * outputs + first) * plane + pixel, plane});
  }
  each_vector([out = operands.out](float* own, size_t at, size_t lanes) {
    store_first(out + at, load(own), lanes);
  });
}

// Applies a transform down the columns of a square, and then along its rows. Steps are in floats.
// The loops stay rolled: a square does not fit in registers, and unrolling only adds spills.
// It gives the sum of its results, which is not finite if one of them is not.
template <size_t kIn, size_t kOut, Vectors<kOut> (*kTransform)(const Vectors<kIn>&)>
NEONRPC_INLINE F32 transform_group(const float* from, size_t from_down, size_t from_across,
                                   float* to, size_t to_down, size_t to_across) {
  alignas(kCacheLine) float half[kOut * kIn * kGroup];
  const auto line = [](const float* in, size_t in_step, float* out, size_t out_step, F32 total)
                        __attribute__((always_inline)) {
                          NEONRPC_UNROLL
                          for (size_t lane = 0; lane < kGroup; lane += kLanes) {
                            Vectors<kIn> items;
                            NEONRPC_UNROLL
                            for (size_t i = 0; i < kIn; ++i)
                              items[i] = load(in + i * in_step + lane);
                            const Vectors<kOut> results = kTransform(items);
                            F32 sum = results[0];
                            NEONRPC_UNROLL
                            for (size_t i = 0; i < kOut; ++i) {
                              store(out + i * out_step + lane, results[i]);
                              if (i > 0) sum += results[i];
                            }
                            total += sum;
                          }
                          return total;
                        };
  _Pragma("GCC unroll 1") for (size_t column = 0; column < kIn; ++column, from += from_across) {
    line(from, from_down, half + column * kGroup, kIn * kGroup, F32{});
  }
  F32 total{};
  _Pragma("GCC unroll 1") for (size_t row = 0; row < kOut; ++row, to += to_down) {
    total = line(half + row * kIn * kGroup, kGroup, to, to_across, total);
  }
  return total;
}

template <size_t kTile, size_t kSide = kTile + 2>
[[gnu::noinline]] void transform_input(Rows<const float> window, Rows<float> matrices) {
  transform_group<kSide, kSide, Winograd<kTile>::input>(
      window.data, window.stride, kGroup, matrices.data, kSide * matrices.stride, matrices.stride);
}

template <size_t kTile, size_t kSide = kTile + 2>
[[gnu::noinline]] F32 transform_output(Rows<const float> matrices, Rows<float> window) {
  return transform_group<kSide, kTile, Winograd<kTile>::output>(
      matrices.data, kSide * matrices.stride, matrices.stride, window.data, window.stride, kGroup);
}

// How a convolution is cut into blocks, and the floats of scratch that one takes.
struct Blocking {
  size_t channels, rows, columns;  // the last two count the image's tiles
  Area block;

  explicit Blocking(const WinogradConv& conv)
      : channels(round_up(std::max(conv.windows.channels, conv.outputs), kGroup)),
        rows(divide_up(conv.windows.down.out, conv.tile)),
        columns(divide_up(conv.windows.across.out, conv.tile)) {
    // Every block reads all the weights, so larger weights are worth larger blocks.
    const size_t wanted = channels > 64 ? 60 : 30, width = even_part(columns, wanted);
    block = {0, 0, even_part(rows, wanted / width), width};
  }

  // The odd cache line keeps the matrices out of each other's cache sets.
  size_t matrix_floats() const {
    return (block.height * block.width * channels / kGroup | 1) * kGroup;
  }
  size_t window_floats(size_t tile) const {
    return (block.height * tile + 2) * (block.width * tile + 2) * kGroup;
  }
};

// With one thread, the block has the scratch of `owner` to itself.
template <size_t kTile>
void run_block(const Context& context, size_t threads, const WinogradConv& conv,
               const Blocking& blocking, const ConvOperands& operands, const Matrix& weights,
               size_t image, const Area& block, Scratch scratch, size_t owner) {
  constexpr size_t kSide = kTile + 2, kPositions = kSide * kSide;
  const Windows& windows = conv.windows;
  const size_t tiles = block.height * block.width, width = blocking.channels;

  // On one thread each product overwrites the matrix that the one before it has finished with.
  const Rows<float> own{scratch.of(owner) + blocking.window_floats(kTile),
                        blocking.matrix_floats()};
  const Rows<float> transformed = own.from(1, 0);
  const Rows<float> products{threads == 1 ? own.data : scratch.shared(), own.stride};

  const size_t top = block.top * kTile, left = block.left * kTile;
  const Area window{top - windows.down.pad, left - windows.across.pad, block.height * kTile + 2,
                    block.width * kTile + 2};
  const auto each_group = [&](size_t count, auto task) {
    parallel_for(context, threads, divide_up(count, kGroup), [&](size_t group, size_t worker) {
      task(group * kGroup, std::min(kGroup, count - group * kGroup),
           Rows<float>{scratch.of(owner + worker), window.width * kGroup});
    });
  };

  each_group(windows.channels, [&](size_t first, size_t count, Rows<float> turned) {
    const float* x = operands.x + image * windows.x.image + first * windows.x.channel;
    read_window(windows, window, x, count, turned.data);
    for (size_t row = 0, tile = 0; row < block.height; ++row) {
      for (size_t column = 0; column < block.width; ++column, ++tile) {
        transform_input<kTile>({turned[row * kTile] + column * kTile * kGroup, turned.stride},
                               {transformed.data + tile * width + first, own.stride});
      }
    }
  });

  // Position (1, 1) reaches every output of a tile with weight 1, so it carries the bias.
  const Context alone(context, 1);
  parallel_for(context, threads, kPositions, [&](size_t i) {
    const Rows<const float> bias{i == kSide + 1 ? operands.bias : nullptr, 0};
    multiply(alone, {tiles, {transformed[i], width}, bias, {products[i], width}}, weights[i]);
  });

  const size_t columns = std::min(block.width * kTile, windows.across.out - left);
  each_group(conv.outputs, [&](size_t first, size_t count, Rows<float> turned) {
    for (size_t row = 0, tile = 0; row < block.height; ++row) {
      F32 total{};
      for (size_t column = 0; column < block.width; ++column, ++tile) {
        total += transform_output<kTile>({products.data + tile * width + first, own.stride},
                                         {turned.data + column * kTile * kGroup, turned.stride});
      }
      const bool is_spoiled = any_above(U32(total) << 1, 0xfeffffff);
      for (size_t i = 0, y = top + row * kTile; i < kTile && y < windows.down.out; ++i, ++y) {
        if (is_spoiled)
          redo_line(context, conv, operands, turned[i], columns, image, y, left, first);
        write_line(conv, operands, turned[i], columns, image, y * windows.across.out + left, first,
                   count);
      }
    }
  });
}

}  // namespace

Matrix WinogradConv::weights(const float* data) const {
  return {data, windows.channels, round_up(outputs, kGroup)};
}

Matrix WinogradConv::direct_weights() const { return {nullptr, 9 * windows.channels, outputs}; }

ScratchSize WinogradConv::scratch_size(size_t threads) const {
  const Blocking blocking(*this);
  const size_t positions = (tile + 2) * (tile + 2), matrix = blocking.matrix_floats();
  return {(threads > 1) * positions * matrix * sizeof(float),
          (blocking.window_floats(tile) + (positions + 1) * matrix) * sizeof(float)};
}

void WinogradConv::run(const Context& context, const ConvOperands& operands,
                       const float* transformed, Scratch scratch) const {
  const Blocking blocking(*this);
  const Area& largest = blocking.block;
  const size_t across = divide_up(blocking.columns, largest.width);
  const size_t blocks = divide_up(blocking.rows, largest.height) * across;
  const size_t tasks = windows.batch * blocks;
  const size_t threads =
      threads_for(context, double(windows.batch) * blocking.rows * blocking.columns * (tile + 2) *
                               (tile + 2) * (windows.channels + 16) * (outputs + 16));
  // With few blocks, it is the stages of each that are shared out.
  const bool by_block = tasks % threads == 0 || tasks >= 3 * threads;
  parallel_for(context, by_block ? threads : 1, tasks, [&](size_t task, size_t worker) {
    const size_t top = task % blocks / across * largest.height,
                 left = task % across * largest.width;
    const Area block{top, left, std::min(largest.height, blocking.rows - top),
                     std::min(largest.width, blocking.columns - left)};
    with_tile(tile, [&](auto size) {
      run_block<size()>(context, by_block ? 1 : threads, *this, blocking, operands,
                        weights(transformed), task / blocks, block, scratch, worker);
    });
  });
}

void transform_packed_weights(const Context& context, size_t tile, size_t inputs, size_t outputs,
                              const float* direct, float* out) {
  // A panel is [row, column, channel, 16], so its channels and columns transform as one long run.
  const Matrix from{direct, 9 * inputs, outputs}, to{out, inputs, outputs};
  for (size_t panel = 0; panel < divide_up(outputs, kPanel); ++panel) {
    transform_weights(context, {tile, 1, inputs * kPanel, false, 0, to.floats()},
                      direct + panel * from.panel_stride(), out + panel * to.panel_stride());
  }
}

}  // namespace neonrpc
