#include "kernels/finite.h"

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

}  // namespace neonrpc
