// Layer normalisation: out = (x - mean) / sqrt(variance + epsilon) * scale + bias, along each row.
#pragma once

#include "runtime/context.h"
#include "runtime/scratch.h"

namespace neonrpc {

struct Normalisation {
  size_t rows, length;
  bool centres;  // else the mean counts as 0, as in RMSNorm

  // The bias may be null, and then so may the scale.
  void run(const Context& context, const float* x, float epsilon, const float* scale,
           const float* bias, float* out) const;
};

}  // namespace neonrpc
