#pragma once

#include <cfloat>

#include "kernels/integer.h"
#include "simd/integer.h"

namespace neonrpc {

// A multiplier that can make no NaN from a finite sum. Any larger one saturates all the same.
NEONRPC_INLINE simd::F32 tamed(simd::F32 x) {
  using namespace simd;
  return select(I32(x == x), at_least(at_most(x, 0x1p64f), -0x1p64f), F32{});
}

// From numbers of steps to the levels of a result.
class Rounding {
 public:
  Rounding() = default;
  explicit Rounding(Limits limits)
      : low_(simd::splat_level(std::min(limits.one_end, limits.other_end))),
        high_(simd::splat_level(std::max(limits.one_end, limits.other_end))),
        zero_(limits.zero),
        clamps_(low_[0] > INT8_MIN || high_[0] < INT8_MAX) {}

  bool clamps() const { return clamps_; }

  NEONRPC_INLINE simd::Levels round(const simd::F32 (&steps)[simd::kLevelVectors]) const {
    return simd::round_to_levels(steps, zero_);
  }
  NEONRPC_INLINE simd::Levels take(const simd::F32 (&with_rounder)[simd::kLevelVectors]) const {
    return simd::to_levels(with_rounder, zero_);
  }
  NEONRPC_INLINE simd::Levels clamp(simd::Levels levels) const {
    return simd::minimum(simd::maximum(levels, low_), high_);
  }

 private:
  simd::Levels low_{}, high_{};
  simd::ZeroPoint zero_{0};
  bool clamps_ = false;
};

}  // namespace neonrpc
