// The two passes of a filter with any number of taps, on floats or bytes.
#pragma once

#include "kernels/gather.h"
#include "kernels/interpolate/columns.h"
#include "runtime/prefetcher.h"
#include "simd/levels.h"

namespace neonrpc {

struct FloatSums {
  using Vector = simd::F32;
  using Weight = float;

  static Weight weight(float value) { return value; }
  static Vector splat(Weight value) { return simd::splat(value); }
  static Vector from_levels(simd::I32 levels) { return simd::to_float(levels); }
  static simd::I32 to_levels(Vector sum) { return simd::round_to_int(sum); }
  static Vector add_product(Vector a, Vector b, Vector sum) { return simd::fma(a, b, sum); }
};

// Pillow's fixed point. Its rounding between the passes can only be matched by matching it exactly.
struct PillowSums {
  using Vector = simd::U32;  // unsigned, so that an absurd filter wraps instead of being undefined
  using Weight = uint32_t;

  static Weight weight(float value) {
    return Weight(int32_t(std::clamp(value, -4.0f, 4.0f) * 0x1p22f));
  }
  static Vector splat(Weight value) { return Vector{} + value; }
  static Vector from_levels(simd::I32 levels) { return Vector(levels); }
  static simd::I32 to_levels(Vector sum) { return simd::I32(sum + (1 << 21)) >> 22; }
  static Vector add_product(Vector a, Vector b, Vector sum) { return a * b + sum; }
};

template <class Sums>
struct Samples {
  using Vector = typename Sums::Vector;

  static Vector read(const float* from, size_t count) {
    return count == simd::kLanes ? simd::load(from) : simd::load_first(from, count);
  }
  static Vector read(const uint8_t* from, size_t count) {
    return Sums::from_levels(simd::load_levels(from, count));
  }
  static void write(float* to, Vector sum, size_t count) {
    count == simd::kLanes ? simd::store(to, sum) : simd::store_first(to, sum, count);
  }
  static void write(uint8_t* to, Vector sum, size_t count) {
    const simd::I16 levels = simd::narrow(Sums::to_levels(sum), simd::I32{});
    simd::store_first(to, simd::narrow_rounding<0>(levels, levels), count);
  }
};

template <class Sums, class In, class Out>
class HorizontalPass {
 public:
  using Output = Out;
  static constexpr size_t kRows = kGatherRows;

  HorizontalPass(const Resize& resize, const Taps& taps)
      : count_(resize.horizontal.out * resize.channels),
        taps_(taps.width),
        gather_(make_column_gather<Gather<In, float>>(resize, taps)),
        weights_(spread_over_lanes<simd::kLanes>(
            resize.horizontal.out, resize.channels, taps_,
            [&](size_t entry, size_t) { return Sums::weight(taps.weight[entry]); })) {
    // Wide lookups cost more than a load of each output's two neighbours does.
    if (!kIsFloat || taps_ != 2 || resize.channels != 1 || !gather_.is_costly()) return;
    for (size_t i = 0; i < count_; ++i) {
      if (taps.source[2 * i + 1] == taps.source[2 * i] + 1) pairs_.push_back(taps.source[2 * i]);
    }
    if (pairs_.size() < count_) pairs_.clear();
  }

  template <class Upcoming = NoPrefetcher>
  void operator()(const In* const (&rows)[kGatherRows], Out* const (&targets)[kGatherRows],
                  simd::F32*, const Upcoming& upcoming = {}) const {
    if constexpr (kIsFloat) {
      if (pairs_.size() >= simd::kLanes) return run_pairs(rows, targets, upcoming);
    }
    gather_.dispatch([&](auto entry) { run(entry, rows, targets, upcoming); });
  }

 private:
  using Vector = typename Sums::Vector;

  static constexpr bool kIsFloat = std::is_same_v<In, float> && std::is_same_v<Out, float>;

  template <class Upcoming>
  [[gnu::noinline]] void run_pairs(const float* const (&rows)[kRows],
                                   float* const (&targets)[kRows], Upcoming upcoming) const {
    using namespace simd;
    const float* in[kRows];
    float* out[kRows];
    NEONRPC_UNROLL
    for (size_t row = 0; row < kRows; ++row) in[row] = rows[row], out[row] = targets[row];
    const float* weights = weights_.data();
    const auto vector = [&](const uint32_t* sources, size_t i,
                            auto write) __attribute__((always_inline)) {
      uint32_t places[kLanes];
      NEONRPC_UNROLL
      for (size_t lane = 0; lane < kLanes; ++lane) places[lane] = sources[lane];
      const F32 left = load(weights + 2 * i), right = load(weights + 2 * i + kLanes);
      F32 results[kRows];
      NEONRPC_UNROLL
      for (size_t row = 0; row < kRows; ++row) {
        const F32 low = load_pairs(in[row], places),
                  high = load_pairs(in[row], places + kLanes / 2);
        results[row] = fma(odds(low, high), right, evens(low, high) * left);
      }
      NEONRPC_UNROLL
      for (size_t row = 0; row < kRows; ++row) write(out[row] + i, results[row]);
    };
    const size_t rest = count_ % kLanes, whole = count_ - rest;
    const uint32_t* sources = pairs_.data();
    for (size_t i = 0; i < whole; i += kLanes) {
      upcoming.step();
      vector(sources + i, i, [](float* to, F32 sum) { store(to, sum); });
    }
    uint32_t last[kLanes] = {};
    std::copy_n(sources + whole, rest, last);
    if (rest > 0) vector(last, whole, [=](float* to, F32 sum) { store_first(to, sum, rest); });
  }

