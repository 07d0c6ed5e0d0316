// A horizontal pass for strong shrinking, whose taps lie too far apart for table lookups. It turns
// a few rows on their side, so that the rows lie along the vectors and every tap is a plain load.
#pragma once

#include "kernels/interpolate/weighted.h"

namespace neonrpc {

template <class Sums, class In, class Out>
class TurnedPass {
 public:
  using Output = Out;
  static constexpr size_t kRows = simd::kLanes;

  TurnedPass(const Resize& resize, Taps taps)
      : in_row_(resize.in_row()),
        pixels_(resize.horizontal.out),
        channels_(resize.channels),
        taps_(taps.width),
        sources_(std::move(taps.source)) {
    weights_.reserve(taps.weight.size());
    for (float weight : taps.weight) weights_.push_back(Sums::weight(weight));
  }

  // `room` takes a vector for each element of an input row and of an output row, rounded up.
  template <class Upcoming = NoPrefetcher>
  void operator()(const In* const (&rows)[kRows], Out* const (&targets)[kRows], simd::F32* room,
                  const Upcoming& = {}) const {
    simd::F32* sums = room + round_up(in_row_, kRows);
    for_each_square(in_row_, [&](size_t column, size_t lanes) __attribute__((always_inline)) {
      simd::F32 square[kRows];
      NEONRPC_UNROLL
      for (size_t i = 0; i < kRows; ++i)
        square[i] = simd::F32(Samples<Sums>::read(rows[i] + column, lanes));
      simd::transpose(square);
      NEONRPC_UNROLL
      for (size_t i = 0; i < kRows; ++i) room[column + i] = square[i];
    });
    size_t channel = 0;
    for (; channel + 3 <= channels_; channel += 3) blend<3>(room + channel, sums + channel);
    for (; channel < channels_; ++channel) blend<1>(room + channel, sums + channel);
    for_each_square(pixels_ * channels_,
                    [&](size_t column, size_t lanes) __attribute__((always_inline)) {
                      simd::F32 square[kRows];
                      NEONRPC_UNROLL
                      for (size_t i = 0; i < kRows; ++i)
                        square[i] = i < lanes ? sums[column + i] : simd::F32{};
                      simd::transpose(square);
                      NEONRPC_UNROLL
                      for (size_t i = 0; i < kRows; ++i)
                        Samples<Sums>::write(targets[i] + column, Vector(square[i]), lanes);
                    });
  }

 private:
  using Vector = typename Sums::Vector;

  template <class Visit>
  NEONRPC_INLINE static void for_each_square(size_t count, Visit visit) {
    for (size_t column = 0; column + kRows <= count; column += kRows) visit(column, kRows);
    if (count % kRows > 0) visit(count - count % kRows, count % kRows);
  }

  template <size_t kChannels>
  void blend(const simd::F32* turned, simd::F32* out) const {
    const size_t channels = channels_, taps = taps_;
    for (size_t entry = 0; entry < pixels_ * taps; out += channels) {
      Vector sums[kChannels];
      const auto add_tap = [&](auto add) __attribute__((always_inline)) {
        const simd::F32* samples = turned + sources_[entry] * channels;
        const Vector weight = Sums::splat(weights_[entry++]);
        NEONRPC_UNROLL
        for (size_t c = 0; c < kChannels; ++c) sums[c] = add(Vector(samples[c]), weight, c);
      };
      const size_t end = entry + taps;
      add_tap([](Vector a, Vector b, size_t) { return a * b; });
      while (entry < end)
        add_tap([&](Vector a, Vector b, size_t c) { return Sums::add_product(a, b, sums[c]); });
      NEONRPC_UNROLL
      for (size_t c = 0; c < kChannels; ++c) out[c] = simd::F32(sums[c]);
    }
  }

  size_t in_row_, pixels_, channels_, taps_;
  std::vector<uint32_t> sources_;
  std::vector<typename Sums::Weight> weights_;
};

}  // namespace neonrpc
