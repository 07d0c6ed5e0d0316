#include "kernels/softmax.h"

#include <algorithm>

#include "kernels/math/exp.h"
#include "kernels/reduce.h"
#include "kernels/transpose.h"
#include "runtime/scratch.h"
#include "runtime/thread_pool.h"

namespace neonrpc {
namespace {

using namespace simd;

constexpr size_t kStrip = kMostReducedColumns;
// Rows up to this long are turned on their side, a batch at a time, to fill the vectors.
constexpr size_t kShortRow = 32, kBatch = 64;

// out = exp(x - top), where top(i) gives the vector of maxima at i.
template <class Top>
NEONRPC_INLINE void exponentiate(const float* x, size_t count, float* out, Top top) {
  using math::Exp;
  constexpr size_t kGroup = Exp::kInFlight;
  size_t i = 0;
  for (; i + kGroup * kLanes <= count; i += kGroup * kLanes) {
    F32 values[kGroup];
    U32 rarest{};
    NEONRPC_UNROLL
    for (size_t v = 0; v < kGroup; ++v) {
      values[v] = load(x + i + v * kLanes) - top(i + v * kLanes);
      rarest = greater(rarest, U32(values[v]));
    }
    // No difference is positive, so those that are rare come last as unsigned integers. A NaN that
    // passes for common still spoils its sum, through the maximum.
    if (any_above(rarest, math::bits_of(-86))) {
      _Pragma("GCC unroll 1") for (F32& value : values) value = Exp::general(value);
    } else {
      NEONRPC_UNROLL
      for (F32& value : values) value = Exp::common(value);
    }
    NEONRPC_UNROLL
    for (size_t v = 0; v < kGroup; ++v) store(out + i + v * kLanes, values[v]);
  }
  for (; i < count; i += kLanes) {
    const size_t lanes = std::min(kLanes, count - i);
    store_first(out + i, Exp::general(load_first(x + i, lanes) - top(i)), lanes);
  }
}

// One over the sum, or NaN if the maximum is not finite.
F32 normaliser(F32 sum, F32 top) { return 1.0f / sum + (top - top); }

void softmax_row(const float* x, size_t length, float* out) {
  const F32 top = splat(reduce_row(Reduction::kMaximum, x, length));
  exponentiate(x, length, out, [=](size_t) { return top; });
  const F32 scale = normaliser(splat(reduce_row(Reduction::kSum, out, length)), top);
  map(length, out, [=](F32 value) { return value * scale; }, out);
}

// `width` softmaxes side by side, one in each lane. `out` may be x.
void softmax_columns(Rows<const float> x, size_t length, size_t width, Rows<float> out) {
  float top[kStrip], scale[kStrip];
  store(top + (width - 1) / kLanes * kLanes, F32{});
  reduce_columns(Reduction::kMaximum, x, length, width, top);
  for (size_t i = 0; i < length; ++i) {
    exponentiate(x[i], width, out[i], [&](size_t column) { return load(top + column); });
  }
  reduce_columns(Reduction::kSum, out, length, width, scale);
  map(width, scale, normaliser, scale, top);
  for (size_t i = 0; i < length; ++i) {
    map(width, out[i], [](F32 value, F32 factor) { return value * factor; }, out[i], scale);
  }
}

void softmax_short_rows(const float* x, size_t rows, size_t length, float* out) {
  alignas(kCacheLine) float memory[kShortRow * kBatch];
  const Rows<float> turned{memory, kBatch};
  for (size_t row = 0; row < rows; row += kBatch) {
    const size_t count = std::min(kBatch, rows - row);
    transpose({x + row * length, length}, count, length, turned);
    softmax_columns(turned, length, count, turned);
    transpose(turned, length, count, {out + row * length, length});
  }
}

}  // namespace

void softmax(const Context& context, const float* x, size_t outer, size_t length, size_t inner,
             float* out) {
  const size_t strips = divide_up(inner, kStrip);
  const size_t threads = threads_for(context, 24.0 * outer * length * inner);
  const size_t longest = (1 << 18) / (length * std::min(inner, kStrip));
  parallel_ranges(context, threads, outer * strips, longest, [&](size_t begin, size_t end) {
    if (inner == 1 && length <= kShortRow) {
      return softmax_short_rows(x + begin * length, end - begin, length, out + begin * length);
    }
    for (size_t i = begin; i < end; ++i) {
      const size_t column = i % strips * kStrip, start = i / strips * length * inner + column;
      if (inner == 1) {
        softmax_row(x + start, length, out + start);
      } else {
        softmax_columns({x + start, inner}, length, std::min(kStrip, inner - column),
                        {out + start, inner});
      }
    }
  });
}

}  // namespace neonrpc
