#pragma once

#include "kernels/conv2d.h"
#include "kernels/winograd_transforms.h"

namespace neonrpc {

// Calls body(algorithm, real), for the kind.
template <class Body>
void with_kind(const WinogradKind& kind, Body body) {
  simd::with_real(kind.type, [&](auto real) {
    if (kind.stride == 2) {
      return kind.tile == 2 ? body(Winograd<2, 2>(), real) : body(Winograd<4, 2>(), real);
    }
    if constexpr (simd::kIsHalf<decltype(real)>) {
      kind.tile == 2 ? body(Winograd<2>(), real) : body(GentleWinograd(), real);
    } else {
      with_tile(kind.tile, [&](auto tile) { body(Winograd<tile()>(), real); });
    }
  });
}

}  // namespace neonrpc
