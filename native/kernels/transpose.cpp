#include "kernels/transpose.h"

#include <algorithm>

#include "simd/simd.h"

namespace neonrpc {
namespace {

using namespace simd;

NEONRPC_INLINE void transpose_square(Rows<const float> from, Rows<float> to) {
  F32 square[kLanes];
  NEONRPC_UNROLL
  for (size_t i = 0; i < kLanes; ++i) square[i] = load(from[i]);
  simd::transpose(square);
  NEONRPC_UNROLL
  for (size_t i = 0; i < kLanes; ++i) store(to[i], square[i]);
}

void transpose_ragged(Rows<const float> from, size_t rows, size_t columns, Rows<float> to) {
  F32 square[kLanes];
  NEONRPC_UNROLL
  for (size_t i = 0; i < kLanes; ++i) square[i] = i < rows ? load_first(from[i], columns) : F32{};
  simd::transpose(square);
  NEONRPC_UNROLL
  for (size_t i = 0; i < kLanes; ++i) {
    if (i < columns) store_first(to[i], square[i], rows);
  }
}

// Two rows into pairs. The last vector overlaps the one before it.
void interleave(Rows<const float> from, size_t count, float* to) {
  I32 is_odd{};
  NEONRPC_UNROLL
  for (size_t lane = 1; lane < kLanes; lane += 2) is_odd[lane] = -1;
  for (size_t next = 0; next < count; next += kLanes) {
    const size_t i = std::min(next, count - kLanes);
    const F32 first = load(from[0] + i), second = load(from[1] + i);
    store(to + 2 * i, select(is_odd, twice_low(second), twice_low(first)));
    store(to + 2 * i + kLanes, select(is_odd, twice_high(second), twice_high(first)));
  }
}

}  // namespace

void transpose(Rows<const float> from, size_t rows, size_t columns, Rows<float> to) {
  if (rows == 2 && to.stride == 2 && columns >= kLanes) return interleave(from, columns, to.data);
  if (rows < kLanes || columns < kLanes) {
    for (size_t row = 0; row < rows; row += kLanes) {
      for (size_t column = 0; column < columns; column += kLanes) {
        transpose_ragged(from.from(row, column), std::min(kLanes, rows - row),
                         std::min(kLanes, columns - column), to.from(column, row));
      }
    }
    return;
  }
  // The last square of each axis overlaps the one before it.
  for (size_t next = 0; next < rows; next += kLanes) {
    const size_t row = std::min(next, rows - kLanes), last = columns - kLanes;
    const auto square = [&](size_t column) {
      transpose_square({from[row] + column, from.stride}, {to[column] + row, to.stride});
    };
    for (size_t column = 0; column < last; column += kLanes) square(column);
    square(last);
  }
}

}  // namespace neonrpc
