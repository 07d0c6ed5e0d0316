#include "kernels/softmax.h"

#include <algorithm>
#include <limits>

#include "kernels/elementwise.h"
#include "runtime/buffer.h"
#include "runtime/thread_pool.h"
#include "simd/simd.h"

namespace neonrpc {
namespace {

using namespace simd;

constexpr size_t kStrip = 256;

float largest(const float* x, size_t count) {
  F32 best = splat(x[0]);
  if (count >= kLanes) best = load(x + count - kLanes);
  for (size_t i = 0; i + kLanes <= count; i += kLanes) best = maximum(best, load(x + i));
  // A NaN may be lost here; it still reaches the whole row through the sum.
  float result = best[0];
  for (size_t i = 1; i < std::min(count, kLanes); ++i) {
    result = std::max(result, count < kLanes ? x[i] : best[i]);
  }
  return result;
}

// In double precision, since a row may hold millions of terms.
double sum(const float* x, size_t count) {
  F64 low{}, high{};
  for (size_t i = 0; i < count; i += kLanes) {
    const F32 terms = i + kLanes <= count ? load(x + i) : load_first(x + i, count - i);
    low += widen_low(terms);
    high += widen_high(terms);
  }
  double total = 0;
  for (size_t i = 0; i < kLanes / 2; ++i) total += low[i] + high[i];
  return total;
}

void softmax_row(const Activation& exp, const float* x, size_t length, float* out) {
  map(length, out, [top = largest(x, length)](F32 value) { return value - top; }, x);
  exp(out, length);
  map(length, out, [total = float(sum(out, length))](F32 value) { return value / total; }, out);
}

// `width` softmaxes side by side, one in each lane.
void softmax_columns(const Activation& exp, const float* x, size_t length, size_t stride,
                     size_t width, float* out) {
  float top[kStrip], total[kStrip];
  F64 sums[2 * kStrip / kLanes];
  const size_t vectors = divide_up(width, kLanes);
  std::fill_n(sums, 2 * vectors, F64{});
  std::copy_n(x, width, top);
  for (size_t i = 1; i < length; ++i) map(width, top, maximum, top, x + i * stride);
  for (size_t i = 0; i < length; ++i) {
    float* row = out + i * stride;
    map(width, row, [](F32 value, F32 most) { return value - most; }, x + i * stride, top);
    exp(row, width);
    for (size_t v = 0; v < vectors; ++v) {
      const size_t left = width - v * kLanes;
      const F32 terms =
          left >= kLanes ? load(row + v * kLanes) : load_first(row + v * kLanes, left);
      sums[2 * v] += widen_low(terms);
      sums[2 * v + 1] += widen_high(terms);
    }
  }
  for (size_t v = 0; v < vectors; ++v)
    store(total + v * kLanes, narrow(sums[2 * v], sums[2 * v + 1]));
  for (size_t i = 0; i < length; ++i) {
    float* row = out + i * stride;
    map(width, row, [](F32 value, F32 whole) { return value / whole; }, row, total);
  }
}

}  // namespace

void softmax(const Context& context, const float* x, size_t outer, size_t length, size_t inner,
             float* out) {
  if (length == 0 || inner == 0) return;
  const Activation exp("exp");
  const size_t strips = divide_up(inner, kStrip);
  const size_t threads = threads_for(context, 24.0 * outer * length * inner);
  const size_t longest = (1 << 18) / (length * std::min(inner, kStrip));
  parallel_ranges(context, threads, outer * strips, longest, [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) {
      const size_t column = i % strips * kStrip, start = i / strips * length * inner + column;
      if (inner == 1) {
        softmax_row(exp, x + start, length, out + start);
      } else {
        softmax_columns(exp, x + start, length, inner, std::min(kStrip, inner - column),
                        out + start);
      }
    }
  });
}

}  // namespace neonrpc
