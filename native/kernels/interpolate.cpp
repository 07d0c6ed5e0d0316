#include "kernels/interpolate.h"

#include "kernels/interpolate/linear_bytes.h"
#include "kernels/interpolate/nearest.h"
#include "kernels/interpolate/weighted.h"

namespace neonrpc {
namespace {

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

// Pillow rounds between its passes, so their order shows. This is the rule of Pillow 13.
bool goes_down_first(const Resize& resize) {
  if (resize.rules.library == Library::kPillow) {
    const auto lost = [](const Axis& axis) { return double(axis.in) - double(axis.out); };
    return lost(resize.vertical) > std::max(0.0, 2 * lost(resize.horizontal));
  }
  const Costs costs(resize);
  return costs.vertical_first < costs.horizontal_first;
}

// Calls band(begin, end) on runs of output rows, which are numbered through all the planes.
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
void horizontal_first(const Context& context, const Resize& resize, const Pixel* x, Pixel* out) {
  using Middle = typename Horizontal::Output;
  const Horizontal horizontal(resize, make_taps(resize.horizontal, resize.rules));
  Taps taps = make_taps(resize.vertical, resize.rules);
  const size_t height = resize.vertical.out, width = taps.width;

  // From here on a tap names a place in `needed`, the list of source rows in use.
  std::vector<uint32_t> place(resize.vertical.in), needed;
  for (uint32_t source : taps.source) place[source] = 1;
  for (uint32_t row = 0; row < place.size(); ++row) {
    if (place[row] == 0) continue;
    place[row] = uint32_t(needed.size());
    needed.push_back(row);
  }
  for (uint32_t& source : taps.source) source = place[source];
  std::vector<uint32_t> lowest(height), highest(height);
  size_t ring_rows = kGatherRows;
  for (size_t y = 0; y < height; ++y) {
    const auto [low, high] =
        std::minmax_element(&taps.source[y * width], &taps.source[y * width] + width);
    lowest[y] = *low;
    highest[y] = std::max(*high, y > 0 ? highest[y - 1] : 0);
    while (ring_rows < highest[y] - lowest[y] + size_t(kGatherRows)) ring_rows *= 2;
  }

  const size_t in_row = resize.horizontal.in * resize.channels;
  const size_t out_row = resize.horizontal.out * resize.channels;
  const size_t stride = round_up(out_row, 32), mask = ring_rows - 1;
  for_each_band(context, resize, [&](size_t begin, size_t end) {
    const Buffer<Middle> memory(ring_rows * stride);
    Middle* const ring = memory.data();
    for (size_t plane = begin / height; plane * height < end; ++plane) {
      const Pixel* image = x + plane * resize.vertical.in * in_row;
      const size_t first = std::max(begin, plane * height) - plane * height;
      const size_t last = std::min(height, end - plane * height);
      size_t ready = first == 0 ? 0 : *std::min_element(&lowest[first], lowest.data() + last);
      Pixel* target = out + (plane * height + first) * out_row;
      for (size_t y = first; y < last; ++y, target += out_row) {
        for (; ready <= highest[y]; ready += kGatherRows) {
          const Pixel* rows[kGatherRows];
          Middle* slots[kGatherRows];
          NEONRPC_UNROLL
          for (size_t i = 0; i < kGatherRows; ++i) {
            rows[i] = image + needed[std::min(ready + i, needed.size() - 1)] * in_row;
            slots[i] = ring + ((ready + i) & mask) * stride;
          }
          horizontal(rows, slots);
        }
        const auto row = [=, places = &taps.source[y * width]](size_t tap) -> const Middle* {
          return ring + (places[tap] & mask) * stride;
        };
        Vertical::run(row, &taps.weight[y * width], width, out_row, target);
      }
    }
  });
}

// When rows are dropped, blending them first leaves fewer to gather from.
template <class Sums, class Middle, class Pixel>
void vertical_first(const Context& context, const Resize& resize, const Pixel* x, Pixel* out) {
  const HorizontalPass<Sums, Middle, Pixel> horizontal(resize,
                                                       make_taps(resize.horizontal, resize.rules));
  const Taps taps = make_taps(resize.vertical, resize.rules);
  const size_t in_row = resize.horizontal.in * resize.channels;
  const size_t out_row = resize.horizontal.out * resize.channels;
  const size_t height = resize.vertical.out, stride = round_up(in_row, 16);
  for_each_band(context, resize, [&](size_t begin, size_t end) {
    const Buffer<Middle> blended(kGatherRows * stride);
    for (size_t start = begin; start < end; start += kGatherRows) {
      const Middle* rows[kGatherRows];
      Pixel* targets[kGatherRows];
      for (size_t i = 0; i < kGatherRows; ++i) {
        const size_t line = std::min(start + i, end - 1), entry = line % height * taps.width;
        Middle* slot = &blended[(line - start) * stride];
        rows[i] = slot;
        targets[i] = out + line * out_row;
        if (line != start + i) continue;
        const Pixel* image = x + line / height * resize.vertical.in * in_row;
        const auto row = [=, sources = &taps.source[entry]](size_t tap) {
          return image + sources[tap] * in_row;
        };
        VerticalPass<Sums>::run(row, &taps.weight[entry], taps.width, in_row, slot);
      }
      horizontal(rows, targets);
    }
  });
}

template <class Sums, class Middle, class Pixel>
void resize_weighted(const Context& context, const Resize& resize, const Pixel* x, Pixel* out) {
  if (goes_down_first(resize)) return vertical_first<Sums, Middle>(context, resize, x, out);
  horizontal_first<HorizontalPass<Sums, Pixel, Middle>, VerticalPass<Sums>>(context, resize, x,
                                                                            out);
}

template <class Pixel>
void resize_nearest(const Context& context, const Resize& resize, const Pixel* x, Pixel* out) {
  if (resize.vertical.out > resize.vertical.in) return resize_nearest<2>(context, resize, x, out);
  resize_nearest<1>(context, resize, x, out);
}

}  // namespace

void interpolate(const Context& context, const Resize& resize, const float* x, float* out) {
  if (resize.rules.filter == Filter::kNearest) return resize_nearest(context, resize, x, out);
  resize_weighted<FloatSums, float>(context, resize, x, out);
}

void interpolate(const Context& context, const Resize& resize, const uint8_t* x, uint8_t* out) {
  const ResizeRules& rules = resize.rules;
  if (rules.filter == Filter::kNearest) return resize_nearest(context, resize, x, out);
  if (rules.library == Library::kPillow)
    return resize_weighted<PillowSums, uint8_t>(context, resize, x, out);
  if (tap_count(resize.horizontal, rules) == 2 && tap_count(resize.vertical, rules) <= 2) {
    return horizontal_first<HorizontalBytes, VerticalBytes>(context, resize, x, out);
  }
  resize_weighted<FloatSums, float>(context, resize, x, out);
}

double interpolate_scratch_bytes(const Resize& resize, size_t threads) {
  const Axis &v = resize.vertical, &h = resize.horizontal;
  const double in_row = double(h.in) * resize.channels + 32,
               out_row = double(h.out) * resize.channels + 32;
  const double across = tap_count(h, resize.rules), down = tap_count(v, resize.rules);
  const double tables =
      across * (9 * out_row + 8.0 * h.out + 8) + v.out * (8 * down + 28) + 8 * down;
  if (resize.rules.filter == Filter::kNearest) return tables;
  // Two-tap filters on bytes always use the ring.
  const bool down_first = goes_down_first(resize);
  const double ring =
      2 * (std::min(down_first ? 2 : down, double(v.in)) + 1 + kGatherRows) * out_row;
  const double rows = std::max(ring, down_first ? kGatherRows * in_row : 0);
  return tables + 12.0 * v.in + sizeof(float) * threads * rows;
}

}  // namespace neonrpc
