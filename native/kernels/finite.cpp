#include "kernels/finite.h"

#include <algorithm>
#include <cstdint>

#include "simd/simd.h"

namespace neonrpc {

bool all_finite(const float* values, size_t count) {
  using namespace simd;
  // With the sign shifted out, larger magnitudes are larger integers, and NaNs the largest.
  U32 even{}, odd{};
  for (; count >= 2 * kLanes; count -= 2 * kLanes, values += 2 * kLanes) {
    even = greater(even, load<U32>(values) << 1);
    odd = greater(odd, load<U32>(values + kLanes) << 1);
  }
  if (count >= kLanes) {
    even = greater(even, load<U32>(values) << 1);
    count -= kLanes, values += kLanes;
  }
  if (count > 0) odd = greater(odd, load_first<U32>(values, count) << 1);
  return !any_above(greater(even, odd), 0xfeffffff);
}

bool all_finite(const uint16_t* halves, size_t count) {
  using namespace simd;
  // An exponent of all ones carries into the sign. Each lane has two values.
  U32 carries{};
  const auto take = [&](U32 bits) { carries |= (bits & 0x7c007c00) + 0x04000400; };
  for (; count >= 2 * kLanes; count -= 2 * kLanes, halves += 2 * kLanes) take(load<U32>(halves));
  if (count > 0) take(load_first<U32>(halves, count));
  return !any_above(carries & 0x80008000, 0);
}

Magnitudes magnitudes(const float* values, size_t count) {
  using namespace simd;
  // The least is the greatest of the complements. Negating does the same, but leaves zero last.
  U32 most{}, least{}, least_nonzero{};
  const auto take = [&](U32 bits) {
    bits &= 0x7fffffff;
    most = greater(most, bits);
    least = greater(least, ~bits);
    least_nonzero = greater(least_nonzero, -bits);
  };
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) take(load<U32>(values + i));
  for (; i < count; ++i) take(U32(splat(values[i])));
  uint32_t ends[3] = {};
  for (size_t lane = 0; lane < kLanes; ++lane) {
    ends[0] = std::max(ends[0], least_nonzero[lane]);
    ends[1] = std::max(ends[1], most[lane]);
    ends[2] = std::max(ends[2], least[lane]);
  }
  constexpr uint32_t kInfinity = 0x7f800000;
  const uint32_t bits[] = {ends[0] ? std::min(-ends[0], kInfinity) : kInfinity,
                           std::min(ends[1], kInfinity)};
  float sizes[2];
  std::memcpy(sizes, bits, sizeof bits);
  return {sizes[0], sizes[1], ends[2] == UINT32_MAX};
}

}  // namespace neonrpc
