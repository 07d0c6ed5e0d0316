// Transposes bytes and halves. The build has the compiler turn the plain loops into vector code.
#include <algorithm>
#include <utility>

#include "kernels/transpose.h"
#include "simd/simd.h"

namespace neonrpc {
namespace {

using namespace simd;

using Bytes = uint8_t __attribute__((vector_size(16)));
using Shorts = uint16_t __attribute__((vector_size(16)));

template <size_t kFirst, class Line, size_t... kLane>
NEONRPC_INLINE Line interleave(Line a, Line b, std::index_sequence<kLane...>) {
  return Line{(kLane % 2 == 0 ? a : b)[kFirst + kLane / 2]...};
}

// Each round interleaves line i with the one half a square below it.
template <class Line, class Element, size_t kSide = sizeof(Line) / sizeof(Element)>
NEONRPC_INLINE void transpose_square(Rows<const Element> from, Rows<Element> to) {
  constexpr auto kEach = std::make_index_sequence<kSide>();
  Line lines[kSide], mixed[kSide];
  NEONRPC_UNROLL
  for (size_t i = 0; i < kSide; ++i) lines[i] = load<Line>(from[i]);
  NEONRPC_UNROLL
  for (size_t round = 1; round < kSide; round *= 2) {
    NEONRPC_UNROLL
    for (size_t i = 0; i < kSide / 2; ++i) {
      mixed[2 * i] = interleave<0>(lines[i], lines[i + kSide / 2], kEach);
      mixed[2 * i + 1] = interleave<kSide / 2>(lines[i], lines[i + kSide / 2], kEach);
    }
    NEONRPC_UNROLL
    for (size_t i = 0; i < kSide; ++i) lines[i] = mixed[i];
  }
  NEONRPC_UNROLL
  for (size_t i = 0; i < kSide; ++i) store(to[i], lines[i]);
}

// From the three planes of a picture to its pixels.
template <class Element>
void weave_three(Rows<const Element> from, size_t count, Element* __restrict to) {
  const Element *first = from[0], *second = from[1], *third = from[2];
  for (size_t i = 0; i < count; ++i) {
    to[3 * i] = first[i], to[3 * i + 1] = second[i], to[3 * i + 2] = third[i];
  }
}

// And back.
template <class Element>
void unweave_three(const Element* from, size_t count, Element* __restrict first,
                   Element* __restrict second, Element* __restrict third) {
  for (size_t i = 0; i < count; ++i) {
    first[i] = from[3 * i], second[i] = from[3 * i + 1], third[i] = from[3 * i + 2];
  }
}

template <class Line, class Element, size_t kSide = sizeof(Line) / sizeof(Element)>
void transpose_by(Rows<const Element> from, size_t rows, size_t columns, Rows<Element> to) {
  if (rows == 3 && to.stride == 3) return weave_three(from, columns, to.data);
  if (columns == 3 && from.stride == 3) return unweave_three(from.data, rows, to[0], to[1], to[2]);
  if (rows < kSide || columns < kSide) {
    for (size_t row = 0; row < rows; ++row) {
      for (size_t column = 0; column < columns; ++column) to[column][row] = from[row][column];
    }
    return;
  }
  // The last square of each axis overlaps the one before it.
  for (size_t down = 0; down < rows; down += kSide) {
    for (size_t across = 0; across < columns; across += kSide) {
      const size_t row = std::min(down, rows - kSide), column = std::min(across, columns - kSide);
      transpose_square<Line, Element>({from[row] + column, from.stride},
                                      {to[column] + row, to.stride});
    }
  }
}

}  // namespace

void transpose(Rows<const uint16_t> from, size_t rows, size_t columns, Rows<uint16_t> to) {
  transpose_by<Shorts>(from, rows, columns, to);
}

void transpose(Rows<const uint8_t> from, size_t rows, size_t columns, Rows<uint8_t> to) {
  transpose_by<Bytes>(from, rows, columns, to);
}

}  // namespace neonrpc
