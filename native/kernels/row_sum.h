// The sum of a long row, in an order that does not depend on the width of the vectors.
#pragma once

#include "simd/simd.h"

namespace neonrpc {

class RowSum {
 public:
  // A row is summed in this many interleaved parts, which every back end's vectors divide.
  static constexpr size_t kParts = 16, kVectors = kParts / simd::kLanes;
  // The floats take this many terms before `flush` adds them to a double: a row may hold millions.
  static constexpr size_t kBlock = 32 * kParts;

  // `index` counts the row's vectors, from any multiple of kVectors.
  NEONRPC_INLINE void add(size_t index, simd::F32 terms) { sums_[index % kVectors] += terms; }

  NEONRPC_INLINE void flush() {
    float parts[kParts];
    NEONRPC_UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      simd::store(parts + v * simd::kLanes, sums_[v]);
      sums_[v] = simd::F32{};
    }
    using Quad = float __attribute__((vector_size(16)));
    const auto quad = [&](size_t first) { return simd::load<Quad>(parts + first); };
    const Quad four = (quad(0) + quad(8)) + (quad(4) + quad(12));
    total_ += (four[0] + four[2]) + (four[1] + four[3]);
  }

  double total() const { return total_; }

 private:
  simd::F32 sums_[kVectors] = {};
  double total_ = 0;
};

}  // namespace neonrpc
