// Rows of YUV to planes of R, G and B, in 16-bit fixed point. Sums keep 5 fractional bits, so the
// error before the last rounding is below 0.06. Two neighbours share one U and one V.
#pragma once

#include <cmath>
#include <utility>

#include "kernels/picture.h"
#include "kernels/rows.h"
#include "simd/simd.h"

namespace neonrpc::NEONRPC_ISA {

class YuvRows {
 public:
  explicit YuvRows(const Picture& picture) : picture_(picture) {}

  // Writes whole vectors, so the planes must be padded.
  void convert(const uint8_t* image, size_t row, Rows<uint8_t> planes) const {
    const size_t stride = picture_.stride, height = picture_.resize.vertical.in;
    const uint8_t *luma = image + row * stride, *chroma = image + height * stride;
    if (picture_.format == PixelFormat::kNv12) {
      const uint8_t* pairs = chroma + row / 2 * stride;
      run(planes, [=](size_t i, size_t count) {
        const U8 y = bytes(luma + i, count);
        return with_pairs(y, bytes(pairs + i, count));
      });
    } else if (picture_.format == PixelFormat::kI420) {
      const uint8_t *u = chroma + row / 2 * (stride / 2), *v = u + height / 2 * (stride / 2);
      run(planes, [=](size_t i, size_t count) {
        const auto high = [=](const uint8_t* plane) {
          return U16(widen_low(half_bytes(plane + i / 2, count / 2))) << 8;
        };
        return Pixels{bytes(luma + i, count), high(u), high(v)};
      });
    } else {
      run(planes, [=](size_t i, size_t count) {
        const size_t first = std::min(2 * count, kBytes);
        const U16 a = U16(bytes(luma + 2 * i, first));
        const U16 b = U16(bytes(luma + 2 * i + first, 2 * count - first));
        return with_pairs(narrow_rounding<0>(I16(a & 255), I16(b & 255)),
                          narrow_rounding<0>(I16(a >> 8), I16(b >> 8)));
      });
    }
  }

 private:
  using U16 = uint16_t __attribute__((vector_size(kBytes)));
  static constexpr size_t kPairs = kBytes / 2;

  struct Pixels {
    U8 y;
    U16 u, v;  // in the high bytes
  };

  NEONRPC_INLINE static U8 bytes(const uint8_t* from, size_t count) {
    return count == kBytes ? load<U8>(from) : load_first<U8>(from, count);
  }

  NEONRPC_INLINE static U8 half_bytes(const uint8_t* from, size_t count) {
    if (count < kPairs) return load_first<U8>(from, count);
    uint64_t __attribute__((vector_size(kBytes))) words{};
    NEONRPC_UNROLL
    for (size_t i = 0; i < kPairs / 8; ++i) words[i] = load<uint64_t>(from + 8 * i);
    return U8(words);
  }

  NEONRPC_INLINE static Pixels with_pairs(U8 y, U8 pairs) {
    return {y, U16(pairs) << 8, U16(pairs) & 0xff00};
  }

  template <size_t kFirst, size_t... kLane>
  NEONRPC_INLINE static I16 each_twice(I16 x, std::index_sequence<kLane...>) {
    return I16{x[kFirst + kLane / 2]...};
  }

  // read(i, count) gives that many pixels, from the i-th.
  template <class Read>
  void run(Rows<uint8_t> planes, Read read) const {
    const Colours& colours = picture_.colours;
    const auto factor = [](float share) { return I16{} + int16_t(std::lround(share * 4096)); };
    const I16 luma = factor(2 * colours.luma), red_v = factor(colours.red_v);
    const I16 green_u = factor(colours.green_u), green_v = factor(colours.green_v);
    const I16 blue_u = factor(colours.blue_u);
    const U8 black = U8{} + colours.black;
    uint8_t *red = planes[0], *green = planes[1], *blue = planes[2];
    if (colours.blue_first) std::swap(red, blue);
    const auto write = [&](size_t i, Pixels pixels) __attribute__((always_inline)) {
      const U8 y = (pixels.y > black ? pixels.y : black) - black;
      const I16 low = multiply_q15(add_low_q7(I16{}, y), luma);
      const I16 high = multiply_q15(add_high_q7(I16{}, y), luma);
      const auto plus = [&](I16 shared) __attribute__((always_inline)) {
        constexpr auto kEach = std::make_index_sequence<kPairs>();
        return narrow_rounding<5>(low + each_twice<0>(shared, kEach),
                                  high + each_twice<kPairs / 2>(shared, kEach));
      };
      const I16 u = I16(pixels.u ^ 0x8000), v = I16(pixels.v ^ 0x8000);
      store(red + i, plus(multiply_q15(v, red_v)));
      store(green + i, plus(multiply_q15(u, green_u) + multiply_q15(v, green_v)));
      store(blue + i, plus(multiply_q15(u, blue_u)));
    };
    const size_t width = picture_.resize.horizontal.in;
    size_t i = 0;
    for (; i + kBytes <= width; i += kBytes) write(i, read(i, kBytes));
    if (i < width) write(i, read(i, width - i));
  }

  Picture picture_;
};

}  // namespace neonrpc::NEONRPC_ISA
