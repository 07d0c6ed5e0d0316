#pragma once

#include <cstddef>
#include <cstdint>

namespace neonrpc {

// Whether none of the values is a NaN or an infinity.
bool all_finite(const float* values, size_t count);
bool all_finite(const uint16_t* halves, size_t count);

struct Magnitudes {
  float smallest;  // that is not zero; infinite if there is none
  float largest;   // infinite if a value is not finite
  bool has_zero;
};

Magnitudes magnitudes(const float* values, size_t count);

}  // namespace neonrpc
