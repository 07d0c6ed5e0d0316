// Pooling, into [image, row, column, channel].
#pragma once

#include "kernels/window.h"
#include "runtime/context.h"

namespace neonrpc {

struct Pooling {
  // How far into the padding, before and after an axis, an average counts taps as zeros.
  struct Counted {
    size_t before, after;
  };

  Windows windows;
  bool averages;  // else it takes the maximum, and passes NaN on
  Counted down, across;

  void run(const Context& context, const float* x, float* out) const;
};

}  // namespace neonrpc
