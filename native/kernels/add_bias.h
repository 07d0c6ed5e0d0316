#pragma once

#include "runtime/context.h"

namespace neonrpc {

// Copies x, which is [rows, width], adding bias[j] to column j for start <= j < end <= width.
void add_bias(const Context& context, const float* x, size_t rows, size_t width, const float* bias,
              size_t start, size_t end, float* out);

}  // namespace neonrpc
