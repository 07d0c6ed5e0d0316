// Nearest by whole pixels: for those of many channels, or too far apart for table lookups.
#pragma once

#include "kernels/interpolate.h"
#include "runtime/thread_pool.h"
#include "simd/simd.h"

namespace neonrpc {

template <class Pixel>
class NearestPixels final : public Resizer<Pixel> {
 public:
  NearestPixels(const Context& context, const Resize& resize)
      : resize_(resize),
        size_(resize.channels * sizeof(Pixel)),
        rows_(make_taps(context, resize.vertical, resize.rules).source),
        columns_(make_taps(context, resize.horizontal, resize.rules).source) {
    for (uint32_t& column : columns_) column *= uint32_t(resize.channels);
  }

  void run(const Context& context, const Pixel* x, Pixel* out, Scratch) const override {
    const size_t height = rows_.size(), lines = resize_.planes * height,
                 out_row = resize_.out_row();
    const size_t threads = threads_for(context, 4.0 * sizeof(Pixel) * lines * out_row);
    const auto source = [&](size_t line) {
      return x + (line / height * resize_.vertical.in + rows_[line % height]) * resize_.in_row();
    };
    parallel_ranges(context, threads, lines, (1 << 18) / out_row, [&](size_t line, size_t end) {
      for (; line < end; ++line) {
        const Pixel *row = source(line), *next = source(std::min(line + 1, end - 1));
        Pixel* to = out + line * out_row;
        size_ <= 4    ? copy_small<4>(row, next, to)
        : size_ <= 16 ? copy_small<16>(row, next, to)
                      : copy_rest(row, 0, to);
      }
    });
  }

 private:
  // Each move is kMove bytes, and the next one overwrites what it brought too much.
  template <size_t kMove>
  void copy_small(const Pixel* row, const Pixel* next, Pixel* out) const {
    constexpr size_t kReach = kMove / sizeof(Pixel);
    const size_t channels = resize_.channels;
    const uint32_t* columns = columns_.data();
    size_t count = columns_.size();
    while (count > 0 && (columns[count - 1] + kReach > resize_.in_row() ||
                         (count - 1) * channels + kReach > resize_.out_row())) {
      --count;
    }
    _Pragma("GCC unroll 4") for (size_t i = 0; i < count; ++i) {
      __builtin_prefetch(next + columns[i]);
      std::memcpy(out + i * channels, row + columns[i], kMove);
    }
    copy_rest(row, count, out);
  }

  void copy_rest(const Pixel* row, size_t first, Pixel* out) const {
    for (size_t i = first, channels = resize_.channels; i < columns_.size(); ++i) {
      if constexpr (std::is_same_v<Pixel, float>) {
        simd::copy_floats(row + columns_[i], channels, out + i * channels);
      } else {
        std::copy_n(row + columns_[i], channels, out + i * channels);
      }
    }
  }

  Resize resize_;
  size_t size_;
  std::vector<uint32_t> rows_, columns_;  // the columns never go back
};

}  // namespace neonrpc
