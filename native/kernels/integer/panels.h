// How quantised weights are packed: in panels of 16 outputs, each after a head.
#pragma once

#include "kernels/integer.h"
#include "simd/integer.h"

namespace neonrpc {

struct alignas(kCacheLine) PanelHead {
  int32_t sums[simd::kLevels];  // of the weights less their zero points
  int32_t zeros[simd::kLevels];
  bool has_zeros;  // that are not 0
  bool is_narrow;  // its weights suit PairedDots, or PairedTaps

  const int8_t* weights() const { return reinterpret_cast<const int8_t*>(this + 1); }
};

// A panel of a product has its depth padded with zeros to a multiple of this.
inline constexpr size_t kDepthStep = 8;

// They follow the weights of a panel that may be a 3x3 kernel's, whose top and bottom rows are the
// first and last thirds of those. The weights' zero points are left in.
struct BorderSums {
  int32_t rows[2][simd::kLevels];
};
inline bool has_border_sums(size_t depth) { return depth > 0 && depth % (9 * kDepthStep) == 0; }

inline size_t product_panel_bytes(size_t depth) {
  const size_t weights = round_up(depth, kDepthStep) * simd::kLevels;
  return sizeof(PanelHead) + weights + has_border_sums(depth) * sizeof(BorderSums);
}

// A depthwise panel is as its Taps has it, less the zero points. The last overlaps the one before
// it.
inline size_t depthwise_panel_bytes(size_t taps) {
  return sizeof(PanelHead) + round_up(taps * simd::kLevels * sizeof(int16_t), kCacheLine);
}
inline size_t first_channel(size_t panel, size_t channels) {
  return std::min(panel * simd::kLevels, channels - std::min(channels, simd::kLevels));
}

// Calls body(taps), with those that suit the panel.
template <class Body>
void with_taps(const PanelHead& head, Body body) {
  if (!head.is_narrow) return body(simd::WideTaps());
  has_dot_product() ? body(simd::FastestTaps()) : body(simd::PairedTaps());
}

}  // namespace neonrpc
