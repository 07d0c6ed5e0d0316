// The two orders in which a horizontal and a vertical pass can resize an image.
#pragma once

#include "kernels/interpolate/weighted.h"
#include "runtime/thread_pool.h"

namespace neonrpc {

// The work of each order of the passes, for one channel of one plane, in multiply-adds.
struct Costs {
  double horizontal_first, vertical_first;

  explicit Costs(const Resize& resize) {
    constexpr double kGatherCost = 3;
    const Axis &v = resize.vertical, &h = resize.horizontal;
    const double across = kGatherCost * tap_count(h, resize.rules) * h.out;
    const double down = double(tap_count(v, resize.rules)) * v.out;
    horizontal_first = std::min(double(v.in), down) * across + down * h.out;
    vertical_first = down * h.in + v.out * across;
  }
};

// Calls band(begin, end, worker) on runs of output rows, which are numbered through all the planes.
template <class Band>
void for_each_band(const Context& context, const Resize& resize, const Band& band) {
  const size_t height = resize.vertical.out;
  const Costs costs(resize);
  const double work = 2 * resize.channels * std::min(costs.horizontal_first, costs.vertical_first);
  const size_t longest = size_t(std::max(64.0, 0x1p25 / work * height));
  parallel_ranges(context, threads_for(context, work * resize.planes), resize.planes * height,
                  longest, band);
}

// Resamples each source row that is needed once, into a ring that stays in the cache.
template <class Horizontal, class Vertical, class Pixel>
class HorizontalFirst final : public Resizer<Pixel> {
 public:
  HorizontalFirst(const Context& context, const Resize& resize)
      : resize_(resize),
        horizontal_(resize, make_taps(context, resize.horizontal, resize.rules)),
        taps_(make_taps(context, resize.vertical, resize.rules)),
        lowest_(resize.vertical.out),
        highest_(resize.vertical.out) {
    std::vector<uint32_t> place(resize.vertical.in);
    for (uint32_t source : taps_.source) place[source] = 1;
    for (uint32_t row = 0; row < place.size(); ++row) {
      if (place[row] == 0) continue;
      place[row] = uint32_t(needed_.size());
      needed_.push_back(row);
    }
    needed_.resize(needed_.size() + kRows, needed_.back());
    for (uint32_t& source : taps_.source) source = place[source];
    for (size_t y = 0; y < lowest_.size(); ++y) {
      const uint32_t* places = &taps_.source[y * taps_.width];
      const auto [low, high] = std::minmax_element(places, places + taps_.width);
      lowest_[y] = *low;
      highest_[y] = std::max(*high, y > 0 ? highest_[y - 1] : 0);
      while (ring_rows_ < highest_[y] - lowest_[y] + size_t(kRows)) ring_rows_ *= 2;
    }
  }

  void run(const Context& context, const Pixel* x, Pixel* out, Scratch scratch) const override {
    const size_t height = resize_.vertical.out;
    if (ring_rows_ * round_up(resize_.out_row(), simd::kBytes) * sizeof(Middle) >
        resize_.scratch_bytes() - resize_.turned_bytes()) {
      throw std::logic_error("the ring is larger than its scratch");
    }
    for_each_band(context, resize_, [&](size_t begin, size_t end, size_t worker) {
      for (size_t plane = begin / height; plane * height < end; ++plane) {
        const size_t top = plane * height;
        run_rows(x + plane * resize_.vertical.in * resize_.in_row(), std::max(begin, top) - top,
                 std::min(height, end - top), scratch.of<simd::F32>(worker),
                 out + top * resize_.out_row());
      }
    });
  }

 private:
  using Middle = typename Horizontal::Output;
  static constexpr size_t kRows = Horizontal::kRows;

