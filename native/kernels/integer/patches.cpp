// These are plain loops, which the build has the compiler turn into vector code.
#include "kernels/integer/patches.h"

namespace neonrpc {
namespace {

// As integers, since the result may lie outside the array.
template <class Factor>
const Factor* moved(const Factor* start, size_t offset) {
  return reinterpret_cast<const Factor*>(uintptr_t(start) + offset * sizeof(Factor));
}

template <size_t kCount, class Factor>
void convert_piece(const int8_t* __restrict x, int offset, Factor* __restrict out) {
  for (size_t i = 0; i < kCount; ++i) out[i] = Factor(x[i] + offset);
}

// A run is often shorter than the widest vector. Its last piece overlaps the one before it.
template <size_t kPiece, class Factor>
void convert_in_pieces(const int8_t* const* starts, size_t count, size_t length, int offset,
                       Rows<Factor> out) {
  for (size_t run = 0, last = length - kPiece; run < count; ++run) {
    const int8_t* x = starts[run];
    for (size_t i = 0; i < last; i += kPiece) convert_piece<kPiece>(x + i, offset, out[run] + i);
    convert_piece<kPiece>(x + last, offset, out[run] + last);
  }
}

}  // namespace

Borders find_borders(const Windows& windows, size_t first, size_t count) {
  const Sweep down = windows.down;
  Borders borders{};
  if (down.taps != 3) return borders;
  windows.for_each_run(first, count, [&](size_t, size_t y, size_t, size_t length, size_t done) {
    if (done == borders.top && down.source(y, 0) >= down.in) {
      borders.top += length;
    } else {
      borders.bottom = down.source(y, 2) >= down.in ? borders.bottom + length : 0;
    }
  });
  return borders;
}

template <class Factor>
void Patches<Factor>::add_up(size_t depth, int32_t* out) const {
  const size_t used = std::min(length, depth);
  for (size_t pixel = 0; pixel < pixels; ++pixel) {
    uint32_t sum = 0;
    for (size_t segment = 0; segment < segments; ++segment) {
      const Factor* x = starts[segment * pixels + pixel];
      for (size_t k = 0; k < used; ++k) sum += x[k];
    }
    out[pixel] = int32_t(sum);
  }
}

template <class Factor>
void point_at_rows(const Factor* first, size_t stride, size_t count, const Factor** starts) {
  for (size_t i = 0; i < count; ++i, first = moved(first, stride)) starts[i] = first;
}

// Every tap is the first one moved by a constant. Then those outside the image are put right.
void point_at_taps(const Windows& windows, const int8_t* x, const int8_t* padding, size_t first,
                   size_t count, const int8_t** starts) {
  const Sweep down = windows.down, across = windows.across;
  const ImageStrides strides = windows.x;
  windows.for_each_run(
      first, count, [&](size_t image, size_t y, size_t left, size_t length, size_t done) {
        const size_t corner = image * strides.image + down.source(y, 0) * strides.row +
                              across.source(left, 0) * strides.pixel;
        point_at_rows(moved(x, corner), across.stride * strides.pixel, length, starts + done);
      });
  for (size_t tap = 1; tap < windows.taps(); ++tap) {
    const size_t offset = tap / across.taps * down.dilation * strides.row +
                          tap % across.taps * across.dilation * strides.pixel;
    const int8_t** __restrict to = starts + tap * count;
    _Pragma("GCC unroll 4") for (size_t i = 0; i < count; ++i) to[i] = moved(starts[i], offset);
  }
  const size_t line = across.taps * count;
  windows.for_each_run(first, count,
                       [&](size_t, size_t y, size_t left, size_t length, size_t done) {
                         for (size_t ky = 0; ky < down.taps; ++ky) {
                           if (down.source(y, ky) < down.in) continue;
                           for (size_t kx = 0; kx < across.taps; ++kx) {
                             std::fill_n(starts + ky * line + kx * count + done, length, padding);
                           }
                         }
                         for (size_t kx = 0; kx < across.taps; ++kx) {
                           const auto pads = [&](size_t i) {
                             if (across.source(left + i, kx) < across.in) return false;
                             for (size_t ky = 0; ky < down.taps; ++ky)
                               starts[ky * line + kx * count + done + i] = padding;
                             return true;
                           };
                           size_t begin = 0, end = length;
                           while (begin < end && pads(begin)) ++begin;
                           while (begin < end && pads(end - 1)) --end;
                         }
                       });
}

template <class Factor>
void convert_runs(const int8_t* const* starts, size_t count, size_t length, int offset,
                  Rows<Factor> out) {
  const auto convert = length >= 64   ? convert_in_pieces<64, Factor>
                       : length >= 32 ? convert_in_pieces<32, Factor>
                       : length >= 16 ? convert_in_pieces<16, Factor>
                                      : convert_in_pieces<8, Factor>;
  convert(starts, count, length, offset, out);
}

#define NEONRPC_FOR_FACTOR(Factor)                                            \
  template struct Patches<Factor>;                                            \
  template void point_at_rows(const Factor*, size_t, size_t, const Factor**); \
  template void convert_runs(const int8_t* const*, size_t, size_t, int, Rows<Factor>)
NEONRPC_FOR_FACTOR(int8_t);
NEONRPC_FOR_FACTOR(uint8_t);
NEONRPC_FOR_FACTOR(int16_t);

}  // namespace neonrpc
