// A block of a planar image, copied with its padding. Columns are sorted by their phase within the
// stride, so that one tap of neighbouring outputs always reads neighbouring floats.
#pragma once

#include "kernels/window.h"
#include "simd/simd.h"

namespace neonrpc {

// Of output pixels.
struct Block {
  size_t top, left, height, width;
};

// One channel is [row][phase][length]. The stride across is 1 or 2.
class Strip {
 public:
  // For blocks up to this size. Their width is rounded up to 16, so whole vectors can be read.
  Strip(const Windows& windows, size_t height, size_t width)
      : down_(windows.down),
        across_(windows.across),
        source_row_(windows.x.row),
        length_(round_up(round_up(width, 16) + reach(across_) / across_.stride, 16)),
        row_(length_ * across_.stride),
        plane_((rows(height) * row_ / 16 | 1) * 16) {}  // odd, so planes do not share cache sets

  size_t plane() const { return plane_; }
  size_t row() const { return row_; }
  size_t rows(size_t height) const { return (height - 1) * down_.stride + reach(down_) + 1; }
  size_t column_of(size_t tap) const {
    const size_t column = tap * across_.dilation;
    return column % across_.stride * length_ + column / across_.stride;
  }

  // The part of a plane that a block reads, from its first float to its last.
  struct Source {
    size_t offset, count;
  };
  Source source_of(const Block& block) const {
    const auto within = [](const Sweep& sweep, size_t output, size_t tap) {
      return size_t(std::clamp<ptrdiff_t>(sweep.source(output, tap), 0, sweep.in - 1));
    };
    const size_t first = within(down_, block.top, 0) * source_row_ + within(across_, block.left, 0);
    const size_t last = within(down_, block.top + block.height - 1, down_.taps - 1) * source_row_ +
                        within(across_, block.left + block.width - 1, across_.taps - 1);
    return {first, last + 1 - first};
  }

  void fill(const float* plane, const Block& block, float* out) const {
    const ptrdiff_t left = across_.source(block.left, 0);
    const size_t height = down_.in, source_row = source_row_, size = row_;
    const bool splits = across_.stride == 2;
    const Padded whole(left, size, across_.in);
    size_t y = down_.source(block.top, 0);
    for (const float* end = out + rows(block.height) * size; out != end; out += size, ++y) {
      if (y >= height) {
        simd::fill_floats(0, size, out);
      } else if (splits) {
        split_phases(plane + y * source_row, left, out);
      } else {
        whole.copy(plane + y * source_row, out);
      }
    }
  }

 private:
  static size_t reach(const Sweep& sweep) { return (sweep.taps - 1) * sweep.dilation; }

  // A whole number of vectors, from column `left` of a row that may be shorter on either side.
  struct Padded {
    ptrdiff_t left, count, begin, end;

    Padded(ptrdiff_t left, ptrdiff_t count, ptrdiff_t width)
        : left(left),
          count(count),
          begin(std::clamp<ptrdiff_t>(-left, 0, count)),
          end(std::clamp(width - left, begin, count)) {}

    NEONRPC_INLINE void copy(const float* row, float* out) const {
      constexpr ptrdiff_t kLanes = simd::kLanes;
      for (ptrdiff_t i = 0; i < begin; i += kLanes) simd::store(out + i, simd::F32{});
      for (ptrdiff_t i = count; i > end; i -= kLanes) simd::store(out + i - kLanes, simd::F32{});
      if (begin < end) simd::copy_floats(row + (left + begin), end - begin, out + begin);
    }
  };

  NEONRPC_INLINE void split_phases(const float* row, ptrdiff_t left, float* out) const {
    using namespace simd;
    const size_t width = across_.in, whole = width < 2 * kLanes ? 0 : width - 2 * kLanes + 1;
    for (size_t i = 0, length = length_; i < length; i += kLanes, left += 2 * kLanes) {
      F32 low{}, high{};
      if (size_t(left) < whole) {
        low = load(row + left), high = load(row + left + kLanes);
      } else if (left < ptrdiff_t(width)) {
        float edge[2 * kLanes];
        Padded(left, 2 * kLanes, width).copy(row, edge);
        low = load(edge), high = load(edge + kLanes);
      }
      store(out + i, evens(low, high));
      store(out + length + i, odds(low, high));
    }
  }

  Sweep down_, across_;
  size_t source_row_, length_, row_, plane_;
};

// Cuts the output into blocks whose strips, for `channels` channels, take about `bytes`.
class Blocks {
 public:
  Blocks(const Windows& windows, size_t channels, size_t bytes, size_t row_multiple)
      : rows_(windows.down.out), columns_(windows.across.out) {
    const size_t pixels = bytes / sizeof(float) / channels / windows.across.stride;
    const size_t rows_of_one = Strip(windows, row_multiple, 1).rows(row_multiple);
    width_ = round_up(even_part(columns_, std::max<size_t>(pixels / rows_of_one, 128)), 16);
    // A block that is mostly its margins would copy more than it uses.
    const size_t fitting = std::max(pixels / width_, 2 * rows_of_one) / windows.down.stride;
    height_ = round_up(even_part(rows_, std::max<size_t>(fitting, 1)), row_multiple);
    across_ = divide_up(columns_, width_);
  }

  Strip strip(const Windows& windows) const { return {windows, height_, width_}; }
  size_t size() const { return divide_up(rows_, height_) * across_; }
  Block operator[](size_t index) const {
    const size_t top = index / across_ * height_, left = index % across_ * width_;
    return {top, left, std::min(height_, rows_ - top), std::min(width_, columns_ - left)};
  }

 private:
  size_t rows_, columns_, height_, width_, across_;
};

}  // namespace neonrpc
