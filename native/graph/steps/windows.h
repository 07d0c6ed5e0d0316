// What the steps that slide a window check.
#pragma once

#include "graph/step.h"
#include "kernels/window.h"

namespace neonrpc {

enum Layouts { kChannelsLast = 1, kPlanes = 2 };

inline Extent image_extent(const Windows& windows, Type type, int layouts = kChannelsLast) {
  for (const Sweep& sweep : {windows.down, windows.across}) {
    require(sweep.out > 0 && sweep.taps > 0 && sweep.stride > 0 && sweep.dilation > 0,
            "a size is 0");
  }
  const ImageStrides& x = windows.x;
  require(windows.batch > 0 && windows.channels > 0, "the images are empty");
  require((layouts & kChannelsLast && x.channel == 1) || (layouts & kPlanes && x.pixel == 1),
          "the images have the wrong layout");
  return elements(type,
                  span_of({windows.batch, windows.channels, windows.down.in, windows.across.in},
                          {x.image, x.channel, x.row, x.pixel}));
}

inline void require_groups(const Windows& windows, size_t outputs, size_t groups) {
  require(groups > 0 && windows.channels > 0 && windows.channels % groups == 0 &&
              windows.taps() > 0 && outputs > 0 && outputs % groups == 0,
          "the groups do not divide the channels");
}

}  // namespace neonrpc
