#include "kernels/softmax.h"

#include <algorithm>

#include "kernels/math/exp.h"
#include "kernels/reduce.h"
#include "kernels/row_sum.h"
#include "kernels/transpose.h"
#include "runtime/scratch.h"
#include "runtime/thread_pool.h"

namespace neonrpc {
namespace {

using namespace simd;

constexpr size_t kStrip = kMostReducedColumns;
// Rows up to this long are turned on their side, a batch at a time, to fill the vectors.
constexpr size_t kShortRow = 32, kBatch = 64;

constexpr size_t kGroup = math::Exp::kInFlight, kGroupFloats = kGroup * kLanes;

// From how far each is below the maximum, to its exponential. No such distance is negative, so as
// unsigned integers the rare ones come last, and every NaN is among them.
NEONRPC_INLINE void exponentiate(F32 (&values)[kGroup]) {
  U32 rarest = U32(values[0]);
  NEONRPC_UNROLL
  for (size_t v = 1; v < kGroup; ++v) rarest = greater(rarest, U32(values[v]));
  if (__builtin_expect(any_above(rarest, math::Exp::kUsual), 0)) {
    NEONRPC_UNROLL
    for (F32& value : values) value = math::Exp::general(-value);
  } else {
    NEONRPC_UNROLL
    for (F32& value : values) value = math::Exp::common(-value);
  }
}

// One over the sum, or NaN if the maximum is not finite.
F32 normaliser(F32 sum, F32 top) { return 1.0f / sum + (top - top); }

// It may pass over a NaN, which then spoils the sum.
F32 largest_of(const float* x, size_t length) {
  F32 best[4];
  NEONRPC_UNROLL
  for (size_t v = 0; v < 4; ++v) best[v] = load(x + length - std::min((v + 1) * kLanes, length));
  for (const float* end = x + length / kGroupFloats * kGroupFloats; x != end; x += kGroupFloats) {
    NEONRPC_UNROLL
    for (size_t v = 0; v < 4; ++v) best[v] = larger(best[v], load(x + v * kLanes));
  }
  F32 top = larger(larger(best[0], best[1]), larger(best[2], best[3]));
  NEONRPC_UNROLL
  for (size_t lanes = kLanes; lanes > 1; lanes /= 2) top = larger(evens(top, top), odds(top, top));
  return top;
}

// The row is at least a vector long.
void softmax_row(const float* x, size_t length, float* out) {
  const F32 top = largest_of(x, length);
  RowSum sum;
  F32 values[kGroup];
  size_t i = 0;
  while (i + kGroupFloats <= length) {
    NEONRPC_UNROLL
    for (size_t v = 0; v < kGroup; ++v) values[v] = top - load(x + i + v * kLanes);
    exponentiate(values);
    NEONRPC_UNROLL
    for (size_t v = 0; v < kGroup; ++v, i += kLanes) {
      store(out + i, values[v]);
      sum.add(v, values[v]);
    }
    if (i % RowSum::kBlock == 0) sum.flush();
  }
  if (i < length) {
    // The last whole vector again, in each place that would pass the end.
    NEONRPC_UNROLL
    for (size_t v = 0; v < kGroup; ++v)
      values[v] = top - load(x + std::min(i + v * kLanes, length - kLanes));
    exponentiate(values);
    NEONRPC_UNROLL
    for (size_t v = 0; v < kGroup; ++v)
      store(out + std::min(i + v * kLanes, length - kLanes), values[v]);
    NEONRPC_UNROLL
    for (size_t v = 0; v < kGroup; ++v, i += kLanes) {
      if (i < length) sum.add(v, load_first(out + i, std::min(kLanes, length - i)));
    }
  }
  sum.flush();
  const F32 scale = normaliser(splat(float(sum.total())), top);
  map(length, out, [=](F32 value) { return value * scale; }, out);
}

// `width` softmaxes side by side, one in each lane. `out` may be x.
void softmax_columns(Rows<const float> x, size_t length, size_t width, Rows<float> out) {
  float top[kStrip], scale[kStrip];
  reduce_columns(Reduction::kMaximum, x, length, width, top);
  for (size_t row = 0; row < length; ++row) {
    size_t i = 0;
    for (; i + kGroupFloats <= width; i += kGroupFloats) {
      F32 values[kGroup];
      NEONRPC_UNROLL
      for (size_t v = 0; v < kGroup; ++v)
        values[v] = load(top + i + v * kLanes) - load(x[row] + i + v * kLanes);
      exponentiate(values);
      NEONRPC_UNROLL
      for (size_t v = 0; v < kGroup; ++v) store(out[row] + i + v * kLanes, values[v]);
    }
    for (; i < width; i += kLanes) {
      const size_t lanes = std::min(kLanes, width - i);
      const F32 below = load_first(x[row] + i, lanes) - load_first(top + i, lanes);
      store_first(out[row] + i, math::Exp::general(below), lanes);
    }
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
