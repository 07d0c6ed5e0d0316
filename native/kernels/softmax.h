#pragma once

#include <cstddef>

#include "runtime/context.h"

namespace neonrpc {

// Softmax along the middle axis of x, which is [outer, length, inner] and not empty.
void softmax(const Context& context, const float* x, size_t outer, size_t length, size_t inner,
             float* out);

}  // namespace neonrpc
