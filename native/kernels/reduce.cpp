#include "kernels/reduce.h"

#include <algorithm>
#include <limits>

#include "kernels/row_sum.h"
#include "runtime/scratch.h"
#include "runtime/thread_pool.h"
#include "simd/simd.h"

namespace neonrpc {
namespace {

using namespace simd;

constexpr size_t kTerms = RowSum::kBlock / RowSum::kParts;

double sum_of_row(const float* x, size_t length) {
  RowSum sum;
  for (size_t i = 0; i < length; sum.flush()) {
    const size_t end = std::min(i + RowSum::kBlock, length);
    for (; i + RowSum::kParts <= end; i += RowSum::kParts) {
      NEONRPC_UNROLL
      for (size_t v = 0; v < RowSum::kVectors; ++v) sum.add(v, load(x + i + v * kLanes));
    }
    NEONRPC_UNROLL
    for (size_t v = 0; v < RowSum::kVectors; ++v) {
      if (i == end) break;
      const size_t lanes = std::min(kLanes, end - i);
      sum.add(v, load_first(x + i, lanes));
      i += lanes;
    }
  }
  return sum.total();
}

template <F32 (*kBetter)(F32, F32)>
float extreme_of_row(const float* x, size_t length, float worst) {
  F32 best = splat(worst), other = best;
  if (length < kLanes) {
    for (size_t i = 0; i < length; ++i) best = kBetter(best, splat(x[i]));
    return best[0];
  }
  size_t i = 0;
  for (; i + 2 * kLanes <= length; i += 2 * kLanes) {
    best = kBetter(best, load(x + i));
    other = kBetter(other, load(x + i + kLanes));
  }
  best = kBetter(best, load(x + std::min(i, length - kLanes)));
  best = kBetter(best, kBetter(other, load(x + length - kLanes)));
  float twice[2 * kLanes];
  NEONRPC_UNROLL
  for (size_t shift = kLanes / 2; shift > 0; shift /= 2) {
    store(twice, best);
    store(twice + kLanes, best);
    best = kBetter(best, load(twice + shift));
  }
  return best[0];
}

void sum_columns(Rows<const float> x, size_t length, size_t width, double divisor, float* out) {
  F64 totals[2 * kMostReducedColumns / kLanes];
  const size_t vectors = divide_up(width, kLanes);
  std::fill_n(totals, 2 * vectors, F64{});
  for (size_t first = 0; first < length; first += kTerms) {
    const size_t last = std::min(first + kTerms, length);
    for (size_t v = 0; v < vectors; ++v) {
      const size_t column = v * kLanes, lanes = width - column;
      F32 sum{};
      if (lanes >= kLanes) {
        for (size_t i = first; i < last; ++i) sum += load(x[i] + column);
      } else {
        for (size_t i = first; i < last; ++i) sum += load_first(x[i] + column, lanes);
      }
      totals[2 * v] += widen_low(sum);
      totals[2 * v + 1] += widen_high(sum);
    }
  }
  for (size_t v = 0; v < vectors; ++v) {
    F64 low = totals[2 * v], high = totals[2 * v + 1];
    if (divisor != 1) low /= divisor, high /= divisor;
    store_first(out + v * kLanes, narrow(low, high), std::min(kLanes, width - v * kLanes));
  }
}

template <F32 (*kBetter)(F32, F32)>
void extreme_of_columns(Rows<const float> x, size_t length, size_t width, float worst, float* out) {
  fill_floats(worst, width, out);
  for (size_t i = 0; i < length; ++i) {
    map(width, out, [](F32 a, F32 b) { return kBetter(a, b); }, out, x[i]);
  }
}

constexpr float kInfinity = std::numeric_limits<float>::infinity();

}  // namespace

float reduce_row(Reduction kind, const float* x, size_t length) {
  if (kind == Reduction::kMaximum) return extreme_of_row<maximum>(x, length, -kInfinity);
  if (kind == Reduction::kMinimum) return extreme_of_row<minimum>(x, length, kInfinity);
  const double total = sum_of_row(x, length);
  return float(kind == Reduction::kMean ? total / double(length) : total);
}

void reduce_columns(Reduction kind, Rows<const float> x, size_t length, size_t width, float* out) {
  if (kind == Reduction::kMaximum) {
    extreme_of_columns<maximum>(x, length, width, -kInfinity, out);
  } else if (kind == Reduction::kMinimum) {
    extreme_of_columns<minimum>(x, length, width, kInfinity, out);
  } else {
    sum_columns(x, length, width, kind == Reduction::kMean ? double(length) : 1, out);
  }
}

void reduce(const Context& context, Reduction kind, const float* x, size_t outer, size_t length,
            size_t inner, float* out) {
  const size_t strip = kMostReducedColumns, strips = divide_up(inner, strip);
  const size_t threads = threads_for(context, 4.0 * outer * length * inner);
  const size_t longest = (1 << 20) / ((length + 1) * std::min(inner, strip));
  parallel_ranges(context, threads, outer * strips, longest, [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) {
      if (inner == 1) {
        out[i] = reduce_row(kind, x + i * length, length);
        continue;
      }
      const size_t plane = i / strips, column = i % strips * strip;
      reduce_columns(kind, {x + plane * length * inner + column, inner}, length,
                     std::min(strip, inner - column), out + plane * inner + column);
    }
  });
}

}  // namespace neonrpc
