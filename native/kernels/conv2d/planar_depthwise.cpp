// Depthwise convolution from planes to planes, with a row's pixels along the vectors. A few rows of
// outputs are made at once, since they share their inputs.
#include <algorithm>

#include "kernels/conv2d.h"
#include "kernels/conv2d/strip.h"
#include "runtime/prefetcher.h"
#include "runtime/thread_pool.h"

namespace neonrpc {
namespace {

using namespace simd;

constexpr size_t kRows = 4;

struct Channel {
  const float* strip;
  Rows<const float> weights;  // a row for each tap
  float bias;
  Rectifier<float> rectifier;
  Rows<float> out;
};

template <size_t kTaps, size_t kStride>
[[gnu::noinline]] void run_block(const Strip& strip, const Channel channel, const Block block,
                                 Prefetcher reads, Prefetcher writes) {
  F32 taps[kTaps * kTaps];
  NEONRPC_UNROLL
  for (size_t i = 0; i < kTaps * kTaps; ++i) {
    taps[i] = splat(*channel.weights[i]);
  }
  const size_t step = strip.row(), odd = kStride == 1 ? 0 : strip.column_of(1);
  for (size_t y = 0; y < block.height; y += kRows) {
    for (size_t x = 0; x < block.width; x += kLanes) {
      if (x % kPanel == 0) reads.step(), writes.step();
      F32 sums[1][kRows];
      NEONRPC_UNROLL
      for (F32& sum : sums[0]) sum = splat(channel.bias);
      const float* row = channel.strip + y * kStride * step + x;
      NEONRPC_UNROLL
      for (size_t i = 0; i < (kRows - 1) * kStride + kTaps; ++i, row = pinned(row + step)) {
        NEONRPC_UNROLL
        for (size_t tap = 0; tap < kTaps; ++tap) {
          const F32 value = load(row + tap % kStride * odd + tap / kStride);
          NEONRPC_UNROLL
          for (size_t r = 0; r < kRows; ++r) {
            if (i < r * kStride || i - r * kStride >= kTaps) continue;
            sums[0][r] = fma(value, taps[(i - r * kStride) * kTaps + tap], sums[0][r]);
          }
        }
      }
      channel.rectifier(sums);
      const size_t lanes = std::min(kLanes, block.width - x), rows = block.height - y;
      NEONRPC_UNROLL
      for (size_t r = 0; r < kRows; ++r) {
        if (lanes == kLanes && rows >= kRows) {
          store(channel.out[y + r] + x, sums[0][r]);
        } else if (r < rows) {
          store_first(channel.out[y + r] + x, sums[0][r], lanes);
        }
      }
    }
  }
}

Blocks blocks_of(const Windows& windows) { return {windows, 1, processor.first_cache / 2, kRows}; }

}  // namespace

ScratchSize PlanarDepthwiseConv::scratch_size() const {
  return {0, blocks_of(windows).strip(windows).plane() * sizeof(float)};
}

void PlanarDepthwiseConv::run(const Context& context, const ConvOperands& untyped,
                              Scratch scratch) const {
  const ConvOperandsOf<float> operands = untyped.as<float>();
  const Blocks blocks = blocks_of(windows);
  const Strip strip = blocks.strip(windows);
  const bool strides = windows.across.stride == 2;
  const auto path = windows.across.taps == 3 ? strides ? run_block<3, 2> : run_block<3, 1>
                    : strides                ? run_block<5, 2>
                                             : run_block<5, 1>;
  const size_t width = windows.across.out, count = blocks.size();
  const size_t threads = threads_for(context, 2.0 * windows.pixels() * outputs * windows.taps());
  const auto some = [&](size_t begin, size_t end, size_t worker) {
    for (size_t task = begin; task < end; ++task) {
      const size_t plane = task / count, c = plane % outputs;
      const Block block = blocks[task % count];
      const float* x = operands.x + plane / outputs * windows.x.image + c * windows.x.channel;
      strip.fill(x, {block.top, block.left, round_up(block.height, kRows), block.width},
                 scratch.of(worker));
      const Rows<float> out{
          operands.out + (plane * windows.down.out + block.top) * width + block.left, width};
      const float bias = operands.bias ? operands.bias[c] : 0;
      // What follows in memory is usually the next block, in this plane or the next.
      const size_t steps = divide_up(block.height, kRows) * divide_up(block.width, kPanel);
      const auto [offset, length] = strip.source_of(block);
      const Prefetcher reads(x + offset + length, length * sizeof(float), steps);
      const Prefetcher writes(out[block.height - 1] + block.width,
                              block.height * block.width * sizeof(float), steps);
      path(strip,
           {scratch.of(worker), {operands.weights + c, outputs}, bias, activation.ceiling(), out},
           block, reads, writes);
      if (activation.is_identity() || activation.rectifies()) continue;
      for (size_t y = 0; y < block.height; ++y) activation(out[y], block.width);
    }
  };
  parallel_ranges(context, threads, windows.batch * outputs * count, 64, some);
}

}  // namespace neonrpc
