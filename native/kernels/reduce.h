// Sums and extremes. The order of a sum depends on its length alone, never on the vector width.
#pragma once

#include <cstddef>

#include "kernels/rows.h"
#include "runtime/context.h"

namespace neonrpc {

enum class Reduction { kSum, kMean, kMaximum, kMinimum };

inline constexpr size_t kMostReducedColumns = 256;

float reduce_row(Reduction kind, const float* x, size_t length);

// Each of up to kMostReducedColumns columns, down `length` rows.
void reduce_columns(Reduction kind, Rows<const float> x, size_t length, size_t width, float* out);

// Along the middle axis of x, which is [outer, length, inner]. The length may be 0.
void reduce(const Context& context, Reduction kind, const float* x, size_t outer, size_t length,
            size_t inner, float* out);

}  // namespace neonrpc
