// The two passes of a two-tap filter on bytes, in 16-bit fixed point. Rows between the passes keep
// 7 fractional bits and weights have 15, so the error before the last rounding is below 0.03.
#pragma once

#include "kernels/gather.h"
#include "kernels/interpolate/columns.h"

namespace neonrpc {

inline int16_t to_q15(float weight) { return int16_t(std::min(weight * 32768 + 0.5f, 32767.0f)); }

// Writes whole vectors, so its targets must be padded.
class HorizontalBytes {
 public:
  using Output = int16_t;
  static constexpr size_t kRows = kGatherRows;

  HorizontalBytes(const Resize& resize, const Taps& taps)
      : gather_(make_column_gather<Gather<uint8_t>>(resize, taps, true)),
        weights_(spread_over_lanes<simd::kBytes>(
            resize.horizontal.out, resize.channels, 1,
            [&](size_t pixel, size_t) { return to_q15(taps.weight[2 * pixel + 1]); })) {}

  void operator()(const uint8_t* const (&rows)[kGatherRows], int16_t* const (&targets)[kGatherRows],
                  simd::F32*) const {
    gather_.dispatch([&](auto entry) { run(entry, rows, targets); });
  }

 private:
  static simd::I16 rise(simd::I16 a, simd::I16 b, simd::I16 weight) {
    return simd::multiply_q15((b - a) * 128, weight);
  }

  template <class Entry>
  [[gnu::noinline]] void run(Entry entry, const uint8_t* const (&rows)[kGatherRows],
                             int16_t* const (&targets)[kGatherRows]) const {
    using namespace simd;
    const uint8_t* in[kGatherRows];
    int16_t* out[kGatherRows];
    NEONRPC_UNROLL
    for (int row = 0; row < kGatherRows; ++row) {
      in[row] = rows[row];
      out[row] = targets[row];
    }
    const int16_t* weights = weights_.data();
    for (size_t i = 0, vectors = weights_.size() / kBytes; i < vectors; ++i) {
      const auto left = entry(2 * i), right = entry(2 * i + 1, 2 * i);
      const I16 low = load<I16>(weights + i * kBytes),
                high = load<I16>(weights + i * kBytes + kBytes / 2);
      // All the loads come before the stores, which might alias them, so the rows can interleave.
      I16 sums[kGatherRows][2];
      NEONRPC_UNROLL
      for (int row = 0; row < kGatherRows; ++row) {
        const U8 a = left(in[row]), b = right(in[row]);
        sums[row][0] = add_low_q7(rise(widen_low(a), widen_low(b), low), a);
        sums[row][1] = add_high_q7(rise(widen_high(a), widen_high(b), high), a);
      }
      NEONRPC_UNROLL
      for (int row = 0; row < kGatherRows; ++row) {
        store(out[row] + i * kBytes, sums[row][0]);
        store(out[row] + i * kBytes + kBytes / 2, sums[row][1]);
      }
    }
  }

  Gather<uint8_t> gather_;
  std::vector<int16_t> weights_;
};

struct VerticalBytes {
  template <class Row>
  static void run(Row row, const float* weights, size_t taps, size_t count, uint8_t* out) {
    using namespace simd;
    const int16_t *top = row(0), *bottom = row(taps - 1);
    const I16 weight = I16{} + to_q15(weights[taps - 1]);
    const auto blend = [&](size_t i) {
      const I16 a = load<I16>(top + i);
      return a + multiply_q15(load<I16>(bottom + i) - a, weight);
    };
    const auto vector = [&](size_t i) {
      return narrow_rounding<7>(blend(i), blend(i + kBytes / 2));
    };
    size_t i = 0;
    for (; i + 2 * kBytes <= count; i += 2 * kBytes) {
      const U8 first = vector(i), second = vector(i + kBytes);
      store(out + i, first);
      store(out + i + kBytes, second);
    }
    for (; i < count; i += kBytes) store_first(out + i, vector(i), std::min(kBytes, count - i));
  }
};

}  // namespace neonrpc
