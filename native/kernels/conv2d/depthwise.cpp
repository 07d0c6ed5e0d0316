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
template <class Real>
struct Run {
  const Real *x, *weights, *bias;
  Real* out;
  size_t channels, rows, row_step, pixel_step, left, length;
  Sweep across;
  Rectifier<Real> rectifier;
};

// Neighbouring outputs share their inputs, so each is loaded once for all of them. Every output has
// a tap inside the image. With kFew, the channels do not fill a vector.
template <size_t kTaps, size_t kStride, size_t kPixels, bool kFew, class Real>
[[gnu::noinline]] void run_block(const Run<Real>& run, size_t first) {
  constexpr size_t kColumns = (kPixels - 1) * kStride + kTaps, kStep = kLanesOf<Real>;
  const size_t channels = run.channels, rows = run.rows, step = run.pixel_step;
  const ptrdiff_t start = run.across.source(run.left + first, 0);
  const size_t begin = std::max<ptrdiff_t>(-start, 0),
               end = std::min(run.across.in - start, kColumns);
  const uint32_t inside = (1u << end) - (1u << begin);
  const Rectifier<Real> rectifier = run.rectifier;
  const Real *corner = run.x + (start + begin) * step, *all_weights = run.weights, *bias = run.bias;
  Real* all_out = run.out + first * channels;
  const size_t row_step = run.row_step;
  for (size_t next = 0; next < channels; next += kStep) {
    const size_t channel = kFew ? 0 : std::min(next, channels - kStep);  // the last one overlaps
    const auto load = [=](const Real* from) { return load_lanes<kFew>(from, channels); };
    Vector<Real> all[1][kPixels], (&sums)[kPixels] = all[0];
    NEONRPC_UNROLL
    for (Vector<Real>& sum : sums) sum = bias ? load(afresh(bias + channel)) : Vector<Real>{};
    const Real* weights = all_weights + channel;
    for (size_t row = 0; row < rows; ++row) {
      Vector<Real> taps[kTaps];
      NEONRPC_UNROLL
      for (size_t tap = 0; tap < kTaps; ++tap, weights += channels) taps[tap] = load(weights);
      const Real* x = corner + row * row_step + channel;
      NEONRPC_UNROLL
      for (size_t column = 0; column < kColumns; ++column) {
        const bool may_be_outside = column < kTaps - 1 || column > kColumns - kTaps;
        if (may_be_outside && !(inside >> column & 1)) continue;
        const Vector<Real> value = load(x);
        x = pinned(x + step);
        NEONRPC_UNROLL
        for (size_t tap = 0; tap < kTaps; ++tap) {
          if (column < tap || (column - tap) % kStride || (column - tap) / kStride >= kPixels)
            continue;
          Vector<Real>& sum = sums[(column - tap) / kStride];
          sum = fma(value, taps[tap], sum);
        }
      }
    }
    rectifier(all);
    Real* out = all_out + channel;
    NEONRPC_UNROLL
    for (size_t i = 0; i < kPixels; ++i, out += channels) store_lanes<kFew>(out, sums[i], channels);
  }
}

template <bool kPartial, class Real>
NEONRPC_INLINE void run_vector(const Run<Real>& run, size_t pixel, Sweep::Range taps,
                               size_t channel) {
  const size_t lanes = run.channels - channel;
  Vector<Real> sum = run.bias ? load_lanes<kPartial>(run.bias + channel, lanes) : Vector<Real>{};
  for (size_t row = 0; row < run.rows; ++row) {
    const Real* x = run.x + row * run.row_step + channel;
    const Real* weights = run.weights + row * run.across.taps * run.channels + channel;
    for (size_t tap = taps.begin; tap < taps.end; ++tap) {
      const size_t column = run.across.source(run.left + pixel, tap);
      sum = fma(load_lanes<kPartial>(x + column * run.pixel_step, lanes),
                load_lanes<kPartial>(weights + tap * run.channels, lanes), sum);
    }
  }
  Vector<Real> finished[1][1] = {{sum}};
  run.rectifier(finished);
  store_lanes<kPartial>(run.out + pixel * run.channels + channel, finished[0][0], lanes);
}

template <class Real>
void run_any(const Run<Real>& run) {
  for (size_t pixel = 0; pixel < run.length; ++pixel) {
    const Sweep::Range taps = run.across.taps_within(run.left + pixel);
    size_t channel = 0;
    for (; channel + kLanesOf<Real> <= run.channels; channel += kLanesOf<Real>) {
      run_vector<false>(run, pixel, taps, channel);
    }
    if (channel < run.channels) run_vector<true>(run, pixel, taps, channel);
  }
}

// The last block overlaps the one before it.
template <size_t kTaps, size_t kStride, class Real>
void run_blocks(const Run<Real>& run) {
  const auto by = [&](size_t pixels, void (*block)(const Run<Real>&, size_t)) {
    for (size_t i = 0; i < run.length; i += pixels) block(run, std::min(i, run.length - pixels));
  };
  if (run.channels < kLanesOf<Real>) {
    return run.length < 4 ? run_any(run) : by(4, run_block<kTaps, kStride, 4, true>);
  }
  if (run.length < 4) return by(1, run_block<kTaps, kStride, 1, false>);
  if (run.length < 7) return by(4, run_block<kTaps, kStride, 4, false>);
  if (run.length < 8 || round_up(run.length, 7) < round_up(run.length, 8)) {
    return by(7, run_block<kTaps, kStride, 7, false>);
  }
  by(8, run_block<kTaps, kStride, 8, false>);
}

template <class Real>
auto choose_path(const Sweep& across) {
  const bool pads_far =
      across.pad >= across.taps || (across.out - 1) * across.stride >= across.in + across.pad;
  if (across.dilation > 1 || across.stride > 2 || pads_far) return run_any<Real>;
  if (across.taps == 3) return across.stride == 1 ? run_blocks<3, 1, Real> : run_blocks<3, 2, Real>;
  if (across.taps == 5) return across.stride == 1 ? run_blocks<5, 1, Real> : run_blocks<5, 2, Real>;
  return across.taps == 7 && across.stride == 1 ? run_blocks<7, 1, Real> : run_any<Real>;
}

size_t block_pixels(const DepthwiseConv& conv) {
  const size_t fitting = processor.first_cache / 2 / size_of(conv.type) / conv.outputs;
  const size_t between_stops = divide_up(1 << 23, conv.windows.taps() * conv.outputs);
  return conv.windows.in_whole_rows(std::min(std::max<size_t>(fitting, 32), between_stops));
}

}  // namespace

void DepthwiseConv::run_pixels(const ConvOperands& untyped, size_t first, size_t count,
                               void* result) const {
  with_real(type, [&](auto real) {
    using Real = decltype(real);
    const ConvOperandsOf<Real> operands = untyped.as<Real>();
    Real* out = static_cast<Real*>(result);
    const auto path = choose_path<Real>(windows.across);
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
    if (operands.residual) add_onto(out, operands.residual + first * outputs, count * outputs);
    if (!(ceiling > 0)) activation(out, count * outputs);
  });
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
    if (!planar) {
      return run_pixels(operands, first, count,
                        static_cast<std::byte*>(operands.out) + first * outputs * size_of(type));
    }
    run_pixels(operands, first, count, scratch.of(worker));
    write_planes(*this, scratch.of(worker), first, count, static_cast<float*>(operands.out));
  });
}

}  // namespace neonrpc
