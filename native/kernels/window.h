// How a window slides over images: what convolution and pooling share.
#pragma once

#include <algorithm>
#include <cstddef>

#include "runtime/scratch.h"

namespace neonrpc {

// Along one axis. Whatever the outputs reach beyond the input, on either side, is padding.
struct Sweep {
  size_t in, out, taps, stride, dilation, pad;

  struct Range {
    size_t begin, end;
  };

  // Where a tap of an output falls. It wraps before the input, so `< in` tests both sides.
  size_t source(size_t output, size_t tap) const { return output * stride + tap * dilation - pad; }

  // The taps of an output that fall within [-before, in + after).
  Range taps_within(size_t output, size_t before = 0, size_t after = 0) const {
    const size_t first = output * stride + before, low = pad, high = pad + before + in + after;
    if (first >= low && first + (taps - 1) * dilation < high) return {0, taps};
    const auto reaching = [&](size_t edge) {
      return edge > first ? std::min(divide_up(edge - first, dilation), taps) : 0;
    };
    return {reaching(low), reaching(high)};
  }
};

// Images with any strides, in elements. Unless a kernel says otherwise, `channel` must be 1.
struct ImageStrides {
  size_t image, channel, row, pixel;
};

struct Windows {
  size_t batch, channels;
  Sweep down, across;
  ImageStrides x;

  size_t pixels() const { return batch * down.out * across.out; }
  size_t taps() const { return down.taps * across.taps; }

  // About so many pixels, but whole rows or an even part of one, and no more than there are.
  size_t in_whole_rows(size_t count) const {
    if (count < across.out * 2 / 3) return even_part(across.out, count);
    const size_t rows = std::max<size_t>((count + across.out / 2) / across.out, 1);
    return even_part(batch * down.out, rows) * across.out;
  }

  // Calls visit(image, y, x, length, done) on the runs, within rows, of `count` output pixels.
  template <class Visit>
  void for_each_run(size_t first, size_t count, Visit visit) const {
    size_t line = first / across.out, column = first % across.out;
    size_t image = line / down.out, y = line % down.out;
    for (size_t done = 0; done < count; column = 0) {
      const size_t length = std::min(count - done, across.out - column);
      visit(image, y, column, length, done);
      done += length;
      if (++y == down.out) y = 0, ++image;
    }
  }
};

}  // namespace neonrpc
