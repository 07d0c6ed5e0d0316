#include "kernels/pool.h"

#include <limits>

#include "kernels/integer/rounding.h"
#include "runtime/thread_pool.h"

namespace neonrpc {
namespace {

using namespace simd;

constexpr double kWorkBetweenStops = 0x1p23;

// Each way of pooling turns a window's vectors, of Element, into one Pooled.
template <class Real>
struct Largest {
  using Element = Real;
  using Pooled = Vector<Real>;

  Pooled start() const { return splat(-std::numeric_limits<float>::infinity(), Pooled()); }
  Pooled add(Pooled largest, Pooled x) const { return maximum(largest, x); }
  Pooled finish(Pooled largest, float, size_t) const { return largest; }
};

struct LargestLevel {
  using Element = int8_t;
  using Pooled = Levels;

  Levels start() const { return splat_level(INT8_MIN); }
  Levels add(Levels largest, Levels x) const { return maximum(largest, x); }
  Levels finish(Levels largest, float, size_t) const { return largest; }
};

struct Mean {
  using Element = float;
  using Pooled = F32;

  F32 start() const { return F32{}; }
  F32 add(F32 sum, F32 x) const { return sum + x; }
  F32 finish(F32 sum, float divisor, size_t) const { return sum / divisor; }
};

struct MeanLevel {
  using Element = int8_t;
  using Pooled = Levels;
  struct Sums {
    I32 parts[kLevelVectors];
  };

  Sums start() const { return {}; }
  Sums add(Sums sums, Levels x) const {
    I32 wide[kLevelVectors];
    widen(x, wide);
    NEONRPC_UNROLL
    for (size_t v = 0; v < kLevelVectors; ++v) sums.parts[v] += wide[v];
    return sums;
  }
  Levels finish(Sums sums, float divisor, size_t taps) const {
    F32 steps[kLevelVectors];
    NEONRPC_UNROLL
    for (size_t v = 0; v < kLevelVectors; ++v) {
      const F32 sum = to_float(sums.parts[v] - int32_t(taps) * of_x.zero);
      steps[v] = tamed(sum * (of_x.scale / of_out.scale) / divisor);
    }
    return round_to_levels(steps, of_out.zero);
  }

  Coding of_x, of_out;
};

// The taps of one output that fall inside the image.
template <class Element>
struct Taps {
  const Element* corner;
  size_t rows, columns, row_step, column_step;
  float divisor;
};

// With kVast, one window is so much work that the call may have to stop within it.
template <bool kVast, size_t kVectors, bool kPartial, class Way, class Element>
NEONRPC_INLINE void pool_vectors(const Context& context, const Way& way, const Taps<Element>& taps,
                                 size_t channel, size_t lanes, Element* out) {
  using Pooled = typename Way::Pooled;
  constexpr size_t kWidth = sizeof(Pooled) / sizeof(Element);
  decltype(way.start()) results[kVectors];
  NEONRPC_UNROLL
  for (auto& result : results) result = way.start();
  for (size_t row = 0; row < taps.rows; ++row) {
    for (size_t column = 0; column < taps.columns; ++column) {
      if (kVast && column % 4096 == 0) context.stop_if_cancelled();
      const Element* x = taps.corner + row * taps.row_step + column * taps.column_step + channel;
      NEONRPC_UNROLL
      for (size_t v = 0; v < kVectors; ++v) {
        results[v] = way.add(results[v], load_lanes<kPartial>(x + v * kWidth, lanes));
      }
    }
  }
  NEONRPC_UNROLL
  for (size_t v = 0; v < kVectors; ++v) {
    const Pooled result = way.finish(results[v], taps.divisor, taps.rows * taps.columns);
    store_lanes<kPartial>(out + channel + v * kWidth, result, lanes);
  }
}

template <bool kVast, class Way, class Element>
void pool_pixels(const Context& context, const Pooling& pooling, const Way way, const Element* x,
                 size_t first, size_t count, Element* out) {
  constexpr size_t kWidth = sizeof(typename Way::Pooled) / sizeof(Element);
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
        const Element* row =
            x + image * windows.x.image + (top < bottom ? down.source(y, top) : 0) * windows.x.row;
        const float height = counted(down, y, pooling.down);
        for (size_t column = left; column < left + length; ++column, out += channels) {
          const auto [begin, end] = across.taps_within(column);
          const Taps<Element> taps{
              row + (begin < end ? across.source(column, begin) : 0) * windows.x.pixel,
              begin < end ? bottom - top : 0,
              end - begin,
              down.dilation * windows.x.row,
              across.dilation * windows.x.pixel,
              pooling.averages ? height * counted(across, column, pooling.across) : 1};
          size_t c = 0;
          for (; c + 4 * kWidth <= channels; c += 4 * kWidth)
            pool_vectors<kVast, 4, false>(context, way, taps, c, 0, out);
          for (; c + kWidth <= channels; c += kWidth)
            pool_vectors<kVast, 1, false>(context, way, taps, c, 0, out);
          if (c < channels) pool_vectors<kVast, 1, true>(context, way, taps, c, channels - c, out);
        }
      });
}

template <class Way, class Element = typename Way::Element>
void pool(const Context& context, const Pooling& pooling, Way way, const void* x, void* out) {
  const Windows& windows = pooling.windows;
  const double each = 4.0 * windows.channels * std::min(windows.down.taps, windows.down.in + 1) *
                      std::min(windows.across.taps, windows.across.in + 1);
  const size_t pixels = windows.pixels(), threads = threads_for(context, each * pixels);
  const size_t longest = size_t(kWorkBetweenStops / each);
  const auto run = longest > 0 ? pool_pixels<false, Way, Element> : pool_pixels<true, Way, Element>;
  parallel_ranges(context, threads, pixels, longest, [&](size_t begin, size_t end) {
    run(context, pooling, way, static_cast<const Element*>(x), begin, end - begin,
        static_cast<Element*>(out));
  });
}

}  // namespace

void Pooling::run(const Context& context, const void* x, Coding of_x, Coding of_out,
                  void* out) const {
  const auto by = [&](auto way) { pool(context, *this, way, x, out); };
  if (type == Type::kInt8) return averages ? by(MeanLevel{of_x, of_out}) : by(LargestLevel());
  if (averages) return by(Mean());
  with_real(type, [&](auto real) { by(Largest<decltype(real)>()); });
}

}  // namespace neonrpc
