// Convolution straight from planes, with no patches and no transposition. A table gives each term's
// place in a padded strip. Terms are summed in the order of direct.cpp, so both give the same bits.
#include <algorithm>

#include "kernels/conv2d.h"
#include "kernels/conv2d/strip.h"
#include "runtime/thread_pool.h"

namespace neonrpc {
namespace {

using namespace simd;

constexpr size_t kVectors = kPanel / kLanes, kSpans = kTilePanels * kVectors;

struct Terms {
  const size_t *begin, *end;  // in bytes
  Rectifier<float> rectifier;
};

// Brings the same span of each plane into the cache, a share at each of `steps` steps.
class PlanePrefetcher {
 public:
  PlanePrefetcher(const float* start, size_t count, size_t planes, size_t stride, size_t steps)
      : next_(start),
        count_(count),
        stride_(stride),
        planes_(count > 0 ? planes : 0),
        share_(divide_up(planes * count, steps)) {}

  void step() {
    for (size_t left = divide_up(share_, kLine); left > 0 && planes_ > 0; --left) {
      __builtin_prefetch(next_ + done_, 0, 2);
      if ((done_ += kLine) < count_) continue;
      done_ = 0;
      if (--planes_ > 0) next_ += stride_;
    }
  }

 private:
  static constexpr size_t kLine = kCacheLine / sizeof(float);
  const float* next_;
  size_t count_, stride_, planes_, share_, done_ = 0;
};

template <size_t kColumns>
NEONRPC_INLINE void add_outer(F32 (*sums)[kColumns], Factors factors, const F32 (&b)[kColumns]) {
  NEONRPC_UNROLL
  for (size_t v = 0; v < kColumns; ++v) {
    sums[0][v] = fma_factor<0>(factors, b[v], sums[0][v]);
    sums[1][v] = fma_factor<1>(factors, b[v], sums[1][v]);
    sums[2][v] = fma_factor<2>(factors, b[v], sums[2][v]);
    sums[3][v] = fma_factor<3>(factors, b[v], sums[3][v]);
  }
}

template <size_t kColumns>
NEONRPC_INLINE void store_row(const F32* sums, size_t count, float* out) {
  NEONRPC_UNROLL
  for (size_t v = 0; v < kColumns; ++v) {
    if (count >= (v + 1) * kLanes) {
      store(out + v * kLanes, sums[v]);
    } else if (count > v * kLanes) {
      store_first(out + v * kLanes, sums[v], count - v * kLanes);
    }
  }
}

// Neighbouring pixels.
struct Span {
  const float* x;
  float* out;
  size_t count;
};

// Pixels lie along the vectors, and four output channels are the factors.
[[gnu::noinline]] void run_to_planes(Terms terms, const Span (&spans)[kSpans],
                                     const Matrix& weights, const float* bias, size_t plane,
                                     PlanePrefetcher& upcoming) {
  const float* x[kSpans];
  NEONRPC_UNROLL
  for (size_t v = 0; v < kSpans; ++v) x[v] = pinned(spans[v].x);
  for (size_t first = 0; first < weights.columns; first += 4) {
    upcoming.step();
    const size_t rows = std::min<size_t>(weights.columns - first, 4);
    F32 sums[4][kSpans];
    NEONRPC_UNROLL
    for (size_t row = 0; row < 4; ++row) {
      const F32 start = splat(bias && row < rows ? bias[first + row] : 0);
      NEONRPC_UNROLL
      for (F32& sum : sums[row]) sum = start;
    }
    const float* w = weights.data + first / kPanel * weights.panel_stride() + first % kPanel;
    for (const size_t* term = terms.begin; term != terms.end; ++term, w += kPanel) {
      F32 b[kSpans];
      NEONRPC_UNROLL
      for (size_t v = 0; v < kSpans; ++v) {
        b[v] = load(reinterpret_cast<const char*>(x[v]) + *term);
      }
      add_outer(sums, factors_at(w), b);
    }
    terms.rectifier(sums);
    NEONRPC_UNROLL
    for (size_t v = 0; v < kSpans; ++v) {
      float* out = spans[v].out + first * plane;
      const size_t count = spans[v].count;
      if (count == kLanes && rows == 4) {
        NEONRPC_UNROLL
        for (size_t row = 0; row < 4; ++row) store(out + row * plane, sums[row][v]);
        continue;
      }
      NEONRPC_UNROLL
      for (size_t row = 0; row < 4; ++row) {
        if (row < rows) store_first(out + row * plane, sums[row][v], count);
      }
    }
  }
}

// Output channels lie along the vectors, and the pixels of a row are the factors.
[[gnu::noinline]] void run_to_pixels(Terms terms, Span row, const Matrix& weights,
                                     const float* bias) {
  constexpr size_t kPixels = 4 * kTilePanels;
  const size_t outputs = weights.columns;
  for (size_t first = 0; first < outputs; first += kPanel) {
    const size_t columns = std::min(outputs - first, kPanel);
    alignas(kCacheLine) float start[kPanel] = {};
    if (bias) copy_floats(bias + first, columns, start);
    for (size_t pixel = 0; pixel < row.count; pixel += kPixels) {
      F32 sums[kPixels][kVectors];
      NEONRPC_UNROLL
      for (size_t i = 0; i < kPixels * kVectors; ++i) {
        sums[i / kVectors][i % kVectors] = load(start + i % kVectors * kLanes);
      }
      const float *w = weights.data + first / kPanel * weights.panel_stride(), *x = row.x + pixel;
      for (const size_t* term = terms.begin; term != terms.end; ++term) {
        F32 b[kVectors];
        load_vectors(w, b);
        const float* factors =
            pinned(reinterpret_cast<const float*>(reinterpret_cast<const char*>(x) + *term));
        NEONRPC_UNROLL
        for (size_t i = 0; i < kPixels; i += 4) add_outer(sums + i, factors_at(factors + i), b);
      }
      terms.rectifier(sums);
      float* out = row.out + pixel * outputs + first;
      if (columns == kPanel && pixel + kPixels <= row.count) {
        NEONRPC_UNROLL
        for (size_t i = 0; i < kPixels; ++i)
          store_row<kVectors>(sums[i], kPanel, out + i * outputs);
        continue;
      }
      NEONRPC_UNROLL
      for (size_t i = 0; i < kPixels; ++i) {
        if (pixel + i < row.count) store_row<kVectors>(sums[i], columns, out + i * outputs);
      }
    }
  }
}

Blocks blocks_of(const PlanarConv& conv) {
  // Planes are written in turn, so each should get a long run at a time.
  const size_t bytes = conv.planar ? processor.second_cache / 8 : processor.first_cache / 2;
  return {conv.windows, conv.windows.channels, bytes, 1};
}

void run_block(const Context& context, const PlanarConv& conv,
               const ConvOperandsOf<float>& operands, Terms terms, size_t row_step,
               const float* strip, const Block& block, PlanePrefetcher upcoming) {
  const Matrix weights = conv.weights(operands.weights);
  const size_t width = conv.windows.across.out, plane = conv.windows.down.out * width;
  const size_t corner = block.top * width + block.left, outputs = conv.outputs;
  const bool is_finished = conv.activation.is_identity() || conv.activation.rectifies();
  const bool is_long = weights.depth * outputs > 1 << 16;  // a block, beside a deadline
  if (!conv.planar) {
    for (size_t y = 0; y < block.height; ++y) {
      if (is_long) context.stop_if_cancelled();
      float* out = operands.out + (corner + y * width) * outputs;
      upcoming.step();
      run_to_pixels(terms, {strip + y * row_step, out, block.width}, weights, operands.bias);
      if (!is_finished) conv.activation(out, block.width * outputs);
    }
    return;
  }
  for (size_t y = 0, x = 0; y < block.height;) {
    if (is_long) context.stop_if_cancelled();
    Span spans[kSpans];
    for (Span& span : spans) {
      span = {strip, operands.out, 0};
      if (y == block.height) continue;
      span = {strip + y * row_step + x, operands.out + corner + y * width + x,
              std::min(kLanes, block.width - x)};
      if ((x += kLanes) >= block.width) x = 0, ++y;
    }
    run_to_planes(terms, spans, weights, operands.bias, plane, upcoming);
  }
  for (size_t i = 0; !is_finished && i < outputs * block.height; ++i) {
    conv.activation(operands.out + i / block.height * plane + corner + i % block.height * width,
                    block.width);
  }
}

}  // namespace

ScratchSize PlanarConv::scratch_size() const {
  const size_t strip = blocks_of(*this).strip(windows).plane() * windows.channels;
  return {weights().depth * sizeof(size_t), strip * sizeof(float)};
}

void PlanarConv::run(const Context& context, const ConvOperands& untyped, Scratch scratch) const {
  const ConvOperandsOf<float> operands = untyped.as<float>();
  const Blocks blocks = blocks_of(*this);
  const Strip strip = blocks.strip(windows);
  size_t* term = scratch.shared<size_t>();
  for (size_t tap = 0; tap < windows.taps(); ++tap) {
    const size_t place = tap / windows.across.taps * windows.down.dilation * strip.row() +
                         strip.column_of(tap % windows.across.taps);
    for (size_t c = 0; c < windows.channels; ++c)
      *term++ = (c * strip.plane() + place) * sizeof(float);
  }
  const Terms terms{scratch.shared<size_t>(), term, activation.ceiling()};
  const size_t results = windows.down.out * windows.across.out * outputs;
  const size_t threads = threads_for(context, windows.batch * results * (weights().depth + 8.0));
  parallel_for(context, threads, windows.batch * blocks.size(), [&](size_t task, size_t worker) {
    const size_t image = task / blocks.size();
    const Block block = blocks[task % blocks.size()];
    for (size_t c = 0; c < windows.channels; ++c) {
      strip.fill(operands.x + image * windows.x.image + c * windows.x.channel, block,
                 scratch.of(worker) + c * strip.plane());
    }
    ConvOperandsOf<float> own = operands;
    own.out += image * results;
    const size_t tiles = divide_up(block.height * divide_up(block.width, kLanes), kSpans);
    const size_t steps = planar ? tiles * divide_up(outputs, 4) : block.height;
    const size_t next = task % blocks.size() + 1;
    const auto [offset, count] =
        next < blocks.size() ? strip.source_of(blocks[next]) : Strip::Source{};
    run_block(context, *this, own, terms, windows.down.stride * strip.row(), scratch.of(worker),
              block,
              {operands.x + image * windows.x.image + offset, count, windows.channels,
               windows.x.channel, steps});
  });
}

}  // namespace neonrpc
