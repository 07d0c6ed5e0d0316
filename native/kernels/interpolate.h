// Resizing of [planes, height, width, channels], which covers every layout.
#pragma once

#include <cstdint>

#include "kernels/interpolate/taps.h"
#include "runtime/context.h"

namespace neonrpc {

struct Resize {
  size_t planes, channels;
  Axis vertical, horizontal;
  ResizeRules rules;
};

// Axes and rows (width * channels) must be shorter than 2^31, and inputs not empty.
void interpolate(const Context& context, const Resize& resize, const float* x, float* out);
void interpolate(const Context& context, const Resize& resize, const uint8_t* x, uint8_t* out);

// An upper bound, in floating point because a request may ask for more than 2^64.
double interpolate_scratch_bytes(const Resize& resize, size_t threads);

}  // namespace neonrpc
