// Kernels that only move data: transposing, cropping and turning bytes into floats.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/context.h"

namespace neonrpc {

struct StridedAxis {
  size_t extent, stride;  // in elements
};

// Makes a contiguous copy of a view.
void copy_view(const Context& context, const float* from, std::vector<StridedAxis> axes,
               float* out);
void copy_view(const Context& context, const uint8_t* from, std::vector<StridedAxis> axes,
               uint8_t* out);

void to_floats(const uint8_t* from, size_t count, float* out);

}  // namespace neonrpc
