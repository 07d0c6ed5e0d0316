// Loops that do nothing but reach a hardware limit, for benchmarks to be measured against.
#pragma once

#include <cstddef>

#include "runtime/context.h"

namespace neonrpc {

// Runs about `flops` operations as independent multiply-adds on every thread; returns how many ran.
double spin_fma(const Context& context, double flops);

// Reads the floats `passes` times, but for a few at the end; returns how many bytes it read.
double stream_read(const Context& context, const float* values, size_t count, size_t passes);

}  // namespace neonrpc
