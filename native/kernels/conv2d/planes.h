#pragma once

#include "kernels/conv2d.h"
#include "kernels/transpose.h"

namespace neonrpc {

// Turns `count` pixels, whose channels are adjacent, into their places in a planar output.
inline void write_planes(const Convolution& conv, const float* pixels, size_t first, size_t count,
                         float* out) {
  const size_t plane = conv.windows.down.out * conv.windows.across.out, channels = conv.outputs;
  for (size_t done = 0; done < count;) {
    const size_t image = (first + done) / plane, pixel = (first + done) % plane;
    const size_t length = std::min(count - done, plane - pixel);
    transpose({pixels + done * channels, channels}, length, channels,
              {out + image * channels * plane + pixel, plane});
    done += length;
  }
}

}  // namespace neonrpc
