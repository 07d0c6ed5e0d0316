#include "kernels/interpolate.h"

#include "kernels/interpolate/linear_bytes.h"
#include "kernels/interpolate/nearest.h"
#include "kernels/interpolate/nearest_pixels.h"
#include "kernels/interpolate/separable.h"
#include "kernels/interpolate/turned.h"

namespace neonrpc {
namespace {

// Pillow rounds between its passes, so their order shows. This is the rule of Pillow 13.
bool goes_down_first(const Resize& resize) {
  if (resize.rules.library == Library::kPillow) {
    const auto lost = [](const Axis& axis) { return double(axis.in) - double(axis.out); };
    return lost(resize.vertical) > std::max(0.0, 2 * lost(resize.horizontal));
  }
  const Costs costs(resize);
  return costs.vertical_first < costs.horizontal_first;
}

bool shrinks_by(const Resize& resize, size_t factor) {
  return resize.horizontal.in >= factor * resize.horizontal.out;
}

template <template <class, class, class> class Pass, class Sums, class Middle, class Pixel>
std::unique_ptr<Resizer<Pixel>> make_ordered(const Context& context, const Resize& resize) {
  if (goes_down_first(resize)) {
    return std::make_unique<VerticalFirst<Pass<Sums, Middle, Pixel>, Sums, Middle, Pixel>>(context,
                                                                                           resize);
  }
  return std::make_unique<HorizontalFirst<Pass<Sums, Pixel, Middle>, VerticalPass<Sums>, Pixel>>(
      context, resize);
}

template <class Sums, class Middle, class Pixel>
std::unique_ptr<Resizer<Pixel>> make_weighted(const Context& context, const Resize& resize) {
  if (resize.turned_bytes() > 0)
    return make_ordered<TurnedPass, Sums, Middle, Pixel>(context, resize);
  return make_ordered<HorizontalPass, Sums, Middle, Pixel>(context, resize);
}

}  // namespace

template <class Pixel>
std::unique_ptr<Resizer<Pixel>> Resizer<Pixel>::make(const Context& context, const Resize& resize) {
  const ResizeRules& rules = resize.rules;
  if (rules.filter == Filter::kNearest) {
    if (resize.channels * sizeof(Pixel) >= 16 || (resize.channels > 1 && shrinks_by(resize, 4))) {
      return std::make_unique<NearestPixels<Pixel>>(context, resize);
    }
    if (resize.vertical.out > resize.vertical.in)
      return std::make_unique<Nearest<2, Pixel>>(context, resize);
    return std::make_unique<Nearest<1, Pixel>>(context, resize);
  }
  if constexpr (std::is_same_v<Pixel, uint8_t>) {
    if (rules.library == Library::kPillow) {
      Resize rounded = resize;
      rounded.rules.fixed_point = true;
      return make_weighted<PillowSums, Pixel, Pixel>(context, rounded);
    }
    if (tap_count(resize.horizontal, rules) == 2 && tap_count(resize.vertical, rules) <= 2 &&
        resize.channels <= 16) {
      return std::make_unique<HorizontalFirst<HorizontalBytes, VerticalBytes, Pixel>>(context,
                                                                                      resize);
    }
  }
  return make_weighted<FloatSums, float, Pixel>(context, resize);
}

template class Resizer<float>;
template class Resizer<uint8_t>;

double Resize::table_bytes() const {
  const double across = tap_count(horizontal, rules), down = tap_count(vertical, rules);
  return across * (9 * (out_row() + 64.0) + 12.0 * horizontal.out + 8) +
         vertical.out * (8 * down + 28) + 8 * down +
         (rules.filter == Filter::kNearest ? 0 : 12.0 * vertical.in);
}

double Resize::scratch_bytes() const {
  if (rules.filter == Filter::kNearest) return 0;
  // Two-tap filters on bytes always use the ring.
  const bool down_first = goes_down_first(*this);
  const size_t span = std::min(down_first ? 2 : tap_count(vertical, rules), vertical.in);
  const size_t group = turned_bytes() > 0 ? simd::kLanes : kGatherRows;
  const double ring = 2 * (span + 1.0 + group) * (out_row() + 64.0);
  const double rows = std::max(ring, down_first ? group * (in_row() + 64.0) : 0);
  return sizeof(float) * rows + turned_bytes();
}

size_t Resize::turned_bytes() const {
  const bool turns = tap_count(horizontal, rules) > 4 && shrinks_by(*this, 2) && vertical.out >= 16;
  return turns * (round_up(in_row(), simd::kLanes) + out_row()) * simd::kBytes;
}

}  // namespace neonrpc
