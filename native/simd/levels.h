#pragma once

#include "simd/simd.h"

namespace neonrpc::NEONRPC_ISA {

// Up to kLanes bytes, each widened to a lane.
NEONRPC_INLINE I32 load_levels(const uint8_t* from, size_t count) {
#if defined(__AVX2__)
  if (count == kLanes) return load_levels(from);
#endif
  U32 words{};
  NEONRPC_UNROLL
  for (size_t i = 0; i < kLanes / 4; ++i) {
    uint32_t word = 0;
    if (count > 4 * i) std::memcpy(&word, from + 4 * i, count - 4 * i < 4 ? count - 4 * i : 4);
    words[i] = word;
  }
  return widen_low(widen_low(U8(words)));
}

// Four vectors of them. Narrow vectors widen one load, and wide ones load each part by itself.
NEONRPC_INLINE void load_levels(const uint8_t* from, I32 (&to)[4]) {
  if constexpr (kLanes == 4) {
    const U8 bytes = load<U8>(from);
    const I16 low = widen_low(bytes), high = widen_high(bytes);
    to[0] = widen_low(low), to[1] = widen_high(low), to[2] = widen_low(high),
    to[3] = widen_high(high);
  } else {
    NEONRPC_UNROLL
    for (size_t i = 0; i < 4; ++i) to[i] = load_levels(from + i * kLanes, kLanes);
  }
}

}  // namespace neonrpc::NEONRPC_ISA
