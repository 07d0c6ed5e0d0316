// Which source samples make each output along one axis, and with what weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "runtime/context.h"

namespace neonrpc {

enum class Filter { kNearest, kLinear, kCubic };
enum class Coordinates {
  kHalfPixel,
  kHalfPixelSymmetric,
  kPytorchHalfPixel,
  kAlignCorners,
  kAsymmetric
};
enum class Rounding { kFloor, kCeil, kHalfDown, kHalfUp };

// Whose floating-point arithmetic places the samples. It decides ties between two neighbours.
enum class Library { kNone, kTorch, kOpenCv, kPillow, kOnnx, kTensorFlow, kPaddle };

struct ResizeRules {
  Filter filter;
  Coordinates coordinates;
  Rounding rounding;
  Library library;
  bool antialias, exclude_outside;
  double cubic_coefficient;
  bool fixed_point = false;  // weights get Pillow's 22 fractional bits, which a float holds exactly
};

struct Axis {
  size_t in, out;
  double scale;  // as the caller gave it, or 0 when the size was given
};

struct Taps {
  size_t width;                  // taps for each output
  std::vector<uint32_t> source;  // [out][width], always inside the axis
  std::vector<float> weight;     // the same; empty for nearest
};

size_t tap_count(const Axis& axis, const ResizeRules& rules);
Taps make_taps(const Context& context, const Axis& axis, const ResizeRules& rules);

}  // namespace neonrpc
