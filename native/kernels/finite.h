#pragma once

#include <cstddef>

namespace neonrpc {

// Whether none of the values is a NaN or an infinity.
bool all_finite(const float* values, size_t count);

}  // namespace neonrpc
