// Pooling, into [image, row, column, channel].
#pragma once

#include "kernels/integer.h"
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
  Type type;  // float32, int8, or for the maximum float16

  // Only an average of levels needs their codings. Its window has no more taps than int32 can sum.
  static constexpr size_t kMostAveragedLevels = 1 << 23;
  void run(const Context& context, const void* x, Coding of_x, Coding of_out, void* out) const;
};

}  // namespace neonrpc