  static Vector sample(simd::U8 picked) {
    if constexpr (sizeof(In) == 1) return Sums::from_levels(simd::I32(picked) & 0xff);
    return Vector(picked);
  }

  template <class Entry, class Upcoming>
  [[gnu::noinline]] void run(Entry entry, const In* const (&rows)[kGatherRows],
                             Out* const (&targets)[kGatherRows], const Upcoming& upcoming) const {
    const uint8_t* in[kGatherRows];
    Out* out[kGatherRows];
    NEONRPC_UNROLL
    for (int row = 0; row < kGatherRows; ++row) {
      in[row] = reinterpret_cast<const uint8_t*>(rows[row]);
      out[row] = targets[row];
    }
    const auto* weights = weights_.data();
    const auto vector = [&](size_t index, size_t taps,
                            size_t count) __attribute__((always_inline)) {
      Vector sums[kGatherRows];
      const auto add_tap = [&](size_t i, auto add) __attribute__((always_inline)) {
        const auto pick = entry(i);
        const Vector weight = simd::load<Vector>(weights + i * simd::kLanes);
        NEONRPC_UNROLL
        for (int row = 0; row < kGatherRows; ++row)
          sums[row] = add(sample(pick(in[row])), weight, row);
      };
      add_tap(index * taps, [](Vector a, Vector b, int) { return a * b; });
      for (size_t tap = 1; tap < taps; ++tap) {
        add_tap(index * taps + tap,
                [&](Vector a, Vector b, int row) { return Sums::add_product(a, b, sums[row]); });
      }
      NEONRPC_UNROLL
      for (int row = 0; row < kGatherRows; ++row)
        Samples<Sums>::write(out[row] + index * simd::kLanes, sums[row], count);
    };
    const size_t whole = count_ / simd::kLanes, rest = count_ % simd::kLanes, taps = taps_;
    if (kIsFloat && taps == 2) {
      Upcoming prefetcher = upcoming;
      for (size_t i = 0; i < whole; ++i) {
        prefetcher.step();
        vector(i, 2, simd::kLanes);
      }
    } else {
      for (size_t i = 0; i < whole; ++i) vector(i, taps, simd::kLanes);
    }
    if (rest > 0) vector(whole, taps, rest);
  }

  size_t count_, taps_;
  Gather<In, float> gather_;
  std::vector<typename Sums::Weight> weights_;
  std::vector<uint32_t> pairs_;  // each output's left neighbour, if pairs are loaded
};

// out = the sum of weights[t] * row(t)
template <class Sums>
struct VerticalPass {
  template <class Row, class Out>
  NEONRPC_INLINE static void run(Row row, const float* weights, size_t taps, size_t count,
                                 Out* out) {
    if constexpr (std::is_same_v<decltype(row(0)), const Out*> && std::is_same_v<Out, float>) {
      if (taps == 2) {
        const auto blend = [w0 = simd::splat(weights[0]), w1 = simd::splat(weights[1])](
                               simd::F32 a, simd::F32 b) { return simd::fma(b, w1, a * w0); };
        return simd::map(count, out, blend, row(0), row(1));
      }
    }
    size_t i = 0;
    for (; i + 4 * simd::kLanes <= count; i += 4 * simd::kLanes)
      vectors<4>(row, weights, taps, i, simd::kLanes, out);
    for (; i < count; i += simd::kLanes)
      vectors<1>(row, weights, taps, i, std::min(simd::kLanes, count - i), out);
  }

 private:
  template <int kVectors, class Row, class Out>
  NEONRPC_INLINE static void vectors(Row row, const float* weights, size_t taps, size_t start,
                                     size_t lanes, Out* out) {
    typename Sums::Vector sums[kVectors] = {};
    for (size_t tap = 0; tap < taps; ++tap) {
      const auto* from = row(tap) + start;
      const auto weight = Sums::splat(Sums::weight(weights[tap]));
      if constexpr (kVectors == 4 && sizeof *from == 1) {
        simd::I32 levels[4];
        simd::load_levels(from, levels);
        NEONRPC_UNROLL
        for (int v = 0; v < 4; ++v)
          sums[v] = Sums::add_product(Sums::from_levels(levels[v]), weight, sums[v]);
        continue;
      }
      NEONRPC_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[v] =
            Sums::add_product(Samples<Sums>::read(from + v * simd::kLanes, lanes), weight, sums[v]);
      }
    }
    NEONRPC_UNROLL
    for (int v = 0; v < kVectors; ++v)
      Samples<Sums>::write(out + start + v * simd::kLanes, sums[v], lanes);
  }
};

}  // namespace neonrpc
