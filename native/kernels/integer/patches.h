// What each output pixel reads, as addresses, so that little need be copied.
#pragma once

#include <cstdint>

#include "kernels/rows.h"
#include "kernels/window.h"

namespace neonrpc {

// How many of the first pixels have the top row of three in the padding, and how many of the last
// have the bottom one there.
struct Borders {
  size_t top, bottom;
};
Borders find_borders(const Windows& windows, size_t first, size_t count);

// A pixel's patch is its `segments` runs of `length` factors, one after another.
template <class Factor>
struct Patches {
  const Factor** starts;  // [segment][pixel]
  size_t pixels, segments, length;
  Borders borders{};

  // Each pixel's sum.
  void add_up(size_t depth, int32_t* out) const;
};

// One segment for each tap. Those outside the image get `padding`.
void point_at_taps(const Windows& windows, const int8_t* x, const int8_t* padding, size_t first,
                   size_t count, const int8_t** starts);

template <class Factor>
void point_at_rows(const Factor* first, size_t stride, size_t count, const Factor** starts);

// Runs of levels as a Dots holds them, with `offset` added. Their length is a multiple of 8.
template <class Factor>
void convert_runs(const int8_t* const* starts, size_t count, size_t length, int offset,
                  Rows<Factor> out);

}  // namespace neonrpc
