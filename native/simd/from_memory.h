// For instruction sets that take a factor or a constant straight from memory, at no extra cost.
#pragma once

#include <cstring>

namespace neonrpc::NEONRPC_ISA {

using Factors = const float*;
inline Factors load_factors(const float*& four) { return (four += 4) - 4; }
template <int kIndex>
F32 fma_factor(Factors factors, F32 b, F32 c) {
  return fma(splat(factors[kIndex]), b, c);
}

template <size_t kCount>
[[gnu::always_inline]] inline void load_vectors(const float*& from, F32 (&to)[kCount]) {
#pragma GCC unroll 4
  for (F32& vector : to) {
    std::memcpy(&vector, from, sizeof vector);
    from += sizeof vector / sizeof *from;
  }
}

template <const auto& kValues, size_t kFirst, size_t kCount>
[[gnu::always_inline]] inline void splat_each(F32 (&to)[kCount]) {
#pragma GCC unroll 4
  for (size_t i = 0; i < kCount; ++i) to[i] = splat(kValues[kFirst + i]);
}

}  // namespace neonrpc::NEONRPC_ISA