  void run_rows(const Pixel* image, size_t first, size_t last, simd::F32* room, Pixel* out) const {
    Middle* ring = reinterpret_cast<Middle*>(room + resize_.turned_bytes() / simd::kBytes);
    const size_t in_row = resize_.in_row(), out_row = resize_.out_row(), width = taps_.width;
    const size_t stride = round_up(out_row, simd::kBytes), mask = ring_rows_ - 1;
    const uint32_t *places = &taps_.source[first * width], *highest = highest_.data();
    const float* weights = &taps_.weight[first * width];
    size_t ready = first == 0 ? 0 : *std::min_element(&lowest_[first], lowest_.data() + last);
    out += first * out_row;
    for (size_t y = first; y < last; ++y, out += out_row, places += width, weights += width) {
      for (; ready <= highest[y]; ready += kRows) {
        const Pixel* rows[kRows];
        Middle* slots[kRows];
        NEONRPC_UNROLL
        for (size_t i = 0; i < kRows; ++i) {
          rows[i] = image + needed_[ready + i] * in_row;
          slots[i] = ring + ((ready + i) & mask) * stride;
        }
        horizontal_(rows, slots, room);
      }
      const auto row = [=](size_t tap) -> const Middle* {
        return ring + (places[tap] & mask) * stride;
      };
      Vertical::run(row, weights, width, out_row, out);
    }
  }

  Resize resize_;
  Horizontal horizontal_;
  Taps taps_;  // a source is a place in `needed_`, the list of source rows in use
  std::vector<uint32_t> needed_, lowest_, highest_;
  size_t ring_rows_ = kRows;
};

// When rows are dropped, blending them first leaves fewer to gather from.
template <class Horizontal, class Sums, class Middle, class Pixel>
class VerticalFirst final : public Resizer<Pixel> {
 public:
  VerticalFirst(const Context& context, const Resize& resize)
      : resize_(resize),
        horizontal_(resize, make_taps(context, resize.horizontal, resize.rules)),
        taps_(make_taps(context, resize.vertical, resize.rules)) {}

  void run(const Context& context, const Pixel* x, Pixel* out, Scratch scratch) const override {
    const size_t stride = round_up(resize_.in_row(), 16);
    for_each_band(context, resize_, [&](size_t begin, size_t end, size_t worker) {
      simd::F32* room = scratch.of<simd::F32>(worker);
      Middle* blended = reinterpret_cast<Middle*>(room + resize_.turned_bytes() / simd::kBytes);
      for (size_t start = begin; start < end; start += kRows) {
        const Middle* rows[kRows];
        Pixel* targets[kRows];
        for (size_t i = 0; i < kRows; ++i) {
          const size_t line = std::min(start + i, end - 1);
          Middle* slot = &blended[(line - start) * stride];
          if (line == start + i) blend(x, line, slot);
          rows[i] = slot;
          targets[i] = out + line * resize_.out_row();
        }
        horizontal_(rows, targets, room, sources_from(x, start + kRows));
      }
    });
  }

 private:
  static constexpr size_t kRows = Horizontal::kRows;

  // The rows that the group from `line` reads, unless most of those between them are skipped.
  Prefetcher sources_from(const Pixel* x, size_t line) const {
    const size_t height = resize_.vertical.out, in_row = resize_.in_row(), y = line % height;
    const size_t first = taps_.source[y * taps_.width];
    const size_t last = taps_.source[std::min(y + kRows, height) * taps_.width - 1];
    if (line >= resize_.planes * height || last - first >= kRows * taps_.width) return {};
    return {x + (line / height * resize_.vertical.in + first) * in_row,
            (last - first + 1) * in_row * sizeof(Pixel),
            divide_up(resize_.out_row(), simd::kLanes)};
  }

  void blend(const Pixel* x, size_t line, Middle* out) const {
    const size_t in_row = resize_.in_row(), height = resize_.vertical.out;
    const size_t entry = line % height * taps_.width;
    const Pixel* image = x + line / height * resize_.vertical.in * in_row;
    const auto row = [=, sources = &taps_.source[entry]](size_t tap) {
      return image + sources[tap] * in_row;
    };
    VerticalPass<Sums>::run(row, &taps_.weight[entry], taps_.width, in_row, out);
  }

  Resize resize_;
  Horizontal horizontal_;
  Taps taps_;
};

}  // namespace neonrpc
