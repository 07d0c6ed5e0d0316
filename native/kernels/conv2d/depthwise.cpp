// Channels lie along the vectors. Every path starts from the bias and adds the taps that fall
// inside the image, row by row, so all give the same bits.
#include <algorithm>

#include "kernels/conv2d/planes.h"
#include "runtime/thread_pool.h"
#include "simd/simd.h"

namespace neonrpc {
namespace {

using namespace simd;

// Part of a row of outputs. x and the weights start at the first row of taps inside the image.
struct Run {
  const float *x, *weights, *bias;
  float* out;
  size_t channels, rows, row_step, pixel_step, left, length;
  Sweep across;
  float ceiling;
};

// Neighbouring outputs share their inputs, so each is loaded once for all of them. An edge block
// tests its columns, and may store fewer than kPixels. With kFew, the channels do not fill a
// vector.
template <size_t kTaps, size_t kStride, size_t kPixels, bool kEdge, bool kFew = false>
[[gnu::noinline]] void run_block(const Run& run, size_t first, size_t count) {
  constexpr size_t kColumns = (kPixels - 1) * kStride + kTaps;
  const size_t channels = run.channels, step = run.pixel_step, width = run.across.in;
  const size_t start = run.across.source(run.left + first, 0), skipped = kEdge ? 0 : start;
  const float ceiling = run.ceiling;
  for (size_t next = 0; next < channels; next += kLanes) {
    const size_t channel = kFew ? 0 : std::min(next, channels - kLanes);  // the last one overlaps
    const auto load = [=](const float* from) { return load_lanes<kFew>(from, channels); };
    F32 all[1][kPixels], (&sums)[kPixels] = all[0];
    const F32 bias = run.bias ? load(run.bias + channel) : F32{};
    NEONRPC_UNROLL
    for (F32& sum : sums) sum = bias;
    const float* weights = run.weights + channel;
    for (size_t row = 0; row < run.rows; ++row) {
      F32 taps[kTaps];
      NEONRPC_UNROLL
      for (size_t tap = 0; tap < kTaps; ++tap, weights += channels) taps[tap] = load(weights);
      const float* x = run.x + row * run.row_step + skipped * step + channel;
      size_t offset = kEdge ? start * step : 0;
      _Pragma("GCC unroll 32") for (size_t column = 0; column < kColumns;
                                    ++column, offset += step) {
        if (kEdge && start + column >= width) continue;
        const F32 value = load(x + offset);
        NEONRPC_UNROLL
        for (size_t tap = 0; tap < kTaps; ++tap) {
          if (column < tap || (column - tap) % kStride || (column - tap) / kStride >= kPixels)
            continue;
          F32& sum = sums[(column - tap) / kStride];
          sum = fma(value, taps[tap], sum);
        }
      }
    }
    rectify_all(all, ceiling);
    float* out = run.out + first * channels + channel;
    NEONRPC_UNROLL
    for (size_t i = 0; i < kPixels; ++i, out += channels) {
      if (!kEdge || i < count) store_lanes<kFew>(out, sums[i], channels);
    }
  }
}

template <size_t kTaps, size_t kStride>
void run_blocks(const Run& run) {
  constexpr size_t kWide = 8, kNarrow = 4;
  const Sweep& across = run.across;
  for (size_t i = 0; i < run.length; i += kWide) {
    const size_t count = std::min(kWide, run.length - i), x = run.left + i;
    if (run.channels < kLanes) {
      run_block<kTaps, kStride, kWide, true, true>(run, i, count);
    } else if (count <= kNarrow) {
      run_block<kTaps, kStride, kNarrow, true>(run, i, count);
    } else if (count == kWide && across.source(x, 0) < across.in &&
               across.source(x + kWide - 1, kTaps - 1) < across.in) {
      run_block<kTaps, kStride, kWide, false>(run, i, count);
    } else {
      run_block<kTaps, kStride, kWide, true>(run, i, count);
    }
  }
}

template <bool kPartial>
NEONRPC_INLINE void run_vector(const Run& run, size_t pixel, Sweep::Range taps, size_t channel) {
  const size_t lanes = run.channels - channel;
  F32 sum = run.bias ? load_lanes<kPartial>(run.bias + channel, lanes) : F32{};
  for (size_t row = 0; row < run.rows; ++row) {
    const float* x = run.x + row * run.row_step + channel;
    const float* weights = run.weights + row * run.across.taps * run.channels + channel;
    for (size_t tap = taps.begin; tap < taps.end; ++tap) {
      const size_t column = run.across.source(run.left + pixel, tap);
      sum = fma(load_lanes<kPartial>(x + column * run.pixel_step, lanes),
                load_lanes<kPartial>(weights + tap * run.channels, lanes), sum);
    }
  }
  F32 finished[1][1] = {{sum}};
  rectify_all(finished, run.ceiling);
  store_lanes<kPartial>(run.out + pixel * run.channels + channel, finished[0][0], lanes);
}

void run_any(const Run& run) {
  for (size_t pixel = 0; pixel < run.length; ++pixel) {
    const Sweep::Range taps = run.across.taps_within(run.left + pixel);
    size_t channel = 0;
    for (; channel + kLanes <= run.channels; channel += kLanes) {
      run_vector<false>(run, pixel, taps, channel);
    }
    if (channel < run.channels) run_vector<true>(run, pixel, taps, channel);
  }
}

auto choose_path(const Sweep& across) {
  if (across.dilation > 1 || across.stride > 2) return run_any;
  if (across.taps == 3) return across.stride == 1 ? run_blocks<3, 1> : run_blocks<3, 2>;
  if (across.taps == 5) return across.stride == 1 ? run_blocks<5, 1> : run_blocks<5, 2>;
  return across.taps == 7 && across.stride == 1 ? run_blocks<7, 1> : run_any;
}

size_t block_pixels(const DepthwiseConv& conv) {
  const size_t fitting = processor.first_cache / 2 / sizeof(float) / conv.outputs;
  const size_t between_stops = divide_up(1 << 23, conv.windows.taps() * conv.outputs);
  return std::min({std::max<size_t>(fitting / 16 * 16, 32), between_stops, conv.windows.pixels()});
}

}  // namespace

void DepthwiseConv::run_pixels(const ConvOperands& operands, size_t first, size_t count,
                               float* out) const {
  const auto path = choose_path(windows.across);
  const float ceiling = operands.residual ? 0 : activation.ceiling();
  windows.for_each_run(
      first, count, [&](size_t image, size_t y, size_t left, size_t length, size_t done) {
        const auto [top, bottom] = windows.down.taps_within(y);
        const size_t row = top < bottom ? windows.down.source(y, top) : 0;
        path({operands.x + image * windows.x.image + row * windows.x.row,
              operands.weights + top * windows.across.taps * outputs, operands.bias,
              out + done * outputs, outputs, bottom - top, windows.down.dilation * windows.x.row,
              windows.x.pixel, left, length, windows.across, ceiling});
      });
  if (operands.residual) {
    map(
        count * outputs, out, [](F32 a, F32 b) { return a + b; }, out,
        operands.residual + first * outputs);
  }
  if (!(ceiling > 0)) activation(out, count * outputs);
}

ScratchSize DepthwiseConv::scratch_size() const {
  return {0, planar * block_pixels(*this) * outputs * sizeof(float)};
}

void DepthwiseConv::run(const Context& context, const ConvOperands& operands,
                        Scratch scratch) const {
  const size_t pixels = windows.pixels(), block = block_pixels(*this);
  const size_t threads = threads_for(context, 2.0 * pixels * outputs * (windows.taps() + 4));
  parallel_for(context, threads, divide_up(pixels, block), [&](size_t index, size_t worker) {
    const size_t first = index * block, count = std::min(block, pixels - first);
    float* out = planar ? scratch.of(worker) : operands.out + first * outputs;
    run_pixels(operands, first, count, out);
    if (planar) write_planes(*this, out, first, count, operands.out);
  });
}

}  // namespace neonrpc
