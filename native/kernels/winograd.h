// The Winograd weight transform, V = G w G^T for each pair of channels.
#pragma once

#include <cstddef>

#include "runtime/context.h"

namespace neonrpc {

struct WinogradWeights {
  size_t tile, inputs, outputs;
  bool oihw;  // else HWIO
  size_t row_stride, matrix_stride;
};

// V[i][j] lands at (i * (tile + 2) + j) * matrix_stride + input * row_stride + output.
// Padding is left as it is.
void transform_weights(const Context& context, const WinogradWeights& shape, const float* weights,
                       float* out);

}  // namespace neonrpc
