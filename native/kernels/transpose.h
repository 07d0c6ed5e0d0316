#pragma once

#include <cstdint>

#include "kernels/rows.h"

namespace neonrpc {

// to[column][row] = from[row][column]
void transpose(Rows<const float> from, size_t rows, size_t columns, Rows<float> to);
void transpose(Rows<const uint16_t> from, size_t rows, size_t columns, Rows<uint16_t> to);
void transpose(Rows<const uint8_t> from, size_t rows, size_t columns, Rows<uint8_t> to);

}  // namespace neonrpc
