// Kernels that only move data.
#pragma once

#include <cstdint>
#include <functional>

#include "kernels/strides.h"
#include "runtime/context.h"

namespace neonrpc {

// Copies one view to another. The views are not empty, and the target's strides do not rise.
template <class Element>
using Copy = std::function<void(const Context&, const Element* from, Element* to)>;

template <class Element>
Copy<Element> prepare_copy(StridedAxes axes);

// out[i][j] = x[i][indices[j]], for x of [outer, length, inner]. An index is held within the axis.
template <class Element>
void take(const Context& context, const Element* x, size_t outer, size_t length, size_t inner,
          const int32_t* indices, size_t count, Element* out);

}  // namespace neonrpc
