#pragma once

#include <cstdint>

#include "kernels/rows.h"
#include "kernels/window.h"

namespace neonrpc {

// Writes a patch, [row, column, channel], for each of `count` pixels. x starts at the group's first
// channel, and every byte of the padding is `fill`.
template <class Element>
void unfold(const Windows& windows, size_t channels, const Element* x, int8_t fill, size_t first,
            size_t count, Rows<Element> out);

}  // namespace neonrpc
