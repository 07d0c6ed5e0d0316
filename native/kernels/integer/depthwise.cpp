// Channels lie along the vectors, and a table has the address of each tap of each pixel.
#include "kernels/conv2d/unfold.h"
#include "kernels/integer/patches.h"
#include "kernels/integer/results.h"
#include "runtime/thread_pool.h"

namespace neonrpc {
namespace {

using namespace simd;

// With kTaps of 0, there may be any number. Several pixels hide each other's latency.
template <class Taps, size_t kTaps, size_t kPixels>
[[gnu::noinline]] void run_pixels(const Patches<int8_t>& patches, size_t channel,
                                  const PanelHead& head, int x_zero, const PanelResults& results) {
  I32 first[kLevelVectors];
  NEONRPC_UNROLL
  for (size_t v = 0; v < kLevelVectors; ++v) first[v] = results.first_sums(head, v, x_zero);
  const size_t taps = kTaps > 0 ? kTaps : patches.segments, pixels = patches.pixels;
  const auto* weights = reinterpret_cast<const typename Taps::Weight*>(head.weights());
  for (size_t next = 0; next < pixels; next += kPixels) {
    const size_t pixel = std::min(next, pixels - kPixels);  // the last ones overlap
    const int8_t* const* starts = patches.starts + pixel;
    I32 sums[kPixels][kLevelVectors];
    NEONRPC_UNROLL
    for (size_t i = 0; i < kPixels; ++i) {
      const I32* own = afresh(first);
      NEONRPC_UNROLL
      for (size_t v = 0; v < kLevelVectors; ++v) sums[i][v] = own[v];
    }
    size_t tap = 0;
    _Pragma("GCC unroll 4") for (; tap + Taps::kGroup <= taps; tap += Taps::kGroup) {
      NEONRPC_UNROLL
      for (size_t i = 0; i < kPixels; ++i) {
        Levels x[Taps::kGroup];
        NEONRPC_UNROLL
        for (size_t k = 0; k < Taps::kGroup; ++k)
          x[k] = load<Levels>(starts[k * pixels + i] + channel);
        Taps::add(sums[i], x, weights + tap * kLevels);
      }
      starts = pinned(starts + Taps::kGroup * pixels);
    }
    for (; tap < taps; ++tap, starts += pixels) {
      NEONRPC_UNROLL
      for (size_t i = 0; i < kPixels; ++i) {
        Taps::add_one(sums[i], load<Levels>(starts[i] + channel), weights + tap * kLevels);
      }
    }
    results.write(pixel, sums);
  }
}

template <class Taps>
auto choose_path(size_t taps, size_t pixels) {
  if (pixels < 4) return run_pixels<Taps, 0, 1>;
  return taps == 9 ? run_pixels<Taps, 9, 4> : run_pixels<Taps, 0, 4>;
}

struct Blocking {
  size_t pixels, padding, spare, end;

  explicit Blocking(const IntegerConv& conv) {
    const size_t taps = conv.windows.taps(), channels = conv.outputs;
    const size_t fitting = std::max<size_t>(processor.first_cache / 4 / channels, 52);
    const size_t between_stops = divide_up(1 << 22, taps * std::max(channels, 256ul));
    const size_t most = std::min({fitting, between_stops, 128ul});
    pixels = round_up(even_part(conv.windows.pixels(), most), most < 4 ? 1 : 4);
    padding = round_up(taps * pixels * sizeof(void*), kCacheLine);
    // Too few channels for a vector are unfolded, so that one can be read from each tap.
    spare = padding +
            round_up(channels < kLevels ? (pixels * taps + 1) * kLevels : channels, kCacheLine);
    end = spare + PanelResults::spare_bytes(pixels);
  }
};

void run_block(const IntegerConv& conv, const Blocking& blocking, const IntegerOperands& operands,
               size_t first, size_t count, int8_t* room) {
  const size_t taps = conv.windows.taps(), channels = conv.outputs;
  const Patches<int8_t> patches{reinterpret_cast<const int8_t**>(room), count, taps, channels};
  if (channels >= kLevels) {
    fill_bytes(operands.x_zero, channels, room + blocking.padding);
    point_at_taps(conv.windows, operands.x, room + blocking.padding, first, count, patches.starts);
  } else {
    const Rows<int8_t> rows{room + blocking.padding, taps * channels};
    unfold(conv.windows, channels, operands.x, operands.x_zero, first, count, rows);
    for (size_t tap = 0; tap < taps; ++tap) {
      point_at_rows(rows.data + tap * channels, rows.stride, count, patches.starts + tap * count);
    }
  }
  for (size_t panel = 0; panel < divide_up(channels, kLevels); ++panel) {
    const auto& head =
        *reinterpret_cast<const PanelHead*>(operands.weights + panel * depthwise_panel_bytes(taps));
    const size_t channel = first_channel(panel, channels);
    const PanelResults results(conv, operands, first, channel, std::min(channels, kLevels),
                               reinterpret_cast<std::byte*>(room + blocking.spare));
    with_taps(head, [&](auto way) {
      choose_path<decltype(way)>(taps, count)(patches, channel, head, operands.x_zero, results);
    });
    results.deliver(count);
  }
  finish_block(conv, operands, first, count, 0, channels);
}

}  // namespace

ScratchSize IntegerDepthwiseConv::scratch_size() const { return {0, Blocking(*this).end}; }

void IntegerDepthwiseConv::run(const Context& context, const IntegerOperands& operands,
                               Scratch scratch) const {
  const Blocking blocking(*this);
  const size_t pixels = windows.pixels();
  const size_t threads = threads_for(context, 2.0 * pixels * outputs * (windows.taps() + 4));
  const size_t block = even_for_threads(pixels, blocking.pixels, threads);
  parallel_for(context, threads, divide_up(pixels, block), [&](size_t i, size_t worker) {
    const size_t first = i * block;
    run_block(*this, blocking, operands, first, std::min(block, pixels - first),
              scratch.of<int8_t>(worker));
  });
}

}  // namespace neonrpc
