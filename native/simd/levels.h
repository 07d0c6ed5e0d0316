#pragma once

#include "simd/simd.h"

namespace neonrpc::NEONRPC_ISA {

// Up to kLanes bytes, each widened to a lane.
NEONRPC_INLINE I32 load_levels(const uint8_t* from, size_t count) {
  U32 words{};
  NEONRPC_UNROLL
  for (size_t i = 0; i < kLanes / 4; ++i) {
    uint32_t word = 0;
    if (count > 4 * i) std::memcpy(&word, from + 4 * i, count - 4 * i < 4 ? count - 4 * i : 4);
    words[i] = word;
  }
  return widen_low(widen_low(U8(words)));
}

}  // namespace neonrpc::NEONRPC_ISA
