#pragma once

#include "kernels/elementwise.h"

namespace neonrpc {

// What a recurrent cell applies to a gate's sum, in place.
struct GateActivation {
  Activation activation;
  Activation limit{};  // comes first; it is ONNX's `clip`

  void operator()(float* values, size_t count) const {
    limit(values, count);
    activation(values, count);
  }
};

}  // namespace neonrpc
