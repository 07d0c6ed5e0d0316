#include "kernels/pool.h"

#include <limits>

#include "runtime/thread_pool.h"
#include "simd/simd.h"

namespace neonrpc {
namespace {

using namespace simd;

constexpr double kWorkBetweenStops = 0x1p23;

// The taps of one output that fall inside the image.
struct Taps {
  const float* corner;
  size_t rows, columns, row_step, column_step;
  float divisor;
};

// With kVast, one window is so much work that the call may have to stop within it.
template <bool kAverages, bool kVast, size_t kVectors, bool kPartial>
NEONRPC_INLINE void pool_vectors(const Context& context, const Taps& taps, size_t channel,
                                 size_t lanes, float* out) {
  F32 results[kVectors];
  NEONRPC_UNROLL
  for (F32& result : results)
    result = splat(kAverages ? 0 : -std::numeric_limits<float>::infinity());
  for (size_t row = 0; row < taps.rows; ++row) {
    for (size_t column = 0; column < taps.columns; ++column) {
      if (kVast && column % 4096 == 0) context.stop_if_cancelled();
      const float* x = taps.corner + row * taps.row_step + column * taps.column_step + channel;
      NEONRPC_UNROLL
      for (size_t v = 0; v < kVectors; ++v) {
        const F32 value = load_lanes<kPartial>(x + v * kLanes, lanes);
        results[v] = kAverages ? results[v] + value : maximum(results[v], value);
      }
    }
  }
  NEONRPC_UNROLL
  for (size_t v = 0; v < kVectors; ++v) {
    const F32 result = kAverages ? results[v] / taps.divisor : results[v];
    store_lanes<kPartial>(out + channel + v * kLanes, result, lanes);
  }
}

template <bool kAverages, bool kVast>
void pool_pixels(const Context& context, const Pooling& pooling, const float* x, size_t first,
                 size_t count, float* out) {
  const Windows windows = pooling.windows;
  const Sweep &down = windows.down, &across = windows.across;
  const size_t channels = windows.channels;
  const auto counted = [](const Sweep& sweep, size_t output, Pooling::Counted reach) {
    const auto [begin, end] = sweep.taps_within(output, reach.before, reach.after);
    return float(end - begin);
  };
  out += first * channels;
  windows.for_each_run(
      first, count, [&](size_t image, size_t y, size_t left, size_t length, size_t) {
        const auto [top, bottom] = down.taps_within(y);
        const float* row =
            x + image * windows.x.image + (top < bottom ? down.source(y, top) : 0) * windows.x.row;
        for (size_t column = left; column < left + length; ++column, out += channels) {
          const auto [begin, end] = across.taps_within(column);
          const Taps taps{
              row + (begin < end ? across.source(column, begin) : 0) * windows.x.pixel,
              begin < end ? bottom - top : 0,
              end - begin,
              down.dilation * windows.x.row,
              across.dilation * windows.x.pixel,
              kAverages ? counted(down, y, pooling.down) * counted(across, column, pooling.across)
                        : 1};
          size_t c = 0;
          for (; c + 4 * kLanes <= channels; c += 4 * kLanes)
            pool_vectors<kAverages, kVast, 4, false>(context, taps, c, 0, out);
          for (; c + kLanes <= channels; c += kLanes)
            pool_vectors<kAverages, kVast, 1, false>(context, taps, c, 0, out);
          if (c < channels)
            pool_vectors<kAverages, kVast, 1, true>(context, taps, c, channels - c, out);
        }
      });
}

}  // namespace

void Pooling::run(const Context& context, const float* x, float* out) const {
  const double each = 4.0 * windows.channels * std::min(windows.down.taps, windows.down.in + 1) *
                      std::min(windows.across.taps, windows.across.in + 1);
  const size_t pixels = windows.pixels(), threads = threads_for(context, each * pixels);
  const size_t longest = size_t(kWorkBetweenStops / each);
  const auto usual = averages ? pool_pixels<true, false> : pool_pixels<false, false>;
  const auto vast = averages ? pool_pixels<true, true> : pool_pixels<false, true>;
  parallel_ranges(context, threads, pixels, longest, [&](size_t begin, size_t end) {
    (longest > 0 ? usual : vast)(context, *this, x, begin, end - begin, out);
  });
}

}  // namespace neonrpc
