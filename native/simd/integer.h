// The vector layer of the quantised kernels. Levels are signed bytes, which go 16 at a time. Every
// back end gives the same results:
//
//   centred(levels, zero, to)   level - zero, as floats
//   to_levels(sum, zero)        of a sum with kRounder: the whole number, plus zero, saturated; the
//                               sum must not be NaN
//   look_up                     maps a run of levels; entry i is for the level whose bits are i
//
// A Dots sums the products of a tile of kRows rows, exactly, and wraps round only as int32 does.
// Its weights lie as [depth / kGroup][16 columns][kGroup], and `add` takes kStep of the depth for
// kLanes columns. x is held as Factor, with kOffset added.
//
//   PairedDots     no weight may be -128
//   FullRangeDots  any weights
//   FastestDots    any weights, where `has_dot_product()`
//
// A Taps adds the products of 16 channels, each with a Weight of its own. `add` takes kGroup taps,
// whose weights lie as [16][kGroup] if kIsInterleaved, and else as [kGroup][16]. `add_one` takes
// one.
//
//   WideTaps     weights within 255 of 0
//   PairedTaps   within 127
//   FastestTaps  the same, where `has_dot_product()`
#pragma once

#include "simd/simd.h"

namespace neonrpc::NEONRPC_ISA {

inline constexpr size_t kLevels = sizeof(Levels), kLevelVectors = kLevels / kLanes;

// Adding this to a small number rounds it to an integer, which lands in the sum's lowest bits. That
// takes half the time of the instructions that convert.
inline constexpr float kRounder = 0x1.8p23f;
inline constexpr int32_t kRounderBits = 0x4b400000;

template <bool kPartial>
NEONRPC_INLINE Levels load_lanes(const int8_t* from, size_t count) {
  return kPartial ? load_first<Levels>(from, count) : load<Levels>(from);
}
template <bool kPartial>
NEONRPC_INLINE void store_lanes(int8_t* to, Levels value, size_t count) {
  kPartial ? store_first(to, value, count) : store(to, value);
}

NEONRPC_INLINE Levels splat_level(int8_t level) { return Levels{} + level; }
NEONRPC_INLINE Levels maximum(Levels a, Levels b) { return a > b ? a : b; }
NEONRPC_INLINE Levels minimum(Levels a, Levels b) { return a < b ? a : b; }

}  // namespace neonrpc::NEONRPC_ISA

#if NEONRPC_IS_NEON
#include "simd/neon_integer.h"
#else
#include "simd/plain_integer.h"
#endif

namespace neonrpc::NEONRPC_ISA {

NEONRPC_INLINE Levels round_to_levels(const F32 (&y)[kLevelVectors], const ZeroPoint& zero) {
  F32 sums[kLevelVectors];
  NEONRPC_UNROLL
  for (size_t v = 0; v < kLevelVectors; ++v) sums[v] = y[v] + kRounder;
  return to_levels(sums, zero);
}

}  // namespace neonrpc::NEONRPC_ISA
