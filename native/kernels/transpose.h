#pragma once

#include "kernels/rows.h"

namespace neonrpc {

// to[column][row] = from[row][column]
void transpose(Rows<const float> from, size_t rows, size_t columns, Rows<float> to);

}  // namespace neonrpc
