#include "kernels/conv2d/unfold.h"

#include "kernels/types.h"
#include "simd/simd.h"

namespace neonrpc {
namespace {

using namespace simd;

// `count` runs of bytes. Their size chooses the loop, so that a short one is two moves.
void copy_runs(Rows<const std::byte> from, size_t count, size_t bytes, Rows<std::byte> to) {
  const auto by_ends = [&](auto part) __attribute__((always_inline)) {
    using Part = decltype(part);
    for (size_t i = 0, last = bytes - sizeof part; i < count; ++i) {
      const Part head = load<Part>(from[i]), tail = load<Part>(from[i] + last);
      store(to[i], head), store(to[i] + last, tail);
    }
  };
  if (bytes >= 8 && bytes < 16) return by_ends(uint64_t());
  if (bytes >= 16 && bytes <= 32) return by_ends(Levels());
  for (size_t i = 0; i < count; ++i) copy_bytes(from[i], bytes, to[i]);
}

// The strides are in bytes, and so is `channels`.
void unfold_bytes(const Windows& windows, size_t channels, const std::byte* x, int8_t fill,
                  size_t first, size_t count, Rows<std::byte> out) {
  const Sweep down = windows.down, across = windows.across;
  const size_t line = across.taps * channels, pixel = windows.x.pixel;
  const bool adjacent = across.taps == 1 || across.dilation * pixel == channels;
  const size_t reach = (across.taps - 1) * across.dilation;
  const size_t inside = across.in > reach ? across.in - reach : 0;
  windows.for_each_run(
      first, count, [&](size_t image, size_t y, size_t left, size_t length, size_t done) {
        // The pixels between these have all their columns in the image.
        size_t begin = 0, end = length;
        while (begin < end && across.source(left + begin, 0) >= inside) ++begin;
        while (begin < end && across.source(left + end - 1, 0) >= inside) --end;
        for (size_t ky = 0; ky < down.taps; ++ky) {
          const Rows<std::byte> to = out.from(done, ky * line);
          const size_t row = down.source(y, ky);
          if (row >= down.in) {
            for (size_t i = 0; i < length; ++i) fill_bytes(fill, line, to[i]);
            continue;
          }
          const std::byte* from = x + image * windows.x.image + row * windows.x.row;
          for (size_t kx = 0; kx < (adjacent ? 1 : across.taps) && begin < end; ++kx) {
            copy_runs({from + across.source(left + begin, kx) * pixel, across.stride * pixel},
                      end - begin, adjacent ? line : channels, to.from(begin, kx * channels));
          }
          const auto at_edge = [&](size_t i) {
            for (size_t kx = 0; kx < across.taps; ++kx) {
              const size_t column = across.source(left + i, kx);
              column < across.in
                  ? copy_bytes(from + column * pixel, channels, to[i] + kx * channels)
                  : fill_bytes(fill, channels, to[i] + kx * channels);
            }
          };
          for (size_t i = 0; i < begin; ++i) at_edge(i);
          for (size_t i = end; i < length; ++i) at_edge(i);
        }
      });
}

}  // namespace

template <class Element>
void unfold(const Windows& windows, size_t channels, const Element* x, int8_t fill, size_t first,
            size_t count, Rows<Element> out) {
  constexpr size_t kSize = sizeof(Element);
  Windows in_bytes = windows;
  in_bytes.x = {windows.x.image * kSize, 1, windows.x.row * kSize, windows.x.pixel * kSize};
  unfold_bytes(in_bytes, channels * kSize, reinterpret_cast<const std::byte*>(x), fill, first,
               count, {reinterpret_cast<std::byte*>(out.data), out.stride * kSize});
}

template void unfold(const Windows&, size_t, const float*, int8_t, size_t, size_t, Rows<float>);
template void unfold(const Windows&, size_t, const Half*, int8_t, size_t, size_t, Rows<Half>);
template void unfold(const Windows&, size_t, const int8_t*, int8_t, size_t, size_t, Rows<int8_t>);

}  // namespace neonrpc
